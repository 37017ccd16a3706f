//! `--off-cpu`: turns context switches into the time that threads spent off the CPU.
//!
//! A wait needs three things, which perf records in different ways:
//!
//! | what | from |
//! |---|---|
//! | its start | a switch record, or a sample of `sched:sched_switch` or `context-switches` |
//! | its stack | only such a sample |
//! | its end | a switch record, or another thread's `sched:sched_switch` that names this one |

use std::collections::VecDeque;
use std::ops::Range;

use indexmap::IndexMap;
use profpipe_perf::{Departure, SchedSwitch};
use profpipe_stream::LocationId;

use crate::columns::SourceId;

/// A deferred call chain comes after its waits have ended. This many of a thread's wait for one.
const MAX_WITHOUT_STACK: usize = 64;

/// A time that a thread was off the CPU.
pub struct Wait {
    pub source: SourceId,
    pub departure: Departure,
    pub time: Range<i64>,
    pub stack: Option<Vec<LocationId>>,
}

#[derive(Default)]
struct Thread {
    /// The wait that it is in, whose end is not known yet.
    open: Option<Wait>,
    without_stack: VecDeque<Wait>,
}

#[derive(Default)]
pub struct OffCpu {
    threads: IndexMap<i32, Thread>,
    /// The waits that can be written.
    pub finished: Vec<Wait>,
    /// The nanoseconds of the waits whose end was not recorded.
    pub estimated: i64,
    latest: i64,
}

impl OffCpu {
    /// A thread is on the CPU from `time` on.
    pub fn switch_in(&mut self, tid: i32, time: i64) {
        self.latest = self.latest.max(time);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let Some(mut wait) = thread.open.take() else { return };
        wait.time.end = time.max(wait.time.start);
        if wait.stack.is_some() {
            return self.finished.push(wait);
        }
        thread.without_stack.push_back(wait);
        if thread.without_stack.len() > MAX_WITHOUT_STACK {
            self.finished.extend(thread.without_stack.pop_front());
        }
    }

    /// A thread was seen running at `time`, so a wait that is still open has ended some time before.
    pub fn seen_running(&mut self, tid: i32, time: i64) {
        let open = self.threads.get(&tid).and_then(|thread| thread.open.as_ref());
        if let Some(length) = open.map(|wait| time - wait.time.start).filter(|&length| length > 0) {
            self.estimated = self.estimated.saturating_add(length);
            self.switch_in(tid, time);
        }
    }

    /// A switch record says that a thread has left. A sample may have said so already.
    pub fn switch_out(&mut self, tid: i32, source: SourceId, time: i64, departure: Departure) {
        self.latest = self.latest.max(time);
        // The idle thread is not waiting, and a thread that has been reaped has no id.
        if tid > 0 {
            let open = &mut self.threads.entry(tid).or_default().open;
            let wait =
                open.get_or_insert(Wait { source, departure, time: time..time, stack: None });
            if wait.departure != Departure::Ended {
                wait.departure = departure;
            }
        }
    }

    /// A sample gives the stack at which a thread leaves.
    pub fn leaves_at(
        &mut self,
        tid: i32,
        source: SourceId,
        time: i64,
        switch: Option<SchedSwitch>,
        stack: &[LocationId],
    ) {
        let thread = self.threads.entry(tid).or_default();
        while let Some(older) = thread.without_stack.pop_front_if(|wait| wait.time.end <= time) {
            self.finished.push(older);
        }
        if let Some(wait) = thread.without_stack.pop_front() {
            return self.finished.push(Wait { stack: Some(stack.to_vec()), ..wait });
        }
        self.seen_running(tid, time);
        self.switch_out(tid, source, time, switch.map_or(Departure::Blocked, |it| it.departure));
        if let Some(wait) = &mut self.threads[&tid].open {
            wait.stack = Some(stack.to_vec());
        }
        switch.into_iter().for_each(|switch| self.switch_in(switch.next_tid, time));
    }

    /// Ends an input. A thread that still waits has waited until the last record.
    pub fn close(&mut self) {
        for Thread { open, without_stack } in std::mem::take(&mut self.threads).into_values() {
            self.finished.extend(without_stack);
            // Without a stack or a state, that could also be the last switch of a thread that ended.
            // Where ends are not recorded, the thread may have come back unseen.
            let still_waiting = open.filter(|wait| wait.stack.is_some() && self.estimated == 0);
            self.finished.extend(
                still_waiting.map(|wait| Wait { time: wait.time.start..self.latest, ..wait }),
            );
        }
        self.latest = 0;
    }
}
