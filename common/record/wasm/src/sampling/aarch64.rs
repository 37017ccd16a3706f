//! What the sampler must know of aarch64.

use profpipe_symbols::unwind::{Machine, Register, Registers};

/// `svc #0`.
pub const SYSTEM_CALL: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

pub fn registers_of(context: &libc::ucontext_t) -> Registers {
    let (mut registers, saved) = (Registers::default(), &context.uc_mcontext);
    for (number, &value) in (0..).zip(saved.regs.iter().chain([&saved.sp, &saved.pc])) {
        if let Some(register) = Machine::Aarch64.register(number) {
            registers[register] = value;
        }
    }
    registers
}

/// A return address without the signature of pointer authentication.
pub fn unsigned(mut return_address: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only x30, and does nothing on an older processor.
    unsafe {
        std::arch::asm!("hint #7", inout("x30") return_address, options(nomem, nostack, pure));
    }
    return_address
}

/// The return address of a function that is in its prologue or epilogue, and so has no frame. `at`
/// is the offset in `text` of the next instruction.
pub fn return_address_without_frame(
    text: &[u8],
    at: usize,
    registers: &Registers,
    _: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    /// `stp x29, x30, [sp, #-16]!` and `mov x29, sp`.
    const ENTER: [u32; 2] = [0xa9bf_7bfd, 0x9100_03fd];
    /// `ldp x29, x30, [sp], #16`.
    const LEAVE: u32 = 0xa8c1_7bfd;
    // Signing, authenticating and marking a branch's target are all hints.
    let is_hint = |word: &u32| word & 0xffff_f01f == 0xd503_201f;
    let adds_to_sp = |word: &u32| word & 0xff80_03ff == 0x9100_03ff;

    let (before, next) = text.split_at(at);
    let word = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    let next = next.as_chunks().0.iter().map(word).find(|word| !is_hint(word));
    let mut before = before.as_chunks().0.iter().rev().map(word);
    let has_left = before.find(|word| !is_hint(word) && !adds_to_sp(word)) == Some(LEAVE);
    (has_left || next.is_some_and(|word| ENTER.contains(&word))).then(|| registers[Register::LINK])
}
