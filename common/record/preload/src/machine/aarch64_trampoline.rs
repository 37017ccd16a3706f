//! The assembly through which a patched function is entered and its original is called, on aarch64.

use core::arch::naked_asm;
use core::mem::offset_of;

use super::{EntryFrame, STACK_ARGUMENTS};
use crate::shared::Hook;

/// The stack of the trampoline, from its lowest address up: all that the caller has passed.
#[repr(C)]
pub struct PatchedCall {
    /// x0 to x28.
    general: [u64; 29],
    pub hook: &'static Hook,
    /// v0 to v31.
    pub vector: [[u64; 2]; 32],
    pub frame: EntryFrame,
}

impl PatchedCall {
    pub fn arguments(&self) -> [u64; 6] {
        core::array::from_fn(|index| self.general[index])
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.general[index] = value;
    }

    pub fn result(&mut self) -> &mut u64 {
        &mut self.general[0]
    }

    /// x19 to x29, and the low halves of v8 to v15.
    pub fn callee_saved(&self) -> impl Iterator<Item = u64> {
        let halves = self.vector[8..16].iter().map(|[low, _]| *low);
        self.general[19..].iter().copied().chain([self.frame.caller_fp]).chain(halves)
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
        // Make a frame, and keep `call` in it.
        "stp x29, x30, [sp, #-32]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "str x0, [x29, #16]",
        "mov x16, x1",
        "mov x17, x0",
        // Copy the arguments that are on the stack, from the last to the first.
        "add x9, x2, #8 * {words}",
        "2: ldp x10, x11, [x9, #-16]!",
        "stp x10, x11, [sp, #-16]!",
        "cmp x9, x2",
        "b.ne 2b",
        // Load those that are in registers. x8 has the address for a large result.
        ".irp n, 0,1,2,3,4,5,6,7",
        "ldr q\\n, [x17, #{vector} + 16 * \\n]",
        "ldr x\\n, [x17, #8 * \\n]",
        ".endr",
        "ldr x8, [x17, #64]",
        "blr x16",
        // Store the results, which the trampoline then loads.
        "ldr x17, [x29, #16]",
        "stp x0, x1, [x17]",
        ".irp n, 0,1,2,3",
        "str q\\n, [x17, #{vector} + 16 * \\n]",
        ".endr",
        "mov sp, x29",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        words = const STACK_ARGUMENTS,
        vector = const offset_of!(PatchedCall, vector),
    )
}

/// Every stub puts the address of its [`Hook`] in x17 and jumps here. This builds a [`PatchedCall`] on
/// the stack, hands it to `$handle`, and loads the registers from it again.
///
/// A compiler that saw the function's code may keep values in registers that this code does not
/// use, whatever the calling convention says. So every register is preserved but the results.
///
/// ```text
/// x29 + 8   | return address   |
/// x29       | the caller's x29 |  <- the EntryFrame
///           | v31 ... v0       |
///           | &Hook            |
/// sp        | x28 ... x0       |  <- the PatchedCall
/// ```
macro_rules! trampoline_body {
    ($handle:path) => {
        core::arch::naked_asm!(
            // The .cfi lines describe this frame, so that an exception can pass through it.
            ".cfi_startproc",
            "stp x29, x30, [sp, #-16]!",
            "mov x29, sp",
            ".cfi_def_cfa x29, 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            // Save the registers and the hook.
            "sub sp, sp, #{frame}",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28",
            "str x\\n, [sp, #8 * \\n]",
            ".endr",
            "str x17, [sp, #{hook}]",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "str q\\n, [sp, #{vector} + 16 * \\n]",
            ".endr",
            "mov x0, sp",
            "bl {handle}",
            // Restore the registers that a call may change.
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "ldr q\\n, [sp, #{vector} + 16 * \\n]",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,18",
            "ldr x\\n, [sp, #8 * \\n]",
            ".endr",
            "mov sp, x29",
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa sp, 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            handle = sym $handle,
            frame = const core::mem::offset_of!(PatchedCall, frame),
            hook = const core::mem::offset_of!(PatchedCall, hook),
            vector = const core::mem::offset_of!(PatchedCall, vector),
        )
    };
}
pub(crate) use trampoline_body;
