//! An allocation recorder's `--timeline`: running totals as counters, and each interval's stacks.

use std::collections::BTreeMap;

use profpipe_heap::HIGHEST_KEY;
use profpipe_io::{Error, Output, Result};
use profpipe_query::tracks::Tracks;
use profpipe_stream::{Header, LabelValue, Overflow, Profile, Sample, keys};
use profpipe_totals::{Frames, Granularity, NodeId};

use crate::events::{Events, Lane};
use crate::flame::Flame;

/// How many functions get a series of their own.
const SERIES: usize = 8;
const HIGHEST_COUNTER: &str = "highest in each interval";

#[derive(Default)]
struct Interval {
    /// The change in each column.
    changes: Vec<i64>,
    /// The change in the chosen column, by the function that allocated.
    by_function: BTreeMap<NodeId, i64>,
    /// The most bytes that the heap had, if the recorder kept that.
    highest: Option<i64>,
}

pub struct Timeline {
    chosen: usize,
    /// Spans cannot be negative, so they show what was allocated even when `chosen` is what is in use.
    drawn: usize,
    /// By the time at which they end.
    intervals: BTreeMap<i64, Interval>,
    stacks: Tracks<i64>,
    functions: Frames,
    untimed: u64,
}

fn add(sum: &mut i64, value: i64) -> Result<(), Overflow> {
    sum.checked_add(value).map(|added| *sum = added).ok_or(Overflow)
}

impl Timeline {
    /// `None` unless the profile is of allocations.
    pub fn new(header: &Header, chosen: usize) -> Option<Self> {
        let (_, measure) = header.sample_types[chosen].name.split_once('_')?;
        let drawn = header
            .sample_types
            .iter()
            .position(|column| column.name == format!("alloc_{measure}"))?;
        let functions = Frames::new(Granularity::Function);
        Some(Self {
            chosen,
            drawn,
            intervals: BTreeMap::new(),
            stacks: Tracks::new(drawn),
            functions,
            untimed: 0,
        })
    }

    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        let label = sample.labels.iter().find(|label| label.key == keys::TIME);
        let Some(LabelValue::Number { value: time @ 0.., .. }) = label.map(|label| label.value)
        else {
            self.untimed += 1;
            return Ok(());
        };
        let interval = self.intervals.entry(time).or_default();
        for label in sample.labels.iter().filter(|label| &profile[label.key] == HIGHEST_KEY) {
            if let LabelValue::Number { value, .. } = label.value {
                interval.highest = interval.highest.max(Some(value));
            }
        }
        interval.changes.resize(sample.values.len(), 0);
        interval
            .changes
            .iter_mut()
            .zip(&sample.values)
            .try_for_each(|(sum, &value)| add(sum, value))?;
        let function = match sample.stack.first() {
            Some(&leaf) => self.functions.of(profile, leaf)[0],
            None => self.functions.node("(no stack)"),
        };
        add(interval.by_function.entry(function).or_default(), sample.values[self.chosen])?;
        self.stacks.add(time, profile, sample)
    }

    pub fn has_times(&self) -> bool {
        !self.intervals.is_empty()
    }

    /// The functions whose running totals get highest.
    fn leaders(&self) -> Vec<NodeId> {
        let mut levels: BTreeMap<NodeId, (i128, i128)> = BTreeMap::new();
        for (&function, &change) in
            self.intervals.values().flat_map(|interval| &interval.by_function)
        {
            let (level, peak) = levels.entry(function).or_default();
            *level += i128::from(change);
            *peak = *level.max(peak);
        }
        let mut leaders: Vec<NodeId> = levels.keys().copied().collect();
        leaders.sort_by_key(|function| -levels[function].1);
        leaders.truncate(SERIES);
        leaders
    }

    pub fn write(self, profile: &Profile, min_percent: f64, out: &mut Output) -> Result<()> {
        if self.untimed > 0 {
            return Err(Error::new("only some of the samples have a time")
                .remedy("add them up with --summed"));
        }
        let columns = &profile.header.sample_types;
        let tracks = self.stacks.finish(profile).map_err(crate::refusal)?;
        let stacks: BTreeMap<i64, _> =
            tracks.iter().map(|track| (*track.key, &track.stacks)).collect();
        let flame = Flame::new(&self.stacks, profile, &columns[self.drawn], min_percent);
        let mut events = Events::open(out, None, &flame.frameless)?;
        events.name(Lane::FIRST, &format!("share of {}", columns[self.drawn].name))?;

        let leaders = self.leaders();
        let name_of = |function: &NodeId| {
            if leaders.contains(function) { self.functions.name(*function) } else { "(others)" }
        };
        let all = self.intervals.values().flat_map(|interval| interval.by_function.keys());
        let mut by_function: BTreeMap<&str, i64> =
            all.map(|function| (name_of(function), 0)).collect();
        let (mut totals, mut since) = (vec![0; columns.len()], 0);
        let (zero, start) = (0, Interval::default());
        for (&time, interval) in [(&zero, &start)].into_iter().chain(&self.intervals) {
            totals
                .iter_mut()
                .zip(&interval.changes)
                .try_for_each(|(sum, &change)| add(sum, change))?;
            for (function, &change) in &interval.by_function {
                add(by_function.entry(name_of(function)).or_default(), change)?;
            }
            if let Some(stacks) = stacks.get(&time).filter(|_| time > since) {
                flame.draw(&mut events, Lane::FIRST, stacks, since..time)?;
            }
            // A counter keeps its value until the next one, so this is set as its interval begins.
            if let Some(highest) = interval.highest {
                events.counter(HIGHEST_COUNTER, since, &BTreeMap::from([("bytes", highest)]))?;
            }
            for (column, total) in columns.iter().zip(&totals) {
                events.counter(&column.name, time, &BTreeMap::from([(&column.unit, total)]))?;
            }
            events.counter(
                &format!("{} by function", columns[self.chosen].name),
                time,
                &by_function,
            )?;
            since = time;
        }
        events.finish()
    }
}
