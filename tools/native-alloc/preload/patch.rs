//! Hooks an allocator that is linked into the executable, by applying the recorder's patches.
//!
//! The recorder's own `patch` module prepares them. Afterwards a call goes this way:
//!
//! ```text
//! caller -> entry point (now a jump) -> its stub -> trampoline -> track_call -> original code
//! ```

use core::arch::naked_asm;
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::{Hook, JUMP_BYTES, RpcSlot, STUB_AREA_BYTES};
use crate::sys::{
    EEXIST, Errno, MAP_FIXED_NOREPLACE, MAP_PRIVATE_ZEROS, NO_FILE, PAGE_BYTES, PROT_READ_EXEC,
    PROT_READ_WRITE, Syscall, syscall,
};
use crate::track::track_call;
use crate::unwind::EntryFrame;

/// Applies the patches in the reply to `Register`, if there are any.
pub fn apply(reply: &RpcSlot) -> Result<(), Errno> {
    let stub_area = reply.value.load(Relaxed);
    if stub_area == 0 {
        return Ok(());
    }
    map_stubs(stub_area, reply)?;
    for patch in &reply.patches {
        let entry_point = patch.entry_point.load(Relaxed);
        if entry_point == 0 {
            break;
        }
        // SAFETY: this runs in our constructor, so there is one thread and no code of the
        // executable has run yet. The recorder has copied the instructions that the jump covers
        // into the stub.
        unsafe { write_jump(entry_point, patch.stub.load(Relaxed))? };
    }
    Ok(())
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
/// No thread may be running code on those pages, and nothing may need the overwritten bytes.
unsafe fn write_jump(from: u64, to: u64) -> Result<(), Errno> {
    const JMP_REL32: u8 = 0xe9;
    let end = from + JUMP_BYTES;
    let page = from - from % PAGE_BYTES;
    // SAFETY: the caller guarantees that the code is free to change.
    unsafe {
        syscall(Syscall::Mprotect, [page, end - page, PROT_READ_WRITE])?;
        (from as *mut u8).write(JMP_REL32);
        ((from + 1) as *mut u32).write_unaligned(to.wrapping_sub(end) as u32);
        syscall(Syscall::Mprotect, [page, end - page, PROT_READ_EXEC])?;
    }
    Ok(())
}

/// Every stub pushes the address of its [`Hook`] and jumps here.
///
/// A compiler that saw the allocator's code may keep values in registers that this code does not
/// use, whatever the calling convention says. So every register is preserved but rax, the result.
///
/// ```text
/// on arrival                       at the call of `handler`
///
///         | return address |       rbp + 8   | return address      |
/// rsp ->  | &Hook          |       rbp       | the caller's rbp    |  <- the EntryFrame
///                                  rbp - 8   | r8                  |
///                                  rbp - 64  | rdi ... r11 (seven) |
///                                            | padding             |
///                                  rsp       | xmm0 ... xmm15      |
/// ```
#[unsafe(naked)]
pub extern "C" fn trampoline() {
    extern "C" fn handler(
        arg0: u64,
        arg1: u64,
        arg2: u64,
        arg3: u64,
        hook: &Hook,
        frame: *const EntryFrame,
    ) -> u64 {
        track_call(hook.signature, hook.original.load(Relaxed), [arg0, arg1, arg2, arg3], frame)
    }
    naked_asm!(
        // The .cfi lines describe this frame, so that an exception can pass through it.
        ".cfi_startproc",
        ".cfi_def_cfa_offset 16",
        // Save r8, and load the hook into it as the fifth argument.
        "push r8",
        "mov r8, [rsp + 8]",
        // Put rbp where the hook was. With the return address above it, that is an EntryFrame.
        "mov [rsp + 8], rbp",
        "lea rbp, [rsp + 8]",
        ".cfi_def_cfa rbp, 16",
        ".cfi_offset rbp, -16",
        // Save the other integer registers that the handler may change.
        ".irp r, rdi,rsi,rdx,rcx,r9,r10,r11",
        "push \\r",
        ".endr",
        // Align the stack, and save the vector registers.
        "and rsp, -16",
        "sub rsp, 16 * 16",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps [rsp + 16 * \\n], xmm\\n",
        ".endr",
        // The caller's arguments are still in their registers. The frame is the sixth.
        "mov r9, rbp",
        "call {handler}",
        // Restore the vector registers.
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        // Step over the padding, and restore the eight integer registers and rbp.
        "lea rsp, [rbp - 8 * 8]",
        ".irp r, r11,r10,r9,rcx,rdx,rsi,rdi,r8,rbp",
        "pop \\r",
        ".endr",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        handler = sym handler,
    )
}
