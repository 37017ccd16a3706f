//! Turns a sample's addresses into frames: from a call chain, from recorded calls, or by unwinding
//! a copy of the stack.

use std::ops::Range;

use profpipe_stream::limits;
use profpipe_symbols::Role;
use profpipe_symbols::unwind::{FramePointer, Register, Registers, Rule, Step};

use crate::cursor::Cursor;
use crate::frames::{FrameId, Frames, Unwinding};
use crate::metadata::Metadata;
use crate::processes::{AddressSpace, Region};
use crate::record::Mode;
use crate::sample::{Sample, StackCopy};

// The markers in a call chain, which say whose addresses follow.
const FIRST_MARKER: u64 = -4095_i64 as u64;
const MARKER_KERNEL: u64 = -128_i64 as u64;
const MARKER_USER: u64 = -512_i64 as u64;
/// A cookie follows, by which a later record gives the user frames.
const MARKER_DEFERRED: u64 = -640_i64 as u64;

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
/// The kernel follows this many frames, unless `kernel.perf_event_max_stack` is raised.
const KERNEL_MAX_FRAMES: usize = 127;

/// Whether the user part of a stack is whole, and why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It is whole as far as can be told, or no call graph was asked for.
    Whole,
    /// The kernel followed frame pointers through code that keeps none.
    NoFramePointers,
    /// The kernel stopped at its limit on frames.
    TooDeep,
    /// The stack goes on past the copy.
    CopyTooSmall,
    /// The stack goes on somewhere else, as when Go's runtime works for a goroutine.
    OtherStack,
    /// Unwinding came to code whose file or tables are not at hand.
    NoTables,
    /// The stack was copied on a processor that we cannot unwind.
    OtherArchitecture,
}

/// What a walk has found besides frames.
pub enum Walked {
    Done(Ending),
    /// The user frames will come in a record with this cookie.
    Deferred(u64),
}

/// Walks one sample's stack, and adds its frames to `stack`, leaf first.
pub struct Walk<'a> {
    pub metadata: &'a Metadata,
    pub frames: &'a mut Frames,
    pub kernel: &'a AddressSpace,
    /// The kernel itself with its start. It holds all code from there on that no module does.
    pub kernel_image: Option<(u64, Region)>,
    pub user: Option<&'a AddressSpace>,
    pub time: u64,
    pub stack: &'a mut Vec<FrameId>,
    /// The latest user region, which is likely to hold the next address too.
    pub latest: Option<(Range<u64>, Region)>,
}

impl Walk<'_> {
    #[inline]
    fn frame(&mut self, mode: Mode, address: u64) -> FrameId {
        let region = match mode {
            Mode::Kernel => {
                let image = self.kernel_image.filter(|&(start, _)| start <= address);
                self.kernel.get(address).map(|(_, module)| module).or(image.map(|(_, image)| image))
            }
            Mode::User => {
                if !self.latest.as_ref().is_some_and(|(range, _)| range.contains(&address)) {
                    self.latest = self.user.and_then(|space| space.get(address));
                }
                self.latest.as_ref().map(|&(_, region)| region)
            }
            Mode::Other => None,
        };
        self.frames.at(self.metadata, region, address, self.time)
    }

    #[inline]
    fn push(&mut self, mode: Mode, role: Role, address: u64) -> FrameId {
        let frame = self.frame(mode, role.instruction(address));
        self.stack.push(frame);
        frame
    }

    pub fn sample(&mut self, sample: &Sample<'_>) -> Walked {
        // The leaf is the sample's own address, which a precise event knows better than the chain.
        let mut leaf_mode = sample.ip.map(|ip| {
            self.push(sample.mode, Role::Sampled, ip);
            sample.mode
        });
        let mut user_start = (leaf_mode == Some(Mode::User)).then_some(0);
        let calls = sample.recorded_calls();
        // The first address after a marker is where that mode was interrupted.
        let (mut mode, mut role, mut count) = (sample.mode, Role::Sampled, 0);
        let mut chain = sample.callchain.unwrap_or_default();
        while let Some(address) = chain.u64() {
            if address >= FIRST_MARKER {
                role = Role::Sampled;
                mode = match address {
                    MARKER_DEFERRED => return Walked::Deferred(chain.u64().unwrap_or(0)),
                    MARKER_KERNEL => Mode::Kernel,
                    MARKER_USER => Mode::User,
                    _ => Mode::Other,
                };
                continue;
            }
            let has_better_callers = calls.is_some() || sample.stack_copy.is_some();
            if mode == Mode::User && role == Role::Return && has_better_callers {
                break;
            }
            if mode == Mode::User {
                user_start.get_or_insert(self.stack.len());
            }
            // A return address of 0 marks the end of the stack.
            if leaf_mode.take() != Some(mode) && address != 0 {
                self.push(mode, role, address);
            }
            role = Role::Return;
            count += 1;
        }

        Walked::Done(if let Some(calls) = calls {
            for call in calls {
                self.push(Mode::User, Role::Sampled, call);
            }
            Ending::Whole
        } else if let Some(copy) = &sample.stack_copy {
            self.unwind(copy, user_start.is_some())
        } else if count >= KERNEL_MAX_FRAMES && count % KERNEL_MAX_FRAMES == 0 {
            Ending::TooDeep
        } else {
            user_start
                .filter(|_| sample.callchain.is_some())
                .map_or(Ending::Whole, |at| self.judge(at))
        })
    }

    /// Adds the user frames that came after the sample.
    pub fn deferred(&mut self, chain: Cursor<'_>) -> Ending {
        let mut role = Role::Sampled;
        // A sample in user code has its own address already.
        let has_leaf = self.stack.len() == 1 && self.frames.is_user_code(self.stack[0]);
        let start = if has_leaf { 0 } else { self.stack.len() };
        for address in chain.words().filter(|address| (1..FIRST_MARKER).contains(address)) {
            if role == Role::Return || !has_leaf {
                self.push(Mode::User, role, address);
            }
            role = Role::Return;
        }
        self.judge(start)
    }

    /// Whether the kernel, which follows frame pointers, can have found the callers of the user
    /// frame at `start`.
    fn judge(&mut self, start: usize) -> Ending {
        let Some(&innermost) = self.stack.get(start) else { return Ending::Whole };
        let has_caller =
            self.stack.get(start + 1).is_some_and(|&caller| self.frames.is_code(caller));
        if has_caller && self.frames.keeps_frame_pointer(innermost) != FramePointer::Omitted {
            Ending::Whole
        } else {
            Ending::NoFramePointers
        }
    }

    fn unwind(&mut self, copy: &StackCopy<'_>, has_user_leaf: bool) -> Ending {
        if !copy.is_64_bit || !["x86_64", ""].contains(&self.metadata.arch.as_str()) {
            return Ending::OtherArchitecture;
        }
        let mut registers = Registers::default();
        let present =
            X86_64_REGISTERS.iter().enumerate().filter(|(bit, _)| copy.mask >> bit & 1 == 1);
        for ((_, &number), value) in present.zip(copy.registers.words()) {
            if let Some(register) = Register::numbered(number) {
                registers[register] = value;
            }
        }
        let bottom = registers[Register::SP];
        let read = |address: u64| {
            let rest = copy.stack.get(usize::try_from(address.checked_sub(bottom)?).ok()?..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        };
        let mut frame = self.frame(Mode::User, registers[Register::IP]);
        if !has_user_leaf {
            self.stack.push(frame);
        }
        let by_frame_pointer = Rule::by_frame_pointer();
        // Each frame takes at least a word, so a longer stack would be a loop.
        for _ in 0..limits::STACK_DEPTH.min(copy.stack.len() / 8 + 1) {
            let unwinding = self.frames.unwinding(frame);
            let has_rule = matches!(unwinding, Unwinding::ByRule(_));
            let step = match unwinding {
                Unwinding::ByRule(rule) => rule.step(&mut registers, read),
                // The first frame of a thread clears the frame pointer.
                Unwinding::ByFramePointer if registers[Register::FP] == 0 => Step::Outermost,
                Unwinding::ByFramePointer => by_frame_pointer.step(&mut registers, read),
                Unwinding::Unknown => Step::Lost,
            };
            match step {
                Step::Caller(role) => {
                    frame = self.push(Mode::User, role, registers[Register::IP]);
                    if !self.frames.is_code(frame) {
                        self.stack.pop();
                        break;
                    }
                }
                Step::Outermost => return Ending::Whole,
                Step::Unreadable(address)
                    if has_rule && address.abs_diff(bottom) > MAX_STACK_BYTES =>
                {
                    return Ending::OtherStack;
                }
                Step::Unreadable(address) if copy.is_full && address >= bottom => {
                    return Ending::CopyTooSmall;
                }
                Step::Unreadable(_) | Step::Lost => break,
            }
        }
        Ending::NoTables
    }
}
