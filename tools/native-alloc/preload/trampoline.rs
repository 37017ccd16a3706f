//! Takes a call from a patched function's stub to the code that counts it, and on to the original.

use core::sync::atomic::Ordering::Relaxed;

use crate::bounds::StackReader;
use crate::machine::{PatchedCall, forward};
use crate::shared::Signature;
use crate::track::{call_with, track_call};
use crate::unwind::EntryFrame;
use crate::{events, shared, thread};

/// How many words of arguments on the stack [`PatchedCall::run`] passes on.
pub const STACK_ARGUMENTS: usize = 32;

impl PatchedCall {
    pub fn frame(&self) -> *const EntryFrame {
        &raw const self.frame
    }

    pub fn caller_sp(&self) -> u64 {
        self.frame() as u64 + size_of::<EntryFrame>() as u64
    }

    /// Calls the original function, whatever its parameters and results are, and returns the first.
    pub fn run(&mut self) -> u64 {
        let mut stack = StackReader::new(thread::current(), self.frame() as u64);
        let on_stack: [u64; STACK_ARGUMENTS] = core::array::from_fn(|index| {
            stack.read(self.caller_sp() + (index * size_of::<u64>()) as u64).unwrap_or(0)
        });
        // SAFETY: the function gets the arguments that its caller has passed.
        unsafe { forward(self, self.hook.original.load(Relaxed), &on_stack) };
        *self.result()
    }
}

/// Makes the call that a patch has caught, and counts or reports it.
pub extern "C" fn handle(call: &mut PatchedCall) {
    let (hook, frame) = (call.hook, call.frame());
    let chosen = call.arguments().get(hook.param as usize).copied().unwrap_or(0);
    let Some(shared) = shared() else {
        call.run();
        return;
    };
    match hook.signature {
        Signature::Exec => events::exec(shared, call, chosen),
        Signature::Exit => events::exit(shared, call),
        Signature::Terminate => events::terminate(shared, call),
        Signature::LibrariesChanged => events::libraries_changed(shared, call),
        Signature::Map => events::map(call),
        Signature::AllocatorMap => events::allocator_map(call),
        Signature::UsableSize => events::usable_size(shared, call),
        Signature::BulkFree => {
            shared.freed_in_bulk.store(true, Relaxed);
            call.run();
        }
        Signature::UserAlloc => {
            track_call(Signature::UserAlloc, [chosen, 0, 0, 0], frame, || call.run());
        }
        Signature::UserFree => {
            track_call(Signature::Free, [chosen, 0, 0, 0], frame, || call.run());
        }
        signature => {
            let [arg0, arg1, arg2, arg3, ..] = call.arguments();
            let args = [arg0, arg1, arg2, arg3];
            let original = hook.original.load(Relaxed);
            *call.result() = track_call(signature, args, frame, || call_with(original, args));
        }
    }
}
