//! Notices new threads at once, without listing all the old ones.
//!
//! The kernel gives out ids in rising order, and `/proc/loadavg` ends with the latest. So the only
//! candidates are the ids between two readings of that file. A thread that is missed here, as when
//! the ids wrap around, is found later by the full scan in `threads`.

use std::fs::File;
use std::ops::Range;

use super::procfs;

/// Where the machine starts more threads than this between two looks, only the latest are tried.
const MAX_CANDIDATES: i32 = 64;

pub struct Births {
    loadavg: Option<File>,
    /// The first id that had not been given out, at the last look and at the one before it.
    next_ids: [i32; 2],
}

impl Births {
    pub fn new() -> Self {
        let mut births = Self { loadavg: File::open("/proc/loadavg").ok(), next_ids: [0; 2] };
        births.candidates();
        births
    }

    /// The ids that may be those of new threads. Each comes twice, since a thread has its id a
    /// moment before it appears in `/proc`.
    pub fn candidates(&mut self) -> Range<i32> {
        let Some(latest) = self.loadavg.as_ref().and_then(procfs::latest_id) else { return 0..0 };
        let ([last, before_last], next) = (self.next_ids, latest.saturating_add(1));
        self.next_ids = [next, last];
        before_last.max(next - MAX_CANDIDATES)..next
    }
}
