//! The clocks, and what `/proc` says in the terms of perf's records.

use std::os::unix::ffi::OsStrExt;

use profpipe_perf::{FileIdentity, Mmap, Mode, Pid, Protection, Record, Task};
use profpipe_process::TaskId;
use profpipe_process::proc::Region;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::feed::Feed;

/// The monotonic clock in nanoseconds, which is also the clock of the perf events.
pub fn now() -> u64 {
    read_clock(ClockId::Monotonic)
}

/// The nanoseconds that this thread has been on a CPU.
pub fn own_cpu_time() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Each thread takes open files. Call it after the program is started, which would inherit it.
pub fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub fn id_of(task: Task) -> TaskId {
    TaskId(task.tid.cast_unsigned())
}

pub fn task(process: TaskId, thread: TaskId) -> Task {
    Task { pid: Pid(process.0.cast_signed()), tid: thread.0.cast_signed() }
}

pub fn threads_of(process: TaskId) -> impl Iterator<Item = Task> {
    process.threads().map(move |thread| task(process, thread))
}

/// The regions of a process that hold code.
#[derive(PartialEq, Eq)]
pub struct CodeMappings(Vec<Region>);

impl CodeMappings {
    /// `None` if the process has ended, or may not be looked into.
    pub fn read(task: Task) -> Option<Self> {
        let mut regions = id_of(task).regions();
        regions.retain(|region| region.is_executable);
        (!regions.is_empty()).then_some(Self(regions))
    }

    pub fn contains(&self, address: u64) -> bool {
        self.0.iter().any(|region| region.addresses.contains(&address))
    }

    /// Makes them the mappings of the process `pid`.
    pub fn announce(&self, pid: Pid, feed: &mut Feed) {
        for &Region { ref addresses, offset, device: (major, minor), inode, ref path, .. } in
            &self.0
        {
            let path = path.as_os_str().as_bytes();
            feed.add(Record::Mmap(Mmap {
                mode: Mode::User,
                pid,
                start: addresses.start,
                len: addresses.end - addresses.start,
                offset,
                protection: Protection::Code,
                identity: FileIdentity::Inode { major, minor, inode, generation: 0 },
                path: if path.is_empty() { b"//anon" } else { path },
            }));
        }
    }
}
