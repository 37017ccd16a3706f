//! What the scheduler says of threads. A sampler asks thousands of times a second, so these files
//! stay open, and are parsed by hand without allocating.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::TaskId;

/// Where the machine starts more threads than this between two looks, only the latest are tried.
const MAX_CANDIDATES: u32 = 64;

/// What the scheduler has counted for a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// The nanoseconds that it has run. While it runs, this lags by up to a tick.
    pub running: u64,
    /// The nanoseconds that it has waited for a CPU, up to when it last got one.
    pub preempted: u64,
    /// How often it has got a CPU.
    pub turns: u64,
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It runs, or waits for a CPU.
    Runnable,
    /// It waits for something else.
    Blocked {
        /// Its stack pointer.
        sp: u64,
        /// Its instruction pointer.
        ip: u64,
    },
}

/// The open files of a thread, which stay its own even if its id is used again.
pub struct ThreadFiles {
    schedstat: File,
    syscall: io::Result<File>,
}

/// Notices new threads at once, without listing all the old ones.
///
/// The kernel gives out ids in rising order, and `/proc/loadavg` ends with the latest. So the only
/// candidates are the ids between two readings of that file. A thread may be missed, as when the
/// ids wrap around.
pub struct NewThreads {
    loadavg: Option<File>,
    /// The first id that had not been given out, at the last look and at the one before it.
    next_ids: [u32; 2],
}

fn read_line<'a>(file: &File, buffer: &'a mut [u8]) -> io::Result<&'a str> {
    let len = file.read_at(buffer, 0)?;
    str::from_utf8(&buffer[..len]).map_err(io::Error::other)
}

/// Whether the kernel keeps the counts of [`Schedule`].
pub fn has_schedules() -> bool {
    fs::read_to_string("/proc/self/schedstat").is_ok_and(|counts| counts.trim() != "0 0 0")
}

impl ThreadFiles {
    /// Fails if the thread is gone.
    pub fn open(thread: TaskId) -> io::Result<Self> {
        let open = |name: &str| File::open(thread.file(name));
        Ok(Self { schedstat: open("schedstat")?, syscall: open("syscall") })
    }

    /// `None` once the thread is gone.
    pub fn schedule(&self) -> Option<Schedule> {
        let mut buffer = [0; 80];
        let mut numbers =
            read_line(&self.schedstat, &mut buffer).ok()?.split_whitespace().map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Schedule { running: next()?, preempted: next()?, turns: next()? })
    }

    /// This does not wake the thread. The file says `running`, or ends in the two pointers.
    pub fn activity(&self) -> io::Result<Activity> {
        let mut buffer = [0; 256];
        let line = read_line(self.syscall.as_ref().map_err(io::Error::kind)?, &mut buffer)?;
        let mut last = line
            .split_whitespace()
            .rev()
            .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Ok(match (last.next().flatten(), last.next().flatten()) {
            (Some(ip), Some(sp)) => Activity::Blocked { sp, ip },
            _ => Activity::Runnable,
        })
    }
}

impl NewThreads {
    /// Starts to look from now on.
    pub fn watch() -> Self {
        let mut watch = Self { loadavg: File::open("/proc/loadavg").ok(), next_ids: [0; 2] };
        let _ = watch.candidates();
        watch
    }

    fn latest_id(&self) -> Option<u32> {
        read_line(self.loadavg.as_ref()?, &mut [0; 128])
            .ok()?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    }

    /// The ids that may be those of new threads. Each comes twice, since a thread has its id a
    /// moment before it appears in `/proc`.
    pub fn candidates(&mut self) -> impl Iterator<Item = TaskId> + use<> {
        let ([last, before_last], next) = (self.next_ids, self.latest_id().map_or(0, |id| id + 1));
        self.next_ids = [next, last];
        (before_last.max(next.saturating_sub(MAX_CANDIDATES))..next).map(TaskId)
    }
}
