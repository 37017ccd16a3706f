//! Spans in a profile, as `pprof-stream(5)` specifies them.

use std::io::{self, Write};

use profpipe_stream::{
    Header, Label, LabelValue, LocationId, Profile, Sample, ValueType, Writer, keys,
};

use crate::state::PathId;
use crate::{Clock, Point, Profiler};

/// The column of the spans' whole lengths.
pub const INCLUSIVE: &str = "inclusive";
/// The column that counts the spans which were left out because the clock went back.
pub const OMITTED: &str = "omitted";
/// The label of calls whose durations are unknown, but lie between the shortest and the longest.
pub const BETWEEN: &str = "between";

/// A header with the columns `wall`, `calls` and [`INCLUSIVE`].
pub fn header() -> Header {
    let columns = [ValueType::wall(), ValueType::calls(), ValueType::new(INCLUSIVE, "nanoseconds")];
    Header { default_sample_type: "wall".to_owned(), ..Header::new(columns) }
}

/// The columns of [`header`], and then [`OMITTED`].
pub fn header_with_omitted() -> Header {
    let mut header = header();
    header.sample_types.push(ValueType::new(OMITTED, "count"));
    header
}

/// Where a profile of spans has its columns.
#[derive(Clone, Copy)]
pub struct Columns {
    /// The index of `calls`.
    pub calls: usize,
    /// That of [`INCLUSIVE`].
    pub inclusive: usize,
}

impl Columns {
    /// `None` for a profile that is not of spans.
    pub fn of(header: &Header) -> Option<Self> {
        let find = |wanted: ValueType| header.sample_types.iter().position(|it| *it == wanted);
        let inclusive = find(ValueType::new(INCLUSIVE, "nanoseconds"))?;
        Some(Self { calls: find(ValueType::calls())?, inclusive })
    }

    /// The columns of `header` that describe the innermost span alone, and never pass to its parent.
    pub fn of_leaf(header: &Header) -> Vec<usize> {
        Self::of(header).iter().flat_map(|it| [it.calls, it.inclusive]).collect()
    }

    /// What [`describe`] has put into a sample, without the self time. `None` if it has no duration.
    pub fn point(self, sample: &Sample) -> Option<Point> {
        let duration = sample.labels.iter().find(|label| label.key == keys::DURATION)?;
        let LabelValue::Number { value: nanos @ 0.., .. } = duration.value else { return None };
        let [calls, total] =
            [self.calls, self.inclusive].map(|it| sample.values[it].unsigned_abs());
        Some(Point { nanos: nanos.cast_unsigned(), calls, total, own: 0 })
    }
}

/// The sample that counts the omitted spans.
pub fn omitted(count: u64) -> Sample {
    Sample { values: vec![0, 0, 0, clamp(count)], ..Sample::default() }
}

fn clamp(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Gives `sample` the first three values and the `duration` label of a point. The rest stays.
pub fn describe(sample: &mut Sample, point: Point) {
    let values = [point.own, point.calls, point.total].map(clamp);
    sample.values.resize(sample.values.len().max(values.len()), 0);
    sample.values[..values.len()].copy_from_slice(&values);
    sample.labels.retain(|label| label.key != keys::DURATION);
    sample.labels.push(Label::number(keys::DURATION, clamp(point.nanos), keys::NANOSECONDS));
}

impl<C: Clock> Profiler<C> {
    /// Writes the ended spans as a profile, with their nesting as its stacks.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn write_stream(&self, out: impl Write) -> io::Result<()> {
        let state = self.state.borrow();
        let mut profile = Profile::new(header_with_omitted());
        let mut writer = Writer::start(out)?;
        let frames: Vec<LocationId> =
            state.labels.iter().map(|label| profile.frame(&label.name, "", 0)).collect();
        let mut sample = omitted(0);
        for &(_, path) in state.listed.iter().flat_map(|label| &state.labels[label.0].paths) {
            let leaf_to_root =
                std::iter::successors(Some(path), |path: &PathId| state.paths[path.0].parent);
            sample.stack = leaf_to_root.map(|path| frames[state.paths[path.0].label.0]).collect();
            for point in state.paths[path.0].durations.points() {
                describe(&mut sample, point);
                writer.sample(&profile, &sample)?;
            }
        }
        if state.omitted > 0 {
            writer.sample(&profile, &omitted(state.omitted))?;
        }
        writer.finish(&profile)?.flush()
    }
}
