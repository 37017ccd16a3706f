//! The live blocks of this process, by address, so that a free can be credited to its stack.
//!
//! This is shadow memory, laid out as [`crate::shared::shadow`] describes. It is mapped as needed,
//! and only the pages where counted blocks begin cost anything. Unlike a hash table, it needs no
//! lock and never grows. A forked child finds it empty, so it does not count the freeing of its
//! copies of the parent's blocks. Only the scan for leaks needs those, to tell them from free memory.
//! For it the child inherits the shadow, and knows its parent's blocks by the owners of their stacks.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::settings::has_option;
use crate::shared::option;
pub use crate::shared::shadow::Block;
use crate::shared::shadow::{
    GRANULE_BYTES, NO_BLOCK, PLANE_BYTES, REGION_BYTES, REGION_COUNT, WORD_BYTES, WORDS_OFFSET,
};
use crate::sys::{self, Syscall, syscall};

/// The address of the first plane of each region of the address space, or 0 if it has none yet.
pub static REGIONS: [AtomicU64; REGION_COUNT] = [const { AtomicU64::new(0) }; _];

/// Where the recorder finds the shadow.
pub fn address() -> u64 {
    REGIONS.as_ptr() as u64
}

/// The shadow could not be mapped.
pub struct NoMemory;

/// Forgets the block at `pointer`, and returns it if it was counted.
#[inline(always)]
pub fn remove(pointer: u64) -> Option<Block> {
    let existing = |link: &AtomicU64| Some(link.load(Acquire)).filter(|&plane| plane != 0);
    replace(find_word(pointer, existing)?, NO_BLOCK)
}

/// Remembers the block at `pointer`, and returns the one that was listed there before.
#[inline(always)]
pub fn insert(pointer: u64, block: Block) -> Result<Option<Block>, NoMemory> {
    let existing_or_new = |link: &AtomicU64| match link.load(Acquire) {
        0 => map_plane(link),
        plane => Some(plane),
    };
    Ok(replace(find_word(pointer, existing_or_new).ok_or(NoMemory)?, block.0))
}

/// The shadow word for `pointer`. `follow` gives the address of the plane that a link leads to.
#[inline(always)]
fn find_word(
    pointer: u64,
    follow: impl Fn(&AtomicU64) -> Option<u64>,
) -> Option<&'static AtomicU64> {
    // SAFETY: it is used only for aligned words inside a plane, and planes stay mapped.
    let word_at = |address: u64| unsafe { AtomicU64::from_ptr(address as *mut u64) };
    let mut plane = follow(REGIONS.get((pointer / REGION_BYTES) as usize)?)?;
    let misalignment = pointer % GRANULE_BYTES;
    if misalignment != 0 {
        plane = follow(word_at(plane + misalignment * WORD_BYTES))?;
    }
    Some(word_at(plane + WORDS_OFFSET + pointer % REGION_BYTES / GRANULE_BYTES * WORD_BYTES))
}

/// Only the thread that owns a block touches its word, so this need not be one atomic step.
#[inline(always)]
fn replace(word: &AtomicU64, new: u64) -> Option<Block> {
    let old = word.load(Relaxed);
    // A needless store would make the kernel allocate the page.
    if old != new {
        word.store(new, Relaxed);
    }
    (old != NO_BLOCK).then_some(Block(old))
}

/// Makes `link` lead to a plane, and returns its address, or `None` if there is no memory for it.
#[cold]
fn map_plane(link: &AtomicU64) -> Option<u64> {
    let map = if has_option(option::LEAKS) { sys::map_inherited } else { sys::map_private };
    let plane = map(PLANE_BYTES)?;
    let Err(first) = link.compare_exchange(0, plane, AcqRel, Acquire) else { return Some(plane) };
    // SAFETY: another thread was first, so nothing else knows of this mapping.
    let _ = unsafe { syscall(Syscall::Munmap, [plane, PLANE_BYTES]) };
    Some(first)
}
