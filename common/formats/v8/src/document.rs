//! The top-level object of a `.cpuprofile` or a `.heapprofile`, or of a chunk in a trace.

use profpipe_convert::CallTree;
use profpipe_io::{Error, Result};
use profpipe_json::{Json, Kind};
use profpipe_stream::{Header, Profile, Timeline, ValueType};

use crate::frames::RawFrame;
use crate::nodes::Weights;
use crate::{CallFrames, CpuProfile, Gaps, HeapSample, Series, cpu_header};

const NANOS_PER_MICROSECOND: i64 = 1000;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The decimal places between the two units.
const MICROS_TO_NANOS: u32 = 3;
/// An inspector's reply has the profile inside `{"result": {"profile": ...}}`.
const MAX_WRAPPERS: usize = 2;

/// V8 samples its heap, at a period that its profiles do not tell.
fn sampled_heap(column: &str) -> Header {
    Header {
        period_type: Some(ValueType::new("space", "bytes")),
        ..Header::new([ValueType::new(column, "bytes")])
    }
}

/// The header of a heap profile.
pub fn heap_header() -> Header {
    sampled_heap("alloc_space")
}

/// The header of a heap profile that has only the objects that are still alive.
pub fn live_heap_header() -> Header {
    sampled_heap("inuse_space")
}

/// A CPU or heap profile.
#[derive(Default)]
pub struct Document(pub CpuProfile);

impl Document {
    /// Reads the next value of `json`, and interns its frames in `profile`.
    ///
    /// # Errors
    /// When it is not such an object.
    pub fn read(json: &mut Json, frames: &mut CallFrames, profile: &mut Profile) -> Result<Self> {
        let (mut cpu, mut raw) = (CpuProfile::default(), RawFrame::default());
        let (mut start, mut end) = (None, None);
        let mut nanos_per_unit = NANOS_PER_MICROSECOND;
        let (mut timestamps, mut wrappers) = (Series::default(), 0_usize);
        json.object()?;
        loop {
            let Some(key) = json.key()? else {
                let Some(outer) = wrappers.checked_sub(1) else { break };
                wrappers = outer;
                continue;
            };
            match key {
                b"nodes" => json.each(|json| cpu.nodes.read(json, frames, profile, &mut raw))?,
                b"head" => {
                    // The old nested form has its start and end in seconds.
                    nanos_per_unit = NANOS_PER_SECOND;
                    cpu.nodes.read(json, frames, profile, &mut raw)?;
                }
                b"samples" => json.each(|json| {
                    if json.next_kind()? == Some(Kind::Object) {
                        return HeapSample::read(json).map(|sample| cpu.heap_samples.push(sample));
                    }
                    json.integer().map(|id| cpu.samples.get_or_insert_default().push(id))
                })?,
                b"timeDeltas" => {
                    json.each(|json| json.scaled(MICROS_TO_NANOS).map(|d| cpu.deltas.push(d)))?
                }
                b"timestamps" => {
                    let mut last = None;
                    json.each(|json| {
                        let time = json.scaled(MICROS_TO_NANOS)?;
                        timestamps.push(time.saturating_sub(last.unwrap_or(time)));
                        last = Some(time);
                        Ok(())
                    })?;
                }
                b"startTime" => start = json.optional(Json::decimal)?,
                b"endTime" => end = json.optional(Json::decimal)?,
                // The inspector's reply, saved as it came.
                b"result" | b"profile" if wrappers < MAX_WRAPPERS => {
                    if json.is_or_skip(Kind::Object)? {
                        wrappers += 1;
                        json.object()?;
                    }
                }
                _ => json.skip()?,
            }
        }
        if cpu.deltas.is_empty() {
            timestamps.iter().take(cpu.sample_count()).for_each(|delta| cpu.deltas.push(delta));
        }
        let duration =
            start.zip(end).and_then(|(start, end)| ((end - start) * nanos_per_unit).rounded());
        cpu.duration = duration.unwrap_or(0).max(0);
        cpu.began = start.and_then(|start| (start * nanos_per_unit).rounded()).unwrap_or(0);
        Ok(Self(cpu))
    }

    /// Its header, and its tree with the values of that header's columns, for each interval of
    /// `timeline` if there is one.
    ///
    /// # Errors
    /// When it has no nodes, they form no tree, or a timeline is asked of samples with no times.
    pub fn into_tree(
        self,
        profile: &mut Profile,
        timeline: Option<Timeline>,
    ) -> Result<(Header, CallTree)> {
        let Self(mut cpu) = self;
        if cpu.nodes.rows.is_empty() {
            return Err(Error::new("it has neither `nodes` nor `head`, so it is no V8 profile"));
        }
        if cpu.nodes.weights == Weights::Hits {
            let header = if cpu.sample_count() > 0 {
                cpu.header()
            } else {
                Header { duration_nanos: cpu.duration, ..cpu_header() }
            };
            return Ok((header, cpu.tree(profile, &mut Gaps::Refused, timeline)?));
        }
        let mut tree = CallTree::with_timeline(1, timeline);
        let (_, calls) = cpu.nodes.graft(&mut tree, &mut Gaps::Refused, None)?;
        calls
            .iter()
            .zip(&cpu.nodes.rows)
            .try_for_each(|(&call, node)| tree.add(call, 0, node.weight))?;
        Ok((heap_header(), tree))
    }
}
