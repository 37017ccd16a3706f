//! Calls the real allocator, and counts what that call allocated and freed.

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounds::StackReader;
use crate::live::{self, Block};
use crate::machine::Entry;
use crate::process::USES_SLACK;
use crate::settings::{has_option, shared};
use crate::shared::{Signature, option};
use crate::thread::{self, IN_DLSYM, OUTSIDE_ALLOCATOR, ThreadState};
use crate::unwind::RETURN_ADDRESS_BYTES;
use crate::{count, moves, sampling, sys};

/// The value of [`ThreadState::newest_block`] when there is none.
const NO_NEWEST_BLOCK: u64 = 0;

/// Makes a call of an allocator through `call_original`, counts it, and returns its result.
///
/// # Safety
/// `call_original` must do with `args` what `signature` says, since its new block is read and written.
#[inline(always)]
pub unsafe fn track_call(
    signature: Signature,
    args: [u64; 4],
    entry: Entry,
    call_original: impl FnOnce() -> u64,
) -> u64 {
    let thread = thread::current();
    let old_pointer = match signature {
        Signature::Free
        | Signature::Realloc
        | Signature::ReallocArray
        | Signature::ResizeInPlace => args[0],
        Signature::HeapRealloc | Signature::HeapReallocArray => args[1],
        _ => 0,
    };
    // The old block is removed before the call: once it is freed, another thread may get its
    // address. A nested call finds that the outer one has removed it.
    let frees = old_pointer != 0 && has_option(option::FOLLOW_FREES);
    let only_frees = signature == Signature::Free || is_nested(thread, entry);
    let delays_scan = frees && !only_frees && has_option(option::LEAKS);
    if delays_scan {
        moves::begin();
    }
    let old_block = if frees { live::remove(old_pointer) } else { None };
    if only_frees {
        if let Some(block) = old_block {
            count_free(thread, old_pointer, block);
        }
        return call_original();
    }

    thread.outer_frame.set(entry.address());
    thread.outer_return_address.set(entry.frame().return_address);
    let result = call_original();
    // SAFETY: these are the arguments and the result of the call that has just returned.
    let (pointer, size) = unsafe { new_block(signature, args, result) };

    if let Some(block) = old_block {
        let realloc_failed = pointer == 0 && size != 0;
        if realloc_failed {
            // Its place in the shadow is mapped already.
            let _ = live::insert(old_pointer, block);
        } else {
            count_free(thread, old_pointer, block);
        }
    }
    if pointer != 0 {
        thread.newest_block.set(pointer.wrapping_neg());
        if has_option(option::LEAKS)
            && let Some(start) = first_uninitialized(signature, old_pointer, old_block)
        {
            // SAFETY: the block has this size, and the program has put nothing there from `start` on.
            unsafe { clear_old_pointers(pointer, start..size) };
        }
        if sampling::should_sample(thread, size) {
            count::allocation(thread, pointer, size, entry);
        }
    }
    if delays_scan {
        moves::end();
    }
    thread.outer_frame.set(OUTSIDE_ALLOCATOR);
    // LeakSanitizer scans for leaks too.
    if has_option(option::LEAKS) || sys::weak_symbol!("__lsan_do_leak_check") != 0 {
        clear_dead_frames();
    }
    result
}

/// Clears the copies of a new block's address that our calls have left under the stack pointer. The
/// program's later frames would come to lie over them, and hide its loss.
#[inline(never)]
fn clear_dead_frames() {
    const DEEPEST_WORDS: usize = 128;
    core::hint::black_box(&mut [0_u64; DEEPEST_WORDS]);
}

#[inline(always)]
fn count_free(thread: &ThreadState, pointer: u64, block: Block) {
    if count::is_inherited(block) {
        return;
    }
    count::free(block);
    if has_option(option::TEMPORARY)
        && thread.newest_block.replace(NO_NEWEST_BLOCK) == pointer.wrapping_neg()
        && let Some(shared) = shared()
    {
        count::temporary(shared, block);
    }
}

/// The offset from which the contents of a call's new block mean nothing, if that is known.
#[inline(never)]
fn first_uninitialized(signature: Signature, old_pointer: u64, old: Option<Block>) -> Option<u64> {
    use Signature::{HeapRealloc, HeapReallocArray, Realloc, ReallocArray, ResizeInPlace};
    match signature {
        Signature::Malloc | Signature::Aligned | Signature::PosixMemalign => Some(0),
        Realloc | ReallocArray | HeapRealloc | HeapReallocArray if old_pointer == 0 => Some(0),
        // An allocator rounds sizes up, and a program may have filled all that it really got. Not
        // every way of asking for that is seen.
        Realloc | ReallocArray | HeapRealloc | HeapReallocArray | ResizeInPlace => {
            let size = old?.size();
            let may_be_large = USES_SLACK.load(Relaxed);
            Some(size + if may_be_large { size + sys::LARGEST_PAGE_BYTES } else { size / 4 + 48 })
        }
        _ => None,
    }
}

/// Clears what an earlier block has left in a part of a new one, where it could hide a leak.
///
/// # Safety
/// Those offsets of the block must be writable, with contents that mean nothing.
#[inline(never)]
unsafe fn clear_old_pointers(pointer: u64, part: Range<u64>) {
    /// A larger block is mostly fresh memory, which it would be slow to touch.
    const MAX_CLEARED_BYTES: u64 = 128 << 10;
    if let Some(len) = part.end.min(MAX_CLEARED_BYTES).checked_sub(part.start) {
        // SAFETY: the caller guarantees it.
        unsafe { ((pointer + part.start) as *mut u8).write_bytes(0, len as usize) };
    }
}

/// Whether the allocator itself made this call, as when `calloc` calls `malloc`. Only the outer
/// call counts.
///
/// An exception can leave `operator new` without clearing `outer_frame`. So that frame is believed
/// only if it is above ours on the stack and still holds the same return address.
#[inline(always)]
pub fn is_nested(thread: &ThreadState, entry: Entry) -> bool {
    match thread.outer_frame.get() {
        OUTSIDE_ALLOCATOR => false,
        IN_DLSYM => true,
        outer if outer <= entry.address() => false,
        outer => {
            // That frame may be on a coroutine's stack that is gone.
            let mut stack = StackReader::new(thread, entry);
            stack.read(outer + RETURN_ADDRESS_BYTES) == Some(thread.outer_return_address.get())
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
        (Signature::Malloc | Signature::UserAlloc, [size, ..]) => (result, size),
        (Signature::Aligned | Signature::Realloc, [_, size, ..]) => (result, size),
        (Signature::Calloc, [count, size, ..]) => (result, count.saturating_mul(size)),
        (Signature::ResizeInPlace, [block, size, ..]) => {
            (if result < size { 0 } else { block }, size)
        }
        (Signature::HeapRealloc, [_, _, size, _]) => (result, size),
        (Signature::ReallocArray | Signature::HeapCalloc, [_, count, size, _])
        | (Signature::HeapReallocArray, [_, _, count, size]) => {
            (result, count.saturating_mul(size))
        }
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
        _ => (0, 0),
    }
}
