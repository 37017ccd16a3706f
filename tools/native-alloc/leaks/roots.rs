//! Finds the memory from which the scan starts.
//!
//! That is all that the process can write to: globals, stacks, thread-local storage, and what it has
//! mapped itself, such as the arenas of an interpreter. Left out is memory that is dead but still
//! holds old pointers: the allocator's, a stack below its stack pointer, and the stack of a thread
//! that has ended.

use std::ops::Range;

use profpipe_preload::shared::noted::{self, Purpose};
use profpipe_process::proc::{Memory, Region, RegionDetails, WORD_BYTES};

use super::super::process::is_ours;
use super::stacks::Stacks;
use super::threads::Thread;

/// Whose pointers a piece of memory holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Program,
    /// The globals of glibc, among which are its allocator's.
    Glibc,
    /// The stack of the main thread.
    MainStack,
    /// The region with a thread's own variables, among which are its allocator's. For all threads but
    /// the main one, it also has the stack.
    Thread,
}

impl Holder {
    /// Whether `pointer` is meant for the free chunk after `block`. glibc's allocator points to the
    /// header of a chunk, whose first word is also the last word of the block before it.
    pub fn means_next_chunk(self, pointer: u64, block: Range<u64>) -> bool {
        const CHUNK_ALIGNMENT: u64 = 16;
        self == Self::Glibc
            && pointer != block.start
            && pointer.is_multiple_of(CHUNK_ALIGNMENT)
            && block.end - pointer <= WORD_BYTES
    }

    /// Whether `word` is a small `int` that was stored over the low half of a stale pointer. Every
    /// stack has such words, as in the `jmp_buf` under `main`, and they lead into whichever block lies
    /// across a multiple of 4 GB.
    pub fn means_small_number(self, word: u64, block: Range<u64>) -> bool {
        matches!(self, Self::MainStack | Self::Thread)
            && word != block.start
            && i16::try_from(word as i32).is_ok()
    }
}

pub struct Root {
    pub range: Range<u64>,
    pub holder: Holder,
}

fn belongs_to_allocator(region: &Region, flags: &RegionDetails) -> bool {
    region.path.as_os_str() == "[heap]" || flags.has(RegionDetails::RANDOM_READS)
}

/// The addresses that allocators have taken from the system.
pub fn allocator_memory(regions: &[(Region, RegionDetails)]) -> Vec<Range<u64>> {
    let owned = regions.iter().filter(|(region, flags)| belongs_to_allocator(region, flags));
    owned.map(|(region, _)| region.addresses.clone()).collect()
}

/// Reads the table of noted ranges at `address`.
pub fn noted_ranges(memory: &Memory, address: u64) -> Vec<(Purpose, Range<u64>)> {
    let words = memory.words(address..address + 2 * WORD_BYTES * noted::CAPACITY as u64);
    words.as_chunks().0.iter().copied().filter_map(noted::decode).collect()
}

pub fn find(
    regions: &[(Region, RegionDetails)],
    noted: &[(Purpose, Range<u64>)],
    stacks: &Stacks,
    threads: &[Thread],
) -> Vec<Root> {
    let mut roots = Vec::new();
    for (region, flags) in regions {
        // A program may protect memory of its own after it has filled it.
        let may_have_pointers = flags.has(RegionDetails::WRITE)
            || (region.inode == 0 && flags.has(RegionDetails::READ));
        if !may_have_pointers || flags.has(RegionDetails::DEVICE) || is_ours(region, flags) {
            continue;
        }
        let name = region.path.file_name().unwrap_or_default().to_string_lossy();
        let Range { start, end } = region.addresses;
        let parts = if belongs_to_allocator(region, flags) && region.inode == 0 {
            let data = noted.iter().filter(|(purpose, _)| *purpose == Purpose::Data);
            data.map(|(_, range)| range.start.max(start)..range.end.min(end))
                .filter(|it| !it.is_empty())
                .collect()
        } else if name == "[stack]" {
            let in_use = threads.iter().map(|thread| thread.stack_start);
            let lowest = in_use.filter(|address| region.addresses.contains(address)).min();
            stacks.alive_in(lowest.unwrap_or(start)..end)
        } else {
            stacks.alive_in(start..end)
        };
        let is_glibc = name.starts_with("libc.so") || name.starts_with("libc-2.");
        let has_thread_variables = threads.iter().any(|it| region.addresses.contains(&it.pointer));
        let holder = match (is_glibc, has_thread_variables) {
            (true, _) => Holder::Glibc,
            (false, true) => Holder::Thread,
            (false, false) if name == "[stack]" => Holder::MainStack,
            (false, false) => Holder::Program,
        };
        roots.extend(parts.into_iter().map(|range| Root { range, holder }));
    }
    roots
}
