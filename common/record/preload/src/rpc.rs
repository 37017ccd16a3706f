//! Sends requests to the recorder, by the protocol that [`crate::shared`] describes.
//!
//! If the recorder is gone, a request gets no reply and the program runs on.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shared::{NO_PROCESS, Request, RpcSlot, Shared, UnwindRule, slot_state};
use crate::{process, sys};

/// Sends a request that has no result, and waits until the recorder has dealt with it.
pub fn notify(shared: &Shared, request: Request, argument: u64) {
    call(shared, request, argument, |_| ());
}

/// Asks how to unwind the frame that `return_address` returns into.
pub fn get_unwind_rule(shared: &Shared, return_address: u64) -> UnwindRule {
    let read_rule = |reply: &RpcSlot| UnwindRule(reply.value.load(Relaxed));
    call(shared, Request::GetUnwindRule, return_address, read_rule).unwrap_or(UnwindRule::UNKNOWN)
}

/// Sends a request and waits for the reply. Returns `None` if the recorder is gone.
pub fn call<T>(
    shared: &Shared,
    request: Request,
    argument: u64,
    read_reply: impl FnOnce(&RpcSlot) -> T,
) -> Option<T> {
    let slot = claim_slot(shared)?;
    slot.thread_id.store(sys::thread_id(), Relaxed);
    slot.pid.store(sys::process_id(), Relaxed);
    slot.process.store(process::record(shared).map_or(NO_PROCESS, |(id, _)| id), Relaxed);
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
    const FUTEX_OWNER_DIED: u64 = 1 << 30;
    sys::is_muted()
        || shared.closed.load(Relaxed) != 0
        || shared.recorder_mutex[0].load(Relaxed) & FUTEX_OWNER_DIED != 0
}
