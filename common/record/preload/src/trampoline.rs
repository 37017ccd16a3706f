//! Takes a call from a patched function's stub to the code that counts it, and on to the original.

use core::sync::atomic::Ordering::Relaxed;

use crate::call::call_with;
use crate::machine::{PatchedCall, trampoline_body};
use crate::shared::{Request, Signature};
use crate::track::track_call;
use crate::{events, patch, settings};

/// Where every stub jumps to.
pub fn address() -> u64 {
    #[unsafe(naked)]
    unsafe extern "C" fn trampoline() {
        trampoline_body!(handle)
    }
    trampoline as *const () as u64
}

/// Makes the call that a patch has caught, and counts or reports it.
///
/// # Safety
/// The hook of `call` must describe the function that the program has called.
unsafe extern "C" fn handle(call: &mut PatchedCall) {
    let (hook, entry) = (call.hook, call.entry());
    let chosen = call.arguments().get(hook.param as usize).copied().unwrap_or(0);
    // SAFETY: each case below makes the call once.
    let run = |call: &mut PatchedCall| unsafe { call.run() };
    let Some(shared) = settings::shared() else {
        run(call);
        return;
    };
    match hook.signature {
        Signature::UserAlloc | Signature::UserFree => {
            let is_free = hook.signature == Signature::UserFree;
            let signature = if is_free { Signature::Free } else { Signature::UserAlloc };
            // SAFETY: a block of these signatures is neither read nor written.
            unsafe { track_call(signature, [chosen, 0, 0, 0], entry, || run(call)) };
        }
        Signature::Exec => {
            // SAFETY: that parameter is the environment.
            unsafe { events::around_exec(shared, call, hook.param as usize, run) }
        }
        Signature::Exit => {
            events::before_exit(shared, call);
            run(call);
        }
        Signature::Terminate => {
            events::before_termination(shared, call);
            run(call);
        }
        Signature::Map => events::around_map(shared, entry, call.arguments(), || run(call)),
        Signature::Unmap | Signature::Advise | Signature::Break | Signature::GiveStack => {
            events::before_change_of_range(shared, hook.signature, entry, call.arguments());
            run(call);
        }
        Signature::AllocatorMap => events::around_allocator_map(call.arguments()[1], || run(call)),
        Signature::UsableSize => {
            events::before_usable_size(shared);
            run(call);
        }
        Signature::BulkFree => {
            shared.freed_in_bulk.store(true, Relaxed);
            run(call);
        }
        Signature::LibrariesChanged => {
            // SAFETY: the loader calls `_dl_debug_state` when it has mapped new libraries, of which
            // one may be an allocator, and before any of their code has run.
            unsafe { patch::fetch(shared, Request::FindNewLibraries, address()) };
            run(call);
        }
        signature => {
            let all @ [arg0, arg1, arg2, arg3, ..] = call.arguments();
            let (args, original) = ([arg0, arg1, arg2, arg3], hook.original.load(Relaxed));
            // SAFETY: the hook has the signature and the code of an allocator's entry point.
            *call.result() =
                unsafe { track_call(signature, args, entry, || call_with(original, all)) };
        }
    }
}
