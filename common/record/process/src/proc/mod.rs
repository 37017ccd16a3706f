//! The one reader of `/proc`, for other processes and their threads.
//!
//! The crate procfs parses the files, except for `maps` and `scheduling`, which say why not.
//! Processes end at any moment, so most answers may be missing.

mod maps;
mod memory;
mod scheduling;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, SmapsRollup, Stat, StatM, Status};
use procfs::{CpuInfo, Current, FromRead, Meminfo};
use rustix::process::Signal;

pub use maps::{Region, RegionFlags};
pub use memory::{Memory, WORD_BYTES, copy_memory};
pub use scheduling::{Activity, NewThreads, Schedule, ThreadFiles, has_schedules};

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
        let stat: Stat = self.parse("stat").filter(|stat| !has_ended(stat))?;
        let time = |ticks: u64| Duration::from_secs(ticks) / procfs::ticks_per_second() as u32;
        let cpu = |user: u64, system: u64| CpuTime { user: time(user), system: time(system) };
        let children_cpu = cpu(stat.cutime as u64, stat.cstime as u64);
        Some(ProcessStatus { cpu: cpu(stat.utime, stat.stime), children_cpu, name: stat.comm })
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

    /// Whether the thread has given up its memory, which is among the first steps of ending.
    pub fn is_ending(self) -> bool {
        self.parse("statm").is_none_or(|sizes: StatM| sizes.size == 0)
    }

    /// Its resident bytes, of which a page that several processes share counts in part (PSS). So
    /// these figures can be added up.
    pub fn share_of_memory(self) -> Option<u64> {
        const KCMP_VM: libc::c_long = 1;
        let [own, parent] =
            [self, self.ancestry()?.parent].map(|it| libc::c_long::from(it.0.cast_signed()));
        // Between vfork and exec, a process has its parent's memory.
        // SAFETY: the call takes only numbers, and changes nothing.
        if unsafe { libc::syscall(libc::SYS_kcmp, own, parent, KCMP_VM, 0_usize, 0_usize) } == 0 {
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
        self.has_other_namespace("mnt").then(|| self.file("root"))
    }

    /// Whether it has another network than we have, as in a container.
    pub fn has_other_network(self) -> bool {
        self.has_other_namespace("net")
    }

    /// The addresses at which the process itself listens for TCP.
    pub fn listeners(self) -> Vec<SocketAddr> {
        let Ok(process) = Process::new(self.0.cast_signed()) else { return Vec::new() };
        let descriptors = process.fd().into_iter().flatten().flatten();
        let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
        let inodes: HashSet<u64> = descriptors.filter_map(|it| inode(it.target)).collect();
        let sockets = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
        let own = sockets.filter(|it| it.state == TcpState::Listen && inodes.contains(&it.inode));
        own.map(|socket| socket.local_address).collect()
    }
}

/// A process whose main thread has ended looks like a zombie while the others run.
fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}
