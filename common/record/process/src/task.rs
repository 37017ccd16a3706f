//! Processes and threads on any Unix. What only Linux tells of them is in `proc`.

use std::fmt;
use std::time::Duration;

use profpipe_classify::file_name;
use profpipe_stream::{Program, lossy};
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

/// Whether a profile gets the command lines of its processes, which can hold secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum CommandLines {
    Recorded,
    LeftOut,
}

/// What the kernel says of a process.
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
        let total = self.total().saturating_sub(before.total());
        let system = self.system.saturating_sub(before.system).min(total);
        Self { user: total - system, system }
    }

    /// The time of `processes`, and of all that they have waited for. Parents must come before their
    /// children, so that one who is collected meanwhile does not count twice.
    pub(crate) fn of(processes: Vec<TaskId>) -> Self {
        let statuses = processes.into_iter().filter_map(TaskId::last_status);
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

    /// What it runs, if it may be looked into.
    pub fn program(self, command_lines: CommandLines) -> Option<Program> {
        let path = self.executable().ok()?;
        let words = match command_lines {
            CommandLines::Recorded => self.arguments(),
            CommandLines::LeftOut => Vec::new(),
        };
        let words: Vec<_> = words.iter().map(|word| lossy(word.as_encoded_bytes())).collect();
        let name = file_name(&lossy(path.as_os_str().as_encoded_bytes())).to_owned();
        Some(Program { name, command: words.join(" ").trim_end().to_owned() })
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

    /// The processes `roots` and all their descendants, each once and after its parent.
    pub fn trees(roots: &[Self]) -> Vec<Self> {
        let mut trees: Vec<Vec<Self>> = roots.iter().map(|root| root.tree()).collect();
        trees.sort_by_key(|tree| std::cmp::Reverse(tree.len()));
        let mut seen = std::collections::HashSet::new();
        trees.into_iter().flatten().filter(|&process| seen.insert(process)).collect()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The process that has made the other end of `socket`, by our own number for it.
pub fn peer_of(socket: &std::os::unix::net::UnixStream) -> Option<TaskId> {
    cfg_select! {
        target_os = "linux" => {
            let peer = rustix::net::sockopt::socket_peercred(socket).ok()?;
            Some(TaskId(peer.pid.as_raw_nonzero().get().cast_unsigned()))
        }
        target_vendor = "apple" => {
            use std::os::fd::AsRawFd;
            let (mut pid, mut len) = (0_u32, size_of::<u32>() as libc::socklen_t);
            // SAFETY: the call writes at most `len` bytes to `pid`.
            let status = unsafe {
                libc::getsockopt(socket.as_raw_fd(), libc::SOL_LOCAL, libc::LOCAL_PEERPID, (&raw mut pid).cast(), &raw mut len)
            };
            (status == 0).then_some(TaskId(pid))
        }
        _ => { (socket, None).1 }
    }
}
