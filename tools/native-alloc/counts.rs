//! Reads the counts in the shared memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use foldhash::HashMap;
use profpipe_heap::{Allocations, Counts, Usage};
use profpipe_preload::shared::{Counters, ONE_OBJECT, Shared};

use super::heaps::Heaps;

/// What each stack has done, in the order of their ids.
pub fn read(shared: &Shared, heaps: &Heaps, lost: &HashMap<u32, Allocations>) -> Vec<Usage> {
    let peak = shared.heap.peak.load(Relaxed);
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
        let at_peak = match peak > 0 && heaps.was_there_at(details.owner.load(Relaxed), peak) {
            true => {
                // A stack that has saved nothing for this peak has not changed since.
                let (in_use, saved) = (stack.in_use(), stack.at_peak.load());
                round(if saved.peak() >= peak { saved.held() } else { in_use })
            }
            false => Allocations::default(),
        };
        // Frees are read first, so that a running program never seems to have freed too much.
        let (temporary, freed) = (read(&details.temporary), read(&stack.freed));
        let counts = Counts { allocated: read(&stack.allocated), freed };
        Usage { counts, temporary, at_peak, lost: lost.get(&id).copied().unwrap_or_default() }
    };
    (0..shared.stack_count.load(Acquire)).map(read_stack).collect()
}

/// Ends an interval of the timeline, and returns the highest total of the heaps during it.
pub fn end_interval(shared: &Shared) -> u64 {
    let now = shared.heap.in_use.load(Relaxed).cast_signed().max(0).cast_unsigned();
    shared.heap.highest_in_interval.swap(now, Relaxed).max(now)
}
