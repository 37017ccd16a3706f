//! Tells which parts of a stack may be read.
//!
//! Unwind tables describe the stack that the compiler knew of. A coroutine library may have
//! switched to another, and then they lead past its end. So the walk reads only memory that is
//! known to be readable. The thread's own stack is checked once, as it grows. Any other stack may
//! be unmapped at any time, so there the kernel is asked about each page that a walk enters.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::machine::Entry;
use crate::sys::{self, PAGE_BYTES};
use crate::thread::{self, ThreadState};

/// A stack pointer that is further than this below the checked part is taken for another stack's.
const MAX_GROWTH_BYTES: u64 = 16 << 20;

/// The address at which the main thread's frames begin.
static MAIN_STACK_TOP: AtomicU64 = AtomicU64::new(0);
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

/// Notes that the caller is the main thread, and that all of its frames will be below `top`.
pub fn set_main_stack(top: u64) {
    MAIN_STACK_TOP.store(top, Relaxed);
    MAIN_THREAD.store(thread::pointer(), Relaxed);
}

/// Whether `sp` is on the thread's own stack. If so, all from there to `stack_top` is readable.
#[inline(always)]
pub fn is_on_own_stack(thread: &ThreadState, sp: u64) -> bool {
    (thread.stack_checked.get()..thread.stack_top.get()).contains(&sp) || check_growth(thread, sp)
}

/// Extends the checked part down to `sp`, unless an unreadable page lies between them.
#[cold]
fn check_growth(thread: &ThreadState, sp: u64) -> bool {
    if thread.stack_top.get() == 0 {
        // The C library puts the control block of any other thread right above its stack.
        let is_main = thread::pointer() == MAIN_THREAD.load(Relaxed);
        let top = if is_main { MAIN_STACK_TOP.load(Relaxed) } else { thread::pointer() };
        thread.stack_top.set(top);
        thread.stack_checked.set(top);
    }
    let checked = thread.stack_checked.get();
    if sp >= checked || sp < thread.stack_floor.get() || checked - sp > MAX_GROWTH_BYTES {
        return false;
    }
    // The pages are tried upwards, since a read below the main stack would make it grow.
    let first_page = sp - sp % PAGE_BYTES;
    let mut pages = (first_page..checked).step_by(PAGE_BYTES as usize);
    match pages.find(|&page| !sys::is_readable(page)) {
        Some(hole) => {
            thread.stack_floor.set(hole);
            false
        }
        None => {
            thread.stack_checked.set(first_page);
            true
        }
    }
}

/// Reads words of the stack in use, or of whatever lies above it.
pub struct StackReader {
    /// All from `start` to `end` is known to be readable.
    start: u64,
    end: u64,
}

impl StackReader {
    #[inline(always)]
    pub fn new(thread: &ThreadState, entry: Entry) -> Self {
        let in_use = entry.address();
        if is_on_own_stack(thread, in_use) {
            Self { start: in_use, end: thread.stack_top.get() }
        } else {
            Self::of_page(in_use)
        }
    }

    fn of_page(address: u64) -> Self {
        let start = address - address % PAGE_BYTES;
        Self { start, end: start + PAGE_BYTES }
    }

    /// The word at `address`, or `None` if that is not aligned or not readable.
    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(size_of::<u64>() as u64) {
            return None;
        }
        if !(self.start..self.end).contains(&address) {
            if !sys::is_readable(address) {
                return None;
            }
            *self = Self::of_page(address);
        }
        // SAFETY: the word is aligned, so it lies in one page, and that page is readable.
        Some(unsafe { (address as *const u64).read_volatile() })
    }
}
