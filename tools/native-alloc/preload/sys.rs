//! System calls and thread-local state, without the C library: it may not be ready yet, and the
//! program's `errno` must stay as it is.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::sync::atomic::AtomicU32;

#[derive(Clone, Copy)]
pub enum Call {
    Open = 2,
    Close = 3,
    Mmap = 9,
    Mprotect = 10,
    Munmap = 11,
    Madvise = 28,
    Kill = 62,
    Gettid = 186,
    Futex = 202,
}

pub const READ_WRITE: u64 = 3;
pub const READ_EXECUTE: u64 = 5;
/// Private, anonymous, and not counted against swap.
pub const ANONYMOUS: u64 = 0x4022;

/// Gives the result, or the error number.
///
/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall<const N: usize>(call: Call, given: [u64; N]) -> Result<u64, u64> {
    let (arg, result): (_, u64);
    arg = |index: usize| given.get(index).copied().unwrap_or(0);
    // SAFETY: the kernel changes only these registers, and the caller answers for the rest.
    unsafe {
        asm!("syscall", inlateout("rax") call as u64 => result, in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5), lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    if result.wrapping_neg() < 4096 && result != 0 {
        Err(result.wrapping_neg())
    } else {
        Ok(result)
    }
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel only looks the address up.
    let _ = unsafe { syscall(Call::Futex, [word.as_ptr() as u64, 1, 1]) };
}

/// Waits while `word` is `value`, for a twentieth of a second at most.
pub fn wait(word: &AtomicU32, value: u32) {
    let timeout: [u64; 2] = [0, 50_000_000];
    // SAFETY: the kernel only reads the word and the timeout.
    let _ = unsafe {
        syscall(Call::Futex, [word.as_ptr() as u64, 0, value.into(), timeout.as_ptr() as u64])
    };
}

/// The state of one thread. It starts as zeros.
#[repr(C)]
pub struct Thread {
    /// Bytes until the next sample. It is first, where the shortcut in `malloc` expects it.
    pub countdown: Cell<u64>,
    /// The frame and return address of the allocator call under way, whose own calls do not count.
    pub nested: Cell<u64>,
    pub outer_return: Cell<u64>,
    pub random: Cell<u64>,
}

// Stable Rust has thread-locals only in `std`, whose kind may allocate on first use.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl profpipe_thread",
    ".hidden profpipe_thread",
    "profpipe_thread: .zero 32",
    ".popsection"
);

#[inline(always)]
pub fn thread() -> &'static Thread {
    let address: *const Thread;
    // SAFETY: this is the initial-exec sequence for the block above, which lives as long as the
    // thread. `Thread` is not `Sync`, so the reference stays on it.
    unsafe {
        asm!("mov {0}, fs:0", "add {0}, [rip + profpipe_thread@GOTTPOFF]", out(reg) address, options(nostack, pure, nomem));
        &*address
    }
}
