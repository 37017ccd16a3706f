//! Starts the program with the library preloaded, waits for it, and stops it.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use object::Object;
use profpipe_cli::{self as cli, Error};
use profpipe_stream::Outcome;
use profpipe_symbols::Binary;

use super::shared::PATH_VARIABLE;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// How long a program gets to end by itself after each signal.
const GRACE: Duration = Duration::from_secs(2);
pub const PRELOAD_REMEDY: &str =
    "it needs a 64-bit program that is linked dynamically with glibc, and is not setuid";

/// A file in memory, which leaves nothing behind and needs no folder that allows execution.
pub fn memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the name ends with a zero, and a descriptor that is returned is new and ours.
    unsafe {
        match libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

/// The path by which other processes open one of our descriptors.
pub fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// Refuses before a long run what would only be found out after it.
pub fn check_preloadable(program: &OsStr) -> cli::Result<()> {
    let folders = std::env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    let found = folders.and_then(|folders| {
        std::env::split_paths(&folders)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    });
    let path = found.unwrap_or_else(|| PathBuf::from(program));
    let (Ok(binary), Ok(metadata)) = (Binary::open(&path), path.metadata()) else { return Ok(()) };
    let file = binary.parsed();
    // SAFETY: the call has no arguments and cannot fail.
    let why = if metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != unsafe { libc::getuid() }
    {
        "it is setuid"
    } else if file.section_by_name(".interp").is_none() && file.section_by_name(".text").is_some() {
        "it is linked statically"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("{why}, so no hook can be preloaded")).remedy(PRELOAD_REMEDY))
}

/// A running program. Dropping it kills it, so that our failure leaves no server behind.
pub struct Program {
    pid: Option<u32>,
    ended: Receiver<io::Result<ExitStatus>>,
    _library: File,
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
    pub fn start(command: &[OsString], shared: &str) -> cli::Result<Self> {
        let mut library = memory_file(c"native-alloc.so")?;
        library.write_all(LIBRARY)?;
        let mut preload = OsString::from(path_of(&library));
        preload.extend(
            std::env::var_os("LD_PRELOAD").into_iter().flat_map(|others| [":".into(), others]),
        );
        // Orphans come to us, so that a daemon which outlives the program is noticed.
        // SAFETY: the call takes only integers.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
        let mut child = (Command::new(&command[0]).args(&command[1..]))
            .env("LD_PRELOAD", preload)
            .env(PATH_VARIABLE, shared)
            .spawn()
            .map_err(Error::of_launch)?;
        let (pid, (sender, ended)) = (Some(child.id()), channel());
        std::thread::spawn(move || sender.send(child.wait()));
        Ok(Self { pid, ended, _library: library })
    }

    /// How it ended, if it does so within `timeout`.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<Option<Outcome>> {
        let Some(status) = self.ended.recv_timeout(timeout).ok().transpose()? else {
            return Ok(None);
        };
        self.pid = None;
        Ok(Some(
            status
                .code()
                .map_or_else(|| Outcome::Signaled(status.signal().unwrap_or(0)), Outcome::Exited),
        ))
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
