//! Starts a program, waits for it, and stops it with all that it has started.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result};
use profpipe_stream::Outcome;

use crate::family::{children, is_running, process_tree};

/// How long a program gets to end by itself after each signal.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const NO_SIGNAL: i32 = 0;

/// How a program with this status ended.
pub fn outcome_of(status: ExitStatus) -> Outcome {
    status.code().map_or_else(|| Outcome::Signaled(status.signal().unwrap_or(0)), Outcome::Exited)
}

/// Makes this process the parent of orphaned descendants, so that a daemon which outlives the
/// program is noticed.
pub fn adopt_orphans() {
    // SAFETY: the call takes only integers.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
    }
}

/// If we were started with SIGCHLD ignored, the kernel would discard the program's status. This
/// undoes that for us, and leaves it as it was for the program.
pub fn keep_child_statuses(program: &mut Command) {
    // SAFETY: no handler is installed, and `signal` may be called between fork and exec.
    unsafe {
        if libc::signal(libc::SIGCHLD, libc::SIG_DFL) == libc::SIG_IGN {
            program.pre_exec(|| {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                Ok(())
            });
        }
    }
}

/// A running program. Dropping it kills it, so that our failure leaves no server behind.
pub struct Program {
    /// `None` once it has ended.
    pid: Option<u32>,
    ended: Receiver<io::Result<ExitStatus>>,
}

/// The children that this process has started itself, as opposed to those that it has adopted.
fn own_children() -> MutexGuard<'static, BTreeSet<u32>> {
    static CHILDREN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Collects the adopted processes that have ended, as `init` would have done. Until then their pids
/// stay, and a script that waits for one to go would wait for ever.
fn reap_orphans() {
    let own_children = own_children();
    // A recorder that has started its program in another way waits for its children itself.
    if own_children.is_empty() {
        return;
    }
    for orphan in children(std::process::id()).into_iter().filter(|pid| !own_children.contains(pid))
    {
        // SAFETY: a null pointer asks for no status.
        unsafe { libc::waitpid(orphan.cast_signed(), std::ptr::null_mut(), libc::WNOHANG) };
    }
}

/// Waits until a child has ended. `Child::wait` would also return when a recorder stops it to read
/// its registers.
fn wait_for_end(pid: u32) -> io::Result<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: the call writes only to `status`.
        if unsafe { libc::waitpid(pid.cast_signed(), &raw mut status, 0) } == -1 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        } else if !libc::WIFSTOPPED(status) {
            return Ok(ExitStatus::from_raw(status));
        }
    }
}

impl Program {
    /// Starts `command`.
    ///
    /// # Errors
    /// When it is not found or cannot be run.
    pub fn start(command: &mut Command) -> Result<Self> {
        adopt_orphans();
        keep_child_statuses(command);
        let mut own_children = own_children();
        own_children.extend(children(std::process::id()));
        let pid = command.spawn().map_err(Error::of_launch)?.id();
        own_children.insert(pid);
        let (sender, ended) = channel();
        std::thread::spawn(move || sender.send(wait_for_end(pid)));
        Ok(Self { pid: Some(pid), ended })
    }

    /// How it ended, if it does so within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Option<Outcome>> {
        reap_orphans();
        let Some(status) = self.ended.recv_timeout(timeout).ok().transpose()? else {
            return Ok(None);
        };
        self.pid = None;
        Ok(Some(outcome_of(status)))
    }

    /// Sends SIGTERM to it and its descendants, and SIGKILL after a grace period. After Ctrl-C,
    /// which has reached them already, they first get one such period with no signal.
    pub fn stop(&mut self, reason: &Outcome) -> io::Result<()> {
        stop_descendants(reason);
        self.wait(GRACE_PERIOD).map(drop)
    }
}

/// Stops all that this process has started, as [`Program::stop`] describes.
pub fn stop_descendants(reason: &Outcome) {
    // Listed first, since a child is no longer found once its parent is gone.
    let mut running: Vec<u32> = process_tree(std::process::id()).split_off(1);
    let first = if *reason == Outcome::Interrupted { &[NO_SIGNAL][..] } else { &[] };
    for &signal in first.iter().chain(&[libc::SIGTERM, libc::SIGKILL]) {
        running = running
            .into_iter()
            .flat_map(process_tree)
            .collect::<BTreeSet<u32>>()
            .into_iter()
            .collect();
        send_signal(&running, signal);
        let sent = Instant::now();
        while !running.is_empty() && sent.elapsed() < GRACE_PERIOD {
            std::thread::sleep(POLL_INTERVAL);
            reap_orphans();
            running.retain(|&pid| is_running(pid));
        }
    }
}

/// How many processes that the program started are still running.
pub fn survivors() -> usize {
    process_tree(std::process::id()).into_iter().skip(1).filter(|&pid| is_running(pid)).count()
}

fn send_signal(processes: &[u32], signal: i32) {
    for pid in processes {
        // SAFETY: the call takes only integers.
        unsafe { libc::kill(pid.cast_signed(), signal) };
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        send_signal(&self.pid.map(process_tree).unwrap_or_default(), libc::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outcome_is_the_status_or_the_signal() {
        for (script, outcome) in [
            ("true", Outcome::Exited(0)),
            ("exit 3", Outcome::Exited(3)),
            ("kill -KILL $$", Outcome::Signaled(libc::SIGKILL)),
        ] {
            let mut program = Program::start(Command::new("sh").args(["-c", script])).unwrap();
            assert_eq!(program.wait(Duration::from_secs(60)).unwrap(), Some(outcome));
        }
    }
}
