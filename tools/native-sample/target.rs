//! The program that is sampled: one that we start, or one that was running already.
//!
//! It is waited for on the sampling thread, and not through `profpipe_process::Program`, because a
//! thread that waits for a child would also be told each time that ptrace stops it.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use profpipe_io::{Error, Result};
use profpipe_process::{
    adopt_orphans, keep_child_statuses, outcome_of, process_tree, stop_descendants, survivors,
};
use profpipe_stream::Outcome;

use super::procfs::{self, CpuTime};

/// An attached process is looked at this often, in nanoseconds.
const CHECK_PERIOD: u64 = 20_000_000;

enum Relation {
    /// We have started it. It has this outcome once it has ended.
    Child(Option<Outcome>),
    /// We have attached to it. It had used this much CPU time then, and this much at the last look.
    Attached { before: CpuTime, latest: CpuTime, next_check: u64 },
}

pub struct Target {
    /// Its name in messages.
    pub name: String,
    pid: i32,
    relation: Relation,
}

impl Target {
    pub fn launch(command: &[OsString]) -> Result<Self> {
        let name = command[0].to_string_lossy().into_owned();
        adopt_orphans();
        let mut program = Command::new(&command[0]);
        keep_child_statuses(&mut program);
        let child = program.args(&command[1..]).spawn();
        let pid = child.map_err(|error| Error::of_launch(error).in_file(&name))?.id().cast_signed();
        Ok(Self { name, pid, relation: Relation::Child(None) })
    }

    pub fn attach(pid: i32) -> Result<Self> {
        let name = format!("process {pid}");
        let Some(before) = procfs::cpu_time_of_tree(pid) else {
            return Err(Error::new(format!("there is no {name}")));
        };
        if let Some(process) = procfs::process_of_thread(pid).filter(|&process| process != pid) {
            return Err(
                Error::new(format!("{pid} is a thread")).remedy(format!("use --pid {process}"))
            );
        }
        Ok(Self {
            name,
            pid,
            relation: Relation::Attached { before, latest: before, next_check: 0 },
        })
    }

    /// Whether its threads were there before the recording.
    pub fn was_running(&self) -> bool {
        matches!(self.relation, Relation::Attached { .. })
    }

    /// It and its descendants. Those of a program that we started become ours when their parents end.
    pub fn processes(&self) -> Vec<i32> {
        let tree = match self.relation {
            Relation::Child(_) => process_tree(std::process::id()).split_off(1),
            Relation::Attached { .. } => process_tree(self.pid.cast_unsigned()),
        };
        tree.into_iter().map(u32::cast_signed).collect()
    }

    /// How it has ended, if it has. The status of a process that is not our child cannot be known.
    pub fn poll(&mut self) -> Option<Outcome> {
        match &mut self.relation {
            Relation::Child(outcome) => {
                while let Some((pid, status)) = reap() {
                    if pid == self.pid {
                        *outcome = Some(outcome_of(status));
                    }
                }
                outcome.clone()
            }
            Relation::Attached { next_check, .. } if procfs::now() < *next_check => None,
            Relation::Attached { latest, next_check, .. } => {
                *next_check = procfs::now() + CHECK_PERIOD;
                let now = procfs::cpu_time_of_tree(self.pid);
                *latest = now.unwrap_or(*latest);
                now.is_none().then_some(Outcome::Stopped)
            }
        }
    }

    /// The CPU time that it and its descendants have used during the recording.
    pub fn cpu_time(&self) -> CpuTime {
        match self.relation {
            Relation::Child(_) => procfs::cpu_time_of_descendants(),
            Relation::Attached { before, latest, .. } => latest.since(before),
        }
    }

    /// Stops a program that we started, unless it has ended. Returns how many processes it has left.
    pub fn finish(&mut self, reason: &Outcome) -> usize {
        if let Relation::Child(None) = self.relation {
            stop_descendants(reason);
            self.poll();
        }
        if self.was_running() { 0 } else { survivors() }
    }
}

/// A failure of ours leaves no server behind.
impl Drop for Target {
    fn drop(&mut self) {
        if let Relation::Child(None) = self.relation {
            for pid in process_tree(self.pid.cast_unsigned()) {
                // SAFETY: the call takes only integers.
                unsafe { libc::kill(pid.cast_signed(), libc::SIGKILL) };
            }
        }
    }
}

/// Takes the status of a child of this thread that has ended, and leaves ptrace's stops alone.
fn reap() -> Option<(i32, ExitStatus)> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD | libc::__WALL;
    let (pid, how) = super::ptrace::peek_at_child(libc::P_ALL, 0, flags).ok()??;
    let mut status = 0;
    // SAFETY: the pointer is to a live local.
    let has_ended = how.code != libc::CLD_TRAPPED
        && unsafe { libc::waitpid(pid, &raw mut status, libc::__WALL) } == pid;
    has_ended.then(|| (pid, ExitStatus::from_raw(status)))
}
