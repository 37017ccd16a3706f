//! What goes from the thread that finds frames to the thread that writes samples.

use profpipe_stream::{Program, typed_id};

use crate::frames::{FrameId, NewFrame};
use crate::metadata::EventId;
use crate::switch::{Departure, SchedSwitch};

typed_id!(
    /// An [`Origin`]. They are numbered in the order in which they are first seen.
    pub OriginId
);

/// Who took a sample, and of which event.
pub struct Origin {
    /// The thread's name.
    pub comm: String,
    /// The process id and the thread id, unless the event does not record them.
    pub ids: Option<(i32, i32)>,
    /// The event.
    pub event: EventId,
    /// The event's name.
    pub event_name: String,
    /// What the process runs, if a sampler has looked.
    pub program: Program,
    /// A sampler's number for the spans that were open, or 0.
    pub spans: u32,
}

/// What has happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// It was sampled. A sample of `sched:sched_switch` also says where the CPU went.
    Sample(Option<SchedSwitch>),
    /// More time has gone by where it was last seen.
    Continuation,
    /// It has left the CPU. There are no frames.
    SwitchOut(Departure),
    /// It is back on the CPU. There are no frames.
    SwitchIn,
}

/// Whether an entry's frames have their last names. Only a sampler gives any but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// They have.
    Final,
    /// It is held back for names that may come.
    Preview,
    /// It takes previews back. The next entry replaces them.
    Withdrawal,
}

/// One entry of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Whose it is.
    pub origin: OriginId,
    /// What it is.
    pub kind: EntryKind,
    /// Its weight, if the event has one.
    pub period: Option<u64>,
    /// Its time in nanoseconds, if the event has one.
    pub time: Option<u64>,
    /// For how many samples it stands, whose weights are added up.
    pub count: u32,
    /// How far it has come.
    pub stage: Stage,
}

impl Entry {
    pub(crate) fn new(
        origin: OriginId,
        kind: EntryKind,
        period: Option<u64>,
        time: Option<u64>,
    ) -> Self {
        Self { origin, kind, period, time, count: 1, stage: Stage::Final }
    }
}

/// Some entries, with all that they are the first to use.
#[derive(Default)]
pub struct Batch {
    /// The number of the first new origin. A sampler starts again from 0 when it has had many.
    pub first_new_origin: usize,
    /// The origins that get the next numbers.
    pub new_origins: Vec<Origin>,
    pub(crate) new_frames: Vec<NewFrame>,
    /// Each with its number of frames.
    entries: Vec<(Entry, usize)>,
    frames: Vec<FrameId>,
}

impl Batch {
    #[inline]
    pub(crate) fn push(&mut self, entry: Entry, frames: &[FrameId]) {
        self.entries.push((entry, frames.len()));
        self.frames.extend_from_slice(frames);
    }

    /// Its entries and frames together.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.entries.len() + self.frames.len()
    }

    /// Each entry with its frames, from the leaf up.
    pub fn entries(&self) -> impl Iterator<Item = (Entry, &[FrameId])> {
        let mut rest = &self.frames[..];
        self.entries
            .iter()
            .map(move |&(entry, len)| (entry, rest.split_off(..len).unwrap_or_default()))
    }
}
