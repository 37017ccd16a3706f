//! Hooks the functions that preloading does not reach, by applying the recorder's patches.
//!
//! The recorder's own `patch` module prepares them. Afterwards a call goes this way:
//!
//! ```text
//! caller -> entry point (now a jump) -> its stub -> trampoline -> track_call -> original code
//! ```

use core::sync::atomic::Ordering::Relaxed;

use crate::interpose;
use crate::shared::{JMP_REL32, JUMP_BYTES, ORIGINAL_OFFSET, Patch, RpcSlot, STUB_AREA_BYTES};
use crate::sys::{
    self, EEXIST, ENOEXEC, Errno, MAP_FIXED_NOREPLACE, MAP_PRIVATE_ZEROS, NO_FILE, PAGE_BYTES,
    PROT_ALL, PROT_READ_EXEC, PROT_READ_WRITE, Syscall, syscall,
};

/// Applies the patches in the reply to `GetPatches`, unless `stub_area` is 0.
pub fn apply(stub_area: u64, reply: &RpcSlot) -> Result<(), Errno> {
    if stub_area == 0 {
        return Ok(());
    }
    let patches = || reply.patches.iter().take_while(|patch| patch.entry_point.load(Relaxed) != 0);
    if !patches().all(matches_file) {
        return Err(ENOEXEC);
    }
    map_stubs(stub_area, reply)?;
    for patch in patches() {
        let (entry_point, stub) = (patch.entry_point.load(Relaxed), patch.stub.load(Relaxed));
        // SAFETY: this runs in our constructor, or before any code of a new library, so no thread is
        // in these functions. The recorder has copied the covered instructions into the stub.
        unsafe { write_jump(entry_point, stub)? };
        interpose::bypass_patch(entry_point, stub + ORIGINAL_OFFSET);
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
    // SAFETY: only we know of the mapping, and we have finished writing it.
    unsafe { syscall(Syscall::Mprotect, [address, len, PROT_READ_EXEC])? };
    Ok(())
}

/// Overwrites the code at `from` with a jump to `to`.
///
/// # Safety
/// No thread may be running the overwritten instructions, and nothing may need their bytes.
unsafe fn write_jump(from: u64, to: u64) -> Result<(), Errno> {
    let end = from + JUMP_BYTES;
    let page = from - from % PAGE_BYTES;
    // SAFETY: the caller guarantees that the code is free to change.
    unsafe {
        // The code stays executable, so a system that forbids this refuses before any harm is done.
        syscall(Syscall::Mprotect, [page, end - page, PROT_ALL])?;
        (from as *mut u8).write(JMP_REL32);
        ((from + 1) as *mut u32).write_unaligned(to.wrapping_sub(end) as u32);
        syscall(Syscall::Mprotect, [page, end - page, PROT_READ_EXEC])?;
    }
    Ok(())
}
