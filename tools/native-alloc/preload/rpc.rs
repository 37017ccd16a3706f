//! Sends requests to the recorder, by the protocol that [`crate::shared`] describes.
//!
//! If the recorder is gone, a request gets no reply and the program runs on.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::patch;
use crate::shared::{Request, RpcSlot, Shared, UnwindRule, slot_state};
use crate::sys::{self, ESRCH, Syscall, syscall};

/// Announces this process, and hooks the executable's own allocator if it has one.
pub fn register(shared: &Shared) {
    let trampoline = patch::trampoline as *const () as u64;
    if let Some(Err(errno)) = call(shared, Request::Register, trampoline, patch::apply) {
        call(shared, Request::ReportPatchFailure, errno, |_| ());
    }
}

/// Asks how to unwind the frame that `return_address` returns into.
pub fn get_unwind_rule(shared: &Shared, return_address: u64) -> UnwindRule {
    let read_rule = |reply: &RpcSlot| UnwindRule(reply.value.load(Relaxed));
    call(shared, Request::GetUnwindRule, return_address, read_rule).unwrap_or(UnwindRule::UNKNOWN)
}

/// Sends a request and waits for the reply. Returns `None` if the recorder is gone.
fn call<T>(
    shared: &Shared,
    request: Request,
    argument: u64,
    read_reply: impl FnOnce(&RpcSlot) -> T,
) -> Option<T> {
    let slot = claim_slot(shared)?;
    slot.thread_id.store(sys::thread_id(), Relaxed);
    slot.value.store(argument, Relaxed);
    slot.state.store(request as u32, Release);
    shared.request_count.fetch_add(1, Release);
    sys::futex_wake(&shared.request_count);

    while slot.state.load(Acquire) == request as u32 {
        if recorder_is_gone(shared) {
            return None;
        }
        sys::futex_wait(&slot.state, request as u32);
    }
    let reply = read_reply(slot);
    slot.state.store(slot_state::FREE, Release);
    Some(reply)
}

/// Waits for a free slot and claims it. Returns `None` if the recorder is gone.
fn claim_slot(shared: &Shared) -> Option<&RpcSlot> {
    use slot_state::{CLAIMED, FREE};
    while !recorder_is_gone(shared) {
        for slot in &shared.rpc_slots {
            if slot.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok() {
                return Some(slot);
            }
        }
        // All are busy. Nobody wakes this word, so the wait is a short sleep.
        sys::futex_wait(&shared.closed, 0);
    }
    None
}

fn recorder_is_gone(shared: &Shared) -> bool {
    const NO_SIGNAL: u64 = 0;
    if shared.closed.load(Relaxed) != 0 {
        return true;
    }
    let pid = shared.recorder_pid.load(Relaxed).into();
    // SAFETY: without a signal, `kill` only tests whether the process exists.
    unsafe { syscall(Syscall::Kill, [pid, NO_SIGNAL]) == Err(ESRCH) }
}
