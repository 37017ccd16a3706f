//! Unwinds the copy of a stack that a sample has.

use profpipe_stream::limits;
use profpipe_symbols::Role;
use profpipe_symbols::unwind::{Cfa, FramePointer, Machine, Register, Rule, Saved, Step};

use crate::cursor::Cursor;
use crate::frames::{Call, FrameId, Unwinding};
use crate::record::Mode;
use crate::sample::StackCopy;
use crate::walk::{Ending, KERNEL_MAX_FRAMES, Walk};

/// An address that is further than this from the stack pointer is in another stack.
const MAX_STACK_BYTES: u64 = 1 << 30;
/// A frame pointer that was not recorded is looked for this far past the least that a frame takes.
const MAX_VARIABLE_FRAME_BYTES: u64 = 16 << 10;
/// No record has room for more of a stack.
const MAX_COPY_BYTES: u64 = 64 << 10;
const WORD: u64 = 8;

impl Walk<'_> {
    /// Adds the user frames. `has_user_leaf` says whether the innermost is on the stack already, and
    /// `chain` has the return addresses that frame pointers led to, if they were recorded too.
    pub fn unwind(
        &mut self,
        copy: &StackCopy<'_>,
        has_user_leaf: bool,
        chain: Cursor<'_>,
    ) -> Ending {
        let Some(machine) = copy.machine(&self.metadata.arch) else {
            return Ending::OtherArchitecture;
        };
        let (mut registers, mut knows_frame_pointer) = copy.unwind_registers(machine);
        // On aarch64, a step along the frame pointer does not tell the caller's stack pointer.
        let mut knows_stack_pointer = true;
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
            if !knows_stack_pointer {
                rule.mend_stack_pointer(&mut registers);
            }
            knows_stack_pointer = has_rule || machine == Machine::X86_64;
            let is_unsaved = rule.return_address == Some(Saved::InRegister(Register::LINK));
            if is_unsaved && !knows_frame_pointer && registers[Register::LINK] == 0 {
                let Some((caller, record)) =
                    self.find_caller_of_leaf(frame, registers[Register::SP], read)
                else {
                    break;
                };
                self.stack.push(caller);
                (registers[Register::FP], knows_frame_pointer) = (record, true);
                let Step::Caller(role) = by_frame_pointer.step(&mut registers, read) else { break };
                registers[Register::IP] = self.unsigned(machine, registers[Register::IP]);
                (frame, knows_stack_pointer) =
                    (self.push(Mode::User, role, registers[Register::IP]), false);
                continue;
            }
            if matches!(rule.cfa, Cfa::Offset(Register::FP, _)) && registers[Register::FP] == 0 {
                // The first frame of a thread clears the frame pointer.
                if knows_frame_pointer {
                    return Ending::Whole;
                }
                let Some(found) =
                    self.find_frame_pointer(machine, frame, registers[Register::SP], read)
                else {
                    break;
                };
                (registers[Register::FP], knows_frame_pointer) = (found, true);
                continue;
            }
            knows_frame_pointer |= rule.saved(Register::FP).is_some();
            let ending = match rule.step(&mut registers, read) {
                Step::Caller(role) => {
                    registers[Register::IP] = self.unsigned(machine, registers[Register::IP]);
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
                Step::Unreadable(at)
                    if has_rule
                        && rule.frame_pointer != FramePointer::Kept
                        && (bottom..bottom.saturating_add(MAX_COPY_BYTES)).contains(&at) =>
                {
                    Ending::UntouchedPage
                }
                // The frame is larger than any copy, which has ended at one of its untouched pages.
                Step::Unreadable(at)
                    if has_rule && rule.frame_pointer != FramePointer::Kept && at >= bottom =>
                {
                    Ending::CopyTooSmall
                }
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
                .follow_chain(machine, chain, frame, registers[Register::IP], repeats)
                .unwrap_or(ending);
        }
        let is_generated = self.stack.last().is_some_and(|&last| self.frames.is_generated(last));
        if is_generated { Ending::InGeneratedCode } else { Ending::NoTables }
    }

    /// Puts the function that `link` returns to above the frame at `leaf`, if that has no frame record.
    pub fn add_caller_of_leaf(&mut self, leaf: usize, link: u64) {
        let Some(&frame) = self.stack.get(leaf) else { return };
        if let Unwinding::ByRule(rule) = self.frames.unwinding(frame)
            && rule.return_address == Some(Saved::InRegister(Register::LINK))
        {
            let address = Role::Return.instruction(self.unsigned(Machine::Aarch64, link));
            let caller = self.frame(Mode::User, address);
            self.stack.insert(leaf + 1, caller);
        }
    }

    /// A saved return address without its signature: the first of its forms that is in mapped memory.
    #[inline]
    fn unsigned(&self, machine: Machine, saved: u64) -> u64 {
        let is_mapped =
            |&address: &u64| self.user.is_some_and(|space| space.get(address).is_some());
        match machine {
            Machine::X86_64 => saved,
            Machine::Aarch64 => machine.unsigned(saved).find(is_mapped).unwrap_or(saved),
        }
    }

    /// The call that returns to `word`, if that is a return address.
    fn call_before(&mut self, machine: Machine, word: u64, frame: FrameId) -> Option<Call> {
        let address = self.unsigned(machine, word);
        let (_, region) = self.user?.get(address.checked_sub(1)?)?;
        self.frames.call_before(self.metadata, region, address, frame)
    }

    /// On aarch64, a sleeping function may have its return address only in a register, which cannot be
    /// read. Its caller has saved a frame record, though: a higher frame pointer, and a return address.
    /// The call before that names the caller, if it is a direct one. Returns the caller and its record.
    fn find_caller_of_leaf(
        &mut self,
        leaf: FrameId,
        sp: u64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<(FrameId, u64)> {
        (sp..sp.checked_add(MAX_VARIABLE_FRAME_BYTES)?).step_by(WORD as usize).find_map(|record| {
            read(record)?.checked_sub(record).filter(|rise| (1..MAX_STACK_BYTES).contains(rise))?;
            let caller = match self.call_before(Machine::Aarch64, read(record + WORD)?, leaf)? {
                Call::OfAnother(start) => start,
                Call::OfThisFunction | Call::Unknown => 0,
            };
            Some((self.frame(Mode::User, caller), record))
        })
    }

    /// Goes on from `frame` along frame pointers. Its `address` is on the stack `repeats` times so
    /// far, which tells where in `chain` it is.
    fn follow_chain(
        &mut self,
        machine: Machine,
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
            callers.find(|&caller| self.unsigned(machine, caller) == address)?;
        }
        let mut last = frame;
        for caller in callers {
            let frame =
                self.frame(Mode::User, Role::Return.instruction(self.unsigned(machine, caller)));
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
        machine: Machine,
        frame: FrameId,
        sp: u64,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let least = sp.checked_add(self.frames.least_frame_size(frame))?;
        let candidates =
            (least..least.checked_add(MAX_VARIABLE_FRAME_BYTES)?).step_by(WORD as usize);
        let (mut first, mut first_unknown) = (None, None);
        for candidate in candidates {
            match read(candidate + WORD).and_then(|word| self.call_before(machine, word, frame)) {
                None => continue,
                Some(Call::OfThisFunction) => return Some(candidate),
                Some(Call::Unknown) if candidate == least => return Some(candidate),
                Some(Call::Unknown) => first_unknown = first_unknown.or(Some(candidate)),
                Some(Call::OfAnother(_)) => {}
            }
            first = first.or(Some(candidate));
        }
        first.filter(|&first| first == least).or(first_unknown).or(first)
    }
}
