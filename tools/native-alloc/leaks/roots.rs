//! Finds the memory from which the scan starts.
//!
//! That is all that the process can write to: globals, stacks, thread-local storage, and what it has
//! mapped itself, such as the arenas of an interpreter. Left out is memory that is dead but still
//! holds old pointers: the allocator's, a stack below its stack pointer, and the stack of a thread
//! that has ended.

use std::ops::Range;

use super::super::machine::is_control_block;
use profpipe_process::proc::{Memory, Region, RegionFlags, WORD_BYTES};

use super::threads::Thread;

/// Whose pointers a piece of memory holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Program,
    /// The globals of glibc, among which are its allocator's.
    Glibc,
    /// The region with a thread's own variables, among which are its allocator's.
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
}

pub struct Root {
    pub range: Range<u64>,
    pub holder: Holder,
}

fn belongs_to_allocator(region: &Region, flags: &RegionFlags) -> bool {
    region.path.as_os_str() == "[heap]" || flags.has(RegionFlags::RANDOM_READS)
}

/// The addresses that allocators have taken from the system.
pub fn allocator_memory(regions: &[(Region, RegionFlags)]) -> Vec<Range<u64>> {
    let owned = regions.iter().filter(|(region, flags)| belongs_to_allocator(region, flags));
    owned.map(|(region, _)| region.addresses.clone()).collect()
}

/// `is_forked` says that the allocator's memory also has blocks of the parent's. They are not
/// listed, and may point to the child's blocks, so all of that memory counts.
pub fn find(
    memory: &Memory,
    regions: &[(Region, RegionFlags)],
    threads: &[Thread],
    is_forked: bool,
) -> Vec<Root> {
    let mut roots = Vec::new();
    for (index, (region, flags)) in regions.iter().enumerate() {
        let name = region.path.file_name().unwrap_or_default().to_string_lossy();
        let is_allocators = belongs_to_allocator(region, flags);
        let is_ours =
            name.starts_with("memfd:native-alloc") || flags.has(RegionFlags::WIPE_ON_FORK);
        // A program may protect memory of its own after it has filled it.
        let may_have_pointers =
            flags.has(RegionFlags::WRITE) || (region.inode == 0 && flags.has(RegionFlags::READ));
        if !may_have_pointers
            || flags.has(RegionFlags::DEVICE)
            || (is_ours && (is_allocators || region.inode != 0))
            || (is_allocators && region.inode == 0 && !is_forked)
        {
            continue;
        }
        let Range { start, end } = region.addresses;
        let has_guard = regions[..index].last().is_some_and(|(below, flags)| {
            below.addresses.end == start && !flags.has(RegionFlags::READ)
        });
        let control_block = has_guard.then(|| find_control_block(memory, start..end)).flatten();
        let lowest_in_use = threads
            .iter()
            .map(|thread| thread.stack_start)
            .filter(|address| region.addresses.contains(address))
            .min();
        let is_alive =
            |block: u64| threads.iter().any(|thread| (block..end).contains(&thread.pointer));
        let start = match (control_block, lowest_in_use) {
            (Some(_), Some(in_use)) => in_use,
            (None, Some(in_use)) if name == "[stack]" => in_use,
            (Some(block), None) if !is_alive(block) => block,
            _ => start,
        };
        let is_glibc = name.starts_with("libc.so") || name.starts_with("libc-2.");
        let has_thread_variables = control_block.is_some()
            || threads.iter().any(|thread| region.addresses.contains(&thread.pointer));
        let holder = match (is_glibc, has_thread_variables) {
            (true, _) => Holder::Glibc,
            (false, true) => Holder::Thread,
            (false, false) => Holder::Program,
        };
        roots.push(Root { range: start..end, holder });
    }
    roots
}

/// The address of the thread control block at the top of a region, if that is a thread's stack.
fn find_control_block(memory: &Memory, region: Range<u64>) -> Option<u64> {
    /// On aarch64, the thread's variables lie above the block.
    const TOP_BYTES: u64 = 64 << 10;
    let start = region.end.saturating_sub(TOP_BYTES).max(region.start);
    let words = memory.words(start..region.end);
    let places = (start..).step_by(WORD_BYTES as usize).zip(words.array_windows());
    places.filter(|(address, words)| is_control_block(*address, words)).last().map(|place| place.0)
}
