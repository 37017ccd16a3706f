//! The instructions that the library needs on x86-64.

use core::arch::asm;

use crate::shared::{AtPeak, Saved};

#[derive(Clone, Copy)]
pub enum Syscall {
    Close = 3,
    Mmap = 9,
    Mprotect = 10,
    Munmap = 11,
    Brk = 12,
    Sigprocmask = 14,
    Mremap = 25,
    Madvise = 28,
    Getpid = 39,
    Munlock = 150,
    Munlockall = 152,
    Gettid = 186,
    Futex = 202,
    Openat = 257,
    Faccessat = 269,
    Seccomp = 317,
    Mlock2 = 325,
}

/// # Safety
/// The call must be sound with these arguments.
#[inline(always)]
pub unsafe fn raw_syscall(call: Syscall, args: [u64; 6]) -> u64 {
    let result: u64;
    // SAFETY: the kernel changes only these registers, and the caller answers for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") call as u64 => result,
            in("rdi") args[0],
            in("rsi") args[1],
            in("rdx") args[2],
            in("r10") args[3],
            in("r8") args[4],
            in("r9") args[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The assembly that loads the address of a symbol into operand 0.
macro_rules! load_address {
    ($name:literal) => {
        concat!("mov {0}, [rip + ", $name, "@GOTPCREL]")
    };
}
pub(crate) use load_address;

/// The address of the thread's control block, which no other live thread has.
#[inline(always)]
pub fn thread_pointer() -> u64 {
    let pointer: u64;
    // SAFETY: by the ABI, that block begins with its own address.
    unsafe { asm!("mov {0}, fs:0", out(reg) pointer, options(nostack, pure, nomem)) };
    pointer
}

/// The offset from the thread pointer that the loader chose for our state.
#[inline(always)]
pub fn thread_state_offset() -> u64 {
    let offset: u64;
    // SAFETY: this reads our own table of addresses, which the loader has filled in.
    unsafe {
        asm!("mov {0}, [rip + profpipe_thread@GOTTPOFF]", out(reg) offset, options(nostack, pure, nomem));
    }
    offset
}

/// A number that changes quickly.
pub fn clock() -> u64 {
    // SAFETY: every x86-64 has this instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Return addresses are not signed.
#[inline(always)]
pub fn unsigned(return_address: u64) -> u64 {
    return_address
}

/// The processor sees by itself that code has been written.
///
/// # Safety
/// The code must be mapped.
pub unsafe fn publish_code(_: core::ops::Range<u64>) {}

/// A compare-and-swap of 16 bytes, which stable Rust has only through another library.
pub fn replace_if_unchanged(place: &AtPeak, old: Saved, new: Saved) {
    // SAFETY: it is 16 bytes of atomics, aligned to 16, and rbx gets its value back.
    unsafe {
        asm!(
            // The instruction wants the new low half in rbx, which the compiler keeps for itself.
            "xchg rsi, rbx",
            "lock cmpxchg16b [rdi]",
            "mov rbx, rsi",
            in("rdi") place,
            inout("rax") old.0 as u64 => _,
            inout("rdx") (old.0 >> u64::BITS) as u64 => _,
            inout("rsi") new.0 as u64 => _,
            in("rcx") (new.0 >> u64::BITS) as u64,
            options(nostack),
        );
    }
}

/// The body of an exported function; see `interpose`. A fast path either jumps to the original, or
/// goes on to the label `2`.
macro_rules! entry_point {
    ($function:path, $handler:path, counting_down($original:path)) => {
        entry_point!($function, $handler, $original, [
            // Track the call if the fast path is off,
            "mov r11, [rip + {original}]",
            "test r11, r11",
            "jz 2f",
            // (from here on, fs:[rax] is this thread's `bytes_until_sample`)
            "mov rax, [rip + profpipe_thread@GOTTPOFF]",
            // or if the size, in rdi, is 0, which must count as one byte,
            "test rdi, rdi",
            "jz 2f",
            // or if the countdown ends in this block. Without sampling it is always 0.
            "cmp fs:[rax], rdi",
            "jbe 2f",
            // Otherwise count down, and let the original return to our caller.
            "sub fs:[rax], rdi",
            "jmp r11",
        ])
    };
    ($function:path, $handler:path, passing_on($original:path)) => {
        entry_point!($function, $handler, $original, [
            "mov r11, [rip + {original}]",
            "test r11, r11",
            "jz 2f",
            "jmp r11",
        ])
    };
    ($function:path, $handler:path $(, $original:path, [$($fast:literal,)*])?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            $($($fast,)*)?
            "2:",
            // Complete the EntryFrame. This also aligns the stack for the call.
            "push rbp",
            ".cfi_def_cfa_offset 16",
            // The caller's arguments stay in their registers. Add a fifth and a sixth.
            "lea r8, [rip + {function}]",
            "mov r9, rsp",
            "call {handler}",
            // Return the handler's result, which is in rax.
            "pop rbp",
            ".cfi_def_cfa_offset 8",
            "ret",
            ".cfi_endproc",
            $(original = sym $original,)?
            function = sym $function,
            handler = sym $handler,
        )
    };
}
pub(crate) use entry_point;
