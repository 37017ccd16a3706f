//! The hooked functions that do not allocate, but that the recorder has to know of.

use core::sync::atomic::Ordering::Relaxed;

use crate::machine::{self, Entry, PatchedCall};
use crate::patch::JEMALLOC_CODE;
use crate::shared::{Request, Shared};
use crate::{live, moves, process, rpc, sys, thread, track};

/// `execve` and the like. If the new program does not load this library, the recorder notices that
/// no `Register` follows. This may run in the child of a `vfork`, so it changes no state here.
pub fn around_exec(shared: &Shared, path: u64, exec: impl FnOnce() -> u64) {
    rpc::notify(shared, Request::BeginExec, path);
    exec();
    rpc::notify(shared, Request::CancelExec, 0);
}

/// `exit`. Whatever is below the stack pointer now is dead, and must not hide a leak when the
/// frames of the exit handlers come to lie over it. So the recorder gets the thread's state
/// as it is at the first such call.
pub fn before_exit(shared: &Shared, call: &PatchedCall) {
    let Some((_, process)) = process::record(shared) else { return };
    let saved = &process.exiting_thread;
    if saved.thread_pointer.swap(thread::pointer(), Relaxed) == thread::pointer() {
        return;
    }
    saved.sp.store(call.entry().caller_sp(), Relaxed);
    for (place, value) in saved.registers.iter().zip(call.callee_saved()) {
        place.store(value, Relaxed);
    }
}

/// `_exit`, in which every orderly end arrives. The process waits here for the scan for leaks.
pub fn before_termination(shared: &Shared, call: &PatchedCall) {
    if process::record(shared).is_some() {
        before_exit(shared, call);
        moves::stop();
        rpc::notify(shared, Request::ScanForLeaks, live::address());
    }
}

/// `mmap`. What an allocator maps holds freed blocks, whose pointers must not hide a leak.
pub fn around_map(entry: Entry, len: u64, map: impl FnOnce() -> u64) {
    const MAP_FAILED: u64 = u64::MAX;
    let address = map();
    let is_allocators = track::is_nested(thread::current(), entry)
        || JEMALLOC_CODE.get().contains(&machine::unsigned(entry.frame().return_address));
    if address != MAP_FAILED && is_allocators {
        sys::exclude_from_roots(address, len);
    }
}

/// jemalloc's `pages_map`. Its constructor calls it outside any entry point, where [`around_map`] cannot
/// tell that an allocator is calling, and those pages later hold the addresses of blocks.
pub fn around_allocator_map(len: u64, map: impl FnOnce() -> u64) {
    let address = map();
    if address != 0 {
        sys::exclude_from_roots(address, len);
    }
}

/// `malloc_usable_size`, after which a program may keep pointers beyond the size that it asked for.
pub fn before_usable_size(shared: &Shared) {
    if let Some(private) = process::private() {
        shared.processes[private.id(shared) as usize].uses_slack.store(true, Relaxed);
    }
}
