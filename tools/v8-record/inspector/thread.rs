//! A sampled thread, and what is left of a process when its session is over.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use profpipe_io::{Result, plural, warn_incomplete};
use profpipe_process::TaskId;
use profpipe_stream::{Program, Thread};

use super::Route;
use crate::clocks::Clock;
use crate::collector::Collector;
use crate::samples::Samples;

/// A thread's place in its session. The main thread comes first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target(pub usize);

impl Target {
    pub const MAIN: Self = Self(0);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SamplingState {
    Starting,
    Sampling {
        checkpoint_due: Duration,
    },
    Saving {
        asked: Duration,
    },
    /// It is given up at this time, as a thread in a system call must be.
    Stopping {
        deadline: Duration,
    },
    /// It has given its last samples, and may still be asked for its scripts.
    Stopped,
    Complete,
    /// It ended without giving its last samples.
    Lost,
}

/// Whether the samples so far may be taken while the recording goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checkpoints {
    Allowed,
    /// V8 would discard its profiler, and the next would not know the loops that are running.
    Harmful,
}

pub struct SampledThread {
    pub route: Route,
    pub labels: Thread,
    pub state: SamplingState,
    pub checkpoints: Checkpoints,
    /// How long the last checkpoint took.
    pub last_cost: Duration,
    pub samples: Samples,
    /// When the samples that V8 still holds began.
    pub since: Duration,
    pub began: Duration,
    pub system_id: Option<TaskId>,
    pub clock: Option<Arc<Mutex<Clock>>>,
    /// What its clock read when we first did.
    pub first_reading: i64,
    /// The bytes that it had outside its heap before its allocations were sampled.
    pub first_external: Option<i64>,
}

impl SampledThread {
    pub fn has_given_all(&self) -> bool {
        matches!(self.state, SamplingState::Stopped | SamplingState::Complete)
    }

    /// Whether nothing more is to be waited for at the time `now`.
    pub fn is_settled(&self, now: Duration) -> bool {
        match self.state {
            SamplingState::Stopping { deadline } => now >= deadline,
            state => matches!(state, SamplingState::Complete | SamplingState::Lost),
        }
    }
}

/// A process or a page.
#[derive(Default)]
pub struct Recorded {
    pub process: Option<TaskId>,
    pub program: Program,
    pub threads: Vec<SampledThread>,
    /// The CPU time of the whole process, when it was last seen.
    pub cpu: Duration,
    /// What of it was missed, other than the ends of its threads.
    pub gaps: Vec<String>,
}

impl Recorded {
    /// Writes the samples of `all`, and marks the profile for what they lack.
    pub fn write(all: &mut [Self], collector: &mut Collector) -> Result<()> {
        let mut cut = all.iter().flat_map(|it| &it.threads).filter(|it| !it.has_given_all());
        if let Some(SampledThread { labels, since, began, .. }) = cut.next() {
            let others = match cut.count() as u64 {
                0 => String::new(),
                count => format!(", and the same goes for {}", plural(count, "other thread")),
            };
            let kept = match since > began {
                true => format!("its samples end {:.1}s into the recording", since.as_secs_f64()),
                false => "it has no samples".to_owned(),
            };
            let pid = if labels.pid.is_empty() {
                String::new()
            } else {
                format!(" (pid {})", labels.pid)
            };
            let name = &labels.name;
            let reason = format!(
                "{name}{pid} ended or was blocked before it could finish its profile, so {kept}{others}"
            );
            warn_incomplete(collector.header(), reason);
        }
        let gaps: indexmap::IndexSet<&String> = all.iter().flat_map(|it| &it.gaps).collect();
        gaps.into_iter().for_each(|reason| warn_incomplete(collector.header(), reason));
        for Self { threads, program, .. } in all {
            threads
                .iter_mut()
                .try_for_each(|it| collector.write(&mut it.samples, &it.labels, program))?;
        }
        Ok(())
    }
}
