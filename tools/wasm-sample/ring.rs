//! Carries stacks from the signal handler to the main thread, with no lock and no allocation.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use profpipe_stream::Id;
use profpipe_wasm::SpanName;

const WORDS: usize = 1 << 20;

/// A frame: an offset in the module's machine code, or one of the two marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CodeOffset(pub u32);

impl CodeOffset {
    /// As the first frame: the thread was outside the guest's code.
    pub const RUNTIME: Self = Self(u32::MAX);
    /// As the last frame: the stack goes on.
    pub const DEEPER: Self = Self(u32::MAX - 1);
}

/// A queue for one writer and one reader. A record is its frame count, its CPU time, its span and
/// its frames.
pub struct Ring {
    words: Box<[AtomicU32]>,
    written: AtomicUsize,
    read: AtomicUsize,
    closed: AtomicBool,
    /// The index of the open span plus 1, or 0.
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

    /// Sets the span of the records from now on.
    pub fn set_span(&self, span: Option<SpanName>) {
        self.span.store(span.map_or(0, |span| span.index() as u32 + 1), Relaxed);
    }

    /// `None` if there is no room.
    pub fn push(&self, cpu_nanos: u32, frames: &[CodeOffset]) -> Option<()> {
        let start = self.written.load(Relaxed);
        let end = start + 3 + frames.len();
        if end - self.read.load(Acquire) > WORDS || self.closed.load(Relaxed) {
            return None;
        }
        let words = [frames.len() as u32, cpu_nanos, self.span.load(Relaxed)]
            .into_iter()
            .chain(frames.iter().map(|frame| frame.0));
        (start..).zip(words).for_each(|(at, word)| self.words[at % WORDS].store(word, Relaxed));
        self.written.store(end, Release);
        Some(())
    }

    /// Replaces `frames` with those of the oldest record, and returns its CPU time and its span.
    pub fn pop(&self, frames: &mut Vec<CodeOffset>) -> Option<(u32, Option<SpanName>)> {
        let start =
            Some(self.read.load(Relaxed)).filter(|&start| start != self.written.load(Acquire))?;
        let word = |at: usize| self.words[at % WORDS].load(Relaxed);
        let (end, cpu_nanos) = (start + 3 + word(start) as usize, word(start + 1));
        let span = (word(start + 2) as usize).checked_sub(1).map(SpanName::from_index);
        frames.clear();
        frames.extend((start + 3..end).map(|at| CodeOffset(word(at))));
        self.read.store(end, Release);
        Some((cpu_nanos, span))
    }
}
