//! Takes a call from a patched function's stub to the code that counts it, and on to the original.

use core::arch::naked_asm;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounds::StackReader;
use crate::shared::{Hook, Signature};
use crate::track::{call_with, track_call};
use crate::unwind::EntryFrame;
use crate::{events, shared, thread};

/// The stack of [`trampoline`], from its lowest address up: all that the caller has passed.
#[repr(C)]
pub struct PatchedCall {
    xmm: [[u64; 2]; 16],
    /// rdi, rsi, rdx, rcx, r8 and r9.
    arguments: [u64; 6],
    rax: u64,
    r10_and_r11: [u64; 2],
    /// rbx and r12 to r15.
    callee_saved: [u64; 5],
    hook: &'static Hook,
    frame: EntryFrame,
}

/// How many words of arguments on the stack [`PatchedCall::run`] passes on.
const STACK_ARGUMENTS: usize = 32;

impl PatchedCall {
    pub fn arguments(&self) -> [u64; 6] {
        self.arguments
    }

    pub fn frame(&self) -> *const EntryFrame {
        &raw const self.frame
    }

    pub fn caller_rsp(&self) -> u64 {
        self.frame() as u64 + size_of::<EntryFrame>() as u64
    }

    pub fn callee_saved(&self) -> [u64; 6] {
        let [rbx, r12, r13, r14, r15] = self.callee_saved;
        [rbx, self.frame.caller_rbp, r12, r13, r14, r15]
    }

    /// Calls the original function, whatever its parameters and results are, and returns its rax.
    pub fn run(&mut self) -> u64 {
        let mut stack = StackReader::new(thread::current(), self.frame() as u64);
        let on_stack: [u64; STACK_ARGUMENTS] = core::array::from_fn(|index| {
            stack.read(self.caller_rsp() + (index * size_of::<u64>()) as u64).unwrap_or(0)
        });
        // SAFETY: the function gets the arguments that its caller has passed.
        unsafe { forward(self, self.hook.original.load(Relaxed), &on_stack) };
        self.rax
    }
}

/// Calls `original` with the registers in `call`, and stores there the registers that hold results.
#[unsafe(naked)]
unsafe extern "C" fn forward(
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

/// Makes the call that a patch has caught, and counts or reports it.
extern "C" fn handle(call: &mut PatchedCall) {
    let (hook, frame) = (call.hook, call.frame());
    let chosen = call.arguments.get(hook.param as usize).copied().unwrap_or(0);
    let Some(shared) = shared() else {
        call.run();
        return;
    };
    match hook.signature {
        Signature::Exec => events::exec(shared, call, chosen),
        Signature::Exit => events::exit(shared, call),
        Signature::Terminate => events::terminate(shared, call),
        Signature::LibrariesChanged => events::libraries_changed(shared, call),
        Signature::Map => events::map(call),
        Signature::UsableSize => events::usable_size(shared, call),
        Signature::BulkFree => {
            shared.freed_in_bulk.store(true, Relaxed);
            call.run();
        }
        Signature::UserAlloc => {
            track_call(Signature::UserAlloc, [chosen, 0, 0, 0], frame, || call.run());
        }
        Signature::UserFree => {
            track_call(Signature::Free, [chosen, 0, 0, 0], frame, || call.run());
        }
        signature => {
            let [arg0, arg1, arg2, arg3, ..] = call.arguments;
            let args = [arg0, arg1, arg2, arg3];
            let original = hook.original.load(Relaxed);
            call.rax = track_call(signature, args, frame, || call_with(original, args));
        }
    }
}

/// Every stub pushes the address of its [`Hook`] and jumps here. This builds a [`PatchedCall`] on
/// the stack, hands it to [`handle`], and loads the registers from it again.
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
#[unsafe(naked)]
pub extern "C" fn trampoline() {
    naked_asm!(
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
        handle = sym handle,
        frame = const core::mem::offset_of!(PatchedCall, frame),
    )
}
