//! The samples of one thread: chunks that wait for their spans, and a tree for each set of spans.

use std::collections::VecDeque;

use foldhash::HashMap;
use indexmap::IndexMap;
use profpipe_convert::{CallId, CallTree};
use profpipe_io::Result;
use profpipe_v8::LineTicks;

use crate::spans::{OpenSpans, SpanLog};
use crate::weights::Weight;

/// Chunks stop waiting when they have this many samples and nodes, which is about half an hour.
const MOST_WAITING: usize = 2_000_000;

/// Some samples, whose weights are not in their tree yet.
pub struct Chunk {
    pub tree: CallTree,
    /// Each has its time from the start of the recording.
    pub samples: Vec<(i64, CallId, Weight)>,
    pub ticks: LineTicks,
    /// When it ended, from the start of the recording.
    pub end: i64,
}

#[derive(Default)]
pub struct Samples {
    pub trees: IndexMap<OpenSpans, CallTree>,
    pub log: SpanLog,
    pub waiting: VecDeque<Chunk>,
    /// When the last chunk ended, in nanoseconds from the start of the recording.
    pub end: i64,
    /// How much more it has outside V8's heap than at its start.
    pub buffer_bytes: i64,
}

impl Chunk {
    /// The chunk of only `samples`, in the empty `tree`.
    fn part(&self, mut samples: Vec<(i64, CallId, Weight)>, mut tree: CallTree) -> Result<Self> {
        let (mut copies, mut stack) = (HashMap::<CallId, CallId>::default(), Vec::new());
        for (_, node, _) in &mut samples {
            if !copies.contains_key(node) {
                self.tree.stack(*node, &mut stack);
                let copy = stack
                    .iter()
                    .rev()
                    .try_fold(CallId::default(), |caller, &it| tree.callee(caller, it))?;
                copies.insert(*node, copy);
            }
            *node = copies[node];
        }
        Ok(Self {
            tree,
            samples,
            ticks: self.ticks.of_copies(|node| copies.get(&node).copied()),
            end: self.end,
        })
    }
}

impl Samples {
    pub fn has_too_many_waiting(&self) -> bool {
        let size = |chunk: &Chunk| chunk.samples.len() + chunk.tree.locations().count();
        self.waiting.iter().map(size).sum::<usize>() > MOST_WAITING
    }

    /// Takes the chunk that has waited longest, divided by its spans. `new_tree` makes an empty tree.
    pub fn take_oldest(
        &mut self,
        new_tree: impl Fn() -> CallTree,
    ) -> Result<Vec<(OpenSpans, Chunk)>> {
        let Some(mut chunk) = self.waiting.pop_front() else { return Ok(Vec::new()) };
        let mut by_spans: IndexMap<OpenSpans, Vec<(i64, CallId, Weight)>> = IndexMap::new();
        for (spans, sample) in
            self.log.label(chunk.samples.len()).into_iter().zip(chunk.samples.drain(..))
        {
            by_spans.entry(spans).or_default().push(sample);
        }
        chunk.samples = by_spans.shift_remove(&OpenSpans::new()).unwrap_or_default();
        let part = |(spans, samples): (OpenSpans, _)| Ok((spans, chunk.part(samples, new_tree())?));
        let mut parts: Vec<(OpenSpans, Chunk)> =
            by_spans.into_iter().map(part).collect::<Result<_>>()?;
        parts.push((OpenSpans::new(), chunk));
        Ok(parts)
    }
}
