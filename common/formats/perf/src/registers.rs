//! How perf numbers the registers of each processor.

use profpipe_symbols::unwind::{Machine, Register, Registers};

use crate::sample::StackCopy;

/// The DWARF number of each x86-64 register, in perf's order: `ax bx cx dx si di bp sp ip`, seven
/// that no frame depends on, and `r8` to `r15`. On aarch64, perf has DWARF's numbers.
const X86_64_NUMBERS: [u16; 24] = {
    const NONE: u16 = u16::MAX;
    [
        0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8, 9, 10, 11, 12, 13,
        14, 15,
    ]
};

/// The bits of all the registers that frames can depend on.
pub const fn all(machine: Machine) -> u64 {
    match machine {
        Machine::X86_64 => 0xff_01ff,
        Machine::Aarch64 => (1 << 33) - 1,
    }
}

/// The bits of the stack pointer and the instruction pointer, which come in that order.
pub const fn sp_and_ip(machine: Machine) -> u64 {
    match machine {
        Machine::X86_64 => 0b11 << 7,
        Machine::Aarch64 => 0b11 << 31,
    }
}

/// The bits of those two and of the frame pointer, and on aarch64 of the link register.
pub const fn of_frame(machine: Machine) -> u64 {
    match machine {
        Machine::X86_64 => 0b111 << 6,
        Machine::Aarch64 => 0b1111 << 29,
    }
}

impl StackCopy<'_> {
    /// The processor that it is from, if that can be unwound. A recording need not name its `arch`.
    pub(crate) fn machine(&self, arch: &str) -> Option<Machine> {
        let of_aarch64 = sp_and_ip(Machine::Aarch64);
        match arch {
            _ if !self.is_64_bit => None,
            "" if self.mask & of_aarch64 == of_aarch64 => Some(Machine::Aarch64),
            "aarch64" | "arm64" => Some(Machine::Aarch64),
            "x86_64" | "" => Some(Machine::X86_64),
            _ => None,
        }
    }

    /// Its registers, and whether the frame pointer is among them.
    pub(crate) fn unwind_registers(&self, machine: Machine) -> (Registers, bool) {
        let (mut registers, mut has_frame_pointer) = (Registers::default(), false);
        let bits = (0..u64::BITS as u16).filter(|bit| self.mask >> bit & 1 == 1);
        for (bit, value) in bits.zip(self.registers.words()) {
            let number = match machine {
                Machine::X86_64 => X86_64_NUMBERS.get(usize::from(bit)).copied(),
                Machine::Aarch64 => Some(bit),
            };
            if let Some(register) = number.and_then(|number| machine.register(number)) {
                registers[register] = value;
                has_frame_pointer |= register == Register::FP;
            }
        }
        (registers, has_frame_pointer)
    }
}
