//! The memory that the recorder shares with every process of the program. Both sides compile this.
//!
//! It holds the table of stacks with all their counts, which therefore survive whatever ends a
//! process, and the slots through which the library sends requests. Nothing here is ever locked.
//!
//! # The protocol
//!
//! A request is a remote procedure call through one [`RpcSlot`], whose `state` says whose turn it
//! is:
//!
//! ```text
//! state       set by     after it has
//! CLAIMED     library    found the slot FREE (by compare-and-swap)
//! a Request   library    written `thread_id`, and the argument to `value`
//! REPLIED     recorder   written the reply to `value`
//! FREE        library    read the reply
//! ```
//!
//! The recorder sleeps on the futex `request_count`, which the library increases for each request.
//! The library sleeps on the futex `state`, and wakes now and then to check that the recorder
//! lives.
#![allow(dead_code, reason = "each side uses a part")]

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The environment variable that holds the path of this memory.
pub const PATH_VARIABLE: &str = "PROFPIPE_NATIVE_ALLOC";

pub const MAX_STACKS: usize = 1 << 22;
/// The hash table is never more than half full.
pub const STACK_INDEX_LEN: usize = 2 * MAX_STACKS;
/// The most frames in all stacks together.
pub const MAX_FRAMES: usize = 1 << 28;
pub const MAX_DEPTH: usize = 1024;
pub const RPC_SLOTS: usize = 64;
/// The room for the stubs that hook an executable's own allocator.
pub const STUB_AREA_BYTES: usize = 16 << 10;
pub const MAX_PATCHES: usize = 128;
/// The length of the `jmp rel32` that is written over an entry point.
pub const JUMP_BYTES: u64 = 5;
/// Objects are counted in fixed point, since a sampled one stands for a fractional number.
pub const ONE_OBJECT: u64 = 256;

/// The id of the frame `(unknown callers)`, which ends a stack that could not be unwound further.
pub const UNKNOWN_FRAME: u32 = 0;
/// The id of the stack that has only that frame. It takes the counts once the table is full.
pub const UNKNOWN_STACK: u32 = 0;

#[repr(C)]
pub struct Shared {
    // The recorder sets these three before the program starts.
    pub recorder_pid: AtomicU32,
    /// 1 with `--retained`.
    pub retained: AtomicU32,
    /// The mean gap between samples, or 0 to count every allocation.
    pub sample_bytes: AtomicU64,
    /// 1 once the recorder has stopped replying.
    pub closed: AtomicU32,
    /// The number of requests so far, which the recorder waits on.
    pub request_count: AtomicU32,
    /// How much of `stacks` is in use.
    pub stack_count: AtomicU32,
    /// How much of `frames` is in use.
    pub frame_count: AtomicU32,
    pub rpc_slots: [RpcSlot; RPC_SLOTS],
    /// A hash table of stack ids, with linear probing. An empty bucket is 0.
    pub stack_index: [AtomicU32; STACK_INDEX_LEN],
    /// The stacks, by id.
    pub stacks: [Stack; MAX_STACKS],
    /// The frame ids of all stacks, one stack after another, each with its leaf first.
    pub frames: [AtomicU32; MAX_FRAMES],
}

/// A distinct call stack. It has a cache line to itself, so that threads do not slow each other.
#[repr(C, align(64))]
pub struct Stack {
    pub hash: AtomicU64,
    /// Where its frames begin in [`Shared::frames`].
    pub first_frame: AtomicU32,
    pub depth: AtomicU32,
    pub allocated: Counters,
    pub freed: Counters,
}

#[repr(C)]
pub struct Counters {
    /// In units of [`ONE_OBJECT`].
    pub objects: AtomicU64,
    pub bytes: AtomicU64,
}

/// The values of [`RpcSlot::state`] other than a [`Request`].
pub mod slot_state {
    pub const FREE: u32 = 0;
    pub const CLAIMED: u32 = 1;
    pub const REPLIED: u32 = 5;
}

/// What the library asks of the recorder.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Request {
    /// The argument is a return address, and the reply is its [`UnwindRule`].
    GetUnwindRule = 2,
    /// A process is starting, and the argument is the address of its trampoline. The reply is the
    /// address at which to map [`RpcSlot::stubs`], or 0 if there is nothing to patch.
    Register = 3,
    /// The process could not apply the patches. The argument is the `errno`.
    ReportPatchFailure = 4,
}

impl Request {
    /// The request that is waiting in a slot with this state, if any.
    pub fn from_state(state: u32) -> Option<Self> {
        let all = [Self::GetUnwindRule, Self::Register, Self::ReportPatchFailure];
        all.into_iter().find(|&request| request as u32 == state)
    }
}

#[repr(C)]
pub struct RpcSlot {
    /// A [`slot_state`] or a [`Request`].
    pub state: AtomicU32,
    /// The thread that asks. The recorder finds its process through `/proc`.
    pub thread_id: AtomicU32,
    /// The argument, and then the reply.
    pub value: AtomicU64,
    /// In the reply to `Register`: the jumps to write, up to the first whose entry point is 0.
    pub patches: [Patch; MAX_PATCHES],
    /// In the reply to `Register`: the machine code that those jumps lead to.
    pub stubs: [AtomicU8; STUB_AREA_BYTES],
}

/// A jump to write, as two addresses.
#[repr(C)]
pub struct Patch {
    pub entry_point: AtomicU64,
    pub stub: AtomicU64,
}

/// What an allocator function's parameters mean. It returns the new block, unless noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Signature {
    /// `(size, ..)`
    Malloc,
    /// `(alignment, size)`
    Aligned,
    /// `(count, size, ..)`
    Calloc,
    /// `(pointer, size, ..)`
    Realloc,
    /// `(pointer, count, size, ..)`
    ReallocArray,
    /// `(out, alignment, size)`, which stores the new block in `out` and returns 0.
    PosixMemalign,
    /// `(..)`, which returns a new string.
    Strdup,
    /// `(pointer, ..)`, which returns nothing.
    Free,
}

/// A hooked allocator function.
#[repr(C)]
pub struct Hook {
    pub signature: Signature,
    /// The address of the code that does the real work.
    pub original: AtomicU64,
}

/// How to get from a frame to its caller's. It is one row of a DWARF unwind table, and the frame's
/// id, packed into a word that is never 0.
///
/// As in DWARF, the *CFA* (canonical frame address) is the value that `rsp` had in the caller just
/// before the call. The return address is the word below it.
///
/// ```text
/// bits   63..40     39..16       15..2              1..0
///        frame id   CFA offset   saved rbp offset   CfaBase
/// ```
#[derive(Clone, Copy)]
pub struct UnwindRule(pub u64);

/// The register that the CFA is an offset from, or the reason why there is none.
#[derive(Clone, Copy)]
pub enum CfaBase {
    /// There is a caller, but it cannot be found.
    Unknown = 0,
    /// There is no caller.
    Outermost = 1,
    Rsp = 2,
    Rbp = 3,
}

impl UnwindRule {
    const BASE_BITS: u32 = 2;
    const RBP_BITS: u32 = 14;
    const CFA_BITS: u32 = 24;
    const RBP_SHIFT: u32 = Self::BASE_BITS;
    const CFA_SHIFT: u32 = Self::RBP_SHIFT + Self::RBP_BITS;
    const FRAME_SHIFT: u32 = Self::CFA_SHIFT + Self::CFA_BITS;

    /// The rule for an address that nothing is known about: the stack ends in [`UNKNOWN_FRAME`].
    pub const UNKNOWN: Self = Self::last(UNKNOWN_FRAME, CfaBase::Outermost);

    /// The rule for a frame at which the walk stops, for the reason `base`.
    pub const fn last(frame_id: u32, base: CfaBase) -> Self {
        Self(((frame_id as u64) << Self::FRAME_SHIFT) | base as u64)
    }

    /// The rule for a frame with a caller. If an offset does not fit, that caller is unknown.
    pub fn new(frame_id: u32, base: CfaBase, cfa_offset: i64, saved_rbp_offset: i64) -> Self {
        let fits = |value: i64, bits: u32| (0..1 << bits).contains(&value);
        if !fits(cfa_offset, Self::CFA_BITS) || !fits(saved_rbp_offset, Self::RBP_BITS) {
            return Self::last(frame_id, CfaBase::Unknown);
        }
        let offsets = (cfa_offset << Self::CFA_SHIFT) | (saved_rbp_offset << Self::RBP_SHIFT);
        Self(Self::last(frame_id, base).0 | offsets as u64)
    }

    fn field(self, shift: u32, bits: u32) -> u64 {
        (self.0 >> shift) & ((1 << bits) - 1)
    }

    pub fn has_base(self, base: CfaBase) -> bool {
        self.field(0, Self::BASE_BITS) == base as u64
    }

    /// How far the CFA is above the base register.
    pub fn cfa_offset(self) -> u64 {
        self.field(Self::CFA_SHIFT, Self::CFA_BITS)
    }

    /// How far below the CFA the caller's `rbp` is saved, or 0 if it is still in the register.
    pub fn saved_rbp_offset(self) -> u64 {
        self.field(Self::RBP_SHIFT, Self::RBP_BITS)
    }

    pub fn frame_id(self) -> u32 {
        (self.0 >> Self::FRAME_SHIFT) as u32
    }
}
