//! The live blocks of this process, by address, for `--retained`.
//!
//! This is shadow memory: every 8 bytes of the address space have one word here, which describes
//! the block that begins there. It is mapped in regions as needed, and only the pages where counted
//! blocks begin cost anything. Unlike a hash table, it needs no lock and never grows.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sys::{
    MADV_NOHUGEPAGE, MADV_WIPEONFORK, MAP_PRIVATE_ZEROS, NO_FILE, PROT_READ_WRITE, Syscall, syscall,
};

/// The width of a user-space address on x86-64.
const ADDRESS_BITS: u32 = 47;
const REGION_BITS: u32 = 26;
const REGION_BYTES: u64 = 1 << REGION_BITS;
const WORD_BYTES: u64 = 8;
/// The shadow word where no block begins.
const NO_BLOCK: u64 = 0;

/// The address of the shadow of each region of the address space, or 0 if it has none yet.
static REGIONS: [AtomicU64; 1 << (ADDRESS_BITS - REGION_BITS)] = [const { AtomicU64::new(0) }; _];

/// A shadow word. The low bits are the block's size. The rest is the id of its stack plus 1, so
/// that the word is never [`NO_BLOCK`].
#[derive(Clone, Copy)]
pub struct Block(u64);

impl Block {
    const SIZE_BITS: u32 = 41;
    const SIZE_MASK: u64 = (1 << Self::SIZE_BITS) - 1;

    pub fn new(stack_id: u32, size: u64) -> Self {
        Self((u64::from(stack_id + 1) << Self::SIZE_BITS) | (size & Self::SIZE_MASK))
    }

    pub fn stack_id(self) -> u32 {
        (self.0 >> Self::SIZE_BITS) as u32 - 1
    }

    pub fn size(self) -> u64 {
        self.0 & Self::SIZE_MASK
    }
}

/// Forgets the block at `pointer`, and returns it if it was counted.
#[inline(always)]
pub fn remove(pointer: u64) -> Option<Block> {
    let shadow = REGIONS.get((pointer >> REGION_BITS) as usize)?.load(Acquire);
    if shadow == 0 { None } else { replace(shadow, pointer, NO_BLOCK) }
}

/// Remembers the block at `pointer`, and returns the one that was listed there before.
pub fn insert(pointer: u64, block: Block) -> Option<Block> {
    let region = REGIONS.get((pointer >> REGION_BITS) as usize)?;
    if region.load(Acquire) == 0 {
        map_shadow(region)?;
    }
    replace(region.load(Acquire), pointer, block.0)
}

/// Only the thread that owns a block touches its word, so this need not be one atomic step.
#[inline(always)]
fn replace(shadow: u64, pointer: u64, new: u64) -> Option<Block> {
    let offset = (pointer % REGION_BYTES) & !(WORD_BYTES - 1);
    // SAFETY: the word is aligned, and inside a region that stays mapped.
    let word = unsafe { AtomicU64::from_ptr((shadow + offset) as *mut u64) };
    let old = word.load(Relaxed);
    // A needless store would make the kernel allocate the page.
    if old != new {
        word.store(new, Relaxed);
    }
    (old != NO_BLOCK).then_some(Block(old))
}

/// Gives `region` its shadow, or returns `None` if there is no memory for it.
fn map_shadow(region: &AtomicU64) -> Option<()> {
    let args = [0, REGION_BYTES, PROT_READ_WRITE, MAP_PRIVATE_ZEROS, NO_FILE];
    // SAFETY: the mapping is new, and is removed only if no other thread has seen it.
    unsafe {
        let shadow = syscall(Syscall::Mmap, args).ok()?;
        // A forked child must not count the freeing of its copies of the parent's blocks.
        let _ = syscall(Syscall::Madvise, [shadow, REGION_BYTES, MADV_WIPEONFORK]);
        // The shadow is sparse, so huge pages would waste memory.
        let _ = syscall(Syscall::Madvise, [shadow, REGION_BYTES, MADV_NOHUGEPAGE]);
        let lost_race = region.compare_exchange(0, shadow, AcqRel, Acquire).is_err();
        if lost_race {
            let _ = syscall(Syscall::Munmap, [shadow, REGION_BYTES]);
        }
    }
    Some(())
}
