//! The processors whose stacks can be unwound. What differs between them is in `x86_64` and `aarch64`.

use object::{Architecture, Object};

use super::{Cfa, FramePointer, Register, Rule, aarch64, x86_64};
use crate::Binary;

/// A processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    /// A call pushes the return address.
    X86_64,
    /// A call leaves the return address in a register, which the function may then save.
    Aarch64,
}

/// A call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Its target is this many bytes from its end.
    Direct(i64),
    /// It goes through a register or through memory.
    Indirect,
}

impl Machine {
    /// The one that this program runs on, if it is one of them.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub(super) fn of(binary: &Binary) -> Option<Self> {
        match binary.parsed().architecture() {
            Architecture::X86_64 => Some(Self::X86_64),
            Architecture::Aarch64 => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The register with this DWARF number, if frames can depend on it.
    #[inline]
    pub fn register(self, number: u16) -> Option<Register> {
        match self {
            Self::X86_64 => x86_64::register(number),
            Self::Aarch64 => aarch64::register(number),
        }
    }

    /// Whether a walk along frame pointers would find the caller of a function with this rule.
    pub(super) fn frame_pointer(self, rule: &Rule) -> FramePointer {
        match (self, rule.cfa) {
            (Self::Aarch64, _) => aarch64::frame_pointer(rule),
            (Self::X86_64, Cfa::Offset(Register::SP, ..=16)) => FramePointer::NoFrame,
            (Self::X86_64, Cfa::Offset(Register::SP, _)) => FramePointer::Omitted,
            (Self::X86_64, _) => FramePointer::Kept,
        }
    }

    /// The rule of a function of Go's that has lowered the stack pointer by `size`.
    pub(super) fn go_rule(self, size: i32) -> Rule {
        match (self, size) {
            (Self::X86_64, 0) => Rule::with_frame_size(0),
            (Self::X86_64, _) => Rule::with_frame_size(size).saving_frame_pointer(),
            (Self::Aarch64, _) => aarch64::go_rule(size),
        }
    }

    /// The call that ends at `address` in `binary`, if the instruction there is one.
    pub(super) fn call_before(self, binary: &Binary, address: u64) -> Option<Call> {
        let before = |len: usize| binary.bytes_at(address.checked_sub(len as u64)?);
        match self {
            Self::X86_64 => x86_64::call_at_end(before(x86_64::LONGEST_CALL)?.first_chunk()?),
            Self::Aarch64 => aarch64::call(before(aarch64::INSTRUCTION_BYTES)?),
        }
    }

    /// Whether `code` is a PLT stub, which jumps on to a function in another object.
    pub(super) fn is_stub(self, code: &[u8]) -> bool {
        match self {
            Self::X86_64 => x86_64::is_stub(code),
            Self::Aarch64 => aarch64::is_stub(code),
        }
    }

    /// The addresses that a saved return address may stand for, the likeliest first. With pointer
    /// authentication, it has a signature in the bits that the kernel does not use for addresses.
    #[inline]
    pub fn unsigned(self, return_address: u64) -> impl Iterator<Item = u64> {
        let widths: &[u32] = match self {
            Self::X86_64 => &[u64::BITS],
            Self::Aarch64 => &aarch64::ADDRESS_BITS,
        };
        widths.iter().map(move |bits| return_address & u64::MAX >> (u64::BITS - bits))
    }
}
