//! Processes and threads on any Unix. What only Linux tells of them is in `proc`.

use std::fmt;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

/// The id of a process or of a thread. A process has the id of its main thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u32);

/// Time on a CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    /// In the program's own code.
    pub user: Duration,
    /// In the kernel.
    pub system: Duration,
}

/// What the kernel says of a process that has not ended.
pub struct ProcessStatus {
    /// The name of its main thread.
    pub name: String,
    /// The time of its own threads.
    pub cpu: CpuTime,
    /// The time of the children that it has waited for.
    pub children_cpu: CpuTime,
}

impl CpuTime {
    /// Both kinds together.
    pub fn total(self) -> Duration {
        self.user + self.system
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { user: self.user + other.user, system: self.system + other.system }
    }

    pub(crate) fn since(self, before: Self) -> Self {
        Self {
            user: self.user.saturating_sub(before.user),
            system: self.system.saturating_sub(before.system),
        }
    }

    /// The time of those `processes` that have not ended, and of all that they have waited for.
    pub(crate) fn of(processes: Vec<TaskId>) -> Self {
        let statuses = processes.into_iter().filter_map(TaskId::status);
        statuses.fold(Self::default(), |sum, status| sum.plus(status.cpu).plus(status.children_cpu))
    }
}

impl TaskId {
    /// This process.
    pub fn own() -> Self {
        Self(std::process::id())
    }

    pub(crate) fn raw(self) -> Result<Pid, Errno> {
        i32::try_from(self.0).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)
    }

    /// Sends it a signal.
    pub fn signal(self, signal: Signal) -> std::io::Result<()> {
        Ok(kill_process(self.raw()?, signal)?)
    }

    /// Whether it exists, which it still does between its end and its parent's wait.
    pub fn exists(self) -> bool {
        self.raw().and_then(test_kill_process) != Err(Errno::SRCH)
    }

    /// Whether it exists and has not ended, as far as the system tells.
    pub fn is_running(self) -> bool {
        !self.is_zombie() && self.exists()
    }

    /// This process, and then all its descendants.
    pub fn tree(self) -> Vec<Self> {
        let (mut tree, mut next) = (vec![self], 0);
        while let Some(&parent) = tree.get(next) {
            tree.extend(parent.children());
            next += 1;
        }
        tree
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
