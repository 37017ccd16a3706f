//! What the scheduler says of threads. A sampler asks thousands of times a second, so these files
//! stay open while there are descriptors to spare, and are parsed by hand without allocating.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::TaskId;

/// Where the machine starts more threads than this between two looks, only the latest are tried.
const MAX_CANDIDATES: u32 = 64;
/// One more is tried for each such time between the two.
const TIME_PER_CANDIDATE: Duration = Duration::from_micros(100);
/// This many descriptors, or half of all, are left for other files.
const SPARE_DESCRIPTORS: u64 = 256;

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

/// What the scheduler knows of a thread's last time on a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches {
    /// When its running time was last brought up to date, by the clock of that CPU. When one thread
    /// takes the CPU from another, both get the very same nanosecond.
    pub updated_at: u64,
    /// As in [`Schedule`].
    pub running: u64,
    /// How often it has left a CPU.
    pub departures: u64,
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

/// The files of a thread. Those that stay open stay its own, even if its id is used again.
pub struct ThreadFiles {
    thread: TaskId,
    schedstat: Option<File>,
    syscall: Option<File>,
    sched: Option<File>,
    stat: Option<File>,
}

/// Reads the start of a thread's file, and leaves the file in `kept` if there is room.
fn read_kept<'a>(
    thread: TaskId,
    name: &str,
    kept: &mut Option<File>,
    buffer: &'a mut [u8],
) -> io::Result<&'a [u8]> {
    if let Some(file) = kept {
        return file.read_at(buffer, 0).map(|len| &buffer[..len]);
    }
    let file = File::open(thread.file(&format!("task/{thread}/{name}")))?;
    let len = file.read_at(buffer, 0)?;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // A new descriptor has the lowest number that is free.
    let has_room = (file.as_raw_fd() as u64) < limit - SPARE_DESCRIPTORS.min(limit / 2);
    *kept = has_room.then_some(file);
    Ok(&buffer[..len])
}

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &str> {
    str::from_utf8(text).unwrap_or_default().split_ascii_whitespace()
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

/// Whether the kernel keeps the counts of [`Schedule`].
pub fn has_schedules() -> bool {
    fs::read_to_string("/proc/self/schedstat").is_ok_and(|counts| counts.trim() != "0 0 0")
}

impl ThreadFiles {
    /// The files are opened when they are first read.
    pub fn of(thread: TaskId) -> Self {
        Self { thread, schedstat: None, syscall: None, sched: None, stat: None }
    }

    /// `None` once the thread is gone.
    pub fn schedule(&mut self) -> Option<Schedule> {
        let mut buffer = [0; 80];
        let line = read_kept(self.thread, "schedstat", &mut self.schedstat, &mut buffer).ok()?;
        let mut numbers = words(line).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Schedule { running: next()?, preempted: next()?, turns: next()? })
    }

    /// `None` if the kernel was built without this file. Its lines are like `se.exec_start : 12.345678`,
    /// in milliseconds, and those that are needed come first unless statistics are switched on.
    pub fn switches(&mut self) -> Option<Switches> {
        let mut buffer = [0; 4096];
        let text = read_kept(self.thread, "sched", &mut self.sched, &mut buffer).ok()?;
        let value = |key: &[u8]| {
            let mut lines = text.split(|&byte| byte == b'\n').skip(1);
            let digits = lines.find_map(|line| line.strip_prefix(key))?.iter();
            let digits = digits.filter_map(|&byte| char::from(byte).to_digit(10));
            Some(digits.fold(0, |sum: u64, digit| sum.wrapping_mul(10).wrapping_add(digit.into())))
        };
        Some(Switches {
            updated_at: value(b"se.exec_start ")?,
            running: value(b"se.sum_exec_runtime ")?,
            departures: value(b"nr_switches ")?,
        })
    }

    /// The number of the CPU that it is on, waits for, or was last on.
    pub fn cpu(&mut self) -> Option<usize> {
        self.stat_field(39)
    }

    /// Whether it is a copy of its parent that has not called `exec`.
    pub fn is_forked(&mut self) -> bool {
        const PF_FORKNOEXEC: usize = 0x40;
        self.stat_field(9).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
    }

    /// Fields count from 1, and the first two end with the name's closing parenthesis.
    fn stat_field(&mut self, number: usize) -> Option<usize> {
        let mut buffer = [0; 1024];
        let line = read_kept(self.thread, "stat", &mut self.stat, &mut buffer).ok()?;
        words(line.rsplit(|&byte| byte == b')').next()?).nth(number - 3)?.parse().ok()
    }

    /// This does not wake the thread. The file says `running`, or ends in the two pointers.
    pub fn activity(&mut self) -> io::Result<Activity> {
        let mut buffer = [0; 256];
        let line = read_kept(self.thread, "syscall", &mut self.syscall, &mut buffer)?;
        let mut last =
            words(line).rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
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
        let _ = watch.candidates(Duration::ZERO);
        watch
    }

    fn latest_id(&self) -> Option<u32> {
        let mut buffer = [0; 128];
        let len = self.loadavg.as_ref()?.read_at(&mut buffer, 0).ok()?;
        words(&buffer[..len]).next_back()?.parse().ok()
    }

    /// The ids that may be those of new threads. Each comes twice, since a thread has its id a
    /// moment before it appears in `/proc`. `gap` is the time since the last look.
    pub fn candidates(&mut self, gap: Duration) -> impl Iterator<Item = TaskId> + use<> {
        let ([last, before_last], next) = (self.next_ids, self.latest_id().map_or(0, |id| id + 1));
        self.next_ids = [next, last];
        let most = MAX_CANDIDATES.saturating_add(gap.div_duration_f64(TIME_PER_CANDIDATE) as u32);
        (before_last.max(next.saturating_sub(most))..next).map(TaskId)
    }
}
