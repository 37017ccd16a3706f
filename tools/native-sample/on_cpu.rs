//! Tells whether a thread was on a CPU at the moment of a visit.
//!
//! Only then is it at a random place in its work. A thread that waits for a CPU is where the scheduler
//! left it, which is mostly the end of a system call. Visits come at random times, so counting only
//! the threads that they find on a CPU samples each by its own CPU clock, and changes nothing in the
//! program, as a timer there would.
//!
//! | the thread | how that is known |
//! |---|---|
//! | ran on our CPU until we woke | We got the CPU without waiting, in the very nanosecond in which it lost it. |
//! | runs on another CPU | It stops without first being given a CPU. |
//!
//! The second way is the cheaper, but is [not good enough](super::placement) for a thread that makes
//! many system calls. For the first, the kernel must prefer a thread that wakes to one that runs.
//! Where it does not, [`weights`](super::weights) has to settle for less.

use profpipe_process::TaskId;
use profpipe_process::proc::{Schedule, Switches, ThreadFiles};

/// A wait for the CPU of up to this many nanoseconds is for a part of the kernel that cannot be
/// interrupted, and so leaves the thread before us in the same system call.
const NO_WAIT: u64 = 25_000;
/// The shortest turn that a thread can ask for, in nanoseconds.
const SHORTEST_SLICE: u64 = 100_000;
/// After more departures than this between two looks, the scheduler's two counts may have drifted apart.
const FEW_DEPARTURES: u64 = 2;

/// Watches the sampling thread's own wakings.
pub struct OwnWakings {
    files: ThreadFiles,
    before_sleep: Option<Schedule>,
}

impl OwnWakings {
    /// Asks to be woken exactly on time, and to get the CPU at once, which Linux grants from 6.12 on
    /// to a thread with short turns. Call it after the program is started, which would inherit both.
    pub fn watch() -> Self {
        let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        let size = size_of::<libc::sched_attr>() as u32;
        // SAFETY: all zeros is a valid `sched_attr`, and both calls are told its size.
        unsafe {
            let mut attr: libc::sched_attr = std::mem::zeroed();
            if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0
                && attr.sched_policy == libc::SCHED_OTHER as u32
            {
                attr.sched_runtime = SHORTEST_SLICE;
                libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
            }
        }
        let thread = TaskId(rustix::thread::gettid().as_raw_pid().cast_unsigned());
        Self { files: ThreadFiles::of(thread), before_sleep: None }
    }

    /// Call it last before sleeping until a visit.
    pub fn prepare(&mut self) {
        self.before_sleep = self.files.schedule();
    }

    /// When we got the CPU, by its own clock, if that was at once. Call it first after that sleep.
    pub fn arrival(&mut self) -> Option<u64> {
        let (arrival, now) = (self.files.switches()?.updated_at, self.files.schedule()?);
        let before = self.before_sleep.take()?;
        (now.turns == before.turns + 1 && now.preempted <= before.preempted + NO_WAIT)
            .then_some(arrival)
    }
}

/// Whether a thread has a CPU, by how often it has got and left one. It spares a crowd of threads
/// that wait for a CPU from being stopped for nothing.
#[derive(Default)]
pub struct Occupancy {
    turns: u64,
    departures: u64,
    running: u64,
    has_cpu: bool,
}

impl Occupancy {
    /// False only if it surely has none. `counts` must have been read after `switches`.
    pub fn may_have_cpu(&mut self, switches: Switches, counts: Schedule) -> bool {
        let arrivals = counts.turns.wrapping_sub(self.turns);
        let departures = switches.departures.wrapping_sub(self.departures);
        let has_run_on = departures == 0 && switches.running > self.running;
        let has_cpu = has_run_on || arrivals.saturating_add(self.has_cpu.into()) > departures;
        *self = Self {
            turns: counts.turns,
            departures: switches.departures,
            running: switches.running,
            has_cpu,
        };
        has_cpu || departures > FEW_DEPARTURES
    }
}

/// What was known of a thread when it was asked to stop.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// We had taken its CPU, and it has not run since.
    Displaced,
    /// These were its counts in the last microsecond, and some microseconds before.
    Counts(Schedule, Option<Switches>),
    None,
}

impl Evidence {
    /// Whether the thread, which has stopped with the counts `now`, was on a CPU when it was asked.
    pub fn was_on_cpu(self, now: Schedule, files: &mut ThreadFiles) -> bool {
        match self {
            Self::Displaced => true,
            Self::None => false,
            Self::Counts(before, _) if now.turns == before.turns => true,
            // It may have lost its CPU in a system call that had to end before it could stop. Its
            // running time shows that it had not lost the CPU already.
            Self::Counts(before, switches) => switches.is_some_and(|earlier| {
                let departures =
                    |later: Switches| later.departures.saturating_sub(earlier.departures);
                earlier.running == before.running
                    && files.switches().map(departures)
                        > Some(now.turns.saturating_sub(before.turns))
            }),
        }
    }
}
