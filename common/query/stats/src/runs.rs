//! The values of a diff, run by run.

use std::fmt;

use profpipe_stream::{
    Header, IdMap, LabelValue, Profile, Runs, Sample, Side, keys, limits, measures_time,
};
use profpipe_totals::{Frames, NodeId};

/// A sample of a diff of several runs cannot be given to one of them.
#[derive(Clone, Copy, Debug)]
pub struct BadRun(Runs);

impl fmt::Display for BadRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Runs { base, new } = self.0;
        if base.max(new) > limits::RUNS {
            return write!(
                f,
                "a side of the diff has more runs than the limit of {}",
                limits::RUNS
            );
        }
        write!(f, "the diff has {base} and {new} runs, and a sample's label `run` is none of them")
    }
}

impl std::error::Error for BadRun {}

/// One value for each run: those of the base, and then the new ones.
pub(crate) type Series = Box<[f64]>;

#[derive(Clone)]
pub(crate) struct Sums {
    pub flat: Series,
    pub cum: Series,
    /// The last sample that was counted, so that recursion counts once.
    serial: u64,
}

/// Flat and cumulative values of one column of a diff, for each run.
pub struct RunTable {
    /// How many runs there are.
    pub runs: Runs,
    column: usize,
    pub(crate) totals: Series,
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) sums: IdMap<NodeId, Sums>,
    /// Whether a slower machine makes the values larger.
    pub(crate) is_time: bool,
    /// The column that counts the samples, and its sum.
    sample_count: Option<(usize, f64)>,
    /// The greatest common divisor of the values.
    divisor: u64,
    period: f64,
    serial: u64,
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl RunTable {
    /// An empty table, if the profile is a diff with more than one run on a side.
    ///
    /// # Errors
    /// When it declares too many runs.
    pub fn of(header: &Header, column: usize) -> Result<Option<Self>, BadRun> {
        let Some(runs) = header.diff.filter(|&runs| runs != Runs::SINGLE) else { return Ok(None) };
        if runs.base.max(runs.new) > limits::RUNS {
            return Err(BadRun(runs));
        }
        Ok(Some(Self {
            runs,
            column,
            totals: vec![0.0; (runs.base + runs.new) as usize].into(),
            nodes: Vec::new(),
            sums: IdMap::default(),
            is_time: measures_time(&header.sample_types[column]),
            sample_count: header
                .sample_types
                .iter()
                .position(|kind| kind.name == "samples")
                .map(|at| (at, 0.0)),
            divisor: 0,
            period: 0.0,
            serial: 0,
        }))
    }

    fn run_of(&self, profile: &Profile, sample: &Sample) -> Option<usize> {
        let (first, count) = match sample.side() {
            Side::Base => (0, self.runs.base),
            Side::New => (self.runs.base, self.runs.new),
        };
        let number = match sample.labels.iter().find(|label| label.key == keys::RUN)?.value {
            LabelValue::Text(text) => profile[text].parse().ok()?,
            LabelValue::Number { .. } => return None,
        };
        (1..=count).contains(&number).then(|| (first + number - 1) as usize)
    }

    /// Counts a sample under the nodes of its stack.
    ///
    /// # Errors
    /// When it belongs to no run.
    pub fn add(
        &mut self,
        frames: &mut Frames,
        profile: &Profile,
        sample: &Sample,
    ) -> Result<(), BadRun> {
        let (run, value) = self.add_to_total(profile, sample)?;
        for (depth, &location) in sample.stack.iter().enumerate() {
            for (inlined, &node) in frames.of(profile, location).iter().enumerate() {
                self.count(node, run, if depth + inlined == 0 { value } else { 0.0 }, value);
            }
        }
        Ok(())
    }

    /// Counts a sample under `node`, whatever its stack.
    ///
    /// # Errors
    /// When it belongs to no run.
    pub fn add_as(
        &mut self,
        node: NodeId,
        profile: &Profile,
        sample: &Sample,
    ) -> Result<(), BadRun> {
        self.add_to_total(profile, sample).map(|(run, value)| self.count(node, run, value, value))
    }

    fn add_to_total(&mut self, profile: &Profile, sample: &Sample) -> Result<(usize, f64), BadRun> {
        let run = self.run_of(profile, sample).ok_or(BadRun(self.runs))?;
        let raw = sample.values[self.column];
        let value = if sample.side() == Side::Base { -(raw as f64) } else { raw as f64 };
        self.totals[run] += value;
        self.divisor = gcd(raw.unsigned_abs(), self.divisor);
        if let Some((column, count)) = &mut self.sample_count {
            *count += sample.values[*column].unsigned_abs() as f64;
        }
        self.serial += 1;
        Ok((run, value))
    }

    /// Takes note of the sampling period, which a stream may tell only at its end.
    pub fn close(&mut self, header: &Header) {
        let is_ours = header
            .period_type
            .as_ref()
            .is_some_and(|kind| kind.unit == header.sample_types[self.column].unit);
        self.period = if is_ours && header.period > 1 { header.period as f64 } else { 0.0 };
    }

    #[inline]
    fn count(&mut self, node: NodeId, run: usize, flat: f64, cum: f64) {
        let sums = self.sums.get_or_insert_with(node, || {
            self.nodes.push(node);
            let zeros: Series = vec![0.0; self.totals.len()].into();
            Sums { flat: zeros.clone(), cum: zeros, serial: 0 }
        });
        sums.flat[run] += flat;
        if sums.serial != self.serial {
            sums.serial = self.serial;
            sums.cum[run] += cum;
        }
    }

    /// The table without the runs whose totals are above the limit of their side.
    pub(crate) fn up_to(&self, [base_limit, new_limit]: [f64; 2]) -> Self {
        let is_base = |run: usize| run < self.runs.base as usize;
        let limit = |run: usize| if is_base(run) { base_limit } else { new_limit };
        let kept: Vec<usize> =
            (0..self.totals.len()).filter(|&run| self.totals[run] <= limit(run)).collect();
        let select = |series: &Series| -> Series { kept.iter().map(|&run| series[run]).collect() };
        let mut sums = IdMap::default();
        for &node in &self.nodes {
            if let Some(Sums { flat, cum, serial }) = self.sums.get(node) {
                sums.insert(node, Sums { flat: select(flat), cum: select(cum), serial: *serial });
            }
        }
        let totals = select(&self.totals);
        let part = totals.iter().sum::<f64>() / self.totals.iter().sum::<f64>();
        let base = kept.iter().filter(|&&run| is_base(run)).count() as u32;
        Self {
            runs: Runs { base, new: kept.len() as u32 - base },
            totals,
            nodes: self.nodes.clone(),
            sums,
            sample_count: self.sample_count.map(|(column, count)| (column, count * part)),
            ..*self
        }
    }

    /// The values of the base runs, and those of the new runs.
    pub(crate) fn split<'a>(&self, series: &'a [f64]) -> (&'a [f64], &'a [f64]) {
        series.split_at(self.runs.base as usize)
    }

    /// What one sample is worth, or 0 for values that are counted exactly.
    pub(crate) fn sample_weight(&self) -> f64 {
        match self.sample_count {
            Some((_, count)) if count > 0.0 => self.totals.iter().sum::<f64>().abs() / count,
            _ if self.is_time => self.period.max(self.divisor as f64),
            _ => self.period,
        }
    }

    /// The means of a series over the base runs and over the new runs.
    pub(crate) fn means(&self, series: &[f64]) -> (f64, f64) {
        let (base, new) = self.split(series);
        (base.iter().sum::<f64>() / base.len() as f64, new.iter().sum::<f64>() / new.len() as f64)
    }
}
