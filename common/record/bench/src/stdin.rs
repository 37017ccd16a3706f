//! What the timed commands get of our standard input.
//!
//! A file is given to each run. A pipe is never read, since it may stay open for ever, or belong to
//! a loop around us. While it has data, a run gets a decoy, and does not count if it reads that.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;

use profpipe_io::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long the writer of a pipe gets to begin.
const WRITER_GRACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

pub(crate) enum SharedInput {
    Empty,
    /// Each run reads it from `start`.
    File {
        file: File,
        start: u64,
    },
    Pipe {
        pipe: File,
        decoy: File,
    },
}

impl SharedInput {
    pub fn of_stdin() -> Result<Self> {
        let Ok(mut file) = io::stdin().as_fd().try_clone_to_owned().map(File::from) else {
            return Ok(Self::Empty);
        };
        let kind = file.metadata()?.file_type();
        if kind.is_file() {
            return Ok(Self::File { start: file.stream_position()?, file });
        } else if !kind.is_fifo() && !kind.is_socket() {
            return Ok(Self::Empty);
        }
        let _ = poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_GRACE));
        let mut decoy = tempfile::tempfile().map_err(Error::of_temporary_file)?;
        decoy.write_all(b"\n").and_then(|()| decoy.rewind()).map_err(Error::of_temporary_file)?;
        Ok(Self::Pipe { pipe: file, decoy })
    }

    /// The standard input of the next run.
    pub fn for_run(&self) -> io::Result<Stdio> {
        match self {
            Self::File { file, .. } => file.try_clone().map(Stdio::from),
            Self::Pipe { pipe, decoy }
                if rustix::io::ioctl_fionread(pipe).is_ok_and(|it| it > 0) =>
            {
                decoy.try_clone().map(Stdio::from)
            }
            _ => Ok(Stdio::null()),
        }
    }

    /// Makes it ready for another run, and fails if `command` wanted what is in the pipe.
    pub fn after_run(&self, command: &str) -> Result<()> {
        match self {
            Self::File { file, start } => _ = (&*file).seek(SeekFrom::Start(*start))?,
            Self::Pipe { decoy, .. } if (&*decoy).stream_position()? > 0 => {
                return Err(Error::new(format!(
                    "`{command}` reads standard input, which is a pipe and cannot be given to each run"
                ))
                .remedy("save the input and add `< FILE`, or add `< /dev/null` for none"));
            }
            _ => {}
        }
        Ok(())
    }
}
