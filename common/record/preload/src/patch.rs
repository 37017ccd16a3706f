//! Hooks the functions that preloading does not reach, by applying the recorder's patches.
//!
//! The recorder's own `patch` module prepares them. Afterwards a call goes this way:
//!
//! ```text
//! caller -> entry point (now a jump) -> its stub -> trampoline -> track_call -> original code
//! ```

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::machine::{JUMP_BYTES, STUB_AREA_BYTES, jump};
use crate::shared::{
    AddressRange, NO_MORE_PATCHES, ORIGINAL_OFFSET, Patch, Request, RpcSlot, Shared,
};
use crate::sys::{
    self, EEXIST, EINVAL, ENOEXEC, Errno, MAP_FIXED_NOREPLACE, MAP_PRIVATE_ZEROS, NO_FILE,
    PAGE_BYTES, PROT_ALL, PROT_READ_EXEC, PROT_READ_WRITE, Syscall, syscall,
};
use crate::{interpose, machine, rpc};

/// The code of a shared jemalloc that has no symbol for its `pages_map` to be hooked by.
pub static JEMALLOC_CODE: AddressRange = AddressRange(AtomicU64::new(0), AtomicU64::new(0));

/// Sends `Register` or `FindNewLibraries`, and makes the functions that the recorder then finds lead
/// to the address `trampoline`.
///
/// # Safety
/// No thread may be running the code of an object that the recorder has not seen before.
pub unsafe fn fetch(shared: &Shared, request: Request, trampoline: u64) {
    let reply = rpc::call(shared, request, trampoline, |reply| reply.value.load(Relaxed));
    if matches!(request, Request::Register) {
        crate::process::PROGRAM.store(reply.unwrap_or(0) as u32, Relaxed);
    }
    let apply = |reply: &RpcSlot| match reply.value.load(Relaxed) {
        NO_MORE_PATCHES => None,
        // SAFETY: the recorder patches only the objects that are new to it.
        stub_area => Some(unsafe { apply(stub_area, reply) }),
    };
    for object in 0.. {
        match rpc::call(shared, Request::GetPatches, object, apply).flatten() {
            Some(Ok(())) => {}
            Some(Err(errno)) => rpc::notify(shared, Request::ReportPatchFailure, errno),
            None => return,
        }
    }
}

/// Applies the patches in the reply to `GetPatches`, unless `stub_area` is 0.
///
/// # Safety
/// No thread may be running the functions that they name.
unsafe fn apply(stub_area: u64, reply: &RpcSlot) -> Result<(), Errno> {
    if stub_area == 0 {
        return Ok(());
    }
    let patches = || reply.patches.iter().take_while(|patch| patch.entry_point.load(Relaxed) != 0);
    if !patches().all(matches_file) {
        return Err(ENOEXEC);
    }
    map_stubs(stub_area, reply)?;
    if !reply.range.get().is_empty() {
        JEMALLOC_CODE.set(reply.range.get());
    }
    for patch in patches() {
        let (entry_point, stub) = (patch.entry_point.load(Relaxed), patch.stub.load(Relaxed));
        // SAFETY: no thread is there, and the recorder has copied those instructions into the stub.
        unsafe { write_jump(entry_point, stub)? };
        // SAFETY: that part of the stub does what the function did.
        unsafe { interpose::bypass_patch(entry_point, stub + ORIGINAL_OFFSET) };
    }
    Ok(())
}

/// Whether the code in memory is the code that the recorder has read. It may not be if the file was
/// replaced, or if a debugger has set a breakpoint there.
fn matches_file(patch: &Patch) -> bool {
    let entry_point = patch.entry_point.load(Relaxed);
    // SAFETY: it is read only if the kernel could read it.
    let code = || unsafe { (entry_point as *const u64).read_unaligned() };
    sys::is_readable(entry_point) && code() == patch.expected.load(Relaxed)
}

/// Copies the stubs into new executable memory at `address`.
fn map_stubs(address: u64, reply: &RpcSlot) -> Result<(), Errno> {
    let len = STUB_AREA_BYTES as u64;
    let flags = MAP_PRIVATE_ZEROS | MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    let mapped =
        unsafe { syscall(Syscall::Mmap, [address, len, PROT_READ_WRITE, flags, NO_FILE])? };
    // An old kernel does not know the flag, and picks another address if this one is taken.
    if mapped != address {
        return Err(EEXIST);
    }
    for (target, byte) in (address..).zip(&reply.stubs) {
        // SAFETY: the new mapping is as long as `stubs`.
        unsafe { (target as *mut u8).write(byte.load(Relaxed)) };
    }
    // SAFETY: it has just been mapped.
    unsafe { machine::publish_code(address..address + len) };
    // SAFETY: only we know of the mapping, and we have finished writing it.
    unsafe { syscall(Syscall::Mprotect, [address, len, PROT_READ_EXEC])? };
    Ok(())
}

/// Overwrites the code at `from` with a jump to `to`.
///
/// # Safety
/// No thread may be running the overwritten instructions, and nothing may need their bytes.
unsafe fn write_jump(from: u64, to: u64) -> Result<(), Errno> {
    let (code, end) = (jump(from, to).ok_or(ENOEXEC)?, from + JUMP_BYTES);
    // The kernel refuses an address that does not begin one of its pages, which may be larger.
    let protect = |rights: u64| {
        let mut tries =
            [1, 4, 16].into_iter().map(|pages| from - from % (pages * PAGE_BYTES)).map(|page| {
                // SAFETY: the code stays executable, so a system that forbids this refuses before any harm.
                unsafe { syscall(Syscall::Mprotect, [page, end - page, rights]) }
            });
        tries.find(|result| *result != Err(EINVAL)).unwrap_or(Err(EINVAL))
    };
    protect(PROT_ALL)?;
    // SAFETY: the caller guarantees that the code is free to change.
    unsafe {
        (from as *mut [u8; JUMP_BYTES as usize]).write(code);
        machine::publish_code(from..end);
    }
    protect(PROT_READ_EXEC).map(drop)
}
