//! Starts a program, waits for it, and stops it with all that it has started.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result};
use profpipe_stream::Outcome;

/// How long a program gets to end by itself after each signal.
const GRACE: Duration = Duration::from_secs(2);

/// How a program with this status ended.
pub fn outcome_of(status: ExitStatus) -> Outcome {
    status.code().map_or_else(|| Outcome::Signaled(status.signal().unwrap_or(0)), Outcome::Exited)
}

/// Has orphans come to us, so that a daemon which outlives a program is noticed.
pub fn adopt_orphans() {
    // SAFETY: the call takes only integers.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
    }
}

/// A running program. Dropping it kills it, so that our failure leaves no server behind.
pub struct Program {
    pid: Option<u32>,
    ended: Receiver<io::Result<ExitStatus>>,
}

/// A process and all that it has started.
fn family(pid: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(parent) = family.get(next) {
        for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
            let children =
                fs::read_to_string(Path::join(&thread.path(), "children")).unwrap_or_default();
            family
                .extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        next += 1;
    }
    family
}

impl Program {
    /// Starts `command`.
    ///
    /// # Errors
    /// When it is not found or cannot be run.
    pub fn start(command: &mut Command) -> Result<Self> {
        adopt_orphans();
        let mut child = command.spawn().map_err(Error::of_launch)?;
        let (pid, (sender, ended)) = (Some(child.id()), channel());
        std::thread::spawn(move || sender.send(child.wait()));
        Ok(Self { pid, ended })
    }

    /// How it ended, if it does so within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Option<Outcome>> {
        let Some(status) = self.ended.recv_timeout(timeout).ok().transpose()? else {
            return Ok(None);
        };
        self.pid = None;
        Ok(Some(outcome_of(status)))
    }

    /// Asks it and its descendants to end, and then makes them. Ctrl-C has asked already.
    pub fn stop(&mut self, reason: &Outcome) -> io::Result<()> {
        // Listed first, since a child is no longer found once its parent is gone.
        let mut running: Vec<u32> = family(std::process::id()).split_off(1);
        let first = if *reason == Outcome::Interrupted { &[0][..] } else { &[] };
        for &signal in first.iter().chain(&[libc::SIGTERM, libc::SIGKILL]) {
            running = running
                .into_iter()
                .flat_map(family)
                .collect::<BTreeSet<u32>>()
                .into_iter()
                .collect();
            send(&running, signal);
            let sent = Instant::now();
            while !running.is_empty() && sent.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(5));
                running.retain(|&pid| is_running(pid));
            }
        }
        self.wait(GRACE).map(drop)
    }
}

/// How many processes that the program started are still running.
pub fn survivors() -> usize {
    family(std::process::id()).into_iter().skip(1).filter(|&pid| is_running(pid)).count()
}

/// Whether a process exists and is no zombie.
fn is_running(id: u32) -> bool {
    fs::read_link(format!("/proc/{id}/exe")).is_ok()
}

fn send(processes: &[u32], signal: i32) {
    for pid in processes {
        // SAFETY: the call takes only integers.
        unsafe { libc::kill(pid.cast_signed(), signal) };
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        send(&self.pid.map(family).unwrap_or_default(), libc::SIGKILL);
    }
}
