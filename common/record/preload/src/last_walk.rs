//! Hashes the current stack, and reuses what it shares with the thread's previous one.
//!
//! A step of a walk is slow because it has to wait for the step before it. Checking that an old
//! frame is still there is fast, because its address is known. So each thread keeps its last walk:
//!
//! ```text
//! last walk    main  run  parse  lex        1. The return addresses of main, run and parse are
//! now          main  run  parse  emit  add     still in their places.
//!                                           2. The walk goes through add and emit, and meets parse.
//!                                           3. The hash goes on from the one that parse has kept.
//! ```
//!
//! A dead frame can leave its return address behind. That does no harm, since an old frame is used
//! only when the walk arrives at it with the same registers.

use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::bounds;
use crate::known_walks::{Context, KnownWalks, MAX_WORDS};
use crate::machine::Entry;
use crate::process::PerProcess;
use crate::shared::{CfaBase, MAX_DEPTH, Shared, UnwindRule};
use crate::thread::{self, ThreadState};
use crate::unwind::{self, Registers, StackWord, add_to_hash, read};

/// Further threads walk their whole stack each time.
const MAX_THREADS: usize = 128;

// SAFETY: zeros are an empty walk, and only the thread that has claimed a walk uses its cells.
static LAST_WALKS: PerProcess<[LastWalk; MAX_THREADS]> = unsafe { PerProcess::new() };

/// Maps the walks. Returns `None` if there is no memory for them.
pub fn init() -> Option<()> {
    LAST_WALKS.map()
}

#[derive(Clone, Copy)]
struct KeptFrame {
    /// It is below the frame's `sp`.
    return_address: StackWord,
    /// Where the frame saved an `fp` by which a caller is found, or else `return_address` again.
    saved_fp: StackWord,
    sp: u64,
    fp: u64,
    /// Whether the way from here outwards depends on `fp`.
    needs_fp: bool,
    /// The hash of this frame and its callers.
    hash: u64,
}

/// One thread's last walk. Zeros are an empty one that no thread owns.
struct LastWalk {
    /// The owner's thread pointer. A later thread that gets the same stack inherits this too.
    owner: AtomicU64,
    /// The value of [`unwind::generation`] for which the frames hold.
    generation: Cell<u64>,
    depth: Cell<usize>,
    /// The outermost comes first.
    frames: [Cell<KeptFrame>; MAX_DEPTH],
    /// The frames of the walk under way. The innermost comes first.
    walked: [Cell<(Registers, UnwindRule)>; MAX_DEPTH],
    known: KnownWalks,
}

/// The id of the stack that called the entry point. Unless that is known, `intern` gives it for the
/// hash that begins with `seed`. Returns `None` if it takes a plain walk: on a coroutine's stack, or
/// if the stack is too deep or makes no sense.
#[inline(always)]
pub fn stack_id(
    (shared, thread, entry): (&Shared, &ThreadState, Entry),
    (context, seed): (Context, u64),
    intern: impl FnOnce(u64) -> u32,
) -> Option<u32> {
    if !bounds::is_on_own_stack(thread, entry.address()) {
        return None;
    }
    let (last, first) = (LastWalk::of(thread)?, Registers::at(entry));
    last.known.find(first, context).or_else(|| {
        let id = intern(walk(shared, thread, last, first, seed)?);
        last.remember(first, context, id);
        Some(id)
    })
}

#[inline(never)]
fn walk(
    shared: &Shared,
    thread: &ThreadState,
    last: &LastWalk,
    mut registers: Registers,
    seed: u64,
) -> Option<u64> {
    let mut kept = last.unchanged_frames(registers.return_address_at);
    let mut walked = 0;
    loop {
        let place = registers.return_address_at;
        let innermost = |kept: usize| Some(last.frames.get(kept.checked_sub(1)?)?.get());
        while innermost(kept).is_some_and(|old| old.return_address.address < place) {
            kept -= 1;
        }
        if let Some(old) = innermost(kept)
            && old.return_address.address == place
            && old.sp == registers.sp
            && (!old.needs_fp || old.fp == registers.fp)
        {
            break;
        }
        let rule = unwind::rule_for(shared, registers.return_address);
        last.walked.get(walked)?.set((registers, rule));
        walked += 1;
        if rule.is_last() {
            kept = 0;
            break;
        }
        let frames = registers.sp..=thread.stack_top.get() - size_of::<u64>() as u64;
        registers = registers.of_caller(rule, |address| {
            // SAFETY: it is tested to be above a live frame, and below the top.
            frames.contains(&address).then(|| unsafe { read(address) })
        })?;
    }
    (kept + walked < MAX_DEPTH).then(|| last.append(kept, walked, seed))
}

impl LastWalk {
    /// The thread's own, or `None` if other threads have taken them all.
    #[inline(always)]
    fn of(thread: &ThreadState) -> Option<&'static Self> {
        let all = LAST_WALKS.get()?;
        let own = all.get(thread.last_walk.get())?;
        if own.owner.load(Relaxed) == thread::pointer() { Some(own) } else { Self::claim(thread) }
    }

    #[cold]
    fn claim(thread: &ThreadState) -> Option<&'static Self> {
        let all = LAST_WALKS.get()?;
        let take =
            |walk: &Self| match walk.owner.compare_exchange(0, thread::pointer(), Relaxed, Relaxed)
            {
                Ok(_) => true,
                Err(owner) => owner == thread::pointer(),
            };
        thread.last_walk.set(all.iter().position(take).unwrap_or(all.len()));
        all.get(thread.last_walk.get())
    }

    /// How many of the outer frames still have their words in place, at or above `lowest`.
    #[inline(always)]
    fn unchanged_frames(&self, lowest: u64) -> usize {
        if self.generation.get() != unwind::generation() {
            self.generation.set(unwind::generation());
            self.depth.set(0);
        }
        let is_unchanged = |frame: &&Cell<KeptFrame>| {
            let KeptFrame { return_address, saved_fp, .. } = frame.get();
            // SAFETY: an earlier walk found both words below the top of this stack, with the saved
            // `fp` no lower than the return address. They are read only if above the live frame.
            let holds = |word: StackWord| unsafe { read(word.address) } == word.value;
            return_address.address >= lowest && holds(return_address) && holds(saved_fp)
        };
        self.frames[..self.depth.get()].iter().take_while(is_unchanged).count()
    }

    /// Adds this walk to the known ones.
    #[inline(never)]
    fn remember(&self, first: Registers, context: Context, stack_id: u32) {
        let frames = &self.frames[..self.depth.get()];
        let Some(innermost) = frames.last().filter(|_| frames.len() <= MAX_WORDS) else { return };
        let words = frames.iter().map(Cell::get).flat_map(
            |KeptFrame { return_address, saved_fp, .. }| {
                [
                    Some(return_address),
                    Some(saved_fp).filter(|it| it.address != return_address.address),
                ]
            },
        );
        let fp = innermost.get().needs_fp.then_some(first.fp);
        self.known.keep((first, fp), words.flatten(), context, stack_id);
    }

    /// Puts the `walked` new frames after the `kept` old ones, and returns the hash of them all.
    #[inline(always)]
    fn append(&self, kept: usize, walked: usize, seed: u64) -> u64 {
        let (mut hash, mut caller_needs_fp, mut caller_fp) = match kept.checked_sub(1) {
            Some(index) => {
                let caller = self.frames[index].get();
                (caller.hash, caller.needs_fp, caller.fp)
            }
            None => (seed, false, 0),
        };
        for (place, step) in self.frames[kept..].iter().zip(self.walked[..walked].iter().rev()) {
            let (registers, rule) = step.get();
            let return_address =
                StackWord { address: registers.return_address_at, value: registers.return_address };
            let saves_fp = rule.saved_fp_offset() != 0;
            let saved_fp = if saves_fp && caller_needs_fp {
                StackWord {
                    address: registers.cfa(rule) - rule.saved_fp_offset(),
                    value: caller_fp,
                }
            } else {
                return_address
            };
            let needs_fp = rule.has_base(CfaBase::Fp) || (caller_needs_fp && !saves_fp);
            hash = add_to_hash(hash, rule.frame_id());
            place.set(KeptFrame {
                return_address,
                saved_fp,
                sp: registers.sp,
                fp: registers.fp,
                needs_fp,
                hash,
            });
            (caller_needs_fp, caller_fp) = (needs_fp, registers.fp);
        }
        self.depth.set(kept + walked);
        hash
    }
}
