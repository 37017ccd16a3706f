//! One run of a command, in a process group of its own.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result, interrupt};
use profpipe_stream::Outcome;

use crate::Invocation;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const TAIL_BYTES: u64 = 400;
const MAXRSS_UNIT_BYTES: u64 = if cfg!(target_vendor = "apple") { 1 } else { 1024 };

/// What is added to the environment.
pub type Variables = [(&'static str, OsString)];

/// What becomes of the processes that a command leaves running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leftovers {
    /// They are killed, since they would take time from the next sample.
    Killed,
    /// They run on, since a prepare step may start a server.
    Spared,
}

pub struct Finished {
    /// `Stopped` is a timeout.
    pub outcome: Outcome,
    pub wall: Duration,
    pub user: Duration,
    pub system: Duration,
    /// 0 is unknown.
    pub peak_bytes: u64,
    /// Files, so that nothing has to read them while the command is timed.
    pub stdout: File,
    pub stderr: File,
}

impl Finished {
    /// The end of standard error, on one line.
    pub fn stderr_tail(&mut self) -> io::Result<String> {
        let len = self.stderr.metadata()?.len();
        let mut tail = Vec::new();
        self.stderr.seek(SeekFrom::Start(len.saturating_sub(TAIL_BYTES)))?;
        self.stderr.read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<&str>>().join(" "))
    }
}

fn kill_group(leader: libc::pid_t) {
    // SAFETY: the call takes only integers.
    unsafe { libc::kill(-leader, libc::SIGKILL) };
}

/// Kills the group on Ctrl-C or at the deadline, and returns which it was. It returns `None` as
/// soon as `ended` closes.
fn watchdog(
    leader: libc::pid_t,
    ended: Receiver<()>,
    deadline: Option<Instant>,
) -> Option<Outcome> {
    while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if is_late || interrupt::happened() {
            kill_group(leader);
            return Some(if is_late { Outcome::Stopped } else { Outcome::Interrupted });
        }
    }
    None
}

/// Repeats a call that a signal has cut short.
fn retry_on_eintr(mut call: impl FnMut() -> libc::c_int) -> io::Result<()> {
    while call() == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// Waits for the end without reaping, so that the id cannot be reused while its group is killed.
fn await_exit(leader: libc::pid_t) -> io::Result<()> {
    // SAFETY: all zeros is a valid `siginfo_t`, and the pointer is to a live local.
    retry_on_eintr(|| unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(
            libc::P_PID,
            leader.cast_unsigned() as _,
            &raw mut info,
            libc::WEXITED | libc::WNOWAIT,
        )
    })
}

/// Reaps a process, or with a negative id any of that group.
fn reap(id: libc::pid_t) -> io::Result<(ExitStatus, libc::rusage)> {
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are to live locals.
    retry_on_eintr(|| unsafe { libc::wait4(id, &raw mut status, 0, &raw mut usage) })?;
    Ok((ExitStatus::from_raw(status), usage))
}

pub fn run(
    invocation: &Invocation,
    timeout: Option<Duration>,
    leftovers: Leftovers,
    variables: &Variables,
) -> Result<Finished> {
    let temporary_file = || tempfile::tempfile().map_err(Error::of_temporary_file);
    let (mut stdout, stderr) = (temporary_file()?, temporary_file()?);
    let mut command = Command::new(&invocation.argv[0]);
    command.args(&invocation.argv[1..]).process_group(0).stdin(Stdio::null());
    command.envs(variables.iter().cloned());
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    if let Some(folder) = &invocation.folder {
        command.current_dir(folder);
    }
    profpipe_process::adopt_orphans();

    let started = Instant::now();
    let leader = command
        .spawn()
        .map_err(|error| Error::from(error).in_file(&invocation.argv[0]))?
        .id()
        .cast_signed();
    let (running, ended) = channel();
    let deadline = timeout.and_then(|timeout| started.checked_add(timeout));
    let watchdog = std::thread::spawn(move || watchdog(leader, ended, deadline));
    await_exit(leader)?;
    let wall = started.elapsed();
    drop(running);
    let late = timeout.filter(|&timeout| wall > timeout).map(|_| Outcome::Stopped);
    let killed = watchdog.join().ok().flatten().or(late);

    let kills_group = leftovers == Leftovers::Killed || killed.is_some();
    if kills_group {
        kill_group(leader);
    }
    let (status, usage) = reap(leader)?;
    while kills_group && reap(-leader).is_ok() {}
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    stdout.rewind()?;
    Ok(Finished {
        outcome: killed.unwrap_or_else(|| profpipe_process::outcome_of(status)),
        wall,
        user: duration(usage.ru_utime),
        system: duration(usage.ru_stime),
        peak_bytes: usage.ru_maxrss.max(0) as u64 * MAXRSS_UNIT_BYTES,
        stdout,
        stderr,
    })
}
