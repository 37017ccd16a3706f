//! Carries stacks from the signal handler to the main thread, with no lock and no allocation.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::OpenSpans;

const WORDS: usize = 1 << 20;

/// The offsets of the words in a record.
const FRAME_COUNT: usize = 0;
const CPU_NANOS: usize = 1;
const SPAN: usize = 2;
/// The low and the high half of the time.
const TIME: [usize; 2] = [3, 4];
const FRAMES: usize = 5;

/// What a sample has besides its frames.
pub struct Record {
    /// The CPU time that it stands for.
    pub cpu_nanos: u32,
    /// When it was taken, in nanoseconds since sampling began.
    pub time: u64,
    /// The spans that were open.
    pub spans: OpenSpans,
}

/// A frame: an offset in the module's machine code, or one of the two markers below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeOffset(pub u32);

impl CodeOffset {
    /// As the first frame: the thread was outside the guest's code.
    pub const RUNTIME: Self = Self(u32::MAX);
    /// As the last frame: the stack was too deep, and the rest is missing.
    pub const TRUNCATED: Self = Self(u32::MAX - 1);
}

/// A queue for one writer and one reader. `written` and `read` count words and only grow.
pub struct Ring {
    words: Box<[AtomicU32]>,
    written: AtomicUsize,
    read: AtomicUsize,
    closed: AtomicBool,
    /// The spans that are open.
    span: AtomicU32,
}

impl Ring {
    /// A handler may use it until the process ends, so it is never freed.
    pub fn new() -> &'static Self {
        let words = std::iter::repeat_with(AtomicU32::default).take(WORDS).collect();
        let (written, read, closed, span) = Default::default();
        Box::leak(Box::new(Self { words, written, read, closed, span }))
    }

    /// Takes no more records, so that the reader can catch up with a guest that runs on.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    /// Sets the spans of the records from now on. Time in a pause is that of the spans around it.
    pub fn set_spans(&self, spans: OpenSpans) {
        if spans != OpenSpans::PAUSED {
            self.span.store(spans.0, Relaxed);
        }
    }

    /// Adds a record, or returns `None` if the ring is full or closed.
    pub fn push(&self, cpu_nanos: u32, time: u64, frames: &[CodeOffset]) -> Option<()> {
        let start = self.written.load(Relaxed);
        let end = start + FRAMES + frames.len();
        if end - self.read.load(Acquire) > WORDS || self.closed.load(Relaxed) {
            return None;
        }
        let store = |offset: usize, word: u32| {
            self.words[(start + offset) % WORDS].store(word, Relaxed);
        };
        store(FRAME_COUNT, frames.len() as u32);
        store(CPU_NANOS, cpu_nanos);
        store(TIME[0], time as u32);
        store(TIME[1], (time >> 32) as u32);
        store(SPAN, self.span.load(Relaxed));
        for (index, frame) in frames.iter().enumerate() {
            store(FRAMES + index, frame.0);
        }
        self.written.store(end, Release);
        Some(())
    }

    /// Takes the oldest record, and replaces `frames` with its frames.
    pub fn pop(&self, frames: &mut Vec<CodeOffset>) -> Option<Record> {
        let start = self.read.load(Relaxed);
        if start == self.written.load(Acquire) {
            return None;
        }
        let load = |offset: usize| self.words[(start + offset) % WORDS].load(Relaxed);
        let len = FRAMES + load(FRAME_COUNT) as usize;
        let time = u64::from(load(TIME[1])) << 32 | u64::from(load(TIME[0]));
        let record = Record { cpu_nanos: load(CPU_NANOS), time, spans: OpenSpans(load(SPAN)) };
        frames.clear();
        frames.extend((FRAMES..len).map(|offset| CodeOffset(load(offset))));
        self.read.store(start + len, Release);
        Some(record)
    }
}
