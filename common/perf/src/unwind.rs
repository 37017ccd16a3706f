//! Unwinds the copy of a stack that a sample has.

use profpipe_stream::limits;
use profpipe_symbols::Role;
use profpipe_symbols::unwind::{Cfa, FramePointer, Register, Registers, Rule, Step};

use crate::callee::Callee;
use crate::cursor::Cursor;
use crate::frames::{FrameId, Unwinding};
use crate::record::Mode;
use crate::sample::StackCopy;
use crate::walk::{Ending, KERNEL_MAX_FRAMES, Walk};

/// The DWARF number of each x86-64 register, in perf's order: `ax bx cx dx si di bp sp ip`, seven
/// that no frame depends on, and `r8` to `r15`.
const X86_64_REGISTERS: [u16; 24] = {
    const NONE: u16 = u16::MAX;
    [
        0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8, 9, 10, 11, 12, 13,
        14, 15,
    ]
};
/// An address that is further than this from the stack pointer is in another stack.
const MAX_STACK_BYTES: u64 = 1 << 30;
/// A frame pointer that was not recorded is looked for this far past the least that a frame takes.
const MAX_VARIABLE_FRAME_BYTES: u64 = 16 << 10;
const WORD: u64 = 8;
/// perf's number for `rbp`.
const PERF_BP: u32 = 6;

fn registers_of(copy: &StackCopy<'_>) -> Registers {
    let mut registers = Registers::default();
    let present = X86_64_REGISTERS.iter().enumerate().filter(|(bit, _)| copy.mask >> bit & 1 == 1);
    for ((_, &number), value) in present.zip(copy.registers.words()) {
        if let Some(register) = Register::numbered(number) {
            registers[register] = value;
        }
    }
    registers
}

impl Walk<'_> {
    /// Adds the user frames. `has_user_leaf` says whether the innermost is on the stack already, and
    /// `chain` has the return addresses that frame pointers led to, if they were recorded too.
    pub fn unwind(
        &mut self,
        copy: &StackCopy<'_>,
        has_user_leaf: bool,
        chain: Cursor<'_>,
    ) -> Ending {
        if !copy.is_64_bit || !["x86_64", ""].contains(&self.metadata.arch.as_str()) {
            return Ending::OtherArchitecture;
        }
        let mut registers = registers_of(copy);
        let mut knows_frame_pointer = copy.mask >> PERF_BP & 1 == 1;
        let bottom = registers[Register::SP];
        let read = |address: u64| {
            let rest = copy.stack.get(usize::try_from(address.checked_sub(bottom)?).ok()?..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        let mut frame = self.frame(Mode::User, registers[Register::IP]);
        if !has_user_leaf {
            self.stack.push(frame);
        }
        let (first, by_frame_pointer) = (self.stack.len(), Rule::by_frame_pointer());
        // Each frame takes at least a word, so a longer stack would be a loop.
        for _ in 0..limits::STACK_DEPTH.min(copy.stack.len() / WORD as usize + 1) {
            let unwinding = self.frames.unwinding(frame);
            let has_rule = matches!(unwinding, Unwinding::ByRule(_));
            let rule = match unwinding {
                Unwinding::ByRule(rule) => rule,
                Unwinding::ByFramePointer => &by_frame_pointer,
                Unwinding::Unknown => break,
            };
            if matches!(rule.cfa, Cfa::Offset(Register::FP, _)) && registers[Register::FP] == 0 {
                // The first frame of a thread clears the frame pointer.
                if knows_frame_pointer {
                    return Ending::Whole;
                }
                let Some(found) = self.find_frame_pointer(frame, registers[Register::SP], read)
                else {
                    break;
                };
                (registers[Register::FP], knows_frame_pointer) = (found, true);
                continue;
            }
            knows_frame_pointer |= rule.saved(Register::FP).is_some();
            let ending = match rule.step(&mut registers, read) {
                Step::Caller(role) => {
                    frame = self.push(Mode::User, role, registers[Register::IP]);
                    if self.frames.is_code(frame) {
                        continue;
                    }
                    self.stack.pop();
                    break;
                }
                Step::Outermost => return Ending::Whole,
                Step::Unreadable(at) if has_rule && at.abs_diff(bottom) > MAX_STACK_BYTES => {
                    Ending::OtherStack
                }
                Step::Unreadable(at) if copy.is_full && at >= bottom => Ending::CopyTooSmall,
                // Go's stacks are all over its heap, above and below each other.
                Step::Unreadable(_) | Step::Lost
                    if rule.frame_pointer == FramePointer::Kept && has_rule =>
                {
                    Ending::OtherStack
                }
                Step::Unreadable(_) | Step::Lost => break,
            };
            let repeats = self.stack[first..].iter().filter(|&&other| other == frame).count();
            return self
                .follow_chain(chain, frame, registers[Register::IP], repeats)
                .unwrap_or(ending);
        }
        Ending::NoTables
    }

    /// Goes on from `frame` along frame pointers. Its `address` is on the stack `repeats` times so
    /// far, which tells where in `chain` it is.
    fn follow_chain(
        &mut self,
        chain: Cursor<'_>,
        frame: FrameId,
        address: u64,
        repeats: usize,
    ) -> Option<Ending> {
        if chain.rest.is_empty() || self.frames.keeps_frame_pointer(frame) != FramePointer::Kept {
            return None;
        }
        let mut callers = chain.words();
        for _ in 0..repeats {
            callers.find(|&caller| caller == address)?;
        }
        let mut last = frame;
        for caller in callers {
            let frame = self.frame(Mode::User, Role::Return.instruction(caller));
            if !self.frames.is_code(frame)
                || self.frames.keeps_frame_pointer(last) != FramePointer::Kept
            {
                break;
            }
            self.stack.push(frame);
            last = frame;
        }
        // The C library, where a thread starts, usually has no frame pointers.
        let is_outermost = matches!(self.frames.unwinding(last), Unwinding::ByRule(rule) if rule.return_address.is_none());
        (last != frame && (is_outermost || chain.rest.len() / 8 < KERNEL_MAX_FRAMES - 1))
            .then_some(Ending::Whole)
    }

    /// A sleeping thread shows only its stack and instruction pointers. A function's frame pointer
    /// is then found from the size of its frame: it points just under a return address.
    ///
    /// A frame that has grown by `alloca` also covers the return addresses of dead frames. So a call
    /// of this very function is believed first, then the place where a frame of fixed size would end,
    /// and then a call whose target is not known.
    fn find_frame_pointer(
        &mut self,
        frame: FrameId,
        sp: u64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let least = sp.checked_add(self.frames.least_frame_size(frame))?;
        let candidates =
            (least..least.checked_add(MAX_VARIABLE_FRAME_BYTES)?).step_by(WORD as usize);
        let (mut first, mut first_unknown) = (None, None);
        for candidate in candidates {
            let callee = read(candidate + WORD).and_then(|address| {
                let (_, region) = self.user?.get(address.checked_sub(1)?)?;
                self.frames.callee_before(self.metadata, region, address, frame)
            });
            match callee {
                None => continue,
                Some(Callee::ThisFunction) => return Some(candidate),
                Some(Callee::Unknown) if candidate == least => return Some(candidate),
                Some(Callee::Unknown) => first_unknown = first_unknown.or(Some(candidate)),
                Some(Callee::AnotherFunction) => {}
            }
            first = first.or(Some(candidate));
        }
        first.filter(|&first| first == least).or(first_unknown).or(first)
    }
}
