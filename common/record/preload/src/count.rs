//! Adds allocations and frees to the shared counts.
//!
//! # The peak
//!
//! The heap is that of all processes together. Copying every stack's counts at each new peak would be far too slow. But a stack that has not
//! changed since the peak still has the counts that it had then. So a stack saves its counts only
//! before its first change after a peak, and notes which peak that was:
//!
//! ```text
//!                   heap   peak   stack A saves      stack B saves
//! A allocates 50      50     50
//! B allocates 30      80     80                      0, for peak 50
//! A frees 50          30     80   50, for peak 80
//! A allocates 10      40     80
//! ```
//!
//! In the end A has saved 50 for the last peak. B has not, so it still holds what it held then, 30.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::live::{self, Block};
use crate::machine::{Entry, replace_if_unchanged};
use crate::process::{self, Private};
use crate::settings::{has_option, shared};
use crate::shared::spans::OpenSpans;
use crate::shared::{Counters, Saved, Shared, Stack, UNKNOWN_STACK, option};
use crate::thread::ThreadState;
use crate::{sampling, stacks};

/// Who may write to a counter. An atomic addition costs more than all the rest of the counting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writers {
    One,
    Many,
}

impl Writers {
    #[inline(always)]
    fn of(private: &Private, stack_id: u32) -> Self {
        if private.is_only_writer() && stack_id != UNKNOWN_STACK { Self::One } else { Self::Many }
    }

    /// Adds to `counter`, and returns the sum.
    #[inline(always)]
    fn add(self, counter: &AtomicU64, amount: u64) -> u64 {
        if self == Self::Many {
            return counter.fetch_add(amount, Relaxed).wrapping_add(amount);
        }
        let sum = counter.load(Relaxed).wrapping_add(amount);
        counter.store(sum, Relaxed);
        sum
    }

    #[inline(always)]
    fn add_block(self, counters: &Counters, (objects, bytes): (u64, u64)) {
        self.add(&counters.objects, objects);
        self.add(&counters.bytes, bytes);
    }
}

#[inline(always)]
fn raise(highest: &AtomicU64, value: u64) {
    // The total is below zero for a moment if a thread frees while its process ends.
    if value.cast_signed() > highest.load(Relaxed).cast_signed() {
        highest.fetch_max(value, Relaxed);
    }
}

/// Adds `bytes` to the heap of this process, and returns the total of all.
#[inline(always)]
fn change_in_use(shared: &Shared, private: &Private, writers: Writers, bytes: u64) -> u64 {
    writers.add(&shared.processes[private.id(shared) as usize].in_use, bytes);
    Writers::Many.add(&shared.heap.in_use, bytes)
}

/// Saves what `stack` holds, if this is its first change since the heap reached `peak`.
#[inline(always)]
fn save_for_peak(stack: &Stack, peak: u64, writers: Writers) {
    let old = stack.at_peak.load();
    if old.peak() >= peak {
        return;
    }
    let (objects, bytes) = stack.in_use();
    let new = Saved::new(peak, objects, bytes);
    match writers {
        Writers::One => stack.at_peak.store(new),
        // If this fails, another thread has saved the counts, and may have changed them since.
        Writers::Many => replace_if_unchanged(&stack.at_peak, old, new),
    }
}

/// Counts a new block for the stack that called the entry point.
#[inline(never)]
pub fn allocation(thread: &ThreadState, pointer: u64, size: u64, entry: Entry) {
    let (Some(shared), Some(private)) = (shared(), process::private()) else { return };
    if thread.spans.get() == OpenSpans::PAUSED {
        return;
    }
    let stack_id = stacks::intern_current(shared, thread, entry, private.stack_owner(shared));
    if has_option(option::FOLLOW_FREES) {
        match live::insert(pointer, Block::new(stack_id, size)) {
            // A block that is still listed at this address was freed in a way that we do not see.
            Ok(Some(stale)) if !is_inherited(stale) => free(stale),
            Ok(_) => {}
            Err(live::NoMemory) => shared.lacked_memory.store(true, Relaxed),
        }
    }
    let stack = &shared.stacks[stack_id as usize];
    let writers = Writers::of(private, stack_id);
    let weight @ (_, bytes) = sampling::weight(size);
    if !has_option(option::PEAK) {
        return writers.add_block(&stack.allocated, weight);
    }
    let heap = &shared.heap;
    save_for_peak(stack, heap.peak.load(Relaxed), writers);
    writers.add_block(&stack.allocated, weight);
    let total = change_in_use(shared, private, writers, bytes);
    raise(&heap.peak, total);
    raise(&heap.highest_in_interval, total);
}

/// Whether a block is a forked child's copy of one of its parent's.
#[inline(always)]
pub fn is_inherited(block: Block) -> bool {
    has_option(option::LEAKS)
        && shared().zip(process::private()).is_some_and(|(shared, private)| {
            shared.is_of_another(block.stack_id(), private.known_id())
        })
}

/// Counts a block as freed, for the stack that allocated it.
#[inline(always)]
pub fn free(block: Block) {
    let (Some(shared), Some(private)) = (shared(), process::private()) else { return };
    let Some(stack) = shared.stacks.get(block.stack_id() as usize) else { return };
    let writers = Writers::of(private, block.stack_id());
    let weight @ (_, bytes) = sampling::weight(block.size());
    if has_option(option::PEAK) {
        save_for_peak(stack, shared.heap.peak.load(Relaxed), writers);
        change_in_use(shared, private, writers, bytes.wrapping_neg());
    }
    writers.add_block(&stack.freed, weight);
}

/// Counts a freed block as a temporary one too.
pub fn temporary(shared: &Shared, block: Block) {
    let Some(private) = process::private() else { return };
    let Some(details) = shared.stack_details.get(block.stack_id() as usize) else { return };
    let writers = Writers::of(private, block.stack_id());
    writers.add_block(&details.temporary, sampling::weight(block.size()));
}
