//! What differs by processor: system calls, registers, and the assembly through which calls arrive.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod instructions;
#[cfg_attr(target_arch = "x86_64", path = "x86_64_trampoline.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64_trampoline.rs")]
mod trampoline;

pub(crate) use instructions::*;
pub(crate) use trampoline::*;

/// How many words of arguments on the stack [`forward`] passes on.
pub const STACK_ARGUMENTS: usize = 32;

/// The top of the stack in one of our entry points, where a walk starts.
#[repr(C)]
pub struct EntryFrame {
    pub caller_fp: u64,
    pub return_address: u64,
}

/// The [`EntryFrame`] of a call that this thread is in. An entry point's assembly makes it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Entry(*const EntryFrame);

impl Entry {
    /// # Safety
    /// `frame` must stay on this thread's stack for as long as the result is used.
    pub unsafe fn new(frame: *const EntryFrame) -> Self {
        Self(frame)
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    /// The stack pointer as it was before the call.
    #[inline(always)]
    pub fn caller_sp(self) -> u64 {
        self.address() + size_of::<EntryFrame>() as u64
    }

    #[inline(always)]
    pub fn frame(self) -> EntryFrame {
        // SAFETY: whoever made this has promised that the frame is live.
        unsafe { self.0.read_unaligned() }
    }
}
