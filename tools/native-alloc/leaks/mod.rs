//! Answers `ScanForLeaks`: finds the blocks that nothing points to, while their process waits.
//!
//! This is the marking phase of a conservative garbage collector. It stops the process's other
//! threads (`threads`), and lists the live blocks from the shadow memory (`blocks`). Every aligned
//! word in the registers and in the program's own memory (`roots`) that holds an address inside a
//! block marks that block, and so does every such word in a marked block. What stays unmarked is
//! lost:
//!
//! ```text
//! a global -> A -> B      reachable
//!             C -> D      lost, both
//! ```

mod blocks;
mod roots;
mod rtree;
mod stacks;
mod threads;

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use profpipe_heap::Allocations;
use profpipe_preload::shared::Process;
use profpipe_process::TaskId;
use profpipe_process::proc::{Memory, WORD_BYTES};

use blocks::Blocks;
use roots::{Holder, Root};
use stacks::Stacks;
use threads::{Stopped, Thread};

/// Small blocks are read through a cache of pieces of this size.
const PIECE_BYTES: u64 = 16 << 10;
const MAX_CACHED_PIECES: usize = (512 << 20) / PIECE_BYTES as usize;

/// From this size on, a block is a likely target for a stale value.
const LARGE_BLOCK_BYTES: u64 = 1 << 20;
/// A pointer this near to the start of a block may only have skipped a header or been aligned.
const HEAD_BYTES: u64 = 4096;

/// The blocks of a process that are not lost.
#[derive(Default)]
pub struct Kept {
    pub count: usize,
    /// The large ones with pointers only into their middle.
    pub possibly_lost: Allocations,
}

/// The best pointer to a block that has been found so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    None,
    /// The block is large, and the pointer is beyond its head.
    Interior,
    Sure,
}

/// Adds the lost blocks of the process of `thread_id` to `lost`, by the ids of their stacks.
/// `shadow` is the address of its table of shadow regions, and `is_loaders` tells the stacks by which
/// the dynamic loader allocates. A forked child's copies of its parent's blocks, whose stacks
/// `is_inherited` tells, lead to other blocks, but are not its own to lose.
pub fn scan(
    thread_id: TaskId,
    process: &Process,
    shadow: u64,
    is_loaders: impl Fn(u32) -> bool,
    is_inherited: impl Fn(u32) -> bool,
    lost: &mut HashMap<u32, Allocations>,
) -> io::Result<Kept> {
    let memory = Memory::open(thread_id)?;
    let stopped = Stopped::all_but(thread_id)?;
    let mut threads = stopped.threads()?;
    threads.push(Thread::exiting(&process.exiting_thread));
    let regions = thread_id.regions_in_detail()?;
    let blocks = Blocks::read(&memory, shadow);

    let mut marker = Marker {
        marks: vec![Mark::None; blocks.len()],
        waiting: Vec::new(),
        allocator_memory: roots::allocator_memory(&regions),
        blocks,
    };
    for thread in &threads {
        marker.mark(&thread.registers, Holder::Program);
    }
    let noted = roots::noted_ranges(&memory, process.noted_ranges.load(Relaxed));
    let stacks =
        Stacks::find(&memory, &noted, &threads, process.exiting_thread.flags_address.load(Relaxed));
    for Root { range, holder } in roots::find(&regions, &noted, &stacks, &threads) {
        for gap in marker.blocks.gaps_in(range) {
            memory.for_each_used_piece(aligned(gap), |_, words| marker.mark(words, holder));
        }
    }
    marker.follow_pointers(&memory, process.uses_slack.load(Relaxed));

    marker.keep_thread_storage(&memory, stacks.cached_control_blocks, is_loaders);

    // Reads of a process that has gone give zeros, which would make every block seem lost.
    if thread_id.regions().is_empty() {
        return Err(io::Error::other("it was killed during the scan"));
    }
    let mut kept = Kept::default();
    let marked = marker.blocks.all().zip(marker.marks);
    for (block, mark) in marked.filter(|(block, _)| !is_inherited(block.stack_id())) {
        let one = Allocations { objects: 1, bytes: block.size().cast_signed() };
        kept.count += usize::from(mark != Mark::None);
        match mark {
            Mark::None => *lost.entry(block.stack_id()).or_default() += one,
            Mark::Interior => kept.possibly_lost += one,
            Mark::Sure => {}
        }
    }
    Ok(kept)
}

/// The whole aligned words in a range.
fn aligned(range: Range<u64>) -> Range<u64> {
    let start = range.start.next_multiple_of(WORD_BYTES);
    start..(range.end - range.end % WORD_BYTES).max(start)
}

struct Marker {
    blocks: Blocks,
    marks: Vec<Mark>,
    /// The marked blocks whose contents have not been read yet.
    waiting: Vec<usize>,
    allocator_memory: Vec<Range<u64>>,
}

impl Marker {
    fn mark(&mut self, words: &[u64], holder: Holder) {
        for (place, &word) in words.iter().enumerate() {
            let Some(index) = self.blocks.containing(word) else { continue };
            if self.marks[index] == Mark::Sure {
                continue;
            }
            let Range { start, end } = self.blocks.range(index);
            let is_key = holder == Holder::Thread
                && rtree::begins_with_key(&words[place..], &self.blocks, &self.allocator_memory);
            if is_key
                || holder.means_next_chunk(word, start..end)
                || holder.means_small_number(word, start..end)
            {
                continue;
            }
            if self.marks[index] == Mark::None {
                self.waiting.push(index);
            }
            let is_interior = end - start >= LARGE_BLOCK_BYTES && word - start > HEAD_BYTES;
            self.marks[index] = if is_interior { Mark::Interior } else { Mark::Sure };
        }
    }

    /// glibc keeps the stack of a thread that is gone for the next one, and with it the blocks for that
    /// thread's own variables. Those are not lost, but what the program has left in them is.
    fn keep_thread_storage(
        &mut self,
        memory: &Memory,
        mut ranges: Vec<Range<u64>>,
        is_loaders: impl Fn(u32) -> bool,
    ) {
        while let Some(range) = ranges.pop() {
            for word in memory.words(aligned(range)) {
                if let Some(index) = self.blocks.containing(word)
                    && self.marks[index] == Mark::None
                    && is_loaders(self.blocks.stack_id(index))
                {
                    self.marks[index] = Mark::Sure;
                    ranges.push(self.blocks.range(index));
                }
            }
        }
    }

    /// Marks all that the marked blocks lead to.
    fn follow_pointers(&mut self, memory: &Memory, uses_slack: bool) {
        let mut cache: HashMap<u64, Vec<u64>> = HashMap::default();
        while let Some(index) = self.waiting.pop() {
            let blocks = &self.blocks;
            let Range { mut start, end } =
                aligned(if uses_slack { blocks.with_slack(index) } else { blocks.range(index) });
            if end - start > PIECE_BYTES {
                memory
                    .for_each_used_piece(start..end, |_, words| self.mark(words, Holder::Program));
                continue;
            }
            if cache.len() >= MAX_CACHED_PIECES {
                cache.clear();
            }
            while start < end {
                let base = start - start % PIECE_BYTES;
                let piece = cache.entry(base).or_insert_with(|| read_piece(memory, base));
                let place = |address: u64| ((address - base) / WORD_BYTES) as usize;
                let piece_end = end.min(base + PIECE_BYTES);
                self.mark(&piece[place(start)..place(piece_end)], Holder::Program);
                start = piece_end;
            }
        }
    }
}

/// The words of the piece at `base`, with zeros for its pages that are not mapped.
fn read_piece(memory: &Memory, base: u64) -> Vec<u64> {
    let mut piece = vec![0; (PIECE_BYTES / WORD_BYTES) as usize];
    memory.for_each_used_piece(base..base + PIECE_BYTES, |address, words| {
        piece[((address - base) / WORD_BYTES) as usize..][..words.len()].copy_from_slice(words);
    });
    piece
}
