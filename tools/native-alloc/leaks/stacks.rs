//! Finds the parts of the threads' stacks that are dead.
//!
//! The stacks are those that the library has seen being mapped or given to a thread. One that has
//! no control block at its top is a coroutine's or a signal handler's, and all of it stays a root.

use std::ops::Range;

use profpipe_preload::shared::noted::Purpose;
use profpipe_process::proc::{Memory, WORD_BYTES};

use super::super::machine::is_control_block;
use super::threads::Thread;

/// On aarch64, a thread's variables lie above its control block.
const TOP_BYTES: u64 = 64 << 10;
/// A control block is no larger than this.
const CONTROL_BLOCK_BYTES: u64 = 2560;
/// glibc sets this flag when a thread that has ended has also been joined or detached.
const TERMINATED: u64 = 0x20;

#[derive(Default)]
pub struct Stacks {
    /// In order of their starts.
    pub dead: Vec<Range<u64>>,
    /// Those of the threads that are gone for good. They lie in what is dead.
    pub cached_control_blocks: Vec<Range<u64>>,
}

/// The addresses in a range by which a control block is recognized.
fn control_blocks(memory: &Memory, range: Range<u64>) -> Vec<u64> {
    let start = range.start.next_multiple_of(WORD_BYTES);
    let words = memory.words(start..range.end.max(start));
    let places = (start..).step_by(WORD_BYTES as usize).zip(words.array_windows());
    places
        .filter(|(address, words)| is_control_block(*address, words))
        .map(|place| place.0)
        .collect()
}

impl Stacks {
    /// `own_flags` is the address of the flags of some thread that runs, or 0.
    pub fn find(
        memory: &Memory,
        noted: &[(Purpose, Range<u64>)],
        threads: &[Thread],
        own_flags: u64,
    ) -> Self {
        let around = own_flags.saturating_sub(CONTROL_BLOCK_BYTES)..own_flags + CONTROL_BLOCK_BYTES;
        let own_block =
            control_blocks(memory, around).into_iter().min_by_key(|it| it.abs_diff(own_flags));
        // Until a thread is joined, the program can still get its result.
        let is_joinable = |block: u64| {
            let flags = own_block.map(|own| block.wrapping_add(own_flags.wrapping_sub(own)));
            flags.is_some_and(|at| memory.words(at..at + WORD_BYTES)[0] & TERMINATED == 0)
        };
        let mut stacks = Self::default();
        for (purpose, range) in noted.iter().filter(|(purpose, _)| *purpose != Purpose::Data) {
            let &Range { start, end } = range;
            let top = end.saturating_sub(TOP_BYTES).max(start)..end;
            let dead_up_to = match threads.iter().find(|thread| range.contains(&thread.pointer)) {
                Some(thread) if range.contains(&thread.stack_start) => thread.stack_start,
                Some(_) => continue,
                None => match control_blocks(memory, top).pop() {
                    _ if *purpose == Purpose::GivenStack => continue,
                    Some(block) if is_joinable(block) => block,
                    Some(block) => {
                        stacks.cached_control_blocks.push(block..end);
                        end
                    }
                    None => continue,
                },
            };
            stacks.dead.push(start..dead_up_to);
        }
        stacks.dead.sort_unstable_by_key(|range| range.start);
        stacks
    }

    /// The parts of `range` that are not dead.
    pub fn alive_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (mut parts, mut position) = (Vec::new(), range.start);
        for dead in self.dead.iter().filter(|it| it.start < range.end && range.start < it.end) {
            parts.push(position..dead.start);
            position = position.max(dead.end);
        }
        parts.push(position..range.end);
        parts.retain(|part| !part.is_empty());
        parts
    }
}
