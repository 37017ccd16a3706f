//! The stacks that a thread has lately allocated from, each found by its stack pointer.
//!
//! A walk is settled by its first registers and by the words that it reads. So if those are as they
//! were, so is the stack. Checking them takes a fraction of a walk, since all their places are known.
//! What is left is mostly waiting for the cache, so the entries are packed.

use core::cell::Cell;

use crate::unwind::{Registers, StackWord, add_to_hash, read};

/// A walk that has read more words is not kept.
pub const MAX_WORDS: usize = 32;
const SET_BITS: u32 = 8;
const WORD_BYTES: u64 = 8;

/// What besides its frames a stack's id depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context {
    pub generation: u32,
    pub users: u32,
    pub spans: u32,
}

/// Zeros match no stack.
#[derive(Clone, Copy)]
struct Head {
    /// Where the first return address is.
    start: u64,
    context: Context,
    stack_id: u32,
    len: u8,
    /// Whether the first `fp` is the value after those of the words.
    uses_fp: bool,
}

#[repr(align(64))]
struct Words {
    /// In words, from the start.
    places: [Cell<u16>; MAX_WORDS],
    values: [Cell<u64>; MAX_WORDS + 1],
}

/// Stacks that differ only further out share a set.
#[repr(align(64))]
struct Set([Cell<Head>; 2]);

pub struct KnownWalks {
    sets: [Set; 1 << SET_BITS],
    words: [[Words; 2]; 1 << SET_BITS],
    /// Which of a set's two is replaced next.
    turn: Cell<usize>,
}

#[inline(always)]
fn set_of(first: Registers) -> usize {
    (add_to_hash(first.return_address, first.sp as u32) >> (u64::BITS - SET_BITS)) as usize
}

impl Words {
    #[inline(always)]
    fn hold(&self, head: Head, fp: u64) -> bool {
        let differences = |all: u64, (place, value): (&Cell<u16>, &Cell<u64>)| {
            // SAFETY: a walk from this same start found the word between there and the top of the stack.
            all | unsafe { read(head.start + u64::from(place.get()) * WORD_BYTES) } ^ value.get()
        };
        let len = usize::from(head.len).min(MAX_WORDS);
        self.places[..len].iter().zip(&self.values).fold(0, differences) == 0
            && (!head.uses_fp || self.values[len].get() == fp)
    }
}

impl KnownWalks {
    /// The id of the stack that begins with `first`, which must be on the thread's own stack.
    #[inline(always)]
    pub fn find(&self, first: Registers, context: Context) -> Option<u32> {
        let set = set_of(first);
        self.sets[set].0.iter().map(Cell::get).zip(&self.words[set]).find_map(|(head, words)| {
            let is_near = head.start == first.return_address_at && head.context == context;
            (is_near && words.hold(head, first.fp)).then_some(head.stack_id)
        })
    }

    /// Keeps a walk from `first` that has read `words`, and has used `fp` if that is given.
    pub fn keep(
        &self,
        (first, fp): (Registers, Option<u64>),
        words: impl Iterator<Item = StackWord>,
        context: Context,
        stack_id: u32,
    ) -> Option<()> {
        let (set, start) = (set_of(first), first.return_address_at);
        let free = self.sets[set].0.iter().position(|it| it.get().start == 0);
        let way = free.unwrap_or_else(|| self.turn.replace(self.turn.get() ^ 1) % 2);
        let (head, kept) = (&self.sets[set].0[way], &self.words[set][way]);
        head.set(Head { start: 0, ..head.get() });
        let mut len = 0;
        for word in words {
            let distance = word.address.checked_sub(start).filter(|it| it % WORD_BYTES == 0)?;
            kept.places.get(len)?.set((distance / WORD_BYTES).try_into().ok()?);
            kept.values.get(len)?.set(word.value);
            len += 1;
        }
        kept.values.get(len)?.set(first.fp);
        head.set(Head { start, context, stack_id, len: len as u8, uses_fp: fp.is_some() });
        Some(())
    }
}
