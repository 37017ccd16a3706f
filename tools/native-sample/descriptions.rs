//! Reads the names and the mappings of the threads that ptrace samples. With perf events, the kernel
//! reports these.

use foldhash::HashMap;
use profpipe_perf::{Pid, Record, Task};

use super::feed::Feed;
use super::system::{self, CodeMappings, id_of};

/// A process's mappings are read again after this many nanoseconds, for the libraries it has loaded.
/// Libraries are loaded several in a row, so mappings that have just changed are read sooner.
const MAPPINGS_LIFETIME: u64 = 50_000_000;

struct KnownProcess {
    mappings: CodeMappings,
    read_at: u64,
    changed_at: u64,
}

#[derive(Default)]
pub struct Descriptions {
    processes: HashMap<Pid, KnownProcess>,
    names: HashMap<i32, Vec<u8>>,
}

impl Descriptions {
    /// Brings the name and the mappings of a thread that is at `ip` up to date.
    pub fn update(&mut self, task: Task, ip: u64, feed: &mut Feed) {
        if let Some(name) =
            id_of(task).name().filter(|name| self.names.get(&task.tid) != Some(name))
        {
            feed.add(Record::Comm { task, name: &name });
            self.names.insert(task.tid, name);
        }
        let (now, known) = (system::now(), self.processes.get(&task.pid));
        let is_current = known.is_some_and(|known| {
            let lifetime = MAPPINGS_LIFETIME.min(known.read_at - known.changed_at);
            now < known.read_at + lifetime
                && known.mappings.contains(ip)
                && id_of(task).executable().is_ok_and(|it| it == known.mappings.executable)
        });
        let Some(mappings) = (!is_current).then(|| CodeMappings::read(task)).flatten() else {
            return;
        };
        let before = known.map(|it| &it.mappings).filter(|it| it.is_of_same_exec(&mappings));
        if before.is_none() {
            let name = self.names.get(&task.tid).map_or(&[][..], Vec::as_slice);
            feed.add(Record::Exec { task, name });
            if let Some((log, known)) = feed.spans.as_mut().zip(known) {
                log.note_exec(task.pid.0, known.read_at);
            }
        }
        mappings.announce(task, before, feed);
        let changed_at = known.filter(|it| it.mappings == mappings).map_or(now, |it| it.changed_at);
        self.processes.insert(task.pid, KnownProcess { mappings, read_at: now, changed_at });
    }

    pub fn forget(&mut self, task: Task, feed: &mut Feed) {
        self.names.remove(&task.tid);
        if task.is_main_thread() {
            self.processes.remove(&task.pid);
        }
        feed.add(Record::Exit(task));
    }
}
