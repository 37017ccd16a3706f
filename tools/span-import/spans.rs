//! The spans so far, by label.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use profpipe_convert::redact_urls;
use profpipe_io::{Error, Result, StreamOut, plural, warn, warn_incomplete};
use profpipe_spans::{Distribution, Point, stream};
use profpipe_stream::{Label, LocationId, Profile, ValueType, keys, limits};

use crate::tagged::State;

const MILLISECOND: i64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Totals {
    pub calls: u64,
    pub total: u64,
    pub min: u64,
    pub max: u64,
}

#[derive(Default)]
struct Durations {
    /// Whole milliseconds are kept apart by their bit length, which hotpath.mbt's percentiles go by.
    parts: BTreeMap<u32, Distribution>,
    /// The calls that a report gives only a total for, and that total.
    between: (u64, u64),
}

#[derive(Default)]
pub struct Spans {
    labels: IndexMap<String, Durations, foldhash::fast::RandomState>,
    states: Vec<State>,
    /// Durations that are not whole milliseconds, or not written as such.
    finer: u64,
    omitted: u64,
    zeroed: u64,
    /// Whether any file had spans or a report, and the names of those that had none.
    pub has_input: bool,
    pub empty_files: Vec<String>,
}

fn write_state(
    State { paths, .. }: &State,
    profile: &mut Profile,
    out: &mut StreamOut,
) -> Result<()> {
    let frames: Vec<LocationId> =
        paths.iter().map(|path| profile.frame(&redact_urls(&path.label), "", 0)).collect();
    let mut sample = stream::omitted(0);
    for (index, path) in paths.iter().enumerate() {
        let chain = std::iter::successors(Some(index), |&inner| paths[inner].parent);
        sample.stack = chain.map(|index| frames[index]).collect();
        for point in path.durations.points() {
            stream::describe(&mut sample, point);
            out.sample(profile, &sample)?;
        }
    }
    Ok(())
}

/// Most spans of such a label have begun and ended within one step of the clock.
fn warn_of_coarse_clock(states: &[State]) {
    for State { resolution, paths, .. } in states.iter().filter(|state| state.resolution > 1) {
        if let Some(path) = paths.iter().find(|path| path.durations.percentile(50) == Some(0)) {
            let label = &path.label;
            return warn(format!(
                "the clock moves in steps of {resolution} ns, too coarse for the percentiles of {label}"
            ));
        }
    }
}

impl Spans {
    fn of(&mut self, label: &str) -> Result<&mut Durations> {
        if self.labels.len() == limits::SPAN_LABELS && !self.labels.contains_key(label) {
            return Err(Error::new(format!(
                "there are more labels than the limit of {}",
                limits::SPAN_LABELS
            ))
            .remedy("keep ids out of labels"));
        }
        let known = self.labels.get_index_of(label);
        let index = known
            .unwrap_or_else(|| self.labels.insert_full(label.to_owned(), Durations::default()).0);
        Ok(&mut self.labels[index])
    }

    /// `unit` is the nanoseconds in the unit that it was written in.
    pub fn add(&mut self, label: &str, nanos: i64, unit: i64) -> Result<()> {
        let is_milliseconds = unit == MILLISECOND && nanos % MILLISECOND == 0;
        self.finer += u64::from(!is_milliseconds);
        // These are the rules of hotpath.mbt's two profilers.
        match (nanos, unit) {
            (..0, MILLISECOND) => self.zeroed += 1,
            (..0, _) => {
                self.omitted += 1;
                return Ok(());
            }
            _ => {}
        }
        let nanos = nanos.max(0);
        let part = if is_milliseconds { (nanos / MILLISECOND).leading_zeros() } else { 0 };
        let distribution = self.of(label)?.parts.entry(part).or_default();
        distribution.record(nanos.cast_unsigned(), nanos.cast_unsigned());
        Ok(())
    }

    pub fn add_totals(
        &mut self,
        label: &str,
        Totals { calls, total, min, max }: Totals,
        unit: u64,
    ) -> Result<()> {
        self.finer += u64::from(unit != MILLISECOND as u64);
        let durations = self.of(label)?;
        // The longest and the shortest call are known. The others lie between them.
        let (mut other_calls, mut other_nanos) = (calls, total);
        for nanos in [max, min].into_iter().take(calls.min(2) as usize) {
            durations.parts.entry(0).or_default().record(nanos, nanos);
            other_calls -= 1;
            other_nanos = other_nanos.saturating_sub(nanos);
        }
        let (between_calls, between_nanos) = &mut durations.between;
        *between_calls = between_calls.saturating_add(other_calls);
        *between_nanos = between_nanos.saturating_add(other_nanos);
        Ok(())
    }

    pub fn add_states(&mut self, states: Vec<State>) {
        self.finer += states.len() as u64;
        self.omitted = states.iter().fold(self.omitted, |sum, it| sum.saturating_add(it.omitted));
        self.states.extend(states);
    }

    pub fn write(self, mut out: StreamOut) -> Result<()> {
        let mut profile = Profile::new(stream::header_with_omitted());
        for file in &self.empty_files {
            let what = "it has no spans; its program may have ended before it wrote any";
            if !self.has_input {
                return Err(Error::new(what).in_file(file));
            }
            warn_incomplete(&mut profile.header, format!("{file}: {what}"));
        }
        profile.header.period_type = Some(ValueType::wall());
        profile.header.period = if self.finer == 0 { MILLISECOND } else { 1 };
        let between = Label::text(profile.string(stream::BETWEEN), keys::TRUE);
        for (label, Durations { parts, between: (calls, total) }) in self.labels {
            let mut sample = stream::omitted(0);
            sample.stack.push(profile.frame(&redact_urls(&label), "", 0));
            for point in parts.values().flat_map(Distribution::points) {
                stream::describe(&mut sample, point);
                out.sample(&profile, &sample)?;
            }
            if calls > 0 || total > 0 {
                stream::describe(&mut sample, Point { nanos: 0, calls, total, own: total });
                sample.labels = vec![between];
                out.sample(&profile, &sample)?;
            }
        }
        for state in &self.states {
            write_state(state, &mut profile, &mut out)?;
        }
        warn_of_coarse_clock(&self.states);
        if self.omitted > 0 {
            out.sample(&profile, &stream::omitted(self.omitted))?;
            warn(format!(
                "left out {}; the clock went back",
                plural(self.omitted, "negative duration")
            ));
        }
        if self.zeroed > 0 {
            warn(format!(
                "counted {} as 0; the clock went back",
                plural(self.zeroed, "negative duration")
            ));
        }
        out.finish(&profile)
    }
}
