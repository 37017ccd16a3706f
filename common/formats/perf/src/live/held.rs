//! Holds back the samples in generated code, until its compiler has named that code.
//!
//! Node and Python buffer their jitdumps, and Java writes its perf map as it exits. A stream cannot
//! rename a frame, so such samples wait here, and a preview of each keeps a live view moving. They
//! go on when their names have come, when their process ends, or when patience or room runs out.

use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;

use crate::batch::{Entry, EntryKind, Stage};
use crate::frames::{FrameId, FrameTable};
use crate::metadata::Metadata;
use crate::record::Pid;
use crate::stacks::{OriginKey, Stacks};

/// No more frames than this are held, which is about 128 MB.
const MOST_FRAMES: usize = 32 << 20;
/// A sample takes as much room as this many frames, besides its own.
const FRAMES_PER_SAMPLE: usize = 32;

/// How samples are held back.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    /// For how long at most.
    pub patience: Duration,
    /// The stage at which they are shown meanwhile, if anyone is watching.
    pub shown_as: Option<Stage>,
    /// The length of the intervals, if the profile has a timeline.
    pub timeline: Option<profpipe_stream::Timeline>,
}

/// A sample, or more time where a thread was last seen.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Observation {
    pub who: OriginKey,
    pub stack: Vec<FrameId>,
    pub time: u64,
    /// Whether it is a sample of its own.
    pub is_counted: bool,
}

/// The held observations of one process, in order of time, each with its count and its nanoseconds.
struct Queue {
    observations: IndexMap<Observation, (u32, u64), foldhash::fast::RandomState>,
    since: u64,
}

pub struct Held {
    settings: Holding,
    queues: HashMap<Pid, Queue>,
    frames: usize,
}

/// Whether no name in `stack` can change any more.
fn has_last_names(frames: &mut FrameTable, stack: &[FrameId], time: u64) -> bool {
    stack.iter().all(|&frame| {
        frames.unsettled(frame).is_none_or(|(jit, address)| {
            let is_named = jit.at(address, time).is_some();
            jit.is_closed || jit.code.is_known_until(time) && (is_named || jit.code.has_times())
        })
    })
}

impl Stacks {
    /// Adds an observation to the batch.
    pub(super) fn observe(
        &mut self,
        metadata: &Metadata,
        seen: &Observation,
        (count, nanos): (u32, u64),
        stage: Stage,
    ) {
        let origin = self.intern_origin(metadata, seen.who.clone());
        let kind = if seen.is_counted { EntryKind::Sample(None) } else { EntryKind::Continuation };
        self.stack.clone_from(&seen.stack);
        if stage == Stage::Final {
            for frame in &mut self.stack {
                *frame = self.frames.settle(metadata, *frame, seen.time);
            }
        }
        let entry =
            Entry { count, stage, ..Entry::new(origin, kind, Some(nanos), Some(seen.time)) };
        self.batch.push(entry, &self.stack);
    }
}

impl Held {
    pub fn new(settings: Holding) -> Self {
        Self { settings, queues: HashMap::default(), frames: 0 }
    }

    /// Passes on or holds an observation of `pid` that has unsettled frames.
    pub fn add(
        &mut self,
        stacks: &mut Stacks,
        metadata: &Metadata,
        pid: Pid,
        mut seen: Observation,
        nanos: u64,
    ) {
        let frames = &mut stacks.frames;
        let has_times = seen
            .stack
            .iter()
            .any(|&it| frames.unsettled(it).is_some_and(|(jit, _)| jit.code.has_times()));
        // A jitdump is followed in order of time, so none may pass those that wait.
        let must_queue = has_times && self.queues.contains_key(&pid);
        if !must_queue && has_last_names(frames, &seen.stack, seen.time) {
            return stacks.observe(metadata, &seen, (1, nanos), Stage::Final);
        }
        if let Some(stage) = self.settings.shown_as {
            stacks.observe(metadata, &seen, (1, nanos), stage);
        }
        let since = seen.time;
        let queue = self
            .queues
            .entry(pid)
            .or_insert_with(|| Queue { observations: IndexMap::default(), since });
        if !has_times && self.settings.timeline.is_none() {
            seen.time = 0;
        }
        let size = seen.stack.len() + FRAMES_PER_SAMPLE;
        let (count, sum) = queue.observations.entry(seen).or_insert_with(|| {
            self.frames += size;
            (0, 0)
        });
        (*count, *sum) = (count.saturating_add(1), *sum + nanos);
    }

    /// Passes on what need not or cannot wait any longer at the time `now`.
    pub fn release(&mut self, stacks: &mut Stacks, metadata: &Metadata, now: u64) {
        let is_full = self.frames > MOST_FRAMES;
        self.queues.retain(|_, queue| {
            let is_overdue = is_full
                || Duration::from_nanos(now.saturating_sub(queue.since)) >= self.settings.patience;
            let mut released = 0;
            for (seen, &amount) in &queue.observations {
                for &frame in seen.stack.iter().filter(|_| released == 0) {
                    stacks
                        .frames
                        .unsettled(frame)
                        .into_iter()
                        .for_each(|(jit, _)| jit.refresh(now));
                }
                if !is_overdue && !has_last_names(&mut stacks.frames, &seen.stack, seen.time) {
                    queue.since = queue.since.max(seen.time);
                    break;
                }
                if self.settings.shown_as.is_some() {
                    stacks.observe(metadata, seen, amount, Stage::Withdrawal);
                }
                stacks.observe(metadata, seen, amount, Stage::Final);
                self.frames -= seen.stack.len() + FRAMES_PER_SAMPLE;
                released += 1;
            }
            if released > 0 {
                queue.observations.drain(..released);
            }
            !queue.observations.is_empty()
        });
    }

    /// Makes the next release take everything.
    pub fn give_up(&mut self) {
        self.settings.patience = Duration::ZERO;
    }
}
