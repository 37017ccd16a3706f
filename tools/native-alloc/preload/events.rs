//! The hooked functions that do not allocate, but that the recorder has to know of.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::machine::PatchedCall;
use crate::shared::{AddressRange, Request, Shared};
use crate::{live, machine, moves, process, rpc, sys, thread, track};

/// The code of a shared jemalloc that has no symbol for [`allocator_map`] to be hooked by.
pub static JEMALLOC_CODE: AddressRange = AddressRange(AtomicU64::new(0), AtomicU64::new(0));

/// `execve` and the like. If the new program does not load this library, the recorder notices that
/// no `Register` follows. This may run in the child of a `vfork`, so it changes no state here.
pub fn exec(shared: &Shared, call: &mut PatchedCall, path: u64) {
    rpc::notify(shared, Request::BeginExec, path);
    call.run();
    rpc::notify(shared, Request::CancelExec, 0);
}

/// `_dl_debug_state`, which the loader calls when it has mapped new libraries. One of them may be
/// an allocator. None of its code has run yet, so this is the moment to patch it.
pub fn libraries_changed(shared: &Shared, call: &mut PatchedCall) {
    rpc::fetch_patches(shared, Request::FindNewLibraries);
    call.run();
}

/// `exit`. Whatever is below the stack pointer now is dead, and must not hide a leak when the
/// frames of the exit handlers come to lie over it.
pub fn exit(shared: &Shared, call: &mut PatchedCall) {
    save_registers(shared, call);
    call.run();
}

/// `_exit`, in which every orderly end arrives. The process waits here for the scan for leaks.
pub fn terminate(shared: &Shared, call: &mut PatchedCall) {
    if process::record(shared).is_some() {
        save_registers(shared, call);
        moves::stop();
        rpc::notify(shared, Request::ScanForLeaks, live::REGIONS.as_ptr() as u64);
    }
    call.run();
}

/// Tells the recorder the state of the calling thread, unless that thread has done so before.
fn save_registers(shared: &Shared, call: &PatchedCall) {
    let Some((_, process)) = process::record(shared) else { return };
    let saved = &process.exiting_thread;
    if saved.thread_pointer.swap(thread::pointer(), Relaxed) == thread::pointer() {
        return;
    }
    saved.sp.store(call.caller_sp(), Relaxed);
    for (place, value) in saved.registers.iter().zip(call.callee_saved()) {
        place.store(value, Relaxed);
    }
}

/// `mmap`. What an allocator maps holds freed blocks, whose pointers must not hide a leak.
pub fn map(call: &mut PatchedCall) {
    const MAP_FAILED: u64 = u64::MAX;
    let len = call.arguments()[1];
    let address = call.run();
    let is_allocators = track::is_nested(thread::current(), call.frame())
        || JEMALLOC_CODE.get().contains(&machine::unsigned(call.frame.return_address));
    if address != MAP_FAILED && is_allocators {
        sys::exclude_from_roots(address, len);
    }
}

/// jemalloc's `pages_map`. Its constructor calls it outside any entry point, where [`map`] cannot
/// tell that an allocator is calling, and those pages later hold the addresses of blocks.
pub fn allocator_map(call: &mut PatchedCall) {
    let len = call.arguments()[1];
    let address = call.run();
    if address != 0 {
        sys::exclude_from_roots(address, len);
    }
}

/// `malloc_usable_size`, after which a program may keep pointers beyond the size that it asked for.
pub fn usable_size(shared: &Shared, call: &mut PatchedCall) {
    if let Some(private) = process::private() {
        shared.processes[private.id(shared) as usize].uses_slack.store(true, Relaxed);
    }
    call.run();
}
