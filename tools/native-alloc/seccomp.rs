//! Answers `CheckFilter`: runs a seccomp filter on the system calls that the library makes.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
    BPF_MEM, BPF_MEMWORDS, BPF_RET, BPF_RSH, BPF_ST, BPF_X, c_int, c_long,
};
use profpipe_process::proc::{Memory, WORD_BYTES};

use super::machine::AUDIT_ARCH;

/// Whether the library can go on if a call fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Success,
    Survival,
}

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE_ZEROS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Each call, with those of its arguments that a filter may look at.
const CALLS: &[(c_long, &[c_int], Need)] = &[
    (libc::SYS_futex, &[0, libc::FUTEX_WAIT], Need::Success),
    (libc::SYS_futex, &[0, libc::FUTEX_WAKE], Need::Success),
    (libc::SYS_gettid, &[], Need::Success),
    (libc::SYS_getpid, &[], Need::Success),
    (libc::SYS_rt_sigprocmask, &[-1], Need::Success),
    (libc::SYS_mmap, &[0, 4096, READ_WRITE, PRIVATE_ZEROS, -1], Need::Success),
    (libc::SYS_mremap, &[0, 4096, 4096, libc::MREMAP_MAYMOVE], Need::Success),
    (libc::SYS_madvise, &[0, 0, libc::MADV_WIPEONFORK], Need::Success),
    (libc::SYS_madvise, &[0, 0, libc::MADV_RANDOM], Need::Success),
    (libc::SYS_madvise, &[0, 0, libc::MADV_NOHUGEPAGE], Need::Survival),
    (libc::SYS_madvise, &[0, 0, libc::MADV_DONTDUMP], Need::Survival),
    (libc::SYS_munmap, &[], Need::Survival),
    (libc::SYS_munlock, &[], Need::Survival),
    (libc::SYS_faccessat, &[libc::AT_FDCWD], Need::Survival),
    (libc::SYS_mprotect, &[0, 0, READ_WRITE | libc::PROT_EXEC], Need::Survival),
];

/// What a filter decides for `data`, which is the kernel's `seccomp_data` in halves of words. It is
/// `None` for a filter with an instruction that no common compiler of filters writes.
fn decide(filter: &[u64], data: &[u32; 16]) -> Option<u32> {
    let (mut next, mut a, mut memory) = (0, 0, [0; BPF_MEMWORDS as usize]);
    loop {
        let word = *filter.get(next)?;
        let (code, k) = (u32::from(word as u16), (word >> 32) as u32);
        let skip = |is_true: bool| usize::from((word >> if is_true { 16 } else { 24 }) as u8);
        next += 1;
        match (code & 7, code & !7) {
            (BPF_LD, BPF_ABS) => a = *data.get(k as usize / 4)?,
            (BPF_LD, BPF_MEM) => a = *memory.get(k as usize)?,
            (BPF_ST, 0) => *memory.get_mut(k as usize)? = a,
            (BPF_ALU, BPF_AND) => a &= k,
            (BPF_ALU, BPF_RSH) => a = a.checked_shr(k)?,
            (BPF_JMP, BPF_JA) => next += k as usize,
            (BPF_JMP, BPF_JEQ) => next += skip(a == k),
            (BPF_JMP, BPF_JGT) => next += skip(a > k),
            (BPF_JMP, BPF_JGE) => next += skip(a >= k),
            (BPF_JMP, BPF_JSET) => next += skip(a & k != 0),
            (BPF_RET, BPF_A) => return Some(a),
            (BPF_RET, source) if source != BPF_X => return Some(k),
            _ => return None,
        }
    }
}

/// Whether the library can work under the `sock_fprog` at `address`.
pub fn allows_library(memory: &Memory, address: u64) -> bool {
    let &[len, start] = &memory.words(address..address.saturating_add(2 * WORD_BYTES))[..] else {
        return false;
    };
    let filter = memory.words(start..start.saturating_add(u64::from(len as u16) * WORD_BYTES));
    CALLS.iter().all(|&(number, arguments, need)| {
        let mut data = [0; 16];
        (data[0], data[1]) = (number as u32, AUDIT_ARCH);
        for (halves, &argument) in data[4..].chunks_mut(2).zip(arguments) {
            halves.copy_from_slice(&[argument, argument >> 31].map(c_int::cast_unsigned));
        }
        match decide(&filter, &data).map(|it| it & libc::SECCOMP_RET_ACTION_FULL) {
            Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => true,
            Some(libc::SECCOMP_RET_ERRNO) => need == Need::Survival,
            _ => false,
        }
    })
}
