//! `--max-p50`, `--max-p95` and `--max-p99`.

use std::str::FromStr;

use indexmap::IndexMap;
use profpipe_io::{Error, Result};
use profpipe_spans::Distribution;
use profpipe_spans::stream::Columns;
use profpipe_stats::Gate;
use profpipe_stream::{Header, Pattern, Profile, Sample, Side, ValueType};
use profpipe_totals::{Frames, Granularity, NodeId};

use crate::bounds::is_match;

/// A percentile is within this part of itself of the true one.
const ERROR_DIVISOR: u64 = 128;

#[derive(Clone)]
pub struct LatencyBudget {
    pub text: String,
    pattern: Pattern,
    nanos: u64,
}

impl FromStr for LatencyBudget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pattern, limit) =
            text.rsplit_once('=').ok_or("write a label and a time, as in parse=5ms")?;
        let nanos =
            profpipe_stream::parse::interval(limit)?.as_nanos().try_into().unwrap_or(u64::MAX);
        let pattern = pattern.parse::<Pattern>().map_err(|error| error.to_string())?;
        Ok(Self { text: text.to_owned(), pattern, nanos })
    }
}

/// The durations of each label. In a diff, they are those of the new side.
pub struct Latencies {
    columns: Columns,
    frames: Frames,
    /// `None` if some calls have no duration.
    labels: IndexMap<NodeId, Option<Distribution>>,
}

impl Latencies {
    pub fn new(header: &Header) -> Result<Self> {
        let columns = Columns::of(header).ok_or_else(|| {
            Error::new(format!(
                "a percentile needs the lengths of spans, and it has {}",
                ValueType::list(&header.sample_types)
            ))
            .remedy(
                "they come from span-import, trace-import, and wasm-calls with --only or --spans",
            )
        })?;
        Ok(Self { columns, frames: Frames::new(Granularity::Name), labels: IndexMap::new() })
    }

    pub fn add(&mut self, profile: &Profile, sample: &Sample) {
        let has_calls = sample.side() == Side::New && sample.values[self.columns.calls] > 0;
        let Some(&leaf) = sample.stack.first().filter(|_| has_calls) else { return };
        let label = self.frames.of(profile, leaf)[0];
        let known = self.labels.entry(label).or_insert_with(|| Some(Distribution::default()));
        match (&mut *known, self.columns.point(sample)) {
            (Some(durations), Some(point)) => durations.add(point),
            _ => *known = None,
        }
    }

    /// Each label that `budget` is for, with its percentile and what that shows.
    pub fn judge(&self, budget: &LatencyBudget, percent: u8) -> Result<Vec<(&str, u64, Gate)>> {
        let matching = self
            .labels
            .iter()
            .filter(|(label, _)| is_match(&budget.pattern, &self.frames, **label));
        let judge = |(&label, durations): (&NodeId, &Option<Distribution>)| {
            let name = self.frames.name(label);
            let figures = durations.as_ref().and_then(|it| it.percentile(percent).zip(it.range()));
            let (nanos, (min, max)) = figures.ok_or_else(|| {
                Error::new(format!(
                    "the input does not have the length of each '{name}', so it has no percentiles"
                ))
            })?;
            // The shortest and the longest call are exact, and with few calls a percentile is one of those.
            let calls = durations.as_ref().map_or(0, Distribution::calls);
            let is_longest =
                (u128::from(calls) * u128::from(percent)).div_ceil(100) == calls.into();
            let error = if is_longest { 0 } else { nanos / ERROR_DIVISOR };
            let gate = match ((nanos - error).max(min), nanos.saturating_add(error).min(max)) {
                (low, _) if low > budget.nanos => Gate::Fail,
                (_, high) if high > budget.nanos => Gate::Inconclusive,
                _ => Gate::Pass,
            };
            Ok((name, nanos, gate))
        };
        let found: Vec<(&str, u64, Gate)> = matching.map(judge).collect::<Result<_>>()?;
        if found.is_empty() {
            return Err(Error::new(format!("no span matches '{}'", budget.pattern))
                .remedy("span-stats lists them"));
        }
        Ok(found)
    }
}
