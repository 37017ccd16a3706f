//! Keeps track of the work that the recording misses, so that the profile can say so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use profpipe_heap::Allocations;
use profpipe_io::{note, plural};
use profpipe_preload::shared::{MAX_PROCESSES, Process, Shared, UNKNOWN_STACK, option};

const MAX_NAMED_PROGRAMS: usize = 3;

/// A program that a process has begun to run.
struct Exec {
    path: String,
    /// The index of the process's record before the `exec`.
    process: u32,
}

#[derive(Default)]
pub struct Coverage {
    /// By pid: the programs that have not loaded the library so far.
    pending: BTreeMap<u32, Exec>,
    /// The programs that never did, and whose pids have been used again.
    unseen: BTreeSet<String>,
    /// The processes whose heap was scanned for leaks.
    scanned: BTreeSet<u32>,
    /// The processes whose heap was replaced by `exec`.
    replaced: BTreeSet<u32>,
    /// The large blocks with pointers only into their middle.
    pub possibly_lost: Allocations,
    reasons: BTreeSet<String>,
}

/// The records of the processes that have allocated, with their indexes.
fn processes(shared: &Shared) -> impl Iterator<Item = (u32, &Process)> {
    let used = shared.processes.iter().take(shared.process_count.load(Acquire) as usize);
    (0..).zip(used).filter(|(_, process)| process.pid.load(Relaxed) != 0)
}

impl Coverage {
    pub fn begin_exec(&mut self, pid: u32, process: u32, path: String) {
        if let Some(earlier) = self.pending.insert(pid, Exec { path, process }) {
            self.unseen.insert(earlier.path);
        }
    }

    pub fn cancel_exec(&mut self, pid: u32) {
        self.pending.remove(&pid);
    }

    /// Notes that a process has loaded the library, and returns the index that it had before `exec`.
    pub fn register(&mut self, pid: u32) -> Option<u32> {
        let before = self.pending.remove(&pid)?.process;
        self.replaced.insert(before);
        Some(before)
    }

    /// Notes that a process has come to its scan for leaks, and returns whether that is new.
    pub fn begin_scan(&mut self, process: u32) -> bool {
        self.scanned.insert(process)
    }

    pub fn miss(&mut self, reason: impl Into<String>) {
        self.reasons.insert(reason.into());
    }

    /// An `exec` gets only a note, since every shell and wrapper script calls it.
    fn account_for_unscanned(&mut self, shared: &Shared) {
        let unscanned = processes(shared).map(|(id, _)| id).filter(|id| !self.scanned.contains(id));
        let (replaced, died): (Vec<u32>, Vec<u32>) =
            unscanned.partition(|id| self.replaced.contains(id));
        let counted = |ids: &[u32]| match ids.len() {
            0 => None,
            1 => Some("a process".to_owned()),
            count => Some(format!("{count} processes")),
        };
        if let Some(which) = counted(&replaced) {
            note(format!("{which} called exec, and what was lost before that is not counted"));
        }
        if let Some(which) = counted(&died) {
            self.miss(format!(
                "{which} did not exit in an orderly way, so leaks were not looked for"
            ));
        }
    }

    /// Every reason why the finished profile is incomplete.
    pub fn finish(mut self, shared: &Shared) -> BTreeSet<String> {
        for exec in std::mem::take(&mut self.pending).into_values() {
            self.replaced.insert(exec.process);
            self.unseen.insert(exec.path);
        }
        if !self.unseen.is_empty() {
            let mut names: Vec<&str> =
                self.unseen.iter().map(String::as_str).take(MAX_NAMED_PROGRAMS).collect();
            names.extend((self.unseen.len() > MAX_NAMED_PROGRAMS).then_some("others"));
            let reason = format!(
                "{} ran without being recorded; a program must be linked dynamically, keep its user and its environment, and have 2 GB of address space",
                names.join(", ")
            );
            self.miss(reason);
        }
        let has_option = |option: u32| shared.options.load(Relaxed) & option != 0;
        if has_option(option::LEAKS) {
            self.account_for_unscanned(shared);
        }
        if let Allocations { objects: objects @ 1.., bytes } = self.possibly_lost {
            note(format!(
                "{bytes} more bytes are possibly lost, in {}; the only pointers lead into the middle, and may be stale",
                plural(objects.cast_unsigned(), "large block")
            ));
        }
        if shared.lacked_memory.load(Relaxed) {
            self.miss("there was no memory to remember some blocks, so their frees were missed");
        }
        if shared.freed_in_bulk.load(Relaxed) {
            self.miss("the blocks that mi_heap_destroy freed still count as in use");
        }
        let overflowed = shared.stacks[UNKNOWN_STACK as usize].allocated.objects.load(Relaxed) > 0;
        if overflowed && has_option(option::PEAK) && !has_option(option::LEAKS) {
            self.miss("the limit on distinct stacks was reached; the peak leaves out later stacks");
        } else if overflowed {
            self.miss("the limit on distinct stacks was reached; totals are exact, and later stacks are (unknown callers)");
        }
        let is_full = shared.process_count.load(Relaxed) as usize == MAX_PROCESSES;
        if is_full && has_option(option::PEAK) {
            self.miss(format!("only the first {MAX_PROCESSES} processes were told apart"));
        }
        self.reasons
    }
}
