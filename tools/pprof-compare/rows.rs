//! The value of each function in each run.

use std::borrow::Cow;
use std::ops::Range;

use profpipe_demangle::Demangler;
use profpipe_io::Result;
use profpipe_query::pairing::Pairs;
use profpipe_stats::{Exponent, Measure};
use profpipe_stream::{IdMap, Runs, Sample};
use profpipe_totals::{Frames, Granularity, NodeId, Totals};

use crate::columns::Profiles;
use crate::render::Values;

#[derive(Default)]
pub struct Row {
    pub name: String,
    pub by_run: Vec<i64>,
    /// For each column, the mean of its runs.
    pub means: Vec<f64>,
    pub growth: Option<Exponent>,
    /// In percent, at ten times the largest size.
    pub future_share: Option<f64>,
}

pub struct Table {
    pub total: Row,
    pub rows: Vec<Row>,
    pub measure: Measure,
    /// The flat value of each function in each run. They add up to the total, as cum values do not.
    pub flat: Vec<Row>,
}

impl Row {
    fn new(name: &str, by_run: Vec<i64>, profiles: &Profiles) -> Self {
        let mut sums = vec![(0.0, 0.0); profiles.names.len()];
        for (run, &value) in profiles.runs.iter().zip(&by_run) {
            sums[run.column] = (sums[run.column].0 + value as f64, sums[run.column].1 + 1.0);
        }
        let means = sums.into_iter().map(|(sum, runs)| sum / runs).collect();
        Self { name: name.to_owned(), by_run, means, ..Self::default() }
    }

    /// For each column, in percent of `total`.
    pub fn shares(&self, total: &Self) -> impl Iterator<Item = f64> {
        let share =
            |(part, &whole): (&f64, &f64)| if whole == 0.0 { 0.0 } else { part * 100.0 / whole };
        self.means.iter().zip(&total.means).map(share)
    }
}

/// No pipe leads here for `demangle` to stand in, and each backend may mangle in its own way.
fn readable(name: &str) -> Cow<'_, str> {
    Demangler::default().name(name).map_or(name.into(), Cow::Owned)
}

pub fn count(profiles: &mut Profiles, granularity: Granularity, measure: Measure) -> Result<Table> {
    let samples_of = |column: usize| -> Range<usize> {
        let ranges = profiles.runs_of(column).map(|(_, run)| run.samples.clone());
        ranges.reduce(|first, last| first.start..last.end).unwrap_or_default()
    };
    let mut bases: Vec<Range<usize>> = (0..profiles.names.len()).map(samples_of).collect();
    let last = bases.pop().unwrap_or_default();
    let mut pairs = Pairs::new(&mut profiles.sum, &bases, &last);
    profiles.sum.profile.header.diff = Some(Runs::SINGLE);

    let (mut frames, mut sample) = (Frames::new(granularity).spelled(readable), Sample::default());
    let (mut values, mut total) = (IdMap::<NodeId, [Vec<i64>; 2]>::default(), Vec::new());
    for (number, run) in profiles.runs.iter().enumerate() {
        let mut totals = Totals::new(frames, profiles.sample_type.1);
        for index in run.samples.clone() {
            pairs.get(&mut profiles.sum, index, &mut sample);
            totals.add(&profiles.sum.profile, &sample)?;
        }
        for row in totals.rows() {
            let zeros = || [(); 2].map(|()| vec![0; profiles.runs.len()]);
            let [flat, cum] = values.get_or_insert_with(row.node, zeros);
            (flat[number], cum[number]) = (row.flat.new, row.cum.new);
        }
        total.push(totals.total.amount().new);
        frames = totals.frames;
    }
    let rows = |measure: Measure| {
        let row = |node: NodeId| {
            let by_run = &values.get(node)?[usize::from(measure == Measure::Cum)];
            let has_cost = by_run.iter().any(|&value| value != 0);
            has_cost.then(|| Row::new(frames.name(node), by_run.clone(), profiles))
        };
        frames.nodes().filter_map(row).collect()
    };
    let total = Row::new("total", total, profiles);
    Ok(Table { total, rows: rows(measure), measure, flat: rows(Measure::Flat) })
}

impl Table {
    /// Orders the rows by the largest figure that each shows.
    pub fn sort(&mut self, values: Values) {
        let largest = |row: &Row| match values {
            Values::Amounts => row.means.iter().fold(0.0, |most, it| it.abs().max(most)),
            Values::Shares => row.shares(&self.total).fold(0.0, |most, it| it.abs().max(most)),
        };
        self.rows
            .sort_by(|a, b| largest(b).total_cmp(&largest(a)).then_with(|| a.name.cmp(&b.name)));
    }
}
