//! Moves the sampling thread to the CPUs of the threads that make many system calls.
//!
//! A request to stop reaches another CPU as an interrupt, which takes some microseconds, and over ten in
//! a virtual machine. A thread that ends a system call meanwhile stops there, so a busy server would
//! seem to do little else. Our own timer has no such lead, so for these threads we sleep on their CPU,
//! and count only the samples for which we took that CPU from them.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A thread makes many system calls if more of its recent samples than this were in one.
const MANY_CALLS: f32 = 0.05;
/// The weight of the latest sample in that share.
const RECENCY: f32 = 1.0 / 32.0;
/// A CPU is visited for this many nanoseconds after such a thread has run on it.
const INTEREST_NANOS: u64 = 10_000_000;

/// The share of recent samples that were in a system call.
#[derive(Clone, Copy, Default)]
pub struct CallShare(f32);

impl CallShare {
    pub fn add(&mut self, is_in_call: bool) {
        self.0 += (f32::from(is_in_call) - self.0) * RECENCY;
    }

    pub fn is_high(self) -> bool {
        self.0 > MANY_CALLS
    }
}

pub struct Placement {
    /// The CPUs that we were allowed at first.
    usual: Option<CpuSet>,
    /// Each with the time at which such a thread was last seen to use it.
    wanted: BTreeMap<usize, u64>,
    current: Option<usize>,
    /// Among how many CPUs the current one was drawn.
    pub choices: u64,
}

impl Placement {
    pub fn new() -> Self {
        Self {
            usual: sched_getaffinity(None).ok(),
            wanted: BTreeMap::new(),
            current: None,
            choices: 1,
        }
    }

    pub fn want(&mut self, cpu: usize, now: u64) {
        if cpu < CpuSet::MAX_CPU {
            self.wanted.insert(cpu, now);
        }
    }

    /// Goes to the CPU of the next visit. Call it after the program is started, which would inherit it.
    pub fn choose(&mut self, now: u64) {
        self.wanted.retain(|_, &mut seen| now < seen + INTEREST_NANOS);
        self.choices = self.wanted.len().max(1) as u64;
        let chosen = fastrand::choice(self.wanted.keys()).copied();
        if std::mem::replace(&mut self.current, chosen) != chosen {
            let mut only = CpuSet::new();
            chosen.into_iter().for_each(|cpu| only.set(cpu));
            // Where it is refused, the samples of those threads become overdue.
            let _ = chosen.map(|_| only).or(self.usual).map(|cpus| sched_setaffinity(None, &cpus));
        }
    }
}
