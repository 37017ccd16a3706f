//! A run over time: a phase of it, and each of its intervals with its hottest function.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use profpipe_io::{Result, warn};
use profpipe_stream::NoTimes;
use profpipe_stream::units::Scale;
use profpipe_stream::{Profile, Sample, Timeline};
use profpipe_totals::{Amount, Frames, GrandTotal, Granularity, NodeId};

use crate::FilterResult;

/// Keeps the intervals that end after `from`, and no later than `to`.
pub struct Phase {
    from: i64,
    to: i64,
    /// The ends of all intervals, kept or not.
    ends: BTreeSet<i64>,
}

impl Phase {
    /// The phase between two moments, in nanoseconds from the start. `None` if neither is given.
    pub fn new(from: Option<i64>, to: Option<i64>) -> Option<Self> {
        let phase = Self {
            from: from.unwrap_or(i64::MIN),
            to: to.unwrap_or(i64::MAX),
            ends: BTreeSet::new(),
        };
        from.or(to).map(|_| phase)
    }

    /// Whether a sample is in the phase.
    ///
    /// # Errors
    /// When it has no time.
    pub fn select(&mut self, profile: &Profile, sample: &Sample) -> Result<FilterResult> {
        let end = Timeline::time_of(profile, sample).ok_or(NoTimes)?;
        self.ends.insert(end);
        Ok(if self.holds(end) { FilterResult::Keep } else { FilterResult::Drop })
    }

    fn holds(&self, end: i64) -> bool {
        self.from < end && end <= self.to
    }

    /// Warns if no sample was in the phase, or if the phase begins or ends inside an interval.
    pub fn warn_of_misfit(&self) {
        let time = |nanos: i64| Scale::auto("ns").format(nanos);
        let ends: Vec<i64> = self.ends.iter().copied().collect();
        let last = ends.last().copied().unwrap_or(0);
        if !ends.iter().any(|&end| self.holds(end)) {
            let last = time(last);
            return warn(format!("no interval ends in that phase; the last one ends at {last}"));
        }
        let Some(interval) = Timeline::of_ends(&ends).map(Timeline::interval) else { return };
        let edge =
            |moment: i64| if moment >= last { last } else { moment.max(0) / interval * interval };
        if [self.from, self.to]
            .iter()
            .any(|&moment| (0..last).contains(&moment) && edge(moment) != moment)
        {
            let (interval, from, to) = (time(interval), time(edge(self.from)), time(edge(self.to)));
            warn(format!(
                "only whole intervals of {interval} can be kept, so the result is from {from} to {to}; record with shorter intervals"
            ));
        }
    }
}

/// One interval of a run.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct Interval<'a> {
    /// Its start, in nanoseconds from the start of the run.
    pub start: i64,
    /// Its end.
    pub end: i64,
    /// The sum of its samples.
    pub value: i128,
    /// The function with the largest flat value, unless it has no frames.
    pub hottest: Option<&'a str>,
    /// That function's flat value.
    pub hottest_value: i128,
}

/// Adds up one column by interval and function.
pub struct Intervals {
    /// The sum of all samples.
    pub total: GrandTotal,
    column: usize,
    functions: Frames,
    by_end: BTreeMap<i64, HashMap<Option<NodeId>, Amount>>,
}

impl Intervals {
    /// Empty sums of `column`.
    pub fn new(column: usize) -> Self {
        let functions = Frames::new(Granularity::Function);
        Self { total: GrandTotal::default(), column, functions, by_end: BTreeMap::new() }
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When it has no time, or the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        let end = Timeline::time_of(profile, sample).ok_or(NoTimes)?;
        let amount = self.total.admit(sample, self.column)?;
        let leaf = sample.stack.first().map(|&leaf| self.functions.of(profile, leaf)[0]);
        *self.by_end.entry(end).or_default().entry(leaf).or_default() += amount;
        Ok(())
    }

    /// The intervals in order, from the first that has samples to the last, empty ones included.
    pub fn list(&self) -> Vec<Interval<'_>> {
        let ends: Vec<i64> = self.by_end.keys().copied().collect();
        let timeline = Timeline::of_ends(&ends);
        let mut intervals: Vec<Interval<'_>> = Vec::new();
        for (&end, functions) in &self.by_end {
            let previous = intervals.last().map(|interval| interval.end);
            let start =
                timeline.map_or(previous.unwrap_or(0), |it| it.end_of(end - 1) - it.interval());
            for (end, length) in
                timeline.into_iter().flat_map(|it| it.split(previous.unwrap_or(start)..start))
            {
                intervals.push(Interval {
                    start: end - length,
                    end,
                    value: 0,
                    hottest: None,
                    hottest_value: 0,
                });
            }
            let named = functions
                .iter()
                .filter(|(_, amount)| amount.net() != 0)
                .filter_map(|(node, amount)| Some((self.functions.name((*node)?), amount.net())));
            let hottest = named.min_by_key(|&(name, value)| (-value.abs(), name));
            intervals.push(Interval {
                start,
                end,
                value: functions.values().map(|amount| amount.net()).sum(),
                hottest: hottest.map(|(name, _)| name),
                hottest_value: hottest.map_or(0, |(_, value)| value),
            });
        }
        intervals
    }
}
