//! Spans in a profile, as `pprof-stream(5)` specifies them.

use std::io::{self, Write};

use profpipe_stream::{Header, Label, LocationId, Profile, Sample, ValueType, Writer, keys};

use crate::profiler::PathId;
use crate::{Clock, Point, Profiler};

/// The column of the spans' whole lengths.
pub const INCLUSIVE: &str = "inclusive";
/// The column that counts the spans which a backward clock spoiled.
pub const OMITTED: &str = "omitted";
/// The label of calls whose lengths are known only to lie between the other calls'.
pub const BETWEEN: &str = "between";

/// `wall`, `calls` and [`INCLUSIVE`].
pub fn header() -> Header {
    let columns = [ValueType::wall(), ValueType::calls(), ValueType::new(INCLUSIVE, "nanoseconds")];
    Header { default_sample_type: "wall".to_owned(), ..Header::new(columns) }
}

/// Those columns, and then [`OMITTED`].
pub fn header_with_omitted() -> Header {
    let mut header = header();
    header.sample_types.push(ValueType::new(OMITTED, "count"));
    header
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
    sample.values.resize(sample.values.len().max(3), 0);
    sample.values[..3].copy_from_slice(&[point.own, point.calls, point.total].map(clamp));
    sample.labels.retain(|label| label.key != keys::DURATION);
    sample.labels.push(Label::number(keys::DURATION, clamp(point.nanos), keys::NANOSECONDS));
}

impl<C: Clock> Profiler<C> {
    /// Writes the ended spans as a profile, with their nesting as its stacks.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_stream(&self, out: impl Write) -> io::Result<()> {
        let (state, mut profile, mut writer) =
            (self.state.borrow(), Profile::new(header_with_omitted()), Writer::start(out)?);
        let frames: Vec<LocationId> =
            state.labels.iter().map(|label| profile.frame(&label.name, "", 0)).collect();
        let mut sample = omitted(0);
        for &(_, path) in state.listed.iter().flat_map(|label| &state.labels[label.0].paths) {
            let outward =
                std::iter::successors(Some(path), |path: &PathId| state.paths[path.0].parent);
            sample.stack = outward.map(|path| frames[state.paths[path.0].label.0]).collect();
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
