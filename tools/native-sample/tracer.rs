//! Sampling through ptrace, for where perf_event_open is forbidden.
//!
//! A thread is traced only for the moment of one sample. Only running threads are stopped, since
//! stopping one that sleeps makes calls such as `epoll_wait` fail with EINTR.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use foldhash::HashMap;
use profpipe_perf::live::Snapshot;
use profpipe_perf::{Pid, Record, Task};
use profpipe_process::TaskId;
use profpipe_process::ptrace::{self, StopProgress, StoppedThread};

use super::feed::Feed;
use super::stack;
use super::system::{self, CodeMappings, id_of};

/// A process's mappings are read again after this many nanoseconds, for the libraries it has loaded.
/// Libraries are loaded several in a row, so mappings that have just changed are read sooner.
const MAPPINGS_LIFETIME: u64 = 50_000_000;
/// A thread that has no CPU stops only when it gets one. It is looked for this often.
const PAUSE_WHILE_STOPPING: Duration = Duration::from_micros(50);
/// At the end, threads that have not stopped yet are waited for this many times that pause.
const LAST_TRIES: usize = 2000;

struct KnownProcess {
    program: Option<PathBuf>,
    mappings: CodeMappings,
    read_at: u64,
    changed_at: u64,
}

#[derive(Default)]
pub struct Tracer {
    /// The threads that have been asked to stop.
    pub stopping: Vec<Task>,
    processes: HashMap<Pid, KnownProcess>,
    names: HashMap<i32, Vec<u8>>,
}

impl Tracer {
    /// Makes sure that ptrace may be used on the process `pid`, or on a child of ours.
    pub fn new(pid: Option<TaskId>) -> io::Result<Self> {
        ptrace::check_allowed(pid).map(|()| Self::default())
    }

    pub fn ask_to_stop(&mut self, task: Task) -> io::Result<()> {
        ptrace::ask_to_stop(id_of(task)).map(|()| self.stopping.push(task))
    }

    pub fn longest_pause(&self) -> Duration {
        if self.stopping.is_empty() { Duration::MAX } else { PAUSE_WHILE_STOPPING }
    }

    /// Reads a stopped thread, and returns its instruction pointer.
    pub fn read(task: Task, stopped: &StoppedThread, snapshot: &mut Snapshot) -> Option<u64> {
        let [ip, sp, fp] = snapshot.set_registers(&stopped.registers(libc::NT_PRSTATUS).ok()?)?;
        stack::copy_stack(id_of(task), sp, snapshot);
        stack::follow_frame_pointers(id_of(task), ip, sp, fp, snapshot);
        Some(ip)
    }

    /// Brings the name and the mappings of a thread that is at `ip` up to date. With perf events,
    /// the kernel reports these.
    pub fn describe(&mut self, task: Task, ip: u64, feed: &mut Feed) {
        if let Some(name) =
            id_of(task).name().filter(|name| self.names.get(&task.tid) != Some(name))
        {
            feed.add(Record::Comm { task, name: &name });
            self.names.insert(task.tid, name);
        }
        let (now, program) = (system::now(), id_of(task).executable().ok());
        let known = self.processes.get(&task.pid);
        let is_current = known.is_some_and(|known| {
            let lifetime = MAPPINGS_LIFETIME.min(known.read_at - known.changed_at);
            now < known.read_at + lifetime
                && known.program == program
                && known.mappings.contains(ip)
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
        let changed_at = unchanged_since.unwrap_or(now);
        self.processes
            .insert(task.pid, KnownProcess { program, mappings, read_at: now, changed_at });
    }

    pub fn forget(&mut self, task: Task, feed: &mut Feed) {
        self.names.remove(&task.tid);
        if task.is_main_thread() {
            self.processes.remove(&task.pid);
        }
        feed.add(Record::Exit(task));
    }
}

/// No thread is left stopped while the last samples are written.
impl Drop for Tracer {
    fn drop(&mut self) {
        for _ in 0..LAST_TRIES {
            self.stopping.retain(|&task| match ptrace::poll(id_of(task)) {
                StopProgress::NotYet => true,
                StopProgress::Stopped(stopped) => stopped.resume().is_err(),
                StopProgress::Gone => false,
            });
            if self.stopping.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE_WHILE_STOPPING);
        }
    }
}
