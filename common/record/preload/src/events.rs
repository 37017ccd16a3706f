//! The hooked functions that do not allocate, but that the recorder has to know of.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::machine::{self, Entry, PatchedCall};
use crate::patch::JEMALLOC_CODE;
use crate::shared::noted::Purpose;
use crate::shared::{AddressRange, Request, Shared, Signature};
use crate::sys::{MADV_RANDOM, Syscall, syscall};
use crate::{environment, live, moves, process, ranges, rpc, sys, thread, track};

/// What the program has last taken by moving the break, inverted so that it is no pointer.
static TAKEN_BY_BREAK: AddressRange = AddressRange(AtomicU64::new(0), AtomicU64::new(0));

#[link(name = "c")]
unsafe extern "C" {
    safe fn pthread_self() -> u64;
}

/// `execve` and the like. If the new program does not load this library, the recorder notices that
/// no `Register` follows. This may run in the child of a `vfork`, so it changes no state here.
///
/// # Safety
/// The argument at `index` must be the new environment.
pub unsafe fn around_exec(
    shared: &Shared,
    call: &mut PatchedCall,
    index: usize,
    exec: impl FnOnce(&mut PatchedCall) -> u64,
) {
    let (path, variables) = (call.arguments()[index - 2], call.arguments()[index]);
    // SAFETY: the caller guarantees it.
    let changed = unsafe { environment::without_unreachable_library(shared, variables as _) };
    call.set_argument(index, changed.as_ref().map_or(variables, |it| it.address));
    rpc::notify(shared, Request::BeginExec, path);
    exec(call);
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

/// `_exit`, in which every orderly end arrives. The process waits here while it is looked at.
pub fn before_termination(shared: &Shared, call: &PatchedCall) {
    if let Some((_, process)) = process::record(shared) {
        before_exit(shared, call);
        process.noted_ranges.store(ranges::address(), Relaxed);
        process.exiting_thread.flags_address.store(address_of_thread_flags().unwrap_or(0), Relaxed);
        moves::stop();
        rpc::notify(shared, Request::Terminate, live::address());
    }
}

/// Where glibc has the flags of this thread. It tells debuggers the width, the count and the offset.
fn address_of_thread_flags() -> Option<u64> {
    let description = sys::weak_symbol!("_thread_db_pthread_cancelhandling") as *const [u32; 3];
    // SAFETY: it is null, or the address of those three numbers.
    let &[_, _, offset] = unsafe { description.as_ref() }?;
    Some(pthread_self() + u64::from(offset))
}

fn is_called_by_allocator(entry: Entry) -> bool {
    track::is_nested(thread::current(), entry)
        || JEMALLOC_CODE.get().contains(&machine::unsigned(entry.frame().return_address))
}

/// `mmap`. What an allocator maps holds freed blocks, whose pointers must not hide a leak.
pub fn around_map(shared: &Shared, entry: Entry, args: [u64; 6], map: impl FnOnce() -> u64) {
    const MAP_FAILED: u64 = u64::MAX;
    const MAP_STACK: u64 = 0x2_0000;
    let [_, len, _, flags, ..] = args;
    match map() {
        MAP_FAILED => {}
        start if flags & MAP_STACK != 0 => ranges::note(shared, Purpose::Stack, start..start + len),
        start if is_called_by_allocator(entry) => sys::exclude_from_roots(start, len),
        _ => {}
    }
}

/// `munmap`, `madvise`, `brk` and `pthread_attr_setstack`. The allocator's memory is known by the
/// advice that we give it or by being under the break, so the program's own that looks the same is noted.
pub fn before_change_of_range(shared: &Shared, signature: Signature, entry: Entry, args: [u64; 6]) {
    match (signature, args) {
        (Signature::Unmap, [start, len, ..]) => ranges::forget_stack(start.wrapping_add(len)),
        (Signature::GiveStack, [_, start, len, ..]) => {
            ranges::note(shared, Purpose::GivenStack, start..start.wrapping_add(len));
        }
        (Signature::Advise, [start, len, advice, ..])
            if advice as u32 == MADV_RANDOM as u32 && !is_called_by_allocator(entry) =>
        {
            ranges::note(shared, Purpose::Data, start..start.wrapping_add(len));
        }
        (Signature::Break, [end, ..]) if !is_called_by_allocator(entry) => {
            // SAFETY: with 0, the call only tells where the break is.
            let old = unsafe { syscall(Syscall::Brk, [0]) }.unwrap_or(end);
            let last = TAKEN_BY_BREAK.get();
            let start = if !last.end == old { !last.start } else { old };
            if end > start {
                TAKEN_BY_BREAK.set(!start..!end);
                ranges::note(shared, Purpose::Data, start..end);
            }
        }
        _ => {}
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
    process::USES_SLACK.store(true, Relaxed);
    if let Some(private) = process::private() {
        shared.processes[private.id(shared) as usize].uses_slack.store(true, Relaxed);
    }
}
