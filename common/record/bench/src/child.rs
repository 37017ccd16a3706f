//! One run of a command, in a process group of its own.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};
use std::time::Duration;

use profpipe_io::{Error, Result};
use profpipe_process::{LaunchOptions, Leftovers, NextTick, ProcessGroup, Recording, Usage};
use profpipe_stream::Outcome;

const TAIL_BYTES: u64 = 400;

/// A command that has ended.
pub struct Finished {
    /// `Stopped` is a timeout.
    pub outcome: Outcome,
    /// All zeros if it did not end by itself.
    pub usage: Usage,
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

/// Runs `command` with no input, until it ends, `timeout` runs out or Ctrl-C is pressed.
pub fn run_command(
    command: &mut Command,
    timeout: Option<Duration>,
    leftovers: Leftovers,
) -> Result<Finished> {
    let temporary_file = || tempfile::tempfile().map_err(Error::of_temporary_file);
    let (mut stdout, mut stderr) = (temporary_file()?, temporary_file()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let options =
        LaunchOptions { group: ProcessGroup::Own, leftovers, ..LaunchOptions::lasting(timeout) };
    // Only a recorder has exit statuses of its own for a program that cannot be started.
    let plain =
        |error: Error| if error.launch_failure().is_some() { Error::new(error) } else { error };
    let ending =
        Recording::launch(command, options).map_err(plain)?.run(|_| Ok(NextTick::NEVER))?;
    let usage = ending.usage.unwrap_or_default();
    let is_late = timeout.is_some_and(|timeout| usage.wall > timeout);
    stdout.rewind().and(stderr.rewind())?;
    Ok(Finished {
        outcome: if is_late { Outcome::Stopped } else { ending.outcome },
        usage,
        stdout,
        stderr,
    })
}
