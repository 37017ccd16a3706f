//! One run of a command, in a process group of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::time::Duration;

use profpipe_io::{Error, Result};
use profpipe_process::{
    LaunchOptions, Leftovers, NextTick, ProcessGroup, Recording, TaskId, Usage,
};
use profpipe_stream::Outcome;

const TAIL_BYTES: u64 = 400;
const MEMORY_INTERVAL: Duration = Duration::from_millis(2);

/// Whether the memory of a command's processes is added up while it runs, which slows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    Watched,
    Unwatched,
}

/// A command that has ended.
pub struct Finished {
    /// `Stopped` is a timeout.
    pub outcome: Outcome,
    /// All zeros if it did not end by itself.
    pub usage: Usage,
    /// The most bytes that several of its processes had together, if that was watched.
    pub(crate) joint_memory: Option<u64>,
    /// How many processes outlived it.
    pub(crate) left_running: usize,
    /// A file, so that nothing has to read it while the command is timed.
    pub stdout: File,
    /// A file too.
    pub stderr: File,
}

impl Finished {
    /// The end of standard error, on one line.
    pub(crate) fn stderr_tail(&mut self) -> io::Result<String> {
        let len = self.stderr.metadata()?.len();
        let mut tail = Vec::new();
        self.stderr.seek(SeekFrom::Start(len.saturating_sub(TAIL_BYTES)))?;
        self.stderr.read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).split_whitespace().collect::<Vec<&str>>().join(" "))
    }
}

/// The peak of a single process needs no watching, since the kernel keeps it.
fn memory_of_several(processes: &[TaskId]) -> Option<u64> {
    (processes.len() > 1).then(|| processes.iter().filter_map(|it| it.share_of_memory()).sum())
}

/// Runs `command` with no input, until it ends, `timeout` runs out or Ctrl-C is pressed.
pub fn run_command(
    command: &mut Command,
    timeout: Option<Duration>,
    leftovers: Leftovers,
) -> Result<Finished> {
    run_with_input(command.stdin(Stdio::null()), timeout, leftovers, Memory::Unwatched)
}

/// As [`run_command`], with the input that `command` has.
pub(crate) fn run_with_input(
    command: &mut Command,
    timeout: Option<Duration>,
    leftovers: Leftovers,
    memory: Memory,
) -> Result<Finished> {
    let temporary_file = || tempfile::tempfile().map_err(Error::of_temporary_file);
    let (mut stdout, mut stderr) = (temporary_file()?, temporary_file()?);
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let options =
        LaunchOptions { group: ProcessGroup::Own, leftovers, ..LaunchOptions::lasting(timeout) };
    // Only a recorder has exit statuses of its own for a program that cannot be started.
    let plain =
        |error: Error| if error.launch_failure().is_some() { Error::new(error) } else { error };
    let recording = Recording::launch(command, options).map_err(plain)?;
    let (mut joint_memory, mut last_look) = (None, None);
    let ending = recording.wait(|_| {
        if memory == Memory::Unwatched {
            return Ok(NextTick::NEVER);
        }
        // A page counts twice if a process ends in the middle of a look, so two looks must agree.
        let look = memory_of_several(&recording.processes());
        joint_memory = joint_memory.max(look.min(last_look));
        last_look = look;
        Ok(NextTick::After(MEMORY_INTERVAL))
    })?;
    drop(recording);
    let mut usage = ending.usage.unwrap_or_default();
    // This has the processes that the command did not wait for, where orphans become ours.
    if cfg!(target_os = "linux") {
        usage.cpu = ending.cpu;
    }
    let is_late = timeout.is_some_and(|timeout| usage.wall > timeout);
    stdout.rewind().and(stderr.rewind())?;
    Ok(Finished {
        outcome: if is_late { Outcome::Stopped } else { ending.outcome },
        usage,
        joint_memory,
        left_running: ending.left_running.len(),
        stdout,
        stderr,
    })
}
