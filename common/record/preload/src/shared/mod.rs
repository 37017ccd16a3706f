//! The memory that the recorder shares with every process of the program.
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

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub mod machine;
pub mod noted;
mod rule;
pub mod shadow;
#[path = "../../../marks/src/table.rs"]
pub mod spans;

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use machine::STUB_AREA_BYTES;
pub use rule::{CfaBase, UnwindRule};

/// The environment variable that holds the path of this memory.
pub const PATH_VARIABLE: &str = "PROFPIPE_NATIVE_ALLOC";

pub const MAX_STACKS: usize = 1 << 22;
/// The hash table is never more than half full.
pub const STACK_INDEX_LEN: usize = 2 * MAX_STACKS;
/// The most frames in all stacks together.
pub const MAX_FRAMES: usize = 1 << 28;
pub const MAX_DEPTH: usize = 1024;
pub const RPC_SLOTS: usize = 64;
pub const MAX_PROCESSES: usize = 1 << 19;
pub const MAX_PATCHES: usize = 256;
/// Where a stub has the first instructions of its function, which lead on to the rest.
pub const ORIGINAL_OFFSET: u64 = 64;
/// The reply to `GetPatches` when there is no such object.
pub const NO_MORE_PATCHES: u64 = u64::MAX;
/// Objects are counted in fixed point, since a sampled one stands for a fractional number.
pub const ONE_OBJECT: u64 = 256;

/// The id of the frame `(unknown callers)`, which ends a stack that could not be unwound further.
pub const UNKNOWN_FRAME: u32 = 0;
/// The id of the stack that has only that frame. It takes the counts once the table is full.
pub const UNKNOWN_STACK: u32 = 0;

/// The index in [`Shared::processes`] that stands for none.
pub const NO_PROCESS: u32 = 0;

/// The bits of [`Shared::options`].
pub mod option {
    /// Each of the others needs this too.
    pub const FOLLOW_FREES: u32 = 1;
    pub const PEAK: u32 = 2;
    pub const TEMPORARY: u32 = 4;
    pub const LEAKS: u32 = 8;
}

#[repr(C)]
pub struct Shared {
    /// Room for a robust mutex that the recorder holds. However the recorder ends, the kernel then
    /// sets a bit in its first word.
    pub recorder_mutex: [AtomicU64; 8],
    // The recorder sets these three before the program starts.
    /// The path of the library as `LD_PRELOAD` has it, and then zeros.
    pub library_path: [AtomicU8; 64],
    pub options: AtomicU32,
    /// The mean gap between samples, or 0 to count every allocation.
    pub sample_bytes: AtomicU64,
    /// Whether a live block could not be remembered.
    pub lacked_memory: AtomicBool,
    /// Whether a function was called that frees many blocks at once.
    pub freed_in_bulk: AtomicBool,
    /// How much of `processes` is in use.
    pub process_count: AtomicU32,
    /// 1 once the recorder has stopped replying.
    pub closed: AtomicU32,
    /// The number of requests so far, which the recorder waits on.
    pub request_count: AtomicU32,
    /// How much of `stacks` is in use.
    pub stack_count: AtomicU32,
    /// How much of `frames` is in use.
    pub frame_count: AtomicU32,
    pub heap: Heap,
    pub rpc_slots: [RpcSlot; RPC_SLOTS],
    /// A hash table of stack ids, with linear probing. An empty bucket is 0.
    pub stack_index: [AtomicU32; STACK_INDEX_LEN],
    /// The stacks, by id.
    pub stacks: [Stack; MAX_STACKS],
    pub stack_details: [StackDetails; MAX_STACKS],
    /// The processes that have allocated. After `exec`, a process is a new one.
    pub processes: [Process; MAX_PROCESSES],
    /// The frame ids of all stacks, one stack after another, each with its leaf first.
    pub frames: [AtomicU32; MAX_FRAMES],
    pub spans: spans::SpanTable,
}

/// Takes `count` more items of an array of which `used` are taken, and returns the first's index.
pub fn reserve(used: &AtomicU32, count: u32, capacity: usize) -> Option<u32> {
    let grow = |used: u32| ((used + count) as usize <= capacity).then_some(used + count);
    used.fetch_update(Relaxed, Relaxed, grow).ok()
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
    pub at_peak: AtPeak,
}

impl Stack {
    /// The objects (in units of [`ONE_OBJECT`]) and the bytes that are not freed.
    #[inline]
    pub fn in_use(&self) -> (u64, u64) {
        let left = |allocated: &AtomicU64, freed: &AtomicU64| {
            let freed = freed.load(Acquire);
            allocated.load(Acquire).saturating_sub(freed)
        };
        (
            left(&self.allocated.objects, &self.freed.objects),
            left(&self.allocated.bytes, &self.freed.bytes),
        )
    }
}

/// What is less often needed of a stack.
#[repr(C)]
pub struct StackDetails {
    pub temporary: Counters,
    /// The only process that counts in this stack, or [`NO_PROCESS`].
    pub owner: AtomicU32,
    /// The recorder's number for the program of the processes that do.
    pub program: AtomicU32,
    /// The spans that were open.
    pub spans: AtomicU32,
}

/// The place of a [`Saved`], with its low half first.
#[repr(C, align(16))]
pub struct AtPeak([AtomicU64; 2]);

impl AtPeak {
    #[inline]
    pub fn load(&self) -> Saved {
        let [low, high] =
            [u128::from(self.0[0].load(Relaxed)), u128::from(self.0[1].load(Relaxed))];
        Saved((high << u64::BITS) | low)
    }

    pub fn store(&self, saved: Saved) {
        self.0[0].store(saved.0 as u64, Relaxed);
        self.0[1].store((saved.0 >> u64::BITS) as u64, Relaxed);
    }
}

/// What a stack held at a peak, packed so that one instruction can replace it all. Peaks only rise,
/// so a peak is known by its size.
///
/// ```text
/// bits   127..84           83..40   39..0
///        the peak's size   bytes    objects
/// ```
#[derive(Clone, Copy)]
pub struct Saved(pub u128);

impl Saved {
    const OBJECTS_BITS: u32 = 40;
    const BYTES_BITS: u32 = 44;
    const MAX_OBJECTS: u64 = (1 << Self::OBJECTS_BITS) - 1;
    const MAX_BYTES: u64 = (1 << Self::BYTES_BITS) - 1;

    pub fn new(peak: u64, objects: u64, bytes: u64) -> Self {
        let sizes = (u128::from(peak) << Self::BYTES_BITS) | u128::from(bytes.min(Self::MAX_BYTES));
        Self((sizes << Self::OBJECTS_BITS) | u128::from(objects.min(Self::MAX_OBJECTS)))
    }

    #[inline]
    pub fn peak(self) -> u64 {
        (self.0 >> (Self::OBJECTS_BITS + Self::BYTES_BITS)) as u64
    }

    /// The objects (in units of [`ONE_OBJECT`]) and the bytes.
    #[inline]
    pub fn held(self) -> (u64, u64) {
        (self.0 as u64 & Self::MAX_OBJECTS, (self.0 >> Self::OBJECTS_BITS) as u64 & Self::MAX_BYTES)
    }
}

/// The heaps of all processes together, in bytes. They are kept only with [`option::PEAK`].
#[repr(C, align(64))]
pub struct Heap {
    /// The recorder takes off the part of a process that ends.
    pub in_use: AtomicU64,
    pub peak: AtomicU64,
    /// The recorder clears this after each interval of the timeline.
    pub highest_in_interval: AtomicU64,
}

/// A process and its heap.
#[repr(C, align(64))]
pub struct Process {
    /// 0 if this record is not used.
    pub pid: AtomicU32,
    /// Whether it began with the memory of its parent.
    pub is_forked: AtomicBool,
    /// Whether it has asked how large a block really is.
    pub uses_slack: AtomicBool,
    /// Its part of [`Heap::in_use`].
    pub in_use: AtomicU64,
    /// The address of its table of [`noted`] ranges.
    pub noted_ranges: AtomicU64,
    pub exiting_thread: ExitingThread,
}

/// The state of a thread when it began to end its process.
#[repr(C)]
pub struct ExitingThread {
    pub thread_pointer: AtomicU64,
    pub sp: AtomicU64,
    /// The address of glibc's flags in its control block, or 0 if that is not known.
    pub flags_address: AtomicU64,
    /// Those that a call preserves, of which aarch64 has the most.
    pub registers: [AtomicU64; 19],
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
    pub const REPLIED: u32 = 2;
}

/// What the library asks of the recorder.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Request {
    /// The argument is a return address, and the reply is its [`UnwindRule`].
    GetUnwindRule = 3,
    /// A process is starting, and the argument is the address of its trampoline. The reply is the
    /// recorder's number for the program that it runs.
    Register,
    /// The process may have loaded libraries. The argument is that of `Register`.
    FindNewLibraries,
    /// The argument counts, from 0, the objects to hook that one of those two has found. The
    /// reply is the address at which to map [`RpcSlot::stubs`] for that one, 0 to pass over it, or
    /// [`NO_MORE_PATCHES`].
    GetPatches,
    /// The process could not apply the last patches. The argument is the `errno`.
    ReportPatchFailure,
    /// The process is about to run the program whose path is at the argument.
    BeginExec,
    /// That has failed.
    CancelExec,
    /// The process is ending. The argument is the address of its table of shadow regions.
    Terminate,
    /// The process is about to install the seccomp filter at the argument, or strict mode for 0. The
    /// reply is 1 if the library's system calls may go on under it.
    CheckFilter,
    /// The argument counts, from 0, the regions of the process that are not the library's. The reply
    /// is a [`RegionToLock`], and its addresses are in [`RpcSlot::range`].
    GetRegionToLock,
}

/// The replies to `GetRegionToLock`.
#[repr(u64)]
pub enum RegionToLock {
    NoMore,
    /// Locking it must succeed.
    Anonymous,
    /// It may have pages that cannot be brought in, for which `mlock` fails and `mlockall` does not.
    Other,
}

impl Request {
    /// The request that is waiting in a slot with this state, if any.
    pub fn from_state(state: u32) -> Option<Self> {
        let all = [
            Self::GetUnwindRule,
            Self::Register,
            Self::FindNewLibraries,
            Self::GetPatches,
            Self::ReportPatchFailure,
            Self::BeginExec,
            Self::CancelExec,
            Self::Terminate,
            Self::CheckFilter,
            Self::GetRegionToLock,
        ];
        all.into_iter().find(|&request| request as u32 == state)
    }
}

#[repr(C)]
pub struct RpcSlot {
    /// A [`slot_state`] or a [`Request`].
    pub state: AtomicU32,
    /// The thread that asks. The recorder finds its process through `/proc`.
    pub thread_id: AtomicU32,
    pub pid: AtomicU32,
    /// Its index in [`Shared::processes`], or [`NO_PROCESS`].
    pub process: AtomicU32,
    /// The argument, and then the reply.
    pub value: AtomicU64,
    /// In the reply to `GetPatches`: the jumps to write, up to the first whose entry point is 0.
    pub patches: [Patch; MAX_PATCHES],
    /// In the reply to `GetPatches`: the machine code that those jumps lead to.
    pub stubs: [AtomicU8; STUB_AREA_BYTES],
    /// In the reply to `GetPatches`: the object's code if all of that is jemalloc's, and else empty.
    pub range: AddressRange,
}

/// A range of addresses that is set before another thread has a use for it.
#[repr(C)]
pub struct AddressRange(pub AtomicU64, pub AtomicU64);

impl AddressRange {
    pub fn get(&self) -> Range<u64> {
        self.0.load(Relaxed)..self.1.load(Relaxed)
    }

    pub fn set(&self, range: Range<u64>) {
        self.0.store(range.start, Relaxed);
        self.1.store(range.end, Relaxed);
    }
}

/// A jump to write, from one address to another.
#[repr(C)]
pub struct Patch {
    pub entry_point: AtomicU64,
    pub stub: AtomicU64,
    /// The eight bytes that the file has at the entry point.
    pub expected: AtomicU64,
}

/// What a hooked function's parameters mean. An allocator returns the new block, unless noted.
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
    /// `(pointer, size, ..)`, which returns the size that the block has afterwards.
    ResizeInPlace,
    /// `(heap, count, size, ..)`
    HeapCalloc,
    /// `(heap, pointer, size, ..)`
    HeapRealloc,
    /// `(heap, pointer, count, size, ..)`
    HeapReallocArray,
    /// `(out, alignment, size)`, which stores the new block in `out` and returns 0.
    PosixMemalign,
    /// `(..)`, which returns a new string.
    Strdup,
    /// `(pointer, ..)`, which returns nothing.
    Free,
    /// It frees blocks that it does not name.
    BulkFree,
    /// A function of `--alloc-fn`. [`Hook::param`] is the size.
    UserAlloc,
    /// A function of `--free-fn`. [`Hook::param`] is the pointer.
    UserFree,
    // The rest are described in the library's modules `events` and `trampoline`.
    /// [`Hook::param`] is the environment, and the path is two before it.
    Exec,
    Exit,
    Terminate,
    Map,
    Unmap,
    Advise,
    Break,
    GiveStack,
    AllocatorMap,
    UsableSize,
    LibrariesChanged,
}

/// A hooked function.
#[repr(C)]
pub struct Hook {
    pub signature: Signature,
    /// The address of the code that does the real work.
    pub original: AtomicU64,
    /// The index of a parameter, for the signatures that say so.
    pub param: u64,
}

impl Shared {
    /// Whether a stack is known to belong to another process than `process`.
    #[inline(always)]
    pub fn is_of_another(&self, stack_id: u32, process: u32) -> bool {
        let owner = self.stack_details.get(stack_id as usize).map(|it| it.owner.load(Acquire));
        owner.is_some_and(|owner| owner != process && owner != NO_PROCESS)
    }
}
