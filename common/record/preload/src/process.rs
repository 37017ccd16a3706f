//! The state of this process, which a forked child must not inherit.
//!
//! It lies in memory that the kernel clears in the child, so no kind of fork can be missed.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use crate::settings::has_option;
use crate::shared::{MAX_PROCESSES, NO_PROCESS, Process, Shared, option, reserve};
use crate::sys;

/// Once there are this many stacks, new processes share theirs, so that a build which runs a
/// compiler a thousand times does not fill the table.
const MAX_STACKS_UNSHARED: u32 = 100_000;

/// A `T` that begins as zeros, and is zeros again in a forked child.
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T> PerProcess<T> {
    /// # Safety
    /// Zeros must be a valid `T`, and no two threads may use the same `Cell` of it.
    pub const unsafe fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    /// Returns `None` if there is no memory for it.
    pub fn map(&self) -> Option<()> {
        sys::map_private(size_of::<T>() as u64)
            .map(|address| self.0.store(address as *mut T, Relaxed))
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: it is null, or a mapping of that size which is never removed.
        unsafe { self.0.load(Relaxed).as_ref() }
    }
}

pub struct Private {
    /// The index in [`Shared::processes`], or [`NO_PROCESS`] before the first allocation.
    id: AtomicU32,
    /// Whether the process has entries of its own in the table of stacks.
    has_own_stacks: AtomicBool,
    /// The state of [`crate::moves`].
    pub moves: AtomicU32,
}

// SAFETY: it holds only atomics.
static PRIVATE: PerProcess<Private> = unsafe { PerProcess::new() };
/// The process in which the library was loaded. Any other is a forked child.
static FIRST_PID: AtomicU32 = AtomicU32::new(0);

/// The recorder's number for the program, which a forked child still runs.
pub static PROGRAM: AtomicU32 = AtomicU32::new(0);

/// Whether the program has asked how large a block really is. A forked child inherits that.
pub static USES_SLACK: AtomicBool = AtomicBool::new(false);

/// Maps the state. Returns `None` if there is no memory for it.
pub fn init() -> Option<()> {
    FIRST_PID.store(sys::process_id(), Relaxed);
    PRIVATE.map()
}

#[inline(always)]
pub fn private() -> Option<&'static Private> {
    PRIVATE.get()
}

impl Private {
    /// The index of this process, which is [`NO_PROCESS`] only if the table is full.
    #[inline(always)]
    pub fn id(&self, shared: &Shared) -> u32 {
        match self.id.load(Acquire) {
            NO_PROCESS => self.claim_id(shared),
            id => id,
        }
    }

    /// As [`id`](Self::id), but [`NO_PROCESS`] until the process has allocated.
    #[inline(always)]
    pub fn known_id(&self) -> u32 {
        self.id.load(Acquire)
    }

    #[cold]
    fn claim_id(&self, shared: &Shared) -> u32 {
        let Some(id) = reserve(&shared.process_count, 1, MAX_PROCESSES) else {
            return NO_PROCESS;
        };
        let has_room = shared.stack_count.load(Relaxed) < MAX_STACKS_UNSHARED;
        if has_option(option::PEAK) || has_room {
            self.has_own_stacks.store(true, Relaxed);
        }
        // Another thread may have been first. The record that is left over has no pid.
        if let Err(first) = self.id.compare_exchange(NO_PROCESS, id, Release, Acquire) {
            return first;
        }
        let process = &shared.processes[id as usize];
        process.pid.store(sys::process_id(), Relaxed);
        process.is_forked.store(sys::process_id() != FIRST_PID.load(Relaxed), Relaxed);
        process.uses_slack.fetch_or(USES_SLACK.load(Relaxed), Relaxed);
        id
    }

    /// The process to which new stacks belong, or [`NO_PROCESS`] if they are shared with others.
    #[inline(always)]
    pub fn stack_owner(&self, shared: &Shared) -> u32 {
        let id = self.id(shared);
        if self.has_own_stacks.load(Relaxed) { id } else { NO_PROCESS }
    }

    /// Whether no other thread, in any process, can write to the counts of this process's stacks.
    #[inline(always)]
    pub fn is_only_writer(&self) -> bool {
        // glibc has had this flag since version 2.32, and clears it before it starts a thread.
        let flag = sys::weak_symbol!("__libc_single_threaded") as *const AtomicU8;
        // SAFETY: it is null, or the address of that byte.
        let is_single = unsafe { flag.as_ref() }.is_some_and(|flag| flag.load(Relaxed) != 0);
        is_single && self.has_own_stacks.load(Relaxed)
    }
}

/// The index and the record of this process, if it has allocated. The child of a `vfork` has none,
/// though it sees the memory of its parent.
pub fn record(shared: &Shared) -> Option<(u32, &Process)> {
    let id = private()?.id.load(Acquire);
    let process = shared.processes.get(id as usize)?;
    (process.pid.load(Relaxed) == sys::process_id()).then_some((id, process))
}
