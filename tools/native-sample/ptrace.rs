//! Sampling through ptrace, for where perf_event_open is forbidden.
//!
//! A thread is traced only for the moment of one sample:
//!
//! ```text
//! seize and interrupt -> it stops -> read its registers and its stack -> detach
//! ```
//!
//! So between samples its signals, forks and execs are its own affair, and if we are killed, the
//! kernel lets it go on. Only running threads are stopped, since stopping one that sleeps makes
//! calls such as `epoll_wait` fail with EINTR.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use foldhash::HashMap;
use profpipe_perf::live::Snapshot;
use profpipe_perf::{Pid, Record, Task};
use profpipe_process::registers::register_set;

use super::feed::Feed;
use super::memory;
use super::procfs::{self, CodeMappings};

/// A process's mappings are read again after this many nanoseconds, for the libraries it has loaded.
/// Libraries are loaded several in a row, so mappings that have just changed are read sooner.
const MAPPINGS_LIFETIME: u64 = 50_000_000;
/// A thread that has no CPU stops only when it gets one. It is looked for this often.
const PAUSE_WHILE_STOPPING: Duration = Duration::from_micros(50);
/// At the end, threads that have not stopped yet are waited for this many times that pause.
const LAST_TRIES: usize = 2000;

/// What `waitid` says of a child.
#[derive(Clone, Copy)]
pub struct ChildState {
    pub code: i32,
    status: i32,
}

/// The id and the state of a child or a traced thread, if one has news.
pub fn peek_at_child(
    kind: libc::idtype_t,
    id: i32,
    flags: i32,
) -> io::Result<Option<(i32, ChildState)>> {
    // SAFETY: all zeros is a valid `siginfo_t`, the pointer is to a live local, and `waitid` fills
    // in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(kind, id.cast_unsigned(), &raw mut info, flags) != 0 {
            return Err(io::Error::last_os_error());
        }
        let state = ChildState { code: info.si_code, status: info.si_status() };
        Ok((info.si_pid() != 0).then(|| (info.si_pid(), state)))
    }
}

/// Makes a request whose data is a number.
fn request(request: libc::c_uint, tid: i32, data: i32) -> io::Result<()> {
    // SAFETY: the requests that are made here use neither argument as a pointer.
    match unsafe { libc::ptrace(request, tid, 0_usize, data as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// What has become of a thread that was asked to stop.
pub enum Stop {
    NotYet,
    /// It stands still. Let it go on with [`Tracer::resume`].
    Stopped(Stopped),
    Gone,
}

pub struct Stopped {
    tid: i32,
    /// A signal that it was about to get, or 0.
    signal: i32,
}

struct Process {
    program: Option<PathBuf>,
    mappings: CodeMappings,
    code: Vec<Range<u64>>,
    read_at: u64,
    changed_at: u64,
}

#[derive(Default)]
pub struct Tracer {
    /// The threads that have been asked to stop.
    pub stopping: Vec<Task>,
    processes: HashMap<Pid, Process>,
    names: HashMap<i32, Vec<u8>>,
}

impl Tracer {
    /// Makes sure that ptrace may be used on the process `pid`, or on a child of ours.
    pub fn new(pid: Option<i32>) -> io::Result<Self> {
        let scope =
            std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        // SAFETY: the call has no arguments and cannot fail.
        let is_root = unsafe { libc::geteuid() } == 0;
        if scope.trim() == "3" || (scope.trim() == "2" && !is_root) {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        // No process has this id, so only a filter can answer anything else than that.
        match request(libc::PTRACE_SEIZE, i32::MAX, 0) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
            _ => {}
        }
        // Opening its memory takes the same permission as tracing it, and does not disturb it.
        pid.map(|pid| std::fs::File::open(format!("/proc/{pid}/mem"))).transpose()?;
        Ok(Self::default())
    }

    pub fn ask_to_stop(&mut self, task: Task) -> io::Result<()> {
        request(libc::PTRACE_SEIZE, task.tid, 0)?;
        self.stopping.push(task);
        request(libc::PTRACE_INTERRUPT, task.tid, 0)
    }

    pub fn longest_pause(&self) -> Duration {
        if self.stopping.is_empty() { Duration::MAX } else { PAUSE_WHILE_STOPPING }
    }

    /// Looks without taking the news, so that a signal is still delivered if we are killed now.
    pub fn check(task: Task) -> Stop {
        let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        match peek_at_child(libc::P_PID, task.tid, flags) {
            Ok(None) => Stop::NotYet,
            Ok(Some((tid, ChildState { code: libc::CLD_TRAPPED, status }))) => {
                // The status of a stop that is no signal's has ptrace's event above its low byte.
                Stop::Stopped(Stopped { tid, signal: if status >> 8 == 0 { status } else { 0 } })
            }
            Ok(Some(_)) if !is_our_child(task) => {
                // Its parent hears of its end only after its tracer has.
                let _ = peek_at_child(libc::P_PID, task.tid, flags & !libc::WNOWAIT);
                Stop::Gone
            }
            _ => Stop::Gone,
        }
    }

    /// Reads a stopped thread, and returns its instruction pointer.
    pub fn read(stopped: &Stopped, snapshot: &mut Snapshot) -> Option<u64> {
        let [ip, sp, fp] =
            snapshot.set_registers(&register_set(stopped.tid, libc::NT_PRSTATUS).ok()?)?;
        memory::copy_stack(stopped.tid, sp, snapshot);
        memory::follow_frame_pointers(stopped.tid, ip, sp, fp, snapshot);
        Some(ip)
    }

    /// It fails if the thread was killed while it stood still. Its end must then be waited for.
    pub fn resume(Stopped { tid, signal }: Stopped) -> io::Result<()> {
        request(libc::PTRACE_DETACH, tid, signal)
    }

    /// Brings the name and the mappings of a thread that is at `ip` up to date. With perf events,
    /// the kernel reports these.
    pub fn describe(&mut self, task: Task, ip: u64, feed: &mut Feed) {
        if let Some(name) =
            procfs::name_of(task).filter(|name| self.names.get(&task.tid) != Some(name))
        {
            feed.add(Record::Comm { task, name: &name });
            self.names.insert(task.tid, name);
        }
        let (now, program) = (procfs::now(), procfs::program_of(task));
        let known = self.processes.get(&task.pid);
        let is_current = known.is_some_and(|known| {
            let lifetime = MAPPINGS_LIFETIME.min(known.read_at - known.changed_at);
            now < known.read_at + lifetime
                && known.program == program
                && known.code.iter().any(|code| code.contains(&ip))
        });
        let Some(mappings) = (!is_current).then(|| CodeMappings::read(task)).flatten() else {
            return;
        };
        let unchanged_since =
            known.filter(|known| known.mappings == mappings).map(|known| known.changed_at);
        if unchanged_since.is_none() {
            let name = self.names.get(&task.tid).map_or(&[][..], Vec::as_slice);
            feed.add(Record::Exec { task, name });
            mappings.announce(task.pid, feed);
        }
        let (code, changed_at) = (mappings.ranges(), unchanged_since.unwrap_or(now));
        self.processes
            .insert(task.pid, Process { program, code, mappings, read_at: now, changed_at });
    }

    pub fn forget(&mut self, task: Task, feed: &mut Feed) {
        self.names.remove(&task.tid);
        if task.is_main_thread() {
            self.processes.remove(&task.pid);
        }
        feed.add(Record::Exit(task));
    }
}

/// Whether a thread is a process of which we are the parent, so that its status is ours to keep.
fn is_our_child(task: Task) -> bool {
    task.is_main_thread() && procfs::parent_of(task.pid) == Some(std::process::id().cast_signed())
}

/// No thread is left stopped while the last samples are written.
impl Drop for Tracer {
    fn drop(&mut self) {
        for _ in 0..LAST_TRIES {
            self.stopping.retain(|&task| match Self::check(task) {
                Stop::NotYet => true,
                Stop::Stopped(stopped) => Self::resume(stopped).is_err(),
                Stop::Gone => false,
            });
            if self.stopping.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE_WHILE_STOPPING);
        }
    }
}
