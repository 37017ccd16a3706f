//! Looks at every thread once an interval: to find those that ptrace should sample, and for
//! `--wall`, to measure their [waits](super::waits).
//!
//! The scheduler's counts do not say when a thread began or ended. Each is taken to be half way
//! between two visits. A thread that is too short for most visits to meet it then gets a whole
//! interval when one does, so the total of many such threads is right on average. One that is found
//! late begins at the kernel's tick in which it was started.

use std::io;
use std::time::Duration;

use indexmap::IndexMap;
use profpipe_io::note;
use profpipe_perf::Task;
use profpipe_perf::live::{self, Snapshot, Start};
use profpipe_process::proc::{Activity, NewThreads, Schedule, ThreadFiles};
use profpipe_process::{Recording, TaskId};
use profpipe_stream::Timeline;

use super::feed::Feed;
use super::on_cpu::Occupancy;
use super::placement::CallShare;
use super::sampler::Sampler;
use super::system::{self, id_of};
use super::tracer::Tracer;
use super::waits::WaitLedger;
use super::weights::Weights;
use super::{stack, suspension};

/// All threads are listed at most this often, in nanoseconds, and for a small share of the time.
const LEAST_SCAN_PERIOD: u64 = 2_000_000;
const SCAN_PERIOD_PER_COST: u64 = 50;
/// A long wait is written in parts of this many nanoseconds, so that a live report moves.
const WAIT_PART: u64 = 100_000_000;
/// Of the threads that go on waiting, about this many are looked at in one visit.
const IDLE_THREADS_PER_VISIT: usize = 16;
/// A thread is still looked at this many times in as long as it has lived, so that a short life is
/// measured well.
const LOOKS_PER_LIFE: u64 = 16;
/// The nanoseconds of the tick in which the kernel says when a thread was started.
const TICK: u64 = 10_000_000;
/// The scheduler's count of running time lags by no more nanoseconds than this.
const LONGEST_LAG: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Measured,
    Ignored,
}

pub struct FollowedThread {
    pub files: ThreadFiles,
    /// The time of the last look, and the counts that it had then.
    pub last: (u64, Schedule),
    /// Whether it was blocked then.
    is_waiting: bool,
    pub waits: WaitLedger,
    pub occupancy: Occupancy,
    pub weights: Weights,
    pub calls: Option<CallShare>,
    /// Whether we have taken a sample of it ourselves.
    pub has_stack: bool,
    is_refused: bool,
}

pub type ThreadTable = IndexMap<Task, FollowedThread, foldhash::fast::RandomState>;

pub struct Threads {
    pub threads: ThreadTable,
    interval: u64,
    waits: Waits,
    wait_part: u64,
    new_threads: NewThreads,
    /// When the recording began, or went on after a suspension.
    counted_from: u64,
    last_visit: u64,
    next_scan: u64,
    visits: usize,
    /// How many threads could not be looked into.
    refused: u64,
    snapshot: Snapshot,
}

impl FollowedThread {
    /// `before` is the part of its counts that is no part of the recording.
    fn new(task: Task, files: ThreadFiles, first: (u64, Schedule), before: Schedule) -> Self {
        Self {
            files,
            last: first,
            is_waiting: false,
            waits: WaitLedger::new(task, first, before.preempted),
            occupancy: Occupancy::default(),
            weights: Weights::after(before.running),
            calls: None,
            has_stack: false,
            is_refused: false,
        }
    }

    /// Whether it waits, and is old enough that a visit may pass over it.
    fn is_idle(&self, now: u64) -> bool {
        let since = |time: u64| now.saturating_sub(time);
        self.is_waiting && since(self.last.0) < since(self.waits.first.0) / LOOKS_PER_LIFE
    }

    /// Ends the wait of a thread that has ended since the last look. After a long pause of ours, a
    /// young thread gets little, since it may be one of the many that live for a moment.
    fn end_wait(&mut self, now: u64, feed: &mut Feed) {
        let (seen, life) = (self.last.0, self.last.0.saturating_sub(self.waits.first.0));
        let unseen = if self.is_waiting { now.saturating_sub(seen) } else { 0 };
        let nanos = (unseen / 2).min(life.max(TICK));
        self.waits.extend_wait(nanos, seen + nanos, 0, feed);
    }

    /// Whether `counts` are another thread's. One that runs a new program takes the main thread's id.
    pub fn is_replaced(&self, now: u64, counts: Schedule) -> bool {
        let (then, before) = self.last;
        let possible = before.running..=before.running + now.saturating_sub(then) + LONGEST_LAG;
        !possible.contains(&counts.running) || counts.turns < before.turns
    }
}

impl Threads {
    pub fn new(
        recording: &Recording,
        start: Start,
        interval: Duration,
        waits: Waits,
        timeline: Option<Timeline>,
    ) -> Self {
        let mut threads = Self {
            threads: IndexMap::default(),
            interval: interval.as_nanos() as u64,
            waits,
            wait_part: timeline
                .map_or(WAIT_PART, |it| WAIT_PART.min(it.interval().cast_unsigned())),
            new_threads: NewThreads::watch(),
            counted_from: system::now(),
            last_visit: system::now(),
            next_scan: 0,
            visits: 0,
            refused: 0,
            snapshot: Snapshot::default(),
        };
        if waits == Waits::Measured {
            suspension::watch();
        }
        threads.scan(recording, start);
        threads
    }

    /// With [`Start::Now`], what the threads have done so far is no part of the recording.
    fn scan(&mut self, recording: &Recording, start: Start) {
        let (started, used_before) = (system::now(), system::own_cpu_time());
        for task in recording.processes().into_iter().flat_map(system::threads_of) {
            let mut files = ThreadFiles::of(id_of(task));
            if !self.threads.contains_key(&task)
                && let Some(counts) = files.schedule()
            {
                let before = if start == Start::Now { counts } else { Schedule::default() };
                let first = self
                    .start_of(id_of(task))
                    .map_or((system::now(), counts), |time| (time, before));
                self.threads.insert(task, FollowedThread::new(task, files, first, before));
            }
        }
        let cost = system::own_cpu_time() - used_before;
        self.next_scan = started + LEAST_SCAN_PERIOD.max(cost * SCAN_PERIOD_PER_COST);
    }

    /// When a thread was started, if its waits are measured from then.
    fn start_of(&self, id: TaskId) -> Option<u64> {
        let age = (self.waits == Waits::Measured).then(|| id.age()).flatten()?;
        let (now, age) = (system::now(), age.as_nanos() as u64);
        let time = now.checked_sub(age.saturating_sub(TICK / 2))?;
        (time + TICK / 2 > self.counted_from).then_some(time.max(self.counted_from))
    }

    /// Adds the threads and the child processes that have been started since the last visit.
    fn add_new_threads(&mut self, now: u64) {
        let gap = now - self.last_visit;
        for id in self.new_threads.candidates(Duration::from_nanos(gap)) {
            let Some(ancestry) = id.ancestry() else { continue };
            let is_followed = |pid: TaskId| self.threads.contains_key(&system::task(pid, pid));
            let task = system::task(ancestry.process, id);
            if (is_followed(ancestry.process) || is_followed(ancestry.parent))
                && !self.threads.contains_key(&task)
            {
                let known = (gap / 2 > TICK).then(|| self.start_of(id)).flatten();
                let first = (known.unwrap_or(now - TICK.min(gap / 2)), Schedule::default());
                self.threads
                    .insert(task, FollowedThread::new(task, ThreadFiles::of(id), first, first.1));
            }
        }
    }

    /// Gives up the blocked time that has gone by while we were stopped. It would otherwise be blamed
    /// on whichever wait is seen next.
    fn skip_suspension(&mut self) {
        note("the recorder was suspended, and that time is not counted as waiting");
        self.counted_from = system::now();
        for thread in self.threads.values_mut() {
            let Some(counts) = thread.files.schedule() else { continue };
            thread.last.0 = system::now();
            thread.waits.settle_blocked(thread.waits.blocked_due(thread.last.0, counts));
        }
    }

    /// Looks at the threads. With ptrace, it also samples those that run.
    pub fn visit(&mut self, recording: &Recording, sampler: &mut Sampler, feed: &mut Feed) {
        sampler.tracer().into_iter().for_each(Tracer::begin_visit);
        if suspension::has_ended() {
            self.skip_suspension();
        }
        let now = system::now();
        self.add_new_threads(now);
        self.last_visit = now;
        self.visits += 1;
        let waiting = self.threads.values().filter(|thread| thread.is_waiting).count();
        let stride = waiting.div_ceil(IDLE_THREADS_PER_VISIT).max(1);
        for index in (0..self.threads.len()).rev() {
            let (&task, thread) = self.threads.get_index_mut(index).expect("the index is in range");
            let is_stopping = sampler.tracer().is_some_and(|tracer| tracer.is_stopping(task));
            if is_stopping || (thread.is_idle(now) && !(index + self.visits).is_multiple_of(stride))
            {
                continue;
            }
            let Some(counts) = thread.files.schedule() else {
                if self.waits == Waits::Measured {
                    thread.end_wait(now, feed);
                }
                self.threads.swap_remove_index(index);
                sampler
                    .tracer()
                    .into_iter()
                    .for_each(|tracer| tracer.descriptions.forget(task, feed));
                continue;
            };
            if thread.is_replaced(now, counts) {
                *thread =
                    FollowedThread::new(task, ThreadFiles::of(id_of(task)), (now, counts), counts);
            }
            let looked = self.look_at(task, counts, sampler, feed);
            let thread = &mut self.threads[index];
            // A thread that is ending refuses too, but it has no program any more.
            let is_refusal =
                looked.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
            if is_refusal && !thread.is_refused && !id_of(task).is_ending() {
                thread.is_refused = true;
                self.refused += 1;
            }
            sampler
                .tracer()
                .into_iter()
                .for_each(|it| it.await_stop(task, &mut self.threads, feed));
        }
        // It comes last, since it does not count what a thread has waited so far, and takes a while.
        if now >= self.next_scan {
            self.scan(recording, Start::OnExec);
        }
    }

    fn look_at(
        &mut self,
        task: Task,
        counts: Schedule,
        sampler: &mut Sampler,
        feed: &mut Feed,
    ) -> io::Result<()> {
        let (thread, now) = (&mut self.threads[&task], system::now());
        let (then, before) = std::mem::replace(&mut thread.last, (now, counts));
        let measures_waits = self.waits == Waits::Measured;
        if thread.is_waiting && measures_waits {
            // A wait that has ended since the last visit did so half way, on average.
            let (nanos, least) =
                if counts == before { (now - then, self.wait_part) } else { ((now - then) / 2, 0) };
            // Time that was given out ahead, while the thread in fact waited for a CPU, is made up for.
            let due = thread.waits.blocked_due(now, counts);
            thread.waits.extend_wait(nanos.min(due), then + nanos, least, feed);
        }
        thread.is_waiting &= counts == before;
        if thread.is_waiting {
            return Ok(());
        }
        let activity = thread.files.activity()?;
        if let Some(tracer) = sampler.tracer() {
            tracer.consider(task, thread, activity, now - then, feed)?;
        }
        match activity {
            // A thread that has ended and has not been waited for has no stack.
            Activity::Runnable | Activity::Blocked { ip: 0, .. } => {}
            Activity::Blocked { .. } if !measures_waits => thread.is_waiting = true,
            Activity::Blocked { sp, ip } => {
                self.snapshot.set_pointers(sp, ip);
                stack::copy_stack(id_of(task), sp, &mut self.snapshot);
                // If it has run meanwhile, the stack may be of two moments.
                if thread.files.schedule() == Some(counts) {
                    sampler.describe(task, ip, feed);
                    let nanos = thread.waits.blocked_due(now, counts);
                    feed.add(self.snapshot.sample(live::blocked(), task, now, nanos));
                    thread.waits.settle_blocked(nanos);
                    (thread.is_waiting, thread.has_stack) = (true, true);
                }
            }
        }
        // Until a thread has been seen somewhere, there is no stack to give this time to.
        let has_perf_sample = matches!(sampler, Sampler::Perf(_))
            && counts.running > thread.waits.first.1.running + 2 * self.interval;
        if measures_waits && (thread.has_stack || has_perf_sample) {
            thread.waits.write_preempted(now, counts, self.interval, feed);
        }
        Ok(())
    }

    /// The CPU time that ptrace's next samples of these threads may still be given.
    pub fn left_over(&self) -> u64 {
        let of = |thread: &FollowedThread| thread.weights.left_over(thread.last.1.running);
        self.threads.values().filter(|thread| !thread.is_refused).map(of).sum()
    }

    /// Writes the waits that are still going on. Returns how many threads could not be looked into.
    pub fn finish(mut self, feed: &mut Feed) -> u64 {
        let now = system::now();
        for thread in self.threads.values_mut().filter(|_| self.waits == Waits::Measured) {
            if thread.is_waiting && thread.files.schedule() == Some(thread.last.1) {
                thread.waits.extend_wait(now - thread.last.0, now, 0, feed);
            } else {
                thread.end_wait(now, feed);
            }
        }
        self.refused
    }
}
