//! The file in which each thread logs the changes of its spans, so that a sampler can tell from a
//! sample's time which were open. The file has the [`Index`], and then the rings. Nearly all of it is
//! never touched, and takes no memory.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::table::{BITS, OpenSpans, SpanTable};

/// The environment variable with the path of the file.
pub const VARIABLE: &core::ffi::CStr = c"PROFPIPE_SPANS_LOG";
/// So many threads can mark spans at a time.
pub const MOST_RINGS: usize = 4096;
/// A change takes more than 25 ns, so a ring covers more than 25 ms.
const ENTRIES: usize = (1 << 20) - 2;
/// A reader stays this far ahead of where the writer overwrites.
const MARGIN: u64 = 1 << 14;
/// Times have a step of 8 ns, and so fit into an entry for 13 days.
const TIME_SHIFT: u32 = 3;

/// What all threads share.
#[repr(C)]
pub struct Index {
    /// How many rings the file has room for.
    pub capacity: AtomicU32,
    /// How many have ever been taken.
    pub taken: AtomicU32,
    /// How many threads found none free.
    pub refused: AtomicU32,
    /// The thread of each ring, or 0.
    pub owners: [AtomicU32; MOST_RINGS],
    /// What the entries refer to.
    pub table: SpanTable,
}

/// The latest changes of one thread.
#[repr(C)]
pub struct Ring {
    count: AtomicU64,
    /// The time of the first change, on `CLOCK_MONOTONIC`.
    since: AtomicU64,
    /// Each has a time, and in its low bits the spans that were open from then on.
    entries: [AtomicU64; ENTRIES],
}

/// The entry for a time has been overwritten.
pub struct Overwritten;

impl Ring {
    /// Where the ring with this number is in the file.
    pub const fn offset(number: usize) -> u64 {
        size_of::<Index>().next_multiple_of(size_of::<Self>()) as u64
            + number as u64 * size_of::<Self>() as u64
    }

    fn entry(&self, number: u64) -> &AtomicU64 {
        &self.entries[(number % ENTRIES as u64) as usize]
    }

    fn spans_in(&self, number: Option<u64>) -> OpenSpans {
        OpenSpans(number.map_or(0, |it| self.entry(it).load(Relaxed) as u32 % (1 << BITS)))
    }

    /// When it was taken.
    pub fn since(&self) -> u64 {
        self.since.load(Relaxed)
    }

    /// The spans that are open now.
    pub fn last(&self) -> OpenSpans {
        self.spans_in(self.count.load(Relaxed).checked_sub(1))
    }

    /// Logs a change. Only the ring's own thread may call it.
    pub fn push(&self, nanos: u64, spans: OpenSpans) {
        let count = self.count.load(Relaxed);
        if count == 0 {
            self.since.store(nanos, Relaxed);
        }
        let time = nanos.saturating_sub(self.since.load(Relaxed)) >> TIME_SHIFT;
        self.entry(count).store(time << BITS | u64::from(spans.0 % (1 << BITS)), Relaxed);
        self.count.store(count + 1, Release);
    }

    /// The spans that were open at a time, or `None` if the ring was taken after it.
    ///
    /// # Errors
    /// When that is too long ago.
    pub fn at(&self, nanos: u64) -> Result<Option<OpenSpans>, Overwritten> {
        let count = self.count.load(Acquire);
        let Some(time) = nanos.checked_sub(self.since.load(Relaxed)).filter(|_| count > 0) else {
            return Ok(None);
        };
        let oldest = (count + MARGIN).saturating_sub(ENTRIES as u64);
        let (mut low, mut high) = (oldest, count);
        while low < high {
            let middle = low.midpoint(high);
            let is_before = self.entry(middle).load(Relaxed) >> BITS <= time >> TIME_SHIFT;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        let spans = self.spans_in(low.checked_sub(1));
        let is_kept = low > oldest && self.count.load(Acquire) < oldest + ENTRIES as u64;
        if is_kept { Ok(Some(spans)) } else { Err(Overwritten) }
    }
}
