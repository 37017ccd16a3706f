//! Interns call stacks in the shared table, without a lock.
//!
//! Stacks are told apart by a 64-bit hash of their owner, spans and frame ids alone. So the usual
//! case, a stack that is already known, compares no frames. A new stack is walked again to store
//! them. One stack can have several entries, whose samples then add up.
//!
//! A stack's *owner* is the only process that counts in it, or `NO_PROCESS` if processes share it.
//! Only those that run the same program do.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::known_walks::Context;
use crate::last_walk;
use crate::machine::Entry;
use crate::process::PROGRAM;
use crate::shared::{
    MAX_FRAMES, MAX_STACKS, NO_PROCESS, STACK_INDEX_LEN, Shared, UNKNOWN_STACK, reserve,
};
use crate::thread::ThreadState;
use crate::unwind::{add_to_hash, generation, walk};

const EMPTY_BUCKET: u32 = 0;

/// Returns the id of the stack that called the entry point, or [`UNKNOWN_STACK`] if it is new and
/// the table is full.
#[inline(always)]
pub fn intern_current(shared: &Shared, thread: &ThreadState, entry: Entry, owner: u32) -> u32 {
    let users = if owner == NO_PROCESS { !PROGRAM.load(Relaxed) } else { owner };
    let seed = add_to_hash(0, users);
    let spans = thread.spans.get().0;
    let context = Context { generation: generation() as u32, users, spans };
    let of_hash = |hash: u64| intern(shared, entry, hash, owner, spans);
    last_walk::stack_id((shared, thread, entry), (context, seed), of_hash)
        .unwrap_or_else(|| of_hash(hash_by_plain_walk(shared, entry, seed)))
}

#[inline(never)]
fn intern(shared: &Shared, entry: Entry, hash: u64, owner: u32, spans: u32) -> u32 {
    let hash = if spans == 0 { hash } else { add_to_hash(!hash, spans) };

    // If another thread takes the empty bucket first, the stored stack is kept for the next one.
    let mut stored: Option<u32> = None;
    let mut position = (hash >> 32) as usize;
    loop {
        let bucket = &shared.stack_index[position % STACK_INDEX_LEN];
        match bucket.load(Acquire) {
            EMPTY_BUCKET => {
                let id = *stored.get_or_insert_with(|| store(shared, entry, hash, owner, spans));
                if id == UNKNOWN_STACK
                    || bucket.compare_exchange(EMPTY_BUCKET, id, Release, Relaxed).is_ok()
                {
                    return id;
                }
            }
            id if shared.stacks[id as usize % MAX_STACKS].hash.load(Relaxed) == hash => return id,
            _ => position += 1,
        }
    }
}

#[inline(never)]
fn hash_by_plain_walk(shared: &Shared, entry: Entry, seed: u64) -> u64 {
    // This takes the frames in the other order, so it must not begin as `last_walk` does.
    let mut hash = !seed;
    walk(shared, entry, |frame_id| hash = add_to_hash(hash, frame_id));
    hash
}

/// Stores the current stack under a new id, or returns [`UNKNOWN_STACK`] if there is no room.
#[cold]
fn store(shared: &Shared, entry: Entry, hash: u64, owner: u32, spans: u32) -> u32 {
    let mut depth = 0;
    walk(shared, entry, |_| depth += 1);
    let Some(first_frame) = reserve(&shared.frame_count, depth, MAX_FRAMES) else {
        return UNKNOWN_STACK;
    };
    let Some(id) = reserve(&shared.stack_count, 1, MAX_STACKS - 1) else { return UNKNOWN_STACK };
    let mut places = shared.frames[first_frame as usize..][..depth as usize].iter();
    walk(shared, entry, |frame_id| {
        if let Some(place) = places.next() {
            place.store(frame_id, Relaxed);
        }
    });
    let stack = &shared.stacks[id as usize];
    shared.stack_details[id as usize].owner.store(owner, Relaxed);
    shared.stack_details[id as usize].program.store(PROGRAM.load(Relaxed), Relaxed);
    shared.stack_details[id as usize].spans.store(spans, Relaxed);
    stack.hash.store(hash, Relaxed);
    stack.first_frame.store(first_frame, Relaxed);
    stack.depth.store(depth, Release);
    id
}
