//! What `/proc` and the clock say about processes and threads.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use profpipe_perf::{FileIdentity, Mmap, Mode, Pid, Protection, Record, Task};
use profpipe_process::process_tree;

use super::feed::Feed;

/// `/proc/PID/stat` counts CPU time in these, whatever the kernel's own tick is.
const TICK_NANOS: u64 = 10_000_000;

/// The monotonic clock in nanoseconds, which is also the clock of the perf events.
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// The nanoseconds that this thread has been on a CPU.
pub fn own_cpu_time() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each thread takes open files. Call it after the program is started, which would inherit it.
pub fn allow_many_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to a live local.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}

fn path(task: Task, file: &str) -> String {
    format!("/proc/{}/task/{}/{file}", task.pid.0, task.tid)
}

/// The root folder of a process, if it sees other files than we do, as in a container.
pub fn other_root(pid: i32) -> Option<PathBuf> {
    let mounts = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    (mounts(&pid.to_string())? != mounts("self")?).then(|| format!("/proc/{pid}/root").into())
}

pub fn threads_of(pid: i32) -> impl Iterator<Item = Task> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        Some(Task { pid: Pid(pid), tid: entry.file_name().to_str()?.parse().ok()? })
    })
}

/// The thread with this id, and the parent of its process.
pub fn task_and_parent(tid: i32) -> Option<(Task, Pid)> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let pid = |key: &str| {
        status.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).map(Pid)
    };
    Some((Task { pid: pid("Tgid:")?, tid }, pid("PPid:")?))
}

pub fn process_of_thread(tid: i32) -> Option<i32> {
    task_and_parent(tid).map(|(task, _)| task.pid.0)
}

pub fn parent_of(Pid(pid): Pid) -> Option<i32> {
    task_and_parent(pid).map(|(_, parent)| parent.0)
}

/// The id that the kernel has given out last, from the open file `/proc/loadavg`.
pub fn latest_id(loadavg: &File) -> Option<i32> {
    read_line(loadavg, &mut [0; 128]).ok()?.split_whitespace().last()?.parse().ok()
}

/// Whether a thread has given up its memory, which is among the first steps of ending.
pub fn is_ending(task: Task) -> bool {
    fs::read(path(task, "statm")).map_or(true, |sizes| sizes.starts_with(b"0 "))
}

pub fn name_of(task: Task) -> Option<Vec<u8>> {
    let mut name = fs::read(path(task, "comm")).ok()?;
    name.pop();
    Some(name)
}

/// The file that a thread's process runs.
pub fn program_of(task: Task) -> Option<PathBuf> {
    fs::read_link(path(task, "exe")).ok()
}

/// Nanoseconds on a CPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    pub user: u64,
    pub system: u64,
}

impl CpuTime {
    pub fn since(self, before: Self) -> Self {
        Self {
            user: self.user.saturating_sub(before.user),
            system: self.system.saturating_sub(before.system),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self { user: self.user + other.user, system: self.system + other.system }
    }
}

/// The CPU time of a process that has not ended, and that of the children it has waited for.
fn cpu_times(pid: u32) -> Option<[CpuTime; 2]> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The fields follow the name, which may hold anything. The first is the state.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let time = |index: usize| {
        Some(CpuTime { user: number(index)? * TICK_NANOS, system: number(index + 1)? * TICK_NANOS })
    };
    // A process whose first thread has ended looks like a zombie while the others run.
    let (threads, own, children) = (number(17)?, time(11)?, time(13)?);
    (fields[0] != "Z" || threads > 1).then_some([own, children])
}

/// The CPU time of a process and all its descendants. `None` if it has ended.
pub fn cpu_time_of_tree(pid: i32) -> Option<CpuTime> {
    cpu_times(pid.cast_unsigned())?;
    let all = process_tree(pid.cast_unsigned()).into_iter().filter_map(cpu_times).flatten();
    Some(all.fold(CpuTime::default(), CpuTime::plus))
}

/// The CPU time of all that this process has started.
pub fn cpu_time_of_descendants() -> CpuTime {
    let all = process_tree(std::process::id()).into_iter().filter_map(cpu_times).flatten();
    all.skip(1).fold(CpuTime::default(), CpuTime::plus)
}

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
    Blocked {
        sp: u64,
        ip: u64,
    },
}

/// The open files of a thread, which stay its own even if its id is used again.
pub struct ThreadFiles {
    schedstat: File,
    syscall: io::Result<File>,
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
    pub fn open(task: Task) -> io::Result<Self> {
        Ok(Self {
            schedstat: File::open(path(task, "schedstat"))?,
            syscall: File::open(path(task, "syscall")),
        })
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

/// The lines of a process's `maps` that are of code, as the kernel has written them.
#[derive(Default, PartialEq, Eq)]
pub struct CodeMappings(Vec<Vec<u8>>);

/// Reads `7f00-7f80 r-xp 00026000 fe:00 1569 /usr/lib/libc.so.6`.
fn parse_mapping(pid: Pid, line: &[u8]) -> Option<Mmap<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let ((start, end), protection, offset) = (text()?.split_once('-')?, text()?, text()?);
    let ((major, minor), inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
    let (major, minor) = (hex(major)? as u32, hex(minor)? as u32);
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    protection.contains('x').then_some(Mmap {
        mode: Mode::User,
        pid,
        start: hex(start)?,
        len: hex(end)?.checked_sub(hex(start)?)?,
        offset: hex(offset)?,
        protection: Protection::Code,
        identity: FileIdentity::Inode { major, minor, inode, generation: 0 },
        path: if path.is_empty() { b"//anon" } else { path },
    })
}

impl CodeMappings {
    /// `None` if the process has ended, or may not be looked into.
    pub fn read(task: Task) -> Option<Self> {
        let maps = fs::read(path(task, "maps")).ok()?;
        let code = maps
            .split(|&byte| byte == b'\n')
            .filter(|line| parse_mapping(task.pid, line).is_some());
        Some(Self(code.map(<[u8]>::to_vec).collect())).filter(|code| !code.0.is_empty())
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mappings = self.0.iter().filter_map(|line| parse_mapping(Pid(0), line));
        mappings.map(|mapping| mapping.start..mapping.start + mapping.len).collect()
    }

    /// Makes them the mappings of the process `pid`.
    pub fn announce(&self, pid: Pid, feed: &mut Feed) {
        self.0
            .iter()
            .filter_map(|line| parse_mapping(pid, line))
            .for_each(|it| feed.add(Record::Mmap(it)));
    }
}

#[cfg(test)]
mod tests {
    use super::{Pid, parse_mapping};

    #[test]
    fn only_mappings_of_code_are_read_with_their_whole_paths() {
        for (line, expected) in [
            (
                "7f00-7f80 r-xp 00026000 fe:00 1569      /opt/my app (deleted)",
                Some((0x80, 0x26000, "/opt/my app (deleted)")),
            ),
            ("7f00-7f10 rwxp 00000000 00:00 0 ", Some((0x10, 0, "//anon"))),
            ("7f00-7f10 rw-p 00000000 00:00 0     [heap]", None),
        ] {
            let found = parse_mapping(Pid(1), line.as_bytes());
            assert_eq!(
                found.map(|it| (it.len, it.offset, str::from_utf8(it.path).unwrap())),
                expected
            );
        }
    }
}
