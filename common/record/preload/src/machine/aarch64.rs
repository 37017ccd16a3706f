//! The instructions that the library needs on aarch64.

use core::arch::asm;

use crate::shared::{AtPeak, Saved};

#[derive(Clone, Copy)]
pub enum Syscall {
    Faccessat = 48,
    Openat = 56,
    Close = 57,
    Futex = 98,
    Sigprocmask = 135,
    Getpid = 172,
    Gettid = 178,
    Brk = 214,
    Munmap = 215,
    Mremap = 216,
    Mmap = 222,
    Mprotect = 226,
    Munlock = 229,
    Munlockall = 231,
    Madvise = 233,
    Seccomp = 277,
    Mlock2 = 284,
}

/// # Safety
/// The call must be sound with these arguments.
#[inline(always)]
pub unsafe fn raw_syscall(call: Syscall, args: [u64; 6]) -> u64 {
    let result: u64;
    // SAFETY: the kernel changes only x0, and the caller answers for the rest.
    unsafe {
        asm!(
            "svc #0",
            in("x8") call as u64,
            inlateout("x0") args[0] => result,
            in("x1") args[1],
            in("x2") args[2],
            in("x3") args[3],
            in("x4") args[4],
            in("x5") args[5],
            options(nostack),
        );
    }
    result
}

/// The assembly that loads the address of a symbol into operand 0.
macro_rules! load_address {
    ($name:literal) => {
        concat!("adrp {0}, :got:", $name, "\nldr {0}, [{0}, :got_lo12:", $name, "]")
    };
}
pub(crate) use load_address;

/// The address at which the thread's control block ends, which no other live thread has.
#[inline(always)]
pub fn thread_pointer() -> u64 {
    let pointer: u64;
    // SAFETY: any code may read this register.
    unsafe { asm!("mrs {0}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem)) };
    pointer
}

/// The offset from the thread pointer that the loader chose for our state.
#[inline(always)]
pub fn thread_state_offset() -> u64 {
    let offset: u64;
    // SAFETY: this reads our own table of addresses, which the loader has filled in.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:profpipe_thread",
            "ldr {0}, [{0}, :gottprel_lo12:profpipe_thread]",
            out(reg) offset,
            options(nostack, pure, nomem),
        );
    }
    offset
}

/// A number that changes quickly.
pub fn clock() -> u64 {
    let ticks: u64;
    // SAFETY: Linux lets any code read this counter.
    unsafe { asm!("mrs {0}, cntvct_el0", out(reg) ticks, options(nostack, nomem)) };
    ticks
}

/// A return address without the signature of pointer authentication.
#[inline(always)]
pub fn unsigned(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only x30, and does nothing on an older processor.
    unsafe { asm!("hint #7", inout("x30") return_address, options(nomem, nostack, pure)) };
    return_address
}

/// Makes the processor see code that has just been written, which its caches do not do by themselves.
///
/// # Safety
/// The code must be mapped.
pub unsafe fn publish_code(code: core::ops::Range<u64>) {
    const SMALLEST_LINE_BYTES: u64 = 16;
    let first = code.start - code.start % SMALLEST_LINE_BYTES;
    for line in (first..code.end).step_by(SMALLEST_LINE_BYTES as usize) {
        // SAFETY: these only clean the caches for memory that is mapped.
        unsafe { asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", in(reg) line, options(nostack)) };
    }
    // SAFETY: these only wait.
    unsafe { asm!("dsb ish", "isb", options(nostack)) };
}

/// A compare-and-swap of 16 bytes, which stable Rust has only through another library.
pub fn replace_if_unchanged(place: &AtPeak, old: Saved, new: Saved) {
    // SAFETY: it is 16 bytes of atomics, aligned to 16.
    unsafe {
        asm!(
            "2: ldaxp {low}, {high}, [{place}]",
            "cmp {low}, {old_low}",
            "ccmp {high}, {old_high}, #0, eq",
            "b.ne 3f",
            // The store fails if anything has disturbed the place since the load.
            "stlxp {low:w}, {new_low}, {new_high}, [{place}]",
            "cbnz {low:w}, 2b",
            "3: clrex",
            place = in(reg) place,
            old_low = in(reg) old.0 as u64,
            old_high = in(reg) (old.0 >> u64::BITS) as u64,
            new_low = in(reg) new.0 as u64,
            new_high = in(reg) (new.0 >> u64::BITS) as u64,
            low = out(reg) _,
            high = out(reg) _,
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
            "adrp x16, {original}",
            "ldr x16, [x16, :lo12:{original}]",
            "cbz x16, 2f",
            // or if the size, in x0, is 0, which must count as one byte,
            "cbz x0, 2f",
            // (from here on, x9 + x10 is the address of this thread's `bytes_until_sample`)
            "mrs x9, tpidr_el0",
            "adrp x10, :gottprel:profpipe_thread",
            "ldr x10, [x10, :gottprel_lo12:profpipe_thread]",
            // or if the countdown ends in this block. Without sampling it is always 0.
            "ldr x11, [x9, x10]",
            "subs x11, x11, x0",
            "b.ls 2f",
            // Otherwise count down, and let the original return to our caller.
            "str x11, [x9, x10]",
            "br x16",
        ])
    };
    ($function:path, $handler:path, passing_on($original:path)) => {
        entry_point!($function, $handler, $original, [
            "adrp x16, {original}",
            "ldr x16, [x16, :lo12:{original}]",
            "cbz x16, 2f",
            "br x16",
        ])
    };
    ($function:path, $handler:path $(, $original:path, [$($fast:literal,)*])?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            $($($fast,)*)?
            "2:",
            // Make the EntryFrame.
            "stp x29, x30, [sp, #-16]!",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset x29, -16",
            ".cfi_offset x30, -8",
            // The caller's arguments stay in their registers. Add a fifth and a sixth.
            "adrp x4, {function}",
            "add x4, x4, :lo12:{function}",
            "mov x5, sp",
            "bl {handler}",
            // Return the handler's result, which is in x0.
            "ldp x29, x30, [sp], #16",
            ".cfi_def_cfa_offset 0",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "ret",
            ".cfi_endproc",
            $(original = sym $original,)?
            function = sym $function,
            handler = sym $handler,
        )
    };
}
pub(crate) use entry_point;
