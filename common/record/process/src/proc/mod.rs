//! The one reader of `/proc`, for other processes and their threads.
//!
//! The crate procfs parses the files, except for `maps` and `scheduling`, which say why not.
//! Processes end at any moment, so most answers may be missing.

mod maps;
mod memory;
mod pages;
mod scheduling;
mod sockets;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use procfs::process::{SmapsRollup, Stat, StatM, Status};
use procfs::{CpuInfo, Current, FromRead, Meminfo};
use profpipe_classify::without_deleted;
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};

pub use maps::{Region, RegionDetails};
pub use memory::{Memory, WORD_BYTES, copy_memory};
pub use pages::{PageMap, ResidentSize, Sharing};
pub use scheduling::{Activity, NewThreads, Schedule, Switches, ThreadFiles, has_schedules};
pub use sockets::Listener;

use crate::{CpuTime, ProcessStatus, TaskId};

/// Where a thread belongs.
pub struct Ancestry {
    /// Its process.
    pub process: TaskId,
    /// The parent of that process.
    pub parent: TaskId,
    /// The id by which that process knows itself, which differs in a namespace of its own.
    pub inner_id: TaskId,
}

/// The path by which other processes open one of our descriptors.
pub fn path_of_descriptor(file: &File) -> PathBuf {
    TaskId::own().file(&format!("fd/{}", file.as_raw_fd()))
}

/// The model of this machine's processor, and the bytes of its memory.
pub fn processor_and_memory() -> (Option<String>, Option<u64>) {
    let model = CpuInfo::current().ok().and_then(|info| info.model_name(0).map(str::to_owned));
    (model, Meminfo::current().ok().map(|info| info.mem_total))
}

impl TaskId {
    fn file(self, name: &str) -> PathBuf {
        format!("/proc/{self}/{name}").into()
    }

    /// procfs refuses a whole file if a name in it is not UTF-8, so it gets a mended copy.
    pub(crate) fn parse<T: FromRead>(self, name: &str) -> Option<T> {
        T::from_read(String::from_utf8_lossy(&fs::read(self.file(name)).ok()?).as_bytes()).ok()
    }

    /// The threads of its process.
    pub fn threads(self) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self))
    }

    pub(crate) fn children(self) -> Vec<Self> {
        /// A kernel may be built without these lists.
        static ARE_LISTED: LazyLock<bool> =
            LazyLock::new(|| fs::exists("/proc/thread-self/children").unwrap_or(false));
        if !*ARE_LISTED {
            let all = procfs::process::all_processes().into_iter().flatten().flatten();
            let ours = all.filter(|it| it.stat().is_ok_and(|stat| stat.ppid as u32 == self.0));
            return ours.map(|child| Self(child.pid as u32)).collect();
        }
        let mut children = Vec::new();
        for thread in self.threads() {
            let list = fs::read_to_string(self.file(&format!("task/{thread}/children")));
            children.extend(
                list.iter().flat_map(|it| it.split_whitespace()).flat_map(str::parse).map(Self),
            );
        }
        children
    }

    pub(crate) fn is_zombie(self) -> bool {
        self.parse("stat").is_some_and(|stat| has_ended(&stat))
    }

    /// `None` if the process has ended.
    pub fn status(self) -> Option<ProcessStatus> {
        self.parse("stat").filter(|stat| !has_ended(stat)).map(|stat| self.status_in(stat))
    }

    /// As [`status`](Self::status), also for a process that has ended and has not been collected.
    pub(crate) fn last_status(self) -> Option<ProcessStatus> {
        self.parse("stat").map(|stat| self.status_in(stat))
    }

    fn status_in(self, stat: Stat) -> ProcessStatus {
        let time = |ticks: u64| Duration::from_secs(ticks) / procfs::ticks_per_second() as u32;
        let cpu = |user: u64, system: u64| CpuTime { user: time(user), system: time(system) };
        let children_cpu = cpu(stat.cutime as u64, stat.cstime as u64);
        let mut cpu = cpu(stat.utime, stat.stime);
        // The file counts in ticks, which would add up to much over many processes.
        cpu.user = self.cpu_clock().map_or(cpu.user, |total| total.saturating_sub(cpu.system));
        ProcessStatus { cpu, children_cpu, name: stat.comm }
    }

    fn cpu_clock(self) -> Option<Duration> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: the calls write only to the two locals.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.0.cast_signed(), &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// A thread of this process through which it can be looked into. The main one may have ended.
    pub fn living_thread(self) -> Self {
        if self.is_ending() { self.threads().find(|it| !it.is_ending()) } else { None }
            .unwrap_or(self)
    }

    /// How long ago it was started. The kernel rounds that moment down to a tick.
    pub fn age(self) -> Option<Duration> {
        let stat: Stat = self.parse("stat")?;
        let since_boot = Duration::from_secs(stat.starttime) / procfs::ticks_per_second() as u32;
        let now: Duration = clock_gettime(ClockId::Boottime).try_into().ok()?;
        Some(now.saturating_sub(since_boot))
    }

    /// When the process was started, to a tick.
    pub fn started(self) -> Option<SystemTime> {
        let age = self.age()?;
        SystemTime::now().checked_sub(age)
    }

    /// The nanoseconds by which its time namespace sets the monotonic clock ahead of the kernel's.
    pub fn monotonic_offset(self) -> i64 {
        let offsets = fs::read_to_string(self.file("timens_offsets")).unwrap_or_default();
        let mut numbers = offsets.split_whitespace().filter_map(|it| it.parse::<i64>().ok());
        let [seconds, nanos] = [numbers.next(), numbers.next()].map(Option::unwrap_or_default);
        seconds.saturating_mul(1_000_000_000).saturating_add(nanos)
    }

    /// Where the kernel has loaded the code of its executable.
    pub fn code_of_program(self) -> Option<Range<u64>> {
        self.parse("stat").map(|it: Stat| it.startcode..it.endcode).filter(|it| !it.is_empty())
    }

    /// The paths in `/proc` that may lead to the file that it has mapped at `address` as `path`,
    /// even if that is deleted, in a container or only in memory. The cheapest come first.
    pub fn ways_to_mapped_file(self, address: u64, path: &Path) -> impl Iterator<Item = PathBuf> {
        let by_name = self.file("root").join(path.strip_prefix("/").unwrap_or(path));
        // This one needs privilege.
        let by_address = std::iter::once_with(move || {
            let Range { start, end } = self.region_at(address)?.addresses;
            Some(self.file(&format!("map_files/{start:x}-{end:x}")))
        });
        let open_files = std::iter::once_with(move || fs::read_dir(self.file("fd")));
        let is_so_named = move |link: &PathBuf| {
            fs::read_link(link).is_ok_and(|it| {
                without_deleted(&it.to_string_lossy()) == without_deleted(&path.to_string_lossy())
            })
        };
        let open_files = open_files.flatten().flatten().flatten().map(|it| it.path());
        let links = [self.file("exe")].into_iter().chain(by_address.flatten()).chain(open_files);
        [by_name].into_iter().chain(links.filter(is_so_named))
    }

    /// The thread that traces it, if one does.
    pub(crate) fn tracer(self) -> Option<Self> {
        self.parse("status").map(|it: Status| Self(it.tracerpid as u32)).filter(|it| it.0 != 0)
    }

    /// `None` if there is no such thread.
    pub fn ancestry(self) -> Option<Ancestry> {
        let Status { tgid, ppid, nstgid, .. } = self.parse("status")?;
        let inner_id = nstgid.and_then(|ids| ids.last().copied()).unwrap_or(tgid);
        let [process, parent, inner_id] = [tgid, ppid, inner_id].map(|id| Self(id as u32));
        Some(Ancestry { process, parent, inner_id })
    }

    /// Whether it has a handler for `signal`.
    pub fn catches(self, signal: Signal) -> bool {
        self.parse("status").is_some_and(|it: Status| it.sigcgt & (1 << (signal.as_raw() - 1)) != 0)
    }

    /// Whether `signal` has been sent to the process, and no thread has taken it yet.
    pub fn has_pending(self, signal: Signal) -> bool {
        self.parse("status").is_some_and(|it: Status| it.shdpnd & (1 << (signal.as_raw() - 1)) != 0)
    }

    /// Whether the thread blocks `signal`.
    pub fn blocks(self, signal: Signal) -> bool {
        self.parse("status").is_some_and(|it: Status| it.sigblk & (1 << (signal.as_raw() - 1)) != 0)
    }

    /// Whether a signal or a debugger has stopped it.
    pub fn is_stopped(self) -> bool {
        self.parse("stat").is_some_and(|stat: Stat| matches!(stat.state, 'T' | 't'))
    }

    /// The thread of this process that knows itself as `id`, which differs in a namespace of its own.
    pub fn thread_known_as(self, id: Self) -> Option<Self> {
        let has_id = |thread: &Self| {
            let inner = thread.parse("status").and_then(|it: Status| it.nspid?.last().copied());
            inner == Some(id.0.cast_signed())
        };
        if self.file(&format!("task/{id}")).exists() {
            Some(id)
        } else {
            self.threads().find(has_id)
        }
    }

    /// Whether the thread has given up its memory, which is among the first steps of ending.
    pub fn is_ending(self) -> bool {
        self.parse("statm").is_none_or(|sizes: StatM| sizes.size == 0)
    }

    /// Its resident bytes, of which a page that several processes share counts in part (PSS). So
    /// these figures can be added up.
    pub fn share_of_memory(self) -> Option<u64> {
        if self.has_parents_memory() {
            return Some(0);
        }
        let proportional = self.parse("smaps_rollup").and_then(|all: SmapsRollup| {
            all.memory_map_rollup.0.first()?.extension.map.get("Pss").copied()
        });
        proportional
            .or_else(|| self.parse("statm").map(|it: StatM| it.resident * procfs::page_size()))
    }

    /// The thread's name.
    pub fn name(self) -> Option<Vec<u8>> {
        Some(fs::read(self.file("comm")).ok()?.strip_suffix(b"\n")?.to_vec())
    }

    /// The path of the file that it runs.
    pub fn executable(self) -> io::Result<PathBuf> {
        fs::read_link(self.file("exe"))
    }

    /// Opens that file, even if it has been deleted or is in a container.
    pub fn open_executable(self) -> io::Result<File> {
        File::open(self.file("exe"))
    }

    /// Opens the file of its environment, which only its owner may.
    pub fn open_environment(self) -> io::Result<File> {
        File::open(self.file("environ"))
    }

    fn strings(self, name: &str) -> Vec<OsString> {
        let bytes = fs::read(self.file(name)).unwrap_or_default();
        bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned()).collect()
    }

    /// Its command line.
    pub fn arguments(self) -> Vec<OsString> {
        self.strings("cmdline")
    }

    /// The value that an environment variable had when it started.
    pub fn variable(self, name: &str) -> Option<String> {
        let value = |pair: &str| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        self.strings("environ").iter().find_map(|pair| value(&pair.to_string_lossy()))
    }

    fn has_other_namespace(self, kind: &str) -> bool {
        let namespace = |task: Self| fs::read_link(task.file(&format!("ns/{kind}"))).ok();
        namespace(self).zip(namespace(Self::own())).is_some_and(|(theirs, ours)| theirs != ours)
    }

    /// Its root folder, if it sees other files than we do, as in a container.
    pub fn other_root(self) -> Option<PathBuf> {
        let root = self.file("root");
        let is_confined = || fs::read_link(&root).is_ok_and(|it| it != Path::new("/"));
        (self.has_other_namespace("mnt") || is_confined()).then_some(root)
    }

    /// Whether it has another network than we have, as in a container.
    pub fn has_other_network(self) -> bool {
        self.has_other_namespace("net")
    }
}

/// A process whose main thread has ended looks like a zombie while the others run.
fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}
