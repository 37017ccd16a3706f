//! Keeps the scan for leaks from meeting a `realloc` that is under way in another thread.
//!
//! During that call the block is listed at neither address, so what it points to would seem lost.
//! The thread that ends the process therefore waits for such calls, and later ones never begin.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::{process, sys};

/// The bit of `Private::moves` that says that the process is ending. The rest counts the calls.
const ENDING: u32 = 1 << 31;
/// A signal handler may end the process in the middle of its own thread's call. So the wait for
/// the calls ends after this many sleeps in a row during which none of them has returned.
const MAX_SLEEPS: usize = 40;

fn moves() -> Option<&'static AtomicU32> {
    process::private().map(|private| &private.moves)
}

/// Notes that a block is about to move. If the process is ending, this sleeps until it has.
#[inline(never)]
pub fn begin() {
    let Some(moves) = moves() else { return };
    let add_one = |count: u32| (count & ENDING == 0).then_some(count + 1);
    while let Err(ending) = moves.fetch_update(SeqCst, SeqCst, add_one) {
        sys::futex_wait(moves, ending);
    }
}

#[inline(never)]
pub fn end() {
    if let Some(moves) = moves()
        && moves.fetch_sub(1, SeqCst) == ENDING + 1
    {
        sys::futex_wake(moves);
    }
}

/// Lets no further block move, and waits for those that are moving.
pub fn stop() {
    let Some(moves) = moves() else { return };
    let mut state = moves.fetch_or(ENDING, SeqCst) | ENDING;
    let mut sleeps = 0;
    while state != ENDING && sleeps < MAX_SLEEPS {
        sys::futex_wait(moves, state);
        let before = core::mem::replace(&mut state, moves.load(SeqCst));
        sleeps = if state == before { sleeps + 1 } else { 0 };
    }
}
