//! What is particular to aarch64. A call leaves the return address in `x30`, the link register. A
//! function that makes calls saves it, usually beside the caller's `x29` in a *frame record*:
//!
//! ```text
//!   CFA       ->  the caller's stack
//!                 locals                     GCC puts the record under them, and Clang above
//!   x29 + 8       the return address
//!   x29       ->  the caller's x29
//! ```

use super::machine::Call;
use super::{Cfa, FramePointer, Register, Rule, Saved};
use crate::Role;

pub const INSTRUCTION_BYTES: usize = 4;
/// The widths of a user address that kernels are built with.
pub const ADDRESS_BITS: [u32; 4] = [48, 47, 42, 39];
const WORD: i32 = 8;

/// The DWARF numbers of the registers that frames depend on, in the order of [`Register`]: those
/// that a call preserves, and those that hold the CFA or the return address in a few functions.
/// The program counter has the number 32.
const NUMBERS: [u16; Register::COUNT] =
    [30, 19, 20, 21, 22, 23, 29, 31, 24, 25, 26, 27, 28, 9, 12, 15, 32];

pub fn register(number: u16) -> Option<Register> {
    NUMBERS.iter().position(|&known| known == number).map(|index| Register(index as u8))
}

fn instruction(code: &[u8], index: usize) -> Option<u32> {
    code.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

pub fn frame_pointer(rule: &Rule) -> FramePointer {
    match (rule.return_address, rule.saved(Register::FP)) {
        (Some(Saved::InRegister(_)), _) => FramePointer::NoFrame,
        (Some(Saved::AtCfa(link)), Some(Saved::AtCfa(frame)))
            if link.wrapping_sub(frame) == WORD =>
        {
            FramePointer::Kept
        }
        _ => FramePointer::Omitted,
    }
}

/// Go keeps the return address at the stack pointer, and the caller's frame pointer under that.
pub fn go_rule(size: i32) -> Rule {
    let mut rule = Rule { cfa: Cfa::Offset(Register::SP, size), ..Rule::with_frame_size(0) };
    rule.return_address = Some(Saved::InRegister(Register::LINK));
    if size > 0 {
        (rule.return_address, rule.frame_pointer) = (Some(Saved::AtCfa(-size)), FramePointer::Kept);
        rule.saved.push((Register::FP, Saved::AtCfa((-size).saturating_sub(WORD))));
    }
    rule
}

/// The rule of the code that a signal handler returns to, if `code` is that. It has no tables.
pub fn signal_rule(code: &[u8]) -> Option<Rule> {
    /// `mov x8, #139` and `svc #0`, the system call `rt_sigreturn`.
    const SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
    /// From the stack pointer, past `siginfo_t` and the head of `ucontext_t`, to the saved `x0`.
    const SAVED_REGISTERS: i32 = 128 + 184;
    let place = |number: u16| SAVED_REGISTERS + WORD * i32::from(number);
    let saved = |number: u16| Saved::AtRegister(Register::SP, place(number));
    let general = NUMBERS.into_iter().filter(|&number| number < 31);
    ([instruction(code, 0)?, instruction(code, 1)?] == SIGRETURN).then(|| Rule {
        cfa: Cfa::Stored(Register::SP, place(31), 0),
        return_address: Some(saved(32)),
        saved: general.filter_map(|number| Some((register(number)?, saved(number)))).collect(),
        caller: Role::Sampled,
        frame_pointer: FramePointer::Kept,
    })
}

/// The call that `code` begins with: `bl`, or `blr` with or without authentication.
pub fn call(code: &[u8]) -> Option<Call> {
    let word = instruction(code, 0)?;
    if word >> 26 == 0b10_0101 {
        let instructions = i64::from((word << 6).cast_signed() >> 6);
        return Some(Call::Direct((instructions - 1) * INSTRUCTION_BYTES as i64));
    }
    (word & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
}

/// A stub begins with `adrp x16`, after a `bti c` if it has one.
pub fn is_stub(code: &[u8]) -> bool {
    const BTI_C: u32 = 0xd503_245f;
    let first = instruction(code, usize::from(instruction(code, 0) == Some(BTI_C)));
    first.is_some_and(|word| word & 0x9f00_001f == 0x9000_0010)
}

#[cfg(test)]
mod tests {
    use super::{Call, Register, call, register};

    #[test]
    fn registers_and_calls_are_as_the_assembler_has_them() {
        let named = [Register::FP, Register::LINK, Register::SP, Register::IP].map(Some);
        assert_eq!([29, 30, 31, 32].map(register), named);
        for (word, expected) in [
            (0x9400_0004_u32, Some(Call::Direct(12))), // bl .+16
            (0x97ff_ffff, Some(Call::Direct(-8))),     // bl .-4
            (0xd63f_0020, Some(Call::Indirect)),       // blr x1
            (0xd61f_0020, None),                       // br x1
        ] {
            assert_eq!(call(&word.to_le_bytes()), expected, "{word:x}");
        }
    }
}
