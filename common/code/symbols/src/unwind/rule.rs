//! The rule for one frame, and how it is applied.

use crate::Role;

/// A register that frames can depend on. [`Machine::register`](super::Machine::register) gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub(crate) u8);

impl Register {
    /// The link register of aarch64, in which a call leaves the return address.
    pub const LINK: Self = Self(0);
    /// The frame pointer.
    pub const FP: Self = Self(6);
    /// The stack pointer.
    pub const SP: Self = Self(7);
    /// The instruction pointer. In a rule, it stands for the return address.
    pub const IP: Self = Self(16);
    pub(crate) const COUNT: usize = 17;
}

/// The registers of one frame. One that is unknown is 0, which is the address of no stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers([u64; Register::COUNT]);

impl std::ops::Index<Register> for Registers {
    type Output = u64;

    #[inline]
    fn index(&self, register: Register) -> &u64 {
        &self.0[usize::from(register.0)]
    }
}

impl std::ops::IndexMut<Register> for Registers {
    #[inline]
    fn index_mut(&mut self, register: Register) -> &mut u64 {
        &mut self.0[usize::from(register.0)]
    }
}

/// How the canonical frame address is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// A register plus an offset.
    Offset(Register, i32),
    /// The word at a register plus the first offset, plus the second.
    Stored(Register, i32, i32),
}

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// At the CFA plus an offset.
    AtCfa(i32),
    /// At a register plus an offset.
    AtRegister(Register, i32),
    /// In another register.
    InRegister(Register),
}

/// Whether a walk along frame pointers would find a function's caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FramePointer {
    /// It would.
    Kept,
    /// The function has a frame, and no frame pointer to it.
    Omitted,
    /// The function has no frame here, as at its first instruction.
    NoFrame,
}

/// How to get from a frame to its caller's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// How the CFA is computed.
    pub cfa: Cfa,
    /// Where the return address is. `None` marks the first function of a thread.
    pub return_address: Option<Saved>,
    /// The other registers that the function has saved.
    pub saved: smallvec::SmallVec<[(Register, Saved); Register::COUNT]>,
    /// What the caller's address is: below a signal handler, it is no return address.
    pub caller: Role,
    /// Whether the function keeps a frame pointer here.
    pub frame_pointer: FramePointer,
}

/// What came of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// The registers are now the caller's.
    Caller(Role),
    /// There is no caller: the stack is whole.
    Outermost,
    /// The rule needs a word at this address, which is not at hand.
    Unreadable(u64),
    /// The result makes no sense.
    Lost,
}

const WORD: i32 = 8;

impl Rule {
    /// The rule of a function that keeps `size` bytes under its return address.
    pub fn with_frame_size(size: i32) -> Self {
        Self {
            cfa: Cfa::Offset(Register::SP, size.saturating_add(WORD)),
            return_address: Some(Saved::AtCfa(-WORD)),
            saved: smallvec::SmallVec::new(),
            caller: Role::Return,
            frame_pointer: FramePointer::NoFrame,
        }
    }

    /// The rule of a frame pointer right under the return address, which is how JIT compilers make
    /// frames. On aarch64 other code may keep locals above the two, and then the CFA comes out too
    /// low; see [`mend_stack_pointer`](Self::mend_stack_pointer).
    pub fn by_frame_pointer() -> Self {
        Self { cfa: Cfa::Offset(Register::FP, 2 * WORD), ..Self::with_frame_size(0) }
            .saving_frame_pointer()
    }

    /// The same rule, with the caller's frame pointer right under the return address.
    pub(crate) fn saving_frame_pointer(mut self) -> Self {
        self.frame_pointer = FramePointer::Kept;
        self.saved.push((Register::FP, Saved::AtCfa(-2 * WORD)));
        self
    }

    /// Where the caller's value of `register` is, if the function has moved it.
    pub fn saved(&self, register: Register) -> Option<Saved> {
        self.saved.iter().find(|(saved, _)| *saved == register).map(|&(_, place)| place)
    }

    /// Works out the stack pointer of this rule's frame from its frame pointer, if it keeps one.
    pub fn mend_stack_pointer(&self, registers: &mut Registers) {
        if let (FramePointer::Kept, Cfa::Offset(Register::SP, size), Some(Saved::AtCfa(saved))) =
            (self.frame_pointer, self.cfa, self.saved(Register::FP))
        {
            let above_sp = i64::from(size) + i64::from(saved);
            registers[Register::SP] =
                registers[Register::FP].wrapping_sub(above_sp.cast_unsigned());
        }
    }

    /// Turns `registers` into the caller's. `read` gives the word at an address of the stack.
    #[inline]
    pub fn step(&self, registers: &mut Registers, read: impl Fn(u64) -> Option<u64>) -> Step {
        let Some(return_address) = self.return_address else { return Step::Outermost };
        let before = *registers;
        let load = |base: u64, offset: i32| {
            let address = base.wrapping_add_signed(offset.into());
            read(address).ok_or(address)
        };
        let cfa = match self.cfa {
            Cfa::Offset(base, offset) => before[base].wrapping_add_signed(offset.into()),
            Cfa::Stored(base, offset, more) => match load(before[base], offset) {
                Ok(stored) => stored.wrapping_add_signed(more.into()),
                Err(address) => return Step::Unreadable(address),
            },
        };
        let restore = |place: Saved| match place {
            Saved::AtCfa(offset) => load(cfa, offset),
            Saved::AtRegister(base, offset) => load(before[base], offset),
            Saved::InRegister(other) => Ok(before[other]),
        };
        let caller = match restore(return_address) {
            Ok(0) if matches!(return_address, Saved::InRegister(_)) => return Step::Lost,
            Ok(0) => return Step::Outermost,
            Ok(caller) => caller,
            Err(address) => return Step::Unreadable(address),
        };
        // A stack grows down, so callers are higher up, except across a signal's own stack.
        let is_stuck = cfa == before[Register::SP] && caller == before[Register::IP];
        if is_stuck || (cfa < before[Register::SP] && self.caller == Role::Return) {
            return Step::Lost;
        }
        // The call has overwritten it. On x86-64 this is rax, which a call does not preserve either.
        registers[Register::LINK] = 0;
        for &(register, place) in &self.saved {
            // In an epilogue, the tables still name a slot that has been popped into its register.
            // That slot is under the stack pointer, where nothing can be read.
            if let Ok(value) = restore(place) {
                registers[register] = value;
            }
        }
        (registers[Register::SP], registers[Register::IP]) = (cfa, caller);
        Step::Caller(self.caller)
    }
}

#[cfg(test)]
mod tests {
    use super::{Cfa, Register, Registers, Role, Rule, Step};

    #[test]
    fn each_rule_finds_the_caller_in_a_small_stack() {
        let stack = [0x1028, 0x1020, 0x2000, 0x4242, 0];
        let read = |address: u64| stack.get(address.checked_sub(0x1000)? as usize / 8).copied();
        let sized = Rule::with_frame_size;
        let caller = Step::Caller(Role::Return);
        for (rule, step, after) in [
            (sized(24), caller, [0x4242, 0x1020, 0x1010]),
            (Rule::by_frame_pointer(), caller, [0x4242, 0x1020, 0x2000]),
            (
                Rule { cfa: Cfa::Stored(Register::FP, -8, 0), ..sized(0) },
                caller,
                [0x4242, 0x1020, 0x1010],
            ),
            (sized(32), Step::Outermost, [1, 0x1000, 0x1010]),
            (sized(40), Step::Unreadable(0x1028), [1, 0x1000, 0x1010]),
        ] {
            let mut registers = Registers::default();
            registers[Register::IP] = 1;
            (registers[Register::SP], registers[Register::FP]) = (0x1000, 0x1010);
            assert_eq!(rule.step(&mut registers, read), step, "{rule:?}");
            assert_eq!([Register::IP, Register::SP, Register::FP].map(|it| registers[it]), after);
        }
    }
}
