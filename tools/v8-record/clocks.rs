//! The CPU clocks of the sampled threads. V8 samples by the wall clock, so a thread of ours reads
//! each thread's clock about as often, and a sample then weighs what its thread used until the next.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use profpipe_io::{Result, thread};
use profpipe_process::TaskId;

/// The clocks are read at the sampling interval, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// With many threads, reading takes no more than this part of the time.
const PAUSE_PER_READING: u32 = 20;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The nanoseconds of the clock by which V8 stamps its samples.
pub fn now() -> i64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// What a thread had used at some time, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub time: i64,
    pub running: i64,
    /// The time in which it ran or waited for a core.
    pub runnable: i64,
}

cfg_select! {
    target_os = "linux" => {
        pub use profpipe_process::proc::has_schedules as are_readable;

        /// Where a thread's clock is read.
        pub struct Dial(profpipe_process::proc::ThreadFiles);

        impl Dial {
            pub fn of(thread: TaskId) -> Self {
                Self(profpipe_process::proc::ThreadFiles::of(thread))
            }

            pub fn read(&mut self) -> Option<Reading> {
                let counts = self.0.schedule()?;
                let running = counts.running.cast_signed();
                Some(Reading { time: now(), running, runnable: running + counts.preempted.cast_signed() })
            }
        }
    }
    _ => {
        pub fn are_readable() -> bool {
            false
        }

        /// Only Linux tells the clocks of another process's threads.
        pub struct Dial;

        impl Dial {
            pub fn of(_: TaskId) -> Self {
                Self
            }

            pub fn read(&mut self) -> Option<Reading> {
                None
            }
        }
    }
}

/// The readings of one thread that are still needed.
pub struct Clock {
    dial: Dial,
    readings: Vec<Reading>,
}

impl Clock {
    pub fn read(&mut self) -> Option<Reading> {
        self.dial.read().inspect(|&reading| self.readings.push(reading))
    }

    /// The readings so far. Those that a later profile cannot need, since it begins after `end`, are
    /// then forgotten.
    pub fn take_curve(&mut self, end: i64) -> Curve {
        self.read();
        let curve = Curve::new(self.readings.clone());
        self.readings.drain(..self.readings.partition_point(|it| it.time <= end).saturating_sub(1));
        curve
    }
}

/// A thread's clock as a function of time.
pub struct Curve(Vec<Reading>);

impl Curve {
    /// The kernel brings a running thread's clock up to date only at its ticks, some milliseconds
    /// apart. But no clock runs faster than time, so a later reading tells how far an earlier one lagged.
    pub fn new(mut readings: Vec<Reading>) -> Self {
        for index in (1..readings.len()).rev() {
            let (later, earlier) = (readings[index], &mut readings[index - 1]);
            let passed = later.time - earlier.time;
            earlier.running = earlier.running.max(later.running - passed);
            earlier.runnable = earlier.runnable.max(later.runnable - passed);
        }
        Self(readings)
    }

    pub fn at(&self, time: i64) -> Reading {
        let index = self.0.partition_point(|reading| reading.time <= time);
        let (Some(before), Some(after)) = (self.0[..index].last(), self.0.get(index)) else {
            return self.0.get(index.saturating_sub(1)).copied().unwrap_or_default();
        };
        let share = (time - before.time) as f64 / (after.time - before.time) as f64;
        let between = |from: i64, to: i64| from + ((to - from) as f64 * share) as i64;
        Reading {
            time,
            running: between(before.running, after.running),
            runnable: between(before.runnable, after.runnable),
        }
    }
}

type Followed = Mutex<Vec<Weak<Mutex<Clock>>>>;

/// Reads each clock until it is dropped.
pub struct Clocks(Arc<Followed>);

impl Clocks {
    pub fn start(interval: Duration) -> Result<Self> {
        let all: Arc<Followed> = Arc::default();
        let followed = Arc::downgrade(&all);
        thread::spawn(move || {
            // The least time of a round, which leaves out the waits for a core.
            let mut cost_per_clock = Duration::MAX;
            while let Some(all) = followed.upgrade() {
                let (began, mut all) = (std::time::Instant::now(), lock(&all));
                all.retain(|clock| {
                    clock.upgrade().is_some_and(|clock| lock(&clock).read().is_some())
                });
                let count = all.len() as u32;
                drop(all);
                cost_per_clock =
                    cost_per_clock.min(began.elapsed().checked_div(count).unwrap_or(Duration::MAX));
                let affordable = cost_per_clock.saturating_mul(count * PAUSE_PER_READING);
                std::thread::sleep(interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(affordable));
            }
        })?;
        Ok(Self(all))
    }

    pub fn follow(&self, thread: TaskId) -> Arc<Mutex<Clock>> {
        let clock = Arc::new(Mutex::new(Clock { dial: Dial::of(thread), readings: Vec::new() }));
        lock(&self.0).push(Arc::downgrade(&clock));
        clock
    }
}
