//! The assembly through which a patched function is entered and its original is called, on x86-64.

use core::arch::naked_asm;

use super::{EntryFrame, STACK_ARGUMENTS};
use crate::shared::Hook;

/// The stack of the trampoline, from its lowest address up: all that the caller has passed.
#[repr(C)]
pub struct PatchedCall {
    xmm: [[u64; 2]; 16],
    /// rdi, rsi, rdx, rcx, r8 and r9.
    arguments: [u64; 6],
    rax: u64,
    r10_and_r11: [u64; 2],
    /// rbx and r12 to r15.
    callee_saved: [u64; 5],
    pub hook: &'static Hook,
    pub frame: EntryFrame,
}

impl PatchedCall {
    pub fn arguments(&self) -> [u64; 6] {
        self.arguments
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.arguments[index] = value;
    }

    pub fn result(&mut self) -> &mut u64 {
        &mut self.rax
    }

    pub fn callee_saved(&self) -> impl Iterator<Item = u64> {
        self.callee_saved.into_iter().chain([self.frame.caller_fp])
    }
}

/// Calls `original` with the registers in `call`, and stores there the registers that hold results.
///
/// # Safety
/// `original` must be a function that may be called with those arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn forward(
    call: &mut PatchedCall,
    original: u64,
    on_stack: &[u64; STACK_ARGUMENTS],
) {
    naked_asm!(
        ".cfi_startproc",
        // Keep `call` in rbx, which the function preserves. This also aligns the stack.
        "push rbx",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbx, -16",
        "mov rbx, rdi",
        "mov r11, rsi",
        // Copy the arguments that are on the stack.
        "sub rsp, 8 * {words}",
        ".cfi_adjust_cfa_offset 8 * {words}",
        "mov rsi, rdx",
        "mov rdi, rsp",
        "mov ecx, {words}",
        "rep movsq",
        // Load those that are in registers.
        ".irp n, 0,1,2,3,4,5,6,7",
        "movups xmm\\n, [rbx + 16 * \\n]",
        ".endr",
        "mov rdi, [rbx + {arguments}]",
        "mov rsi, [rbx + {arguments} + 8]",
        "mov rdx, [rbx + {arguments} + 16]",
        "mov rcx, [rbx + {arguments} + 24]",
        "mov r8, [rbx + {arguments} + 32]",
        "mov r9, [rbx + {arguments} + 40]",
        "mov rax, [rbx + {rax}]",
        "call r11",
        // Store the results, which the trampoline then loads.
        "mov [rbx + {rax}], rax",
        "mov [rbx + {arguments} + 16], rdx",
        "movups [rbx], xmm0",
        "movups [rbx + 16], xmm1",
        "add rsp, 8 * {words}",
        ".cfi_def_cfa_offset 16",
        "pop rbx",
        ".cfi_def_cfa_offset 8",
        "ret",
        ".cfi_endproc",
        words = const STACK_ARGUMENTS,
        arguments = const core::mem::offset_of!(PatchedCall, arguments),
        rax = const core::mem::offset_of!(PatchedCall, rax),
    )
}

/// Every stub pushes the address of its [`Hook`] and jumps here. This builds a [`PatchedCall`] on
/// the stack, hands it to `$handle`, and loads the registers from it again.
///
/// A compiler that saw the function's code may keep values in registers that this code does not
/// use, whatever the calling convention says. So every register is preserved but the results.
///
/// ```text
/// on arrival                       at the call of `handle`
///
///         | return address |       rbp + 8   | return address      |
/// rsp ->  | &Hook          |       rbp       | the caller's rbp    |  <- the EntryFrame
///                                  rbp - 8   | &Hook               |
///                                            | r15 ... rdi (14)    |
///                                            | xmm15 ... xmm0      |  <- the PatchedCall
///                                  rsp       | padding             |
/// ```
macro_rules! trampoline_body {
    ($handle:path) => {
        core::arch::naked_asm!(
            // The .cfi lines describe this frame, so that an exception can pass through it.
            ".cfi_startproc",
            ".cfi_def_cfa_offset 16",
            // Move the hook down, and put rbp in its place. With the return address above it, that is
            // an EntryFrame.
            "push qword ptr [rsp]",
            "mov [rsp + 8], rbp",
            "lea rbp, [rsp + 8]",
            ".cfi_def_cfa rbp, 16",
            ".cfi_offset rbp, -16",
            // Save the integer registers, and then the vector registers.
            ".irp r, r15,r14,r13,r12,rbx,r11,r10,rax,r9,r8,rcx,rdx,rsi,rdi",
            "push \\r",
            ".endr",
            "sub rsp, 16 * 16",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "movups [rsp + 16 * \\n], xmm\\n",
            ".endr",
            // Pass all that, on an aligned stack.
            "mov rdi, rsp",
            "and rsp, -16",
            "call {handle}",
            // Restore the registers that a call may change.
            "lea rsp, [rbp - {frame}]",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "movups xmm\\n, [rsp + 16 * \\n]",
            ".endr",
            "add rsp, 16 * 16",
            ".irp r, rdi,rsi,rdx,rcx,r8,r9,rax,r10,r11",
            "pop \\r",
            ".endr",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
            handle = sym $handle,
            frame = const core::mem::offset_of!(PatchedCall, frame),
        )
    };
}
pub(crate) use trampoline_body;
