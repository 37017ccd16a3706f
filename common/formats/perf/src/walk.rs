//! Turns a sample's addresses into frames: from a call chain, from recorded calls, or by unwinding
//! a copy of the stack.

use std::ops::Range;

use profpipe_symbols::Role;
use profpipe_symbols::unwind::FramePointer;

use crate::cursor::Cursor;
use crate::frames::{FrameId, FrameTable};
use crate::metadata::Metadata;
use crate::processes::{AddressSpace, Region};
use crate::record::Mode;
use crate::sample::Sample;

// The markers in a call chain, which say whose addresses follow.
const FIRST_MARKER: u64 = -4095_i64 as u64;
const MARKER_KERNEL: u64 = -128_i64 as u64;
const MARKER_USER: u64 = -512_i64 as u64;
/// A cookie follows, by which a later record gives the user frames.
const MARKER_DEFERRED: u64 = -640_i64 as u64;

/// The kernel follows this many frames, unless `kernel.perf_event_max_stack` is raised.
pub const KERNEL_MAX_FRAMES: usize = 127;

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
    /// The kernel's copy ends early, at a page that is not in memory.
    UntouchedPage,
    /// The stack goes on somewhere else, as when Go's runtime works for a goroutine.
    OtherStack,
    /// Unwinding came to generated code, and found no frame pointer there.
    InGeneratedCode,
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
    pub frames: &'a mut FrameTable,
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
    pub fn frame(&mut self, mode: Mode, address: u64) -> FrameId {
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
    pub fn push(&mut self, mode: Mode, role: Role, address: u64) -> FrameId {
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
        // What is left of the chain when its user callers are not needed.
        let mut callers = chain;
        while let Some(address) = chain.u64() {
            if address >= FIRST_MARKER {
                (role, callers) = (Role::Sampled, chain);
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
            (role, callers) = (Role::Return, chain);
            count += 1;
        }

        if let Some((leaf, link)) = user_start.zip(sample.link_register) {
            self.add_caller_of_leaf(leaf, link);
        }
        Walked::Done(if let Some(calls) = calls {
            for call in calls {
                self.push(Mode::User, Role::Sampled, call);
            }
            Ending::Whole
        } else if let Some(copy) = &sample.stack_copy {
            self.unwind(copy, user_start.is_some(), callers)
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
}
