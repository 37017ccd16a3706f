//! Follows the processes whose heaps add up to the peak, and holds that against the kernel's account.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use foldhash::HashMap;
use profpipe_heap::Allocations;
use profpipe_preload::shared::{NO_PROCESS, Shared};
use profpipe_process::TaskId;

/// After looking at the processes, the recorder waits this many times as long.
const PAUSE_PER_LOOK: u32 = 50;
/// Stacks, globals and the loader's data take up to about this much in an ordinary program.
const EXPECTED_BESIDE_HEAP: u64 = 16 << 20;
/// Each further process has about this much of them.
const EXPECTED_PER_PROCESS: u64 = 2 << 20;
/// The most that an allocator adds to a small block.
const OVERHEAD_PER_BLOCK: u64 = 32;
const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
struct Running {
    /// The anonymous memory that it had from its parent, once it has been looked at.
    inherited: Option<u64>,
    anonymous: u64,
}

/// A process whose heap is gone.
struct Departure {
    /// The peak so far. It has no part in a higher one.
    peak: u64,
    in_use: u64,
}

/// All processes are known by their indexes in the shared memory.
#[derive(Default)]
pub struct Heaps {
    running: HashMap<u32, Running>,
    departed: HashMap<u32, Departure>,
    last_known: u32,
    next_look: Option<Instant>,
    /// The most anonymous memory that they have had together.
    most_anonymous: u64,
}

impl Heaps {
    /// Takes the heap of a process that ends, or that calls `exec`, off the total.
    pub fn depart(&mut self, shared: &Shared, id: u32) {
        let Some(process) = shared.processes.get(id as usize).filter(|_| id != NO_PROCESS) else {
            return;
        };
        let in_use = process.in_use.swap(0, Relaxed);
        self.departed
            .entry(id)
            .or_insert(Departure { peak: shared.heap.peak.load(Relaxed), in_use });
        shared.heap.in_use.fetch_sub(in_use, Relaxed);
    }

    /// Undoes that, after an `exec` has failed.
    pub fn come_back(&mut self, shared: &Shared, id: u32) {
        if let Some(Departure { in_use, .. }) = self.departed.remove(&id) {
            shared.processes[id as usize].in_use.fetch_add(in_use, Relaxed);
            shared.heap.in_use.fetch_add(in_use, Relaxed);
            self.running.entry(id).or_default();
        }
    }

    /// Whether the process was still there when the heap reached `peak`.
    pub fn was_there_at(&self, id: u32, peak: u64) -> bool {
        self.departed.get(&id).is_none_or(|departure| departure.peak >= peak)
    }

    /// Reads the size of a process, and returns whether it still runs.
    pub fn measure(&mut self, shared: &Shared, id: u32) -> bool {
        let process = &shared.processes[id as usize];
        let pid = process.pid.load(Relaxed);
        let Some(size) = TaskId(pid).resident_size() else { return pid == 0 };
        let running = self.running.entry(id).or_default();
        let inherited = if process.is_forked.load(Relaxed) { size.anonymous } else { 0 };
        running.anonymous =
            size.anonymous.saturating_sub(*running.inherited.get_or_insert(inherited));
        self.most_anonymous = self.most_anonymous.max(running.anonymous);
        true
    }

    /// Measures all processes if that is due, and notices those that were killed.
    pub fn look(&mut self, shared: &Shared) {
        let began = Instant::now();
        if self.next_look.is_some_and(|due| began < due) {
            return;
        }
        while self.last_known + 1 < shared.process_count.load(Acquire) {
            self.last_known += 1;
            self.running.entry(self.last_known).or_default();
        }
        for id in self.running.keys().copied().collect::<Vec<u32>>() {
            if self.departed.contains_key(&id) || !self.measure(shared, id) {
                self.depart(shared, id);
                self.running.remove(&id);
            }
        }
        self.most_anonymous = self.most_anonymous.max(
            self.running.values().map(|it| it.anonymous.saturating_sub(EXPECTED_PER_PROCESS)).sum(),
        );
        self.next_look = Some(Instant::now() + began.elapsed() * PAUSE_PER_LOOK);
    }

    /// The most anonymous memory that was seen, if a heap with this peak explains less than half of it.
    pub fn unexplained_by(&self, peak: Allocations) -> Option<u64> {
        let [objects, bytes] = [peak.objects, peak.bytes].map(i64::cast_unsigned);
        let in_allocator = bytes + objects * OVERHEAD_PER_BLOCK;
        let in_shadow = (in_allocator / 2).min(objects * PAGE_BYTES);
        let rest = self.most_anonymous.saturating_sub(in_allocator + in_shadow);
        (rest > EXPECTED_BESIDE_HEAP.max(in_allocator)).then(|| self.most_anonymous - in_shadow)
    }
}
