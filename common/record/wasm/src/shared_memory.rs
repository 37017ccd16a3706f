//! A recorder's view of a memory that it has added, from any thread and while the guest runs.

use std::sync::atomic::{AtomicU32, AtomicU64};

use wasmtime::{Memory, Store};

use crate::Host;
use crate::pause::Pausable;

/// The guest writes it with aligned stores, of which each word is atomic. Words that belong together
/// must be read in [`while_paused`](Self::while_paused).
pub struct SharedMemory {
    start: *mut u8,
    len: usize,
    guest: Pausable,
}

// SAFETY: it is only an address, and its maker vouches for how long that is valid.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// # Safety
    /// `memory` must come from [`Additions::memory`](crate::Additions::memory), so that it never
    /// moves, and this value must not be used once `store` is dropped. It must be made on the
    /// thread that runs the guest.
    pub unsafe fn new(memory: Memory, store: &Store<Host>) -> Self {
        Self {
            start: memory.data_ptr(store),
            len: memory.data_size(store),
            guest: Pausable::this_thread(),
        }
    }

    /// Calls `read` while the guest stands between two instructions. It must not allocate or lock.
    pub fn while_paused<T>(&self, read: impl FnOnce() -> T) -> T {
        // SAFETY: the guest's thread drops the store before it ends, and this value is not used after that.
        unsafe { self.guest.while_paused(read) }
    }

    fn at<T>(&self, offset: u32) -> *mut T {
        let offset = offset as usize;
        assert!(offset + size_of::<T>() <= self.len && offset.is_multiple_of(size_of::<T>()));
        self.start.wrapping_add(offset).cast()
    }

    /// The 64 bits at `offset`.
    #[inline]
    pub fn word(&self, offset: u32) -> &AtomicU64 {
        // SAFETY: the address is aligned and inside the memory, which outlives this value.
        unsafe { AtomicU64::from_ptr(self.at(offset)) }
    }

    /// The 32 bits at `offset`.
    #[inline]
    pub fn half_word(&self, offset: u32) -> &AtomicU32 {
        // SAFETY: the address is aligned and inside the memory, which outlives this value.
        unsafe { AtomicU32::from_ptr(self.at(offset)) }
    }
}
