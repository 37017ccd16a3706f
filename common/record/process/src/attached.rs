//! The processes that we have attached to, their descendants, and the CPU time that they use.
//!
//! The kernel adds a process's time to its parent's only if the parent waits for it. A server that
//! ignores its children does not, and an orphan leaves the tree. So the time is counted in two ways,
//! of which each can only fall short.

use std::collections::BTreeMap;

use crate::{CpuTime, TaskId};

/// A figure that only grows, as far as it has been seen.
#[derive(Clone, Copy, Default)]
struct Counter {
    first: CpuTime,
    most: CpuTime,
}

impl Counter {
    fn raise(&mut self, now: CpuTime) {
        self.most = longer(self.most, now);
    }

    fn used(self) -> CpuTime {
        self.most.since(self.first)
    }
}

fn longer(a: CpuTime, b: CpuTime) -> CpuTime {
    std::cmp::max_by_key(a, b, |time| time.total())
}

pub(crate) struct Attached {
    /// Those that no other one is an ancestor of, each with the time of its whole tree.
    trees: BTreeMap<TaskId, Counter>,
    /// Every descendant that has been seen and still exists, each with its own time.
    known: BTreeMap<TaskId, Counter>,
    of_ended: CpuTime,
}

impl Attached {
    pub fn new(processes: &[TaskId]) -> Self {
        let from = |first: CpuTime| Counter { first, most: first };
        let is_root = |it: &&TaskId| !processes.iter().any(|other| other.tree()[1..].contains(it));
        let trees = processes.iter().filter(is_root).map(|&it| (it, from(CpuTime::of(it.tree()))));
        let own = |it: TaskId| Some((it, from(it.last_status()?.cpu)));
        let known = TaskId::trees(processes).into_iter().filter_map(own).collect();
        Self { trees: trees.collect(), known, of_ended: CpuTime::default() }
    }

    /// Those that exist now, with the orphans.
    pub fn processes(&self) -> Vec<TaskId> {
        let mut all = TaskId::trees(&self.trees.keys().copied().collect::<Vec<_>>());
        let in_trees: std::collections::HashSet<TaskId> = all.iter().copied().collect();
        let orphans: Vec<TaskId> = self
            .known
            .keys()
            .copied()
            .filter(|it| !in_trees.contains(it) && it.is_running())
            .collect();
        all.extend(TaskId::trees(&orphans));
        all
    }

    /// What they have used since we attached.
    pub fn cpu_time(&mut self) -> CpuTime {
        self.trees.iter_mut().for_each(|(root, counter)| counter.raise(CpuTime::of(root.tree())));
        for process in self.processes() {
            self.known.entry(process).or_default();
        }
        self.known.retain(|process, counter| {
            let status = process.last_status();
            match &status {
                Some(status) => counter.raise(status.cpu),
                None => self.of_ended = self.of_ended.plus(counter.used()),
            }
            status.is_some()
        });
        let sum = |all: &BTreeMap<TaskId, Counter>| {
            all.values().fold(CpuTime::default(), |sum, it| sum.plus(it.used()))
        };
        longer(sum(&self.trees), sum(&self.known).plus(self.of_ended))
    }
}
