//! The clocks, and what `/proc` says in the terms of perf's records.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use profpipe_perf::{FileIdentity, Mmap, Mode, Pid, Protection, Record, Task};
use profpipe_process::TaskId;
use profpipe_process::proc::{Region, path_of_descriptor};
use profpipe_symbols::{Binary, FileOffset};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::feed::Feed;

/// The monotonic clock in nanoseconds, as the kernel has it for perf events: outside any time namespace.
pub fn now() -> u64 {
    static OFFSET: LazyLock<i64> = LazyLock::new(|| TaskId::own().monotonic_offset());
    read_clock(ClockId::Monotonic).saturating_sub_signed(*OFFSET)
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

pub fn process_of(Pid(pid): Pid) -> TaskId {
    TaskId(pid.cast_unsigned())
}

pub fn task(process: TaskId, thread: TaskId) -> Task {
    Task { pid: Pid(process.0.cast_signed()), tid: thread.0.cast_signed() }
}

pub fn threads_of(process: TaskId) -> impl Iterator<Item = Task> {
    process.threads().map(move |thread| task(process, thread))
}

/// The regions of a process that hold code.
#[derive(PartialEq, Eq)]
pub struct CodeMappings {
    pub executable: PathBuf,
    /// Where the kernel has loaded the executable's code.
    text: Range<u64>,
    regions: Vec<Region>,
}

impl CodeMappings {
    /// `None` if the process has ended, or may not be looked into.
    pub fn read(task: Task) -> Option<Self> {
        let (executable, text) = (id_of(task).executable().ok()?, id_of(task).code_of_program()?);
        let mut regions = id_of(task).regions();
        // The executable's data say which file it is, where its code has been moved.
        regions.retain(|region| region.is_executable || region.path == executable);
        (!regions.is_empty()).then_some(Self { executable, text, regions })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.regions.iter().any(|region| region.addresses.contains(&address))
    }

    /// Whether no exec has come between the two. The executable may have been deleted meanwhile.
    pub fn is_of_same_exec(&self, other: &Self) -> bool {
        let inode = |it: &Self| it.regions_of_executable().next().map(|region| region.inode);
        self.text == other.text && inode(self) == inode(other)
    }

    fn regions_of_executable(&self) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(|region| region.path == self.executable)
    }

    /// The executable's code as it was loaded, if a part of that has been moved to other memory since.
    fn text_before_move(&self, task: Task) -> Option<Region> {
        let is_moved = |it: &Region| {
            it.path != self.executable
                && it.addresses.start < self.text.end
                && self.text.start < it.addresses.end
        };
        let file =
            self.regions_of_executable().next().filter(|_| self.regions.iter().any(is_moved))?;
        let opened = id_of(task).open_executable().ok()?;
        let FileOffset(offset) =
            Binary::map(&path_of_descriptor(&opened)).ok()?.first_code_offset()?;
        // A mapping begins at a page, and so does the one that has taken its place.
        let before = self.text.start % rustix::param::page_size() as u64;
        let (addresses, offset) =
            (self.text.start - before..self.text.end, offset.checked_sub(before)?);
        Some(Region { addresses, offset, is_executable: true, path: file.path.clone(), ..*file })
    }

    /// Makes them the mappings of the thread's process, the executable's first. It had those `before`.
    pub fn announce(&self, task: Task, before: Option<&Self>, feed: &mut Feed) {
        let moved = before.is_none().then(|| self.text_before_move(task)).flatten();
        let others = self.regions.iter().filter(|region| region.path != self.executable);
        let regions = moved.iter().chain(self.regions_of_executable()).chain(others);
        let is_new = |region: &Region| before.is_none_or(|it| !it.regions.contains(region));
        for region in regions.filter(|region| region.is_executable && is_new(region)) {
            let &Region { ref addresses, offset, device: (major, minor), inode, ref path, .. } =
                region;
            let path = if path == Path::new("") { b"//anon" } else { path.as_os_str().as_bytes() };
            feed.add(Record::Mmap(Mmap {
                mode: Mode::User,
                pid: task.pid,
                start: addresses.start,
                len: addresses.end - addresses.start,
                offset,
                protection: Protection::Code,
                identity: FileIdentity::Inode { major, minor, inode, generation: 0 },
                path,
            }));
        }
    }
}
