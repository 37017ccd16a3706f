//! Lays sorted stacks side by side, as nested spans.

use std::ops::Range;

use profpipe_io::Result;
use profpipe_query::tracks::{Frame, FrameId, Tracks};
use profpipe_stream::{Id, Profile, ValueType};
use serde_json::json;

use crate::events::{Events, Lane};

pub struct Flame {
    /// For each frame, its name and the start of its arguments, as JSON.
    frames: Vec<(String, String)>,
    /// A name that no frame has, for samples with no stack.
    pub frameless: String,
    /// The key of a span's value, as JSON.
    column: String,
    /// Spans with less than this value are left out, and count in their parents.
    least: i64,
}

struct Block {
    frame: Option<FrameId>,
    depth: usize,
    /// In the column's unit.
    values: Range<i64>,
}

/// The spans of `stacks`, each before those inside it.
fn blocks(stacks: &[(&[FrameId], i64)]) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    let mut reached = 0;
    // An empty stack at the end closes all that is open.
    for (stack, value) in stacks.iter().copied().chain([(&[][..], 0)]) {
        let common = open
            .iter()
            .zip(stack)
            .take_while(|&(&at, &frame)| blocks[at].frame == Some(frame))
            .count();
        open.drain(common..).for_each(|at| blocks[at].values.end = reached);
        if stack.is_empty() && value > 0 {
            blocks.push(Block { frame: None, depth: 0, values: reached..reached + value });
        }
        for (depth, &frame) in stack.iter().enumerate().skip(common) {
            open.push(blocks.len());
            blocks.push(Block { frame: Some(frame), depth, values: reached..reached });
        }
        reached += value;
    }
    blocks
}

impl Flame {
    pub fn new<K: Eq + std::hash::Hash>(
        tracks: &Tracks<K>,
        profile: &Profile,
        column: &ValueType,
        min_percent: f64,
    ) -> Self {
        let (frames, least) =
            (tracks.frames(profile), (tracks.total() as f64 * min_percent / 100.0).ceil() as i64);
        let mut frameless = "(no stack)".to_owned();
        while frames.iter().any(|frame| frame.name == frameless) {
            frameless.push('*');
        }
        let written = |Frame { name, file, line }: Frame<'_>| {
            let place = match (file, line) {
                ("", _) => String::new(),
                (_, 0) => format!(r#""file":{},"#, json!(file)),
                _ => format!(r#""file":{},"line":{line},"#, json!(file)),
            };
            (json!(name).to_string(), place)
        };
        let column = json!(column.to_string()).to_string();
        Self { frames: frames.into_iter().map(written).collect(), frameless, column, least }
    }

    /// Draws `stacks` so that they fill `time`.
    pub fn draw(
        &self,
        events: &mut Events,
        lane: Lane,
        stacks: &[(&[FrameId], i64)],
        time: Range<i64>,
    ) -> Result<()> {
        let total: i128 = stacks.iter().map(|&(_, value)| i128::from(value)).sum();
        let moment = |value: i64| {
            time.start + (i128::from(value) * i128::from(time.end - time.start) / total) as i64
        };
        let frameless = (json!(self.frameless).to_string(), String::new());
        let mut limits: Vec<f64> = Vec::new();
        for Block { frame, depth, values } in blocks(stacks) {
            if depth > 0 && values.end - values.start < self.least {
                continue;
            }
            let (name, place) = frame.map_or(&frameless, |frame| &self.frames[frame.index()]);
            limits.truncate(depth);
            let limit = limits.last().copied().unwrap_or(f64::MAX);
            let (time, value) =
                (moment(values.start)..moment(values.end), values.end - values.start);
            limits.push(events.span(
                lane,
                name,
                time,
                limit,
                format_args!("{place}{}:{value}", self.column),
            )?);
        }
        Ok(())
    }
}
