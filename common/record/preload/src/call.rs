//! Passes a call on to the function that the program meant to call.

use core::mem::transmute;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounds::StackReader;
use crate::machine::{Entry, PatchedCall, STACK_ARGUMENTS, forward};
use crate::thread;

/// Calls the function at the address `original`.
///
/// # Safety
/// It must take at most six integers, as every allocator's entry point does, and accept these.
#[inline(always)]
pub unsafe fn call_with(original: u64, [a, b, c, d, e, f]: [u64; 6]) -> u64 {
    type EntryPoint = extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: such a function ignores the arguments that it does not have.
    let original = unsafe { transmute::<u64, EntryPoint>(original) };
    original(a, b, c, d, e, f)
}

impl PatchedCall {
    pub fn entry(&self) -> Entry {
        // SAFETY: only the trampoline makes a `PatchedCall`, on the stack, and keeps it for the call.
        unsafe { Entry::new(&raw const self.frame) }
    }

    /// Calls the original function, whatever its parameters and results are, and returns the first.
    ///
    /// # Safety
    /// The program has made this call once, so it may be run only once.
    pub unsafe fn run(&mut self) -> u64 {
        let entry = self.entry();
        let mut stack = StackReader::new(thread::current(), entry);
        let on_stack: [u64; STACK_ARGUMENTS] = core::array::from_fn(|index| {
            stack.read(entry.caller_sp() + (index * size_of::<u64>()) as u64).unwrap_or(0)
        });
        // SAFETY: the function gets the arguments that its caller has passed.
        unsafe { forward(self, self.hook.original.load(Relaxed), &on_stack) };
        *self.result()
    }
}
