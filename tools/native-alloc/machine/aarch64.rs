//! What the recorder must know of aarch64: the code of stubs, and where a thread has its state.
//!
//! A jump covers one instruction. A stub may use x16 and x17, which the linker's own stubs change too.

use profpipe_preload::shared::ORIGINAL_OFFSET;
use profpipe_preload::shared::machine::{JUMP_BYTES, jump};

use super::hooks::EntryPoint;

/// Zeros pad stubs. They trap if they are ever run.
pub const PADDING: u8 = 0;
/// A jump reaches 128 MiB. Each one is checked, so this only rules out what is hopeless.
pub const MAX_STUB_DISTANCE: u64 = 1 << 27;
/// Linux keeps nothing below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 0;
/// The place of the stack pointer among the general registers.
pub const STACK_POINTER: usize = 31;
/// The set of registers that has the thread pointer (`NT_ARM_TLS`), and its place there.
pub const THREAD_POINTER: (libc::c_int, usize) = (0x401, 0);
/// What a seccomp filter is told of the processor.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// The words of v0 to v31 in their set.
pub const VECTOR_WORDS: std::ops::Range<usize> = 0..64;

const LINK_REGISTER: u32 = 30;
/// `ldr xN, .+8`, without its register.
const LOAD_FROM_TWO_ON: u32 = 0x5800_0040;

/// Whether these words at `address` are in glibc's control block of a thread. They are the head of its
/// empty list of robust mutexes, which points to itself, and the offset of the lock in such a mutex.
pub fn is_control_block(address: u64, words: &[u64; 3]) -> bool {
    words[0] == address && words[1].cast_signed() == -32
}

/// The `len` bits of `word` from bit `low` up, as a signed number.
fn signed_field(word: u32, low: u32, len: u32) -> i64 {
    ((word << (u32::BITS - low - len)).cast_signed() >> (u32::BITS - len)).into()
}

/// Whether a branch of the function goes back to its first instruction. Such a loop would enter the
/// hook again at each turn.
fn loops_to_start(function: &[u8]) -> bool {
    (0_i64..).zip(function.as_chunks().0).any(|(index, &bytes)| {
        let word = u32::from_le_bytes(bytes);
        let distance = match word >> 24 {
            0x14..=0x17 => signed_field(word, 0, 26),
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => signed_field(word, 5, 19),
            0x36 | 0x37 | 0xb6 | 0xb7 => signed_field(word, 5, 14),
            _ => return false,
        };
        distance == -index
    })
}

/// Code at `at` that puts `value` into a register, and jumps to `next`.
fn set_and_jump(at: u64, register: u32, value: u64, next: u64) -> Option<Vec<u8>> {
    let load = (LOAD_FROM_TWO_ON | register).to_le_bytes();
    Some([&load[..], &jump(at + JUMP_BYTES, next)?, &value.to_le_bytes()].concat())
}

/// Rewrites the instruction at `from` so that it runs at `to`, and adds a jump back. Returns `None` if
/// the entry point cannot be patched safely.
pub fn relocate(code: &[u8], entry: &EntryPoint, from: u64, to: u64) -> Option<Vec<u8>> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let (resume_at, register) = (from + JUMP_BYTES, word & 0x1f);
    let target = |low: u32, len: u32| from.wrapping_add_signed(signed_field(word, low, len) * 4);
    // A conditional branch is made to skip the jump back, and to land on a jump to its target.
    let conditional = |len: u32| {
        let skipping = word & !(((1 << len) - 1) << 5) | 2 << 5;
        let [back, taken] = [jump(to + 4, resume_at)?, jump(to + 8, target(5, len))?];
        Some([skipping.to_le_bytes(), back, taken].concat())
    };
    let offset = signed_field(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
    match word >> 24 {
        _ if entry.bytes_to_next_function < JUMP_BYTES || (1..JUMP_BYTES).contains(&entry.size) => {
            None
        }
        _ if loops_to_start(&code[..code.len().min(entry.size as usize)]) => None,
        // b
        0x14..=0x17 => Some(jump(to, target(0, 26))?.to_vec()),
        // bl returns straight to the function, since a stub has no unwind tables for an exception.
        0x94..=0x97 => set_and_jump(to, LINK_REGISTER, resume_at, target(0, 26)),
        // b.cond, cbz and cbnz, and then tbz and tbnz
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => conditional(19),
        0x36 | 0x37 | 0xb6 | 0xb7 => conditional(14),
        // adr and adrp
        top if top & 0x9f == 0x10 => {
            set_and_jump(to, register, from.wrapping_add_signed(offset), resume_at)
        }
        top if top & 0x9f == 0x90 => {
            set_and_jump(to, register, (from & !0xfff).wrapping_add_signed(offset << 12), resume_at)
        }
        // A load of a constant that lies beside the code
        top if top & 0x3b == 0x18 => None,
        _ => Some([word.to_le_bytes(), jump(to + JUMP_BYTES, resume_at)?].concat()),
    }
}

/// The part of the stub at `address` that comes before the moved instruction.
pub fn stub_header(address: u64, trampoline: u64, entry: &EntryPoint) -> Vec<u8> {
    let mut stub = Vec::new();
    stub.extend(0x1000_00d1_u32.to_le_bytes()); //  0: adr x17, .+24, the Hook
    stub.extend(0x5800_0070_u32.to_le_bytes()); //  4: ldr x16, .+12, the word at 16
    stub.extend(0xd61f_0200_u32.to_le_bytes()); //  8: br x16
    stub.extend([PADDING; 4]); // 12: padding
    stub.extend(trampoline.to_le_bytes()); // 16: the address of the trampoline
    stub.extend((entry.signature as u64).to_le_bytes()); // 24: Hook::signature
    stub.extend((address + ORIGINAL_OFFSET).to_le_bytes()); // 32: Hook::original
    stub.extend(entry.param.to_le_bytes()); // 40: Hook::param
    stub.resize(ORIGINAL_OFFSET as usize, PADDING);
    stub
}
