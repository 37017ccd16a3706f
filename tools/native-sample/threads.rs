//! Looks at every thread once an interval: to find those that ptrace should sample, and for
//! `--wall`, to measure their waits.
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
//!
//! The scheduler's counts do not say when a thread began or ended. Each is taken to be half way
//! between two visits. A thread that is too short for most visits to meet it then gets a whole
//! interval when one does, so the total of many such threads is right on average.

use std::io;
use std::time::Duration;

use indexmap::IndexMap;
use profpipe_io::note;
use profpipe_perf::Task;
use profpipe_perf::live::{self, Snapshot, Start};
use profpipe_process::proc::{Activity, NewThreads, Schedule, ThreadFiles};
use profpipe_process::ptrace::{self, StopProgress};
use profpipe_process::{Recording, TaskId};
use profpipe_stream::Timeline;

use super::feed::Feed;
use super::sampler::Sampler;
use super::system::{self, id_of};
use super::tracer::Tracer;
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
/// After a long pause of ours, no more nanoseconds than this are guessed at either end of a life.
const MAX_GUESS: u64 = 10_000_000;
/// A running thread stops within microseconds. It is waited for this many nanoseconds.
const STOP_PATIENCE: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Measured,
    Ignored,
}

struct FollowedThread {
    files: ThreadFiles,
    /// When it began or was first seen, and the counts that it had then.
    first: (u64, Schedule),
    /// The same for the last visit.
    last: (u64, Schedule),
    /// Whether it was blocked at the last visit.
    is_waiting: bool,
    /// The nanoseconds of each kind that have been given out. `running` and `preempted` are on the
    /// scale of the scheduler's counts.
    running: u64,
    preempted: u64,
    blocked: u64,
    /// The part of `blocked` that belongs to the current wait, and has not been written yet.
    unwritten: u64,
    /// How often it had got a CPU when ptrace last let it go on.
    turns_when_resumed: Option<u64>,
    /// Whether we have taken a sample of it ourselves.
    has_stack: bool,
    is_refused: bool,
}

pub struct Threads {
    threads: IndexMap<Task, FollowedThread, foldhash::fast::RandomState>,
    interval: u64,
    waits: Waits,
    wait_part: u64,
    new_threads: NewThreads,
    last_visit: u64,
    next_scan: u64,
    visits: usize,
    /// How many threads could not be looked into.
    refused: u64,
    snapshot: Snapshot,
}

impl FollowedThread {
    fn new(files: ThreadFiles, first: (u64, Schedule)) -> Self {
        Self {
            files,
            first,
            last: first,
            is_waiting: false,
            running: 0,
            preempted: 0,
            blocked: 0,
            unwritten: 0,
            turns_when_resumed: None,
            has_stack: false,
            is_refused: false,
        }
    }

    /// Whether it waits, and is old enough that a visit may pass over it.
    fn is_idle(&self, now: u64) -> bool {
        let since = |time: u64| now.saturating_sub(time);
        self.is_waiting && since(self.last.0) < since(self.first.0) / LOOKS_PER_LIFE
    }

    /// All the time that it has been blocked. The counts must be those of a thread that is not running.
    fn blocked_so_far(&self, now: u64, counts: Schedule) -> u64 {
        let (since, before) = self.first;
        let busy =
            (counts.running + counts.preempted).saturating_sub(before.running + before.preempted);
        (now - since).saturating_sub(busy)
    }

    /// Adds to the current wait, and writes it if it has at least `least` nanoseconds.
    fn extend_wait(&mut self, task: Task, nanos: u64, until: u64, least: u64, feed: &mut Feed) {
        self.blocked += nanos;
        self.unwritten += nanos;
        if self.unwritten >= least.max(1) {
            feed.continue_thread(task, live::blocked(), until, std::mem::take(&mut self.unwritten));
        }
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
            last_visit: system::now(),
            next_scan: 0,
            visits: 0,
            refused: 0,
            snapshot: Snapshot::default(),
        };
        if waits == Waits::Measured {
            suspension::watch();
        }
        threads.scan(recording);
        // What a thread did before we attached is not part of the recording.
        for thread in threads.threads.values_mut().filter(|_| start == Start::Now) {
            (thread.running, thread.preempted) = (thread.first.1.running, thread.first.1.preempted);
        }
        threads
    }

    fn scan(&mut self, recording: &Recording) {
        let (started, used_before) = (system::now(), system::own_cpu_time());
        for task in recording.processes().into_iter().flat_map(system::threads_of) {
            if !self.threads.contains_key(&task)
                && let Ok(files) = ThreadFiles::open(id_of(task))
                && let Some(counts) = files.schedule()
            {
                self.threads.insert(task, FollowedThread::new(files, (system::now(), counts)));
            }
        }
        let cost = system::own_cpu_time() - used_before;
        self.next_scan = started + LEAST_SCAN_PERIOD.max(cost * SCAN_PERIOD_PER_COST);
    }

    /// Adds the threads and the child processes that have been started since the last visit.
    fn add_new_threads(&mut self, now: u64) {
        let birth = now - MAX_GUESS.min((now - self.last_visit) / 2);
        for id in self.new_threads.candidates() {
            let Some(ancestry) = id.ancestry() else { continue };
            let is_followed = |pid: TaskId| self.threads.contains_key(&system::task(pid, pid));
            let task = system::task(ancestry.process, id);
            if (is_followed(ancestry.process) || is_followed(ancestry.parent))
                && !self.threads.contains_key(&task)
                && let Ok(files) = ThreadFiles::open(id_of(task))
            {
                self.threads.insert(task, FollowedThread::new(files, (birth, Schedule::default())));
            }
        }
    }

    /// Gives up the blocked time that has gone by while we were stopped. It would otherwise be blamed
    /// on whichever wait is seen next.
    fn skip_suspension(&mut self) {
        note("the recorder was suspended, and that time is not counted as waiting");
        for thread in self.threads.values_mut() {
            let Some(counts) = thread.files.schedule() else { continue };
            thread.last.0 = system::now();
            thread.blocked = thread.blocked.max(thread.blocked_so_far(thread.last.0, counts));
        }
    }

    /// Looks at the threads. With ptrace, it also samples those that run.
    pub fn visit(&mut self, recording: &Recording, sampler: &mut Sampler, feed: &mut Feed) {
        if suspension::has_ended() {
            self.skip_suspension();
        }
        let now = system::now();
        // The scan comes second, since it does not count what a thread has waited so far.
        self.add_new_threads(now);
        if now >= self.next_scan {
            self.scan(recording);
        }
        self.last_visit = now;
        self.visits += 1;
        let stride = self
            .threads
            .values()
            .filter(|thread| thread.is_waiting)
            .count()
            .div_ceil(IDLE_THREADS_PER_VISIT);
        for index in (0..self.threads.len()).rev() {
            let (&task, thread) = self.threads.get_index_mut(index).expect("the index is in range");
            let is_stopping =
                sampler.tracer().is_some_and(|tracer| tracer.stopping.contains(&task));
            if is_stopping
                || (thread.is_idle(now) && !(index + self.visits).is_multiple_of(stride.max(1)))
            {
                continue;
            }
            let Some(counts) = thread.files.schedule() else {
                let ended_waiting = thread.is_waiting && self.waits == Waits::Measured;
                let unseen = if ended_waiting { now.saturating_sub(thread.last.0) } else { 0 };
                let nanos = MAX_GUESS.min(unseen / 2);
                thread.extend_wait(task, nanos, thread.last.0 + nanos, 0, feed);
                self.threads.swap_remove_index(index);
                sampler.tracer().into_iter().for_each(|tracer| tracer.forget(task, feed));
                continue;
            };
            let looked = self.look_at(task, counts, sampler, feed);
            let thread = &mut self.threads[index];
            // A thread that is ending refuses too, but it has no program any more.
            let is_refusal =
                looked.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
            if is_refusal && !thread.is_refused && !id_of(task).is_ending() {
                thread.is_refused = true;
                self.refused += 1;
            }
            if let Some(tracer) = sampler.tracer().filter(|tracer| tracer.stopping.contains(&task))
            {
                let asked = system::now();
                while tracer.stopping.contains(&task) && system::now() < asked + STOP_PATIENCE {
                    std::thread::yield_now();
                    self.collect(tracer, feed);
                }
            }
        }
        sampler.tracer().into_iter().for_each(|tracer| self.collect(tracer, feed));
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
            let due = thread.blocked_so_far(now, counts).saturating_sub(thread.blocked);
            thread.extend_wait(task, nanos.min(due), then + nanos, least, feed);
        }
        thread.is_waiting &= counts == before;
        if thread.is_waiting {
            return Ok(());
        }
        match (thread.files.activity()?, sampler.tracer()) {
            // It still waits for a CPU. To stop it again now would keep it from ever running.
            (Activity::Runnable, _) if thread.turns_when_resumed == Some(counts.turns) => {}
            (Activity::Runnable, Some(tracer)) => tracer.ask_to_stop(task)?,
            (Activity::Runnable, None) => {}
            // A thread that has ended and has not been waited for has no stack.
            (Activity::Blocked { ip: 0, .. }, _) => {}
            (Activity::Blocked { .. }, _) if !measures_waits => thread.is_waiting = true,
            (Activity::Blocked { sp, ip }, _) => {
                self.snapshot.set_pointers(sp, ip);
                stack::copy_stack(id_of(task), sp, &mut self.snapshot);
                // If it has run meanwhile, the stack may be of two moments.
                if thread.files.schedule() == Some(counts) {
                    sampler.describe(task, ip, feed);
                    let nanos = thread.blocked_so_far(now, counts).saturating_sub(thread.blocked);
                    feed.add(self.snapshot.sample(live::blocked(), task, now, nanos));
                    thread.blocked += nanos;
                    (thread.is_waiting, thread.has_stack) = (true, true);
                }
            }
        }
        // Until a thread has been seen somewhere, there is no stack to give this time to.
        let has_perf_sample = matches!(sampler, Sampler::Perf(_))
            && counts.running > thread.first.1.running + 2 * self.interval;
        let has_been_seen = thread.has_stack || has_perf_sample;
        let nanos = counts.preempted.saturating_sub(thread.preempted);
        if measures_waits && has_been_seen && nanos >= self.interval {
            feed.continue_thread(task, live::preempted(), now, nanos);
            thread.preempted += nanos;
        }
        Ok(())
    }

    /// Samples the threads that have stopped, and lets them go on. A sample weighs the CPU time that
    /// its thread has used since the last one.
    pub fn collect(&mut self, tracer: &mut Tracer, feed: &mut Feed) {
        for task in std::mem::take(&mut tracer.stopping) {
            let stopped = match ptrace::poll(id_of(task)) {
                StopProgress::Stopped(stopped) => stopped,
                StopProgress::Gone => continue,
                StopProgress::NotYet => {
                    tracer.stopping.push(task);
                    continue;
                }
            };
            let since = system::now();
            let ip = Tracer::read(task, &stopped, &mut self.snapshot);
            let counts = self.threads.get(&task).and_then(|thread| thread.files.schedule());
            if stopped.resume().is_err() {
                tracer.stopping.push(task);
            }
            let (Some(ip), Some(counts), Some(thread)) = (ip, counts, self.threads.get_mut(&task))
            else {
                continue;
            };
            // The time that we have held it is no wait of its own.
            let now = system::now();
            thread.blocked += now - since;
            thread.turns_when_resumed = Some(counts.turns);
            let nanos = counts.running.saturating_sub(thread.running);
            if nanos >= self.interval / 4 {
                tracer.describe(task, ip, feed);
                feed.add(self.snapshot.sample(live::running(), task, now, nanos));
                thread.running += nanos;
                thread.has_stack = true;
            }
        }
    }

    /// Writes the waits that are still going on. Returns how many threads could not be looked into.
    pub fn finish(mut self, feed: &mut Feed) -> u64 {
        let now = system::now();
        for (&task, thread) in self.threads.iter_mut().filter(|_| self.waits == Waits::Measured) {
            let is_still_waiting =
                thread.is_waiting && thread.files.schedule() == Some(thread.last.1);
            let nanos = if is_still_waiting { now - thread.last.0 } else { 0 };
            thread.extend_wait(task, nanos, thread.last.0 + nanos, 0, feed);
        }
        self.refused
    }
}
