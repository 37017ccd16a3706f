//! Thread-local state. It is declared in assembly, because stable Rust has thread-locals only in
//! `std`, and those may allocate on first use.

use core::arch::global_asm;
use core::cell::Cell;

pub(crate) use crate::machine::thread_pointer as pointer;
use crate::machine::thread_state_offset;
use crate::shared::spans::OpenSpans;

/// The two values of [`ThreadState::outer_frame`] that are not addresses.
pub const OUTSIDE_ALLOCATOR: u64 = 0;
pub const IN_DLSYM: u64 = 2;

/// The state of one thread. It starts as zeros.
#[repr(C)]
pub struct ThreadState {
    /// This must be the first field, where the fast path of `malloc` expects it.
    pub bytes_until_sample: Cell<u64>,
    /// The `EntryFrame` of the allocator call under way. Calls nested in it do not count.
    pub outer_frame: Cell<u64>,
    /// The return address that was in that frame when the call began.
    pub outer_return_address: Cell<u64>,
    pub random_state: Cell<u64>,
    /// All from `stack_checked` to `stack_top` is this thread's own stack, and readable.
    pub stack_checked: Cell<u64>,
    pub stack_top: Cell<u64>,
    /// What lies below this address is known to be no part of that stack.
    pub stack_floor: Cell<u64>,
    /// The index of this thread's `LastWalk`.
    pub last_walk: Cell<usize>,
    /// For `--temporary`: the block from this thread's last call, if that was an allocation. Its
    /// address is negated, so that the scan for leaks does not take it for a pointer.
    pub newest_block: Cell<u64>,
    pub spans: Cell<OpenSpans>,
}

global_asm!(
    // Reserve the state in .tbss, of which the loader gives each thread a zeroed copy.
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign {align}",
    // The symbol is visible in all of this library, and not outside it.
    ".globl profpipe_thread",
    ".hidden profpipe_thread",
    "profpipe_thread: .zero {size}",
    ".popsection",
    align = const align_of::<ThreadState>(),
    size = const size_of::<ThreadState>(),
);

#[inline(always)]
pub fn current() -> &'static ThreadState {
    let state = pointer().wrapping_add(thread_state_offset()) as *const ThreadState;
    // SAFETY: this is the initial-exec way to the block above, which lives as long as the thread.
    // `ThreadState` is not `Sync`, so the reference cannot leave the thread.
    unsafe { &*state }
}
