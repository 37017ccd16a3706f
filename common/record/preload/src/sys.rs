//! System calls without the C library, which may not be initialized yet, and whose `errno` belongs
//! to the program.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

pub(crate) use crate::machine::Syscall;

/// The smallest page that either processor has.
pub const PAGE_BYTES: u64 = 4096;
pub const AT_FDCWD: u64 = -100_i64 as u64;
pub const O_RDWR: u64 = 2;

const PROT_READ: u64 = 1;
const PROT_WRITE: u64 = 2;
const PROT_EXEC: u64 = 4;
pub const PROT_READ_WRITE: u64 = PROT_READ | PROT_WRITE;
pub const PROT_READ_EXEC: u64 = PROT_READ | PROT_EXEC;

pub const PROT_ALL: u64 = PROT_READ | PROT_WRITE | PROT_EXEC;

pub const MAP_SHARED: u64 = 0x1;
const MAP_PRIVATE: u64 = 0x2;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_NORESERVE: u64 = 0x4000;
pub const MAP_FIXED_NOREPLACE: u64 = 0x10_0000;
/// Fresh memory that costs nothing until it is touched.
pub const MAP_PRIVATE_ZEROS: u64 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
/// The descriptor -1, for an anonymous mapping.
pub const NO_FILE: u64 = u64::MAX;

pub const LARGEST_PAGE_BYTES: u64 = 64 << 10;
pub const MADV_RANDOM: u64 = 1;
const MADV_NOHUGEPAGE: u64 = 15;
pub const MADV_DONTDUMP: u64 = 16;
const MADV_WIPEONFORK: u64 = 18;

const FUTEX_WAIT: u64 = 0;
const FUTEX_WAKE: u64 = 1;

pub type Errno = u64;
pub const ENOEXEC: Errno = 8;
pub const EEXIST: Errno = 17;
pub const EINVAL: Errno = 22;
const ENOSYS: Errno = 38;
const MAX_ERRNO: Errno = 4095;

static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// Makes all our later system calls fail without reaching the kernel.
pub fn mute() {
    IS_MUTED.store(true, Relaxed);
}

pub fn is_muted() -> bool {
    IS_MUTED.load(Relaxed)
}

/// Makes a system call. Arguments that are left out are 0.
///
/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn syscall<const N: usize>(call: Syscall, args: [u64; N]) -> Result<u64, Errno> {
    if is_muted() {
        return Err(ENOSYS);
    }
    let args = core::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    // SAFETY: the caller answers for it.
    let result = unsafe { crate::machine::raw_syscall(call, args) };
    // The kernel returns an error as its negated number.
    match result.wrapping_neg() {
        errno @ 1..=MAX_ERRNO => Err(errno),
        _ => Ok(result),
    }
}

pub fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and no effect.
    unsafe { syscall(Syscall::Gettid, []) }.unwrap_or(0) as u32
}

pub fn process_id() -> u32 {
    // SAFETY: the call has no arguments and no effect.
    unsafe { syscall(Syscall::Getpid, []) }.unwrap_or(0) as u32
}

/// Whether the word at `address` can be read. The kernel reads a new signal mask before it looks at
/// what to do with it, so an invalid action fails with `EFAULT` if not, and with `EINVAL` if so.
#[cold]
pub fn is_readable(address: u64) -> bool {
    const INVALID_ACTION: u64 = u64::MAX;
    const MASK_BYTES: u64 = 8;
    // SAFETY: the call changes nothing, whether it fails or, for a null address, succeeds.
    let result = unsafe { syscall(Syscall::Sigprocmask, [INVALID_ACTION, address, 0, MASK_BYTES]) };
    result == Err(EINVAL)
}

/// Marks a mapping as one that the scan for leaks does not start from. The mark is advice that only
/// affects reading ahead. The kernel moves and removes it with the mapping, and shows it in `smaps`.
pub fn exclude_from_roots(address: u64, len: u64) {
    // SAFETY: this advice changes no contents.
    let _ = unsafe { syscall(Syscall::Madvise, [address, len, MADV_RANDOM]) };
}

/// Marks the whole pages of one of our large tables as no part of the program.
pub fn mark_as_ours<T>(table: &'static T) {
    let address = core::ptr::from_ref(table) as u64;
    let (start, end) =
        (address.next_multiple_of(LARGEST_PAGE_BYTES), address + size_of::<T>() as u64);
    let len = (end - end % LARGEST_PAGE_BYTES).saturating_sub(start);
    exclude_from_roots(start, len);
    // SAFETY: this advice changes no contents.
    let _ = unsafe { syscall(Syscall::Madvise, [start, len, MADV_DONTDUMP]) };
}

/// Maps zeros for our own use, which are zeros again in a forked child.
pub fn map_private(len: u64) -> Option<u64> {
    map_zeros(len, MADV_WIPEONFORK)
}

/// As [`map_private`], but a forked child gets a copy.
pub fn map_inherited(len: u64) -> Option<u64> {
    map_zeros(len, MADV_DONTDUMP)
}

/// The recorder knows our mappings by either `advice`.
fn map_zeros(len: u64, advice: u64) -> Option<u64> {
    const MREMAP_MAYMOVE: u64 = 1;
    // SAFETY: the mapping is new, and the other calls are about it alone.
    unsafe {
        // It starts small, since all that is mapped after `mlockall` is filled and locked at once.
        let args = [0, PAGE_BYTES, PROT_READ_WRITE, MAP_PRIVATE_ZEROS, NO_FILE];
        let page = syscall(Syscall::Mmap, args).ok()?;
        let _ = syscall(Syscall::Munlock, [page, PAGE_BYTES]);
        let grown = syscall(Syscall::Mremap, [page, PAGE_BYTES, len, MREMAP_MAYMOVE]);
        let address =
            grown.inspect_err(|_| _ = syscall(Syscall::Munmap, [page, PAGE_BYTES])).ok()?;
        let _ = syscall(Syscall::Madvise, [address, len, advice]);
        // It is used sparsely, so huge pages would waste memory.
        let _ = syscall(Syscall::Madvise, [address, len, MADV_NOHUGEPAGE]);
        exclude_from_roots(address, len);
        Some(address)
    }
}

/// The address of a symbol that not every C library has, or 0.
macro_rules! weak_symbol {
    ($name:literal) => {{
        let address: u64;
        // SAFETY: this reads our own table of addresses, which the loader has filled in.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                crate::machine::load_address!($name),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

/// Wakes the threads that wait on `word`, in any process.
pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel only looks the address up.
    let _ = unsafe { syscall(Syscall::Futex, [word.as_ptr() as u64, FUTEX_WAKE, i32::MAX as u64]) };
}

/// Sleeps while `word` is `value`, for 50 ms at most.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    const TIMEOUT_NANOS: u64 = 50_000_000;
    let timespec: [u64; 2] = [0, TIMEOUT_NANOS];
    let args = [word.as_ptr() as u64, FUTEX_WAIT, value.into(), timespec.as_ptr() as u64];
    // SAFETY: the kernel only reads the word and the timeout.
    let _ = unsafe { syscall(Syscall::Futex, args) };
}
