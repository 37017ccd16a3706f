//! Measures a thread's waits, for `--wall`.
//!
//! How long a thread waits is known exactly. The scheduler counts the time that it ran and the time
//! that it waited for a CPU, and the rest of its life it was blocked. Only *where* it waits is
//! sampled: when it is found blocked, its stack is read without waking it, and that stack gets the
//! blocked time that has not been given out yet.
//!
//! ```text
//! the thread   runs | waits in read()      | runs | waits in sleep() ...
//! visits         ^      ^      ^      ^       ^       ^
//! the time            read   read   read   read(½)  sleep: all the rest so far
//! ```

use profpipe_perf::{Task, live};
use profpipe_process::proc::Schedule;

use super::feed::Feed;

/// The waiting time of one thread that has been given out, in nanoseconds.
pub struct WaitLedger {
    task: Task,
    /// When the thread began or was first seen, and the counts that it had then.
    pub first: (u64, Schedule),
    /// It is on the scale of the scheduler's count.
    preempted: u64,
    blocked: u64,
    /// The part of `blocked` that belongs to the current wait, and has not been written yet.
    unwritten: u64,
}

impl WaitLedger {
    /// `preempted` is how much of that count is no part of the recording.
    pub fn new(task: Task, first: (u64, Schedule), preempted: u64) -> Self {
        Self { task, first, preempted, blocked: 0, unwritten: 0 }
    }

    /// The blocked time that no stack has had yet. The counts must be those of a thread that is not running.
    pub fn blocked_due(&self, now: u64, counts: Schedule) -> u64 {
        let (since, before) = self.first;
        let busy =
            (counts.running + counts.preempted).saturating_sub(before.running + before.preempted);
        now.saturating_sub(since).saturating_sub(busy).saturating_sub(self.blocked)
    }

    /// Notes blocked time that has been written, or that is not the thread's own doing.
    pub fn settle_blocked(&mut self, nanos: u64) {
        self.blocked += nanos;
    }

    /// Adds to the current wait, and writes it if it has at least `least` nanoseconds.
    pub fn extend_wait(&mut self, nanos: u64, until: u64, least: u64, feed: &mut Feed) {
        self.blocked += nanos;
        self.unwritten += nanos;
        if self.unwritten >= least.max(1) {
            feed.continue_thread(
                self.task,
                live::blocked(),
                until,
                std::mem::take(&mut self.unwritten),
            );
        }
    }

    /// Writes the time that it has waited for a CPU, if that is at least `least` nanoseconds.
    pub fn write_preempted(&mut self, now: u64, counts: Schedule, least: u64, feed: &mut Feed) {
        let nanos = counts.preempted.saturating_sub(self.preempted);
        if nanos >= least {
            feed.continue_thread(self.task, live::preempted(), now, nanos);
            self.preempted += nanos;
        }
    }
}
