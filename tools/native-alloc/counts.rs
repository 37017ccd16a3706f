//! Reads the counts in the shared memory.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::HashMap;
use profpipe_heap::{Allocations, Counts, Usage};
use profpipe_preload::shared::{Counters, ONE_OBJECT, Process, Shared};
use profpipe_process::TaskId;

use super::coverage::processes;

/// The process whose heap has been the largest, and its index.
pub fn largest_process(shared: &Shared) -> Option<(u32, &Process)> {
    processes(shared).max_by_key(|(id, process)| (process.peak.load(Relaxed), Reverse(*id)))
}

/// What each stack has done, in the order of their ids.
pub fn read(shared: &Shared, lost: &HashMap<u32, Allocations>) -> Vec<Usage> {
    let largest = largest_process(shared).map(|(id, process)| (id, process.peak.load(Relaxed)));
    let read_stack = |id: u32| {
        let (stack, details) = (&shared.stacks[id as usize], &shared.stack_details[id as usize]);
        // Sampling counts fractional objects. Each stack rounds them at a different point, so that
        // many small stacks do not bias the total.
        let dither = (stack.hash.load(Relaxed) >> 32) % ONE_OBJECT;
        let round = |(objects, bytes): (u64, u64)| Allocations {
            objects: (objects.saturating_add(dither) / ONE_OBJECT).cast_signed(),
            bytes: bytes.cast_signed(),
        };
        let read = |pair: &Counters| round((pair.objects.load(Acquire), pair.bytes.load(Acquire)));
        let at_peak = match largest {
            Some((process, peak)) if process == details.owner.load(Relaxed) => {
                // A stack that has saved nothing for this peak has not changed since.
                let (in_use, saved) = (stack.in_use(), stack.at_peak.load());
                round(if saved.peak() >= peak { saved.held() } else { in_use })
            }
            _ => Allocations::default(),
        };
        // Frees are read first, so that a running program never seems to have freed too much.
        let (temporary, freed) = (read(&details.temporary), read(&stack.freed));
        let counts = Counts { allocated: read(&stack.allocated), freed };
        Usage { counts, temporary, at_peak, lost: lost.get(&id).copied().unwrap_or_default() }
    };
    (0..shared.stack_count.load(Acquire)).map(read_stack).collect()
}

/// Follows the size of the heaps from one interval of the timeline to the next.
#[derive(Default)]
pub struct Intervals {
    /// By pid: the index of the process, and what it had in use at the end of the last interval.
    running: HashMap<u32, (u32, u64)>,
    /// The first index that no interval has seen.
    first_new: u32,
}

impl Intervals {
    /// Ends an interval, and returns the highest total that a heap had during it.
    pub fn end(&mut self, shared: &Shared) -> u64 {
        let mut highest = 0;
        let mut last_total = |process: &Process, before: u64| {
            let now = process.in_use.load(Relaxed);
            highest =
                highest.max(process.highest_in_interval.swap(0, Relaxed)).max(before).max(now);
            now
        };
        for (id, in_use) in self.running.values_mut() {
            *in_use = last_total(&shared.processes[*id as usize], *in_use);
        }
        // After `exec`, the new record takes the place of the old one.
        let first_new = self.first_new;
        for (id, process) in processes(shared).skip_while(|&(id, _)| id < first_new) {
            self.running.insert(process.pid.load(Relaxed), (id, last_total(process, 0)));
            self.first_new = id + 1;
        }
        self.running.retain(|&pid, _| TaskId(pid).executable().is_ok());
        highest
    }
}
