//! Calls the real allocator, and counts what that call allocated and freed.

use core::ffi::{CStr, c_char};
use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use crate::live::{self, Block};
use crate::shared::{Counters, Signature};
use crate::thread::{self, IN_DLSYM, OUTSIDE_ALLOCATOR, ThreadState};
use crate::unwind::EntryFrame;
use crate::{RETAINED, sampling, shared, stacks};

/// Calls the allocator function at the address `original`, counts the call, and returns its result.
#[inline(always)]
pub fn track_call(
    signature: Signature,
    original: u64,
    args: [u64; 4],
    frame: *const EntryFrame,
) -> u64 {
    // SAFETY: every entry point takes at most four integers, and ignores those it does not have.
    let original = unsafe { transmute::<u64, extern "C" fn(u64, u64, u64, u64) -> u64>(original) };
    let call_original = || original(args[0], args[1], args[2], args[3]);
    let thread = thread::current();
    let retained = RETAINED.load(Relaxed);
    if (signature == Signature::Free && !retained) || is_nested(thread, frame) {
        return call_original();
    }

    // The old block is removed before the call: once it is freed, another thread may get its
    // address.
    let frees = matches!(signature, Signature::Free | Signature::Realloc | Signature::ReallocArray);
    let old_pointer = args[0];
    let old_block = if retained && frees { live::remove(old_pointer) } else { None };

    thread.outer_frame.set(frame as u64);
    // SAFETY: it is the entry point's live frame.
    thread.outer_return_address.set(unsafe { (*frame).return_address });
    let result = call_original();
    // SAFETY: these are the arguments and the result of the call that has just returned.
    let (pointer, size) = unsafe { new_block(signature, args, result) };

    if let Some(block) = old_block {
        let realloc_failed = pointer == 0 && size != 0;
        if realloc_failed {
            live::insert(old_pointer, block);
        } else {
            count_free(block);
        }
    }
    if pointer != 0 && sampling::should_sample(thread, size) {
        count_allocation(pointer, size, frame);
    }
    thread.outer_frame.set(OUTSIDE_ALLOCATOR);
    result
}

/// Whether the allocator itself made this call, as when `calloc` calls `malloc`. Only the outer
/// call counts.
///
/// An exception can leave `operator new` without clearing `outer_frame`. So that frame is believed
/// only if it is above ours on the stack and still holds the same return address.
#[inline(always)]
fn is_nested(thread: &ThreadState, frame: *const EntryFrame) -> bool {
    match thread.outer_frame.get() {
        OUTSIDE_ALLOCATOR => false,
        IN_DLSYM => true,
        outer if outer <= frame as u64 => false,
        outer => {
            // SAFETY: it is an address on this thread's stack, above the current frame.
            let return_address = unsafe { (*(outer as *const EntryFrame)).return_address };
            return_address == thread.outer_return_address.get()
        }
    }
}

/// The address of the block that a call allocated, or 0 if none, and the size that it asked for.
///
/// # Safety
/// A function with this signature must just have returned `result` for `args`.
#[inline(always)]
unsafe fn new_block(signature: Signature, args: [u64; 4], result: u64) -> (u64, u64) {
    match (signature, args) {
        (Signature::Free, _) => (0, 0),
        (Signature::Malloc, [size, ..]) => (result, size),
        (Signature::Aligned | Signature::Realloc, [_, size, ..]) => (result, size),
        (Signature::Calloc, [count, size, ..]) => (result, count.saturating_mul(size)),
        (Signature::ReallocArray, [_, count, size, _]) => (result, count.saturating_mul(size)),
        (Signature::PosixMemalign, [_, _, size, _]) if result as i32 != 0 => (0, size),
        (Signature::PosixMemalign, [out, _, size, _]) => {
            // SAFETY: on success it has stored the pointer there.
            (unsafe { *(out as *const u64) }, size)
        }
        (Signature::Strdup, _) if result == 0 => (0, 0),
        (Signature::Strdup, _) => {
            // SAFETY: it returned a string.
            let copy = unsafe { CStr::from_ptr(result as *const c_char) };
            (result, copy.count_bytes() as u64 + 1)
        }
    }
}

#[inline(always)]
fn add_block(counters: &Counters, size: u64) {
    let (objects, bytes) = sampling::weight(size);
    counters.objects.fetch_add(objects, Relaxed);
    counters.bytes.fetch_add(bytes, Relaxed);
}

#[inline(always)]
fn count_free(block: Block) {
    let Some(shared) = shared() else { return };
    if let Some(stack) = shared.stacks.get(block.stack_id() as usize) {
        add_block(&stack.freed, block.size());
    }
}

#[inline(never)]
fn count_allocation(pointer: u64, size: u64, frame: *const EntryFrame) {
    let Some(shared) = shared() else { return };
    let stack_id = stacks::intern_current(shared, frame);
    add_block(&shared.stacks[stack_id as usize].allocated, size);
    if RETAINED.load(Relaxed) {
        // A block that is still listed at this address was freed in a way that we do not see.
        if let Some(stale) = live::insert(pointer, Block::new(stack_id, size)) {
            count_free(stale);
        }
    }
}
