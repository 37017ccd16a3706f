//! Sampling through ptrace, for where perf_event_open is forbidden.
//!
//! A thread is traced only for the moment of one sample, and one that sleeps is left alone.

use std::io;
use std::time::Duration;

use profpipe_perf::Task;
use profpipe_perf::live::{self, Snapshot};
use profpipe_process::TaskId;
use profpipe_process::proc::{Activity, Schedule};
use profpipe_process::ptrace::{self, StopProgress, StoppedThread};

use super::descriptions::Descriptions;
use super::feed::Feed;
use super::on_cpu::{Evidence, OwnWakings};
use super::placement::{CallShare, Placement};
use super::stack;
use super::system::{self, id_of};
use super::threads::{FollowedThread, ThreadTable};

/// A thread on another CPU stops within microseconds. It is waited for this many nanoseconds.
const STOP_PATIENCE: u64 = 30_000;
/// Any other stops when it gets a CPU. It is looked for after this long, and then ever less often.
const FIRST_PAUSE: Duration = Duration::from_micros(15);
/// At the end, threads that have not stopped yet are waited for this long.
const LAST_PATIENCE: Duration = Duration::from_millis(100);

/// We get too few turns if this many intervals have gone by between two visits.
const CROWDED_INTERVALS: u64 = 5;
/// A new process is left alone for this many nanoseconds of its CPU time, unless it has called `exec`.
/// A setuid program would lose its privilege if an ordinary user traced it at the moment of that call.
const TIME_TO_EXEC: u64 = 5_000_000;

/// A thread that has been asked to stop.
struct Stop {
    task: Task,
    asked_at: u64,
    evidence: Evidence,
    is_overdue: bool,
}

pub struct Tracer {
    interval: u64,
    stopping: Vec<Stop>,
    wakings: Option<OwnWakings>,
    placement: Placement,
    /// Of all threads together. A new thread is taken to be like the others.
    calls: CallShare,
    /// When we got the CPU for this visit, if that was on time.
    arrival: Option<u64>,
    /// When this visit began, and how long after the one before it.
    visit: (u64, u64),
    pub descriptions: Descriptions,
    snapshot: Snapshot,
    /// The CPU time of the samples in system calls that may be only where the scheduler left a thread.
    pub doubtful_nanos: u64,
}

impl Tracer {
    /// Makes sure that ptrace may be used on the processes `pids`, or on a child of ours.
    pub fn new(pids: &[TaskId], interval: Duration) -> io::Result<Self> {
        ptrace::check_allowed(None)?;
        pids.iter().try_for_each(|&pid| ptrace::check_allowed(Some(pid)))?;
        Ok(Self {
            interval: interval.as_nanos() as u64,
            stopping: Vec::new(),
            wakings: None,
            placement: Placement::new(),
            calls: CallShare::default(),
            arrival: None,
            visit: (system::now(), 0),
            descriptions: Descriptions::default(),
            snapshot: Snapshot::default(),
            doubtful_nanos: 0,
        })
    }

    /// Call it last before sleeping until a visit.
    pub fn prepare_visit(&mut self) {
        let wakings = self.wakings.get_or_insert_with(OwnWakings::watch);
        self.placement.choose(system::now());
        wakings.prepare();
    }

    pub fn begin_visit(&mut self) {
        self.arrival = self.wakings.as_mut().and_then(OwnWakings::arrival);
        let now = system::now();
        self.visit = (now, now - self.visit.0);
    }

    /// Whether a sample must do that may not be at a random place. Where a crowd of threads leaves us
    /// few turns, most would end with no sample, and the place at which one lost its CPU is the next best.
    fn is_overdue(&self, thread: &FollowedThread, counts: Schedule) -> bool {
        let is_crowded = self.visit.1 > CROWDED_INTERVALS * self.interval;
        if thread.calls.is_some_and(CallShare::is_high) {
            return thread.weights.is_long_overdue(counts.running, self.interval);
        }
        thread.weights.is_overdue(counts.running, self.interval)
            || is_crowded && thread.weights.since_sample(counts.running) >= self.interval / 2
    }

    pub fn is_stopping(&self, task: Task) -> bool {
        self.stopping.iter().any(|stop| stop.task == task)
    }

    pub fn longest_pause(&self) -> Duration {
        let waited = |stop: &Stop| Duration::from_nanos(system::now() - stop.asked_at);
        self.stopping.last().map_or(Duration::MAX, |stop| FIRST_PAUSE.max(waited(stop) / 2))
    }

    /// Looks at a thread that has been active in the `gap` nanoseconds since the last look, and samples
    /// it or asks it to stop if it may be on a CPU.
    pub fn consider(
        &mut self,
        task: Task,
        thread: &mut FollowedThread,
        activity: Activity,
        gap: u64,
        feed: &mut Feed,
    ) -> io::Result<()> {
        let makes_many_calls = thread.calls.get_or_insert(self.calls).is_high();
        thread.weights.look(if makes_many_calls { gap * self.placement.choices } else { gap });
        if let Some(cpu) = makes_many_calls.then(|| thread.files.cpu()).flatten() {
            self.placement.want(cpu, thread.last.0);
        }
        let switches = thread.files.switches();
        let Some(counts) = thread.files.schedule() else { return Ok(()) };
        let may_have_cpu = switches.is_none_or(|it| thread.occupancy.may_have_cpu(it, counts));
        let is_displaced = switches.is_some_and(|it| Some(it.updated_at) == self.arrival);
        if let Activity::Blocked { sp, ip } = activity {
            if is_displaced && ip != 0 {
                self.sample_sleeper(task, thread, counts, [sp, ip], feed);
            }
            return Ok(());
        }
        let is_overdue = self.is_overdue(thread, counts);
        if !(is_displaced || is_overdue || may_have_cpu && !makes_many_calls) {
            return Ok(());
        }
        let may_exec = counts.running < TIME_TO_EXEC && task.is_main_thread();
        if may_exec && !rustix::process::geteuid().is_root() && thread.files.is_forked() {
            return Ok(());
        }
        let evidence = match ptrace::ask_to_stop_after(id_of(task), || thread.files.schedule())? {
            Some(last) if is_displaced && last == counts => Evidence::Displaced,
            Some(last) => Evidence::Counts(last, switches),
            None => Evidence::None,
        };
        self.stopping.push(Stop { task, asked_at: system::now(), evidence, is_overdue });
        Ok(())
    }

    /// Samples a thread that was on its way to sleep when we came for its CPU.
    fn sample_sleeper(
        &mut self,
        task: Task,
        thread: &mut FollowedThread,
        counts: Schedule,
        [sp, ip]: [u64; 2],
        feed: &mut Feed,
    ) {
        self.snapshot.set_pointers(sp, ip);
        stack::copy_stack(id_of(task), sp, &mut self.snapshot);
        if thread.files.schedule() == Some(counts) {
            self.note_place(thread, true);
            self.descriptions.update(task, ip, feed);
            let nanos = thread.weights.of_random_sample(counts.running);
            feed.add(self.snapshot.sample(live::running(), task, thread.last.0, nanos));
        }
    }

    fn note_place(&mut self, thread: &mut FollowedThread, is_in_call: bool) {
        thread.calls.iter_mut().chain([&mut self.calls]).for_each(|it| it.add(is_in_call));
        thread.has_stack = true;
    }

    /// Gives a thread that has just been asked a moment to stop, if it may be on another CPU.
    pub fn await_stop(&mut self, task: Task, threads: &mut ThreadTable, feed: &mut Feed) {
        while let Some(stop) = self.stopping.pop_if(|stop| {
            stop.task == task
                && matches!(stop.evidence, Evidence::Counts(..))
                && system::now() < stop.asked_at + STOP_PATIENCE
        }) {
            self.poll(stop, threads, feed);
        }
    }

    /// Samples the threads that have stopped, and lets them go on.
    pub fn collect(&mut self, threads: &mut ThreadTable, feed: &mut Feed) {
        for stop in std::mem::take(&mut self.stopping) {
            self.poll(stop, threads, feed);
        }
    }

    fn poll(&mut self, stop: Stop, threads: &mut ThreadTable, feed: &mut Feed) {
        match ptrace::poll(id_of(stop.task)) {
            StopProgress::NotYet => self.stopping.push(stop),
            StopProgress::Stopped(stopped) => {
                let thread = threads.get_mut(&stop.task);
                let taken = thread.and_then(|thread| self.take_sample(&stop, &stopped, thread));
                // Its process cannot run another program while it stands still.
                taken.into_iter().for_each(|(ip, _)| self.descriptions.update(stop.task, ip, feed));
                let task = stop.task;
                let mut add = |nanos: u64| {
                    feed.add(self.snapshot.sample(live::running(), task, stop.asked_at, nanos))
                };
                // The rest of a deep stack is read as it is unwound, which must be before it changes.
                let (is_deep, nanos) = (self.snapshot.is_full, taken.map(|(_, nanos)| nanos));
                nanos.filter(|_| is_deep).into_iter().for_each(&mut add);
                if stopped.resume().is_err() {
                    self.stopping.push(Stop { evidence: Evidence::None, ..stop });
                }
                nanos.filter(|_| !is_deep).into_iter().for_each(add);
            }
            StopProgress::Gone => self.follow_exec(stop),
        }
    }

    /// A thread that was in the middle of an exec stops under the id of its process.
    fn follow_exec(&mut self, stop: Stop) {
        let task = Task { tid: stop.task.pid.0, ..stop.task };
        if task != stop.task && !self.is_stopping(task) && ptrace::is_traced(id_of(task)) {
            self.stopping.push(Stop { task, evidence: Evidence::None, ..stop });
        }
    }

    /// Reads a stopped thread if it is worth a sample, and returns where it is and its weight.
    fn take_sample(
        &mut self,
        stop: &Stop,
        stopped: &StoppedThread,
        thread: &mut FollowedThread,
    ) -> Option<(u64, u64)> {
        let (now, counts) = (system::now(), thread.files.schedule()?);
        if thread.is_replaced(now, counts) {
            return None;
        }
        // The time that we have held it is no wait of its own.
        let waited = counts.preempted.saturating_sub(thread.last.1.preempted);
        thread.waits.settle_blocked((now - stop.asked_at).saturating_sub(waited));
        let was_on_cpu = stop.evidence.was_on_cpu(counts, &mut thread.files);
        let is_exact = matches!(stop.evidence, Evidence::Displaced);
        let is_random = is_exact || was_on_cpu && !thread.calls.is_some_and(CallShare::is_high);
        if !is_random && !stop.is_overdue {
            return None;
        }
        let registers = stopped.registers(libc::NT_PRSTATUS).ok()?;
        let ip = stack::read(id_of(stop.task), &registers, &mut self.snapshot)?;
        let nanos = if is_random {
            thread.weights.of_random_sample(counts.running)
        } else {
            thread.weights.of_overdue_sample(counts.running)
        };
        // Only an interrupt takes the CPU from a thread in its own code, and that comes at any place.
        let is_in_call = stack::is_in_system_call(id_of(stop.task), &registers, ip);
        if is_in_call && !is_random {
            self.doubtful_nanos += nanos;
        }
        self.note_place(thread, is_in_call);
        thread.waits.settle_blocked(system::now() - now);
        Some((ip, nanos))
    }
}

/// No thread is left stopped while the last samples are written.
impl Drop for Tracer {
    fn drop(&mut self) {
        let deadline = std::time::Instant::now() + LAST_PATIENCE;
        while !self.stopping.is_empty() && std::time::Instant::now() < deadline {
            for stop in std::mem::take(&mut self.stopping) {
                match ptrace::poll(id_of(stop.task)) {
                    StopProgress::NotYet => self.stopping.push(stop),
                    StopProgress::Stopped(it) => {
                        self.stopping.extend(it.resume().err().map(|_| stop))
                    }
                    StopProgress::Gone => self.follow_exec(stop),
                }
            }
            std::thread::sleep(FIRST_PAUSE);
        }
    }
}
