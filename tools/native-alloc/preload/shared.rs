//! The memory that the recorder shares with every process of the program. Both sides compile this.
//!
//! All counts are here, so they survive whatever ends a process. Nothing here is ever locked.
#![allow(dead_code, reason = "each side uses a part")]

use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The variable that holds the path of this memory.
pub const PATH_VARIABLE: &str = "PROFPIPE_NATIVE_ALLOC";

pub const MAX_STACKS: usize = 1 << 22;
pub const INDEX_LEN: usize = 2 * MAX_STACKS;
pub const ARENA_LEN: usize = 1 << 28;
pub const MAX_DEPTH: usize = 1024;
pub const MAILBOXES: usize = 64;
/// The size of the code that diverts an executable's own allocator.
pub const PATCH_PAGE: usize = 16 << 10;
pub const MAX_PATCHES: usize = 128;
/// Objects are counted in these fractions, since a sampled one stands for a fractional number.
pub const OBJECT_UNIT: u64 = 256;

/// The frame that stands for callers that are not known. The stack of this number has only it.
pub const UNKNOWN: u32 = 0;

#[repr(C)]
pub struct Shared {
    /// Set before the program starts.
    pub recorder: AtomicU32,
    pub retained: AtomicU32,
    pub sample_bytes: AtomicU64,
    /// Set when the recorder answers no more.
    pub closed: AtomicU32,
    /// Counts questions, for the recorder to wait on.
    pub doorbell: AtomicU32,
    pub stack_count: AtomicU32,
    pub arena_len: AtomicU32,
    pub mailboxes: [Mailbox; MAILBOXES],
    /// A hash table of the numbers of stacks.
    pub index: [AtomicU32; INDEX_LEN],
    pub stacks: [Stack; MAX_STACKS],
    /// The stacks' frames, leaf first, as numbers that the recorder gave out.
    pub arena: [AtomicU32; ARENA_LEN],
}

#[repr(C, align(64))]
pub struct Stack {
    pub hash: AtomicU64,
    pub start: AtomicU32,
    pub len: AtomicU32,
    /// Objects, and bytes.
    pub allocated: [AtomicU64; 2],
    pub freed: [AtomicU64; 2],
}

/// The states of a mailbox.
pub mod mail {
    pub const FREE: u32 = 0;
    pub const TAKEN: u32 = 1;
    /// The argument is a return address. The answer is its [`Rule`](super::Rule).
    pub const ASK_RULE: u32 = 2;
    /// A process begins, and the argument is its entry for diverted calls. The answer is the
    /// address for `page`, or 0 if nothing is to be diverted.
    pub const HELLO: u32 = 3;
    /// The process could not apply the patches.
    pub const CANNOT_PATCH: u32 = 4;
    pub const ANSWERED: u32 = 5;
}

#[repr(C)]
pub struct Mailbox {
    pub state: AtomicU32,
    pub thread: AtomicU32,
    /// The argument, and then the answer.
    pub word: AtomicU64,
    /// Each entry point and where it is to jump, up to a pair of zeros.
    pub patches: [[AtomicU64; 2]; MAX_PATCHES],
    pub page: [AtomicU8; PATCH_PAGE],
}

/// What an allocator's entry point does with its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Kind {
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
    /// `(out, alignment, size)`
    PosixMemalign,
    /// It returns a new string.
    Strdup,
    /// `(pointer, ..)`
    Free,
}

/// An entry point: what it does, and the address of the code that really does it.
#[repr(C)]
pub struct Hook {
    pub kind: Kind,
    pub original: AtomicU64,
}

/// For one return address: its frame's number, and how to find the caller's frame. It is never 0.
#[derive(Clone, Copy)]
pub struct Rule(pub u64);

/// The register that the canonical frame address is counted from.
#[derive(Clone, Copy)]
pub enum Base {
    /// The caller cannot be found.
    Lost = 0,
    /// There is no caller.
    None = 1,
    Sp = 2,
    Bp = 3,
}

impl Rule {
    pub const LOST: Self = Self(Base::None as u64);

    /// `bp_depth` is how far below the frame address the caller's `rbp` is, or 0 if it is unchanged.
    pub fn new(frame: u32, base: Base, offset: i64, bp_depth: i64) -> Self {
        let fits = (0..1 << 24).contains(&offset) && (0..1 << 14).contains(&bp_depth);
        let walk = if fits {
            base as u64 | (bp_depth as u64) << 2 | (offset as u64) << 16
        } else {
            Base::Lost as u64
        };
        Self(walk | u64::from(frame) << 40)
    }

    pub fn is(self, base: Base) -> bool {
        self.0 & 3 == base as u64
    }

    pub fn bp_depth(self) -> u64 {
        self.0 >> 2 & 0x3fff
    }

    pub fn offset(self) -> u64 {
        self.0 >> 16 & 0xff_ffff
    }

    pub fn frame(self) -> u32 {
        (self.0 >> 40) as u32
    }
}
