//! The live blocks of this process: a word of shadow for each 8 bytes of address space, mapped as
//! needed. Only the pages where counted blocks begin cost anything.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sys::{ANONYMOUS, Call, READ_WRITE, syscall};

const REGION_BITS: u32 = 26;
const REGION_BYTES: u64 = 1 << REGION_BITS;

static REGIONS: [AtomicU64; 1 << (47 - REGION_BITS)] = [const { AtomicU64::new(0) }; _];

/// A block's stack and size. It is never 0.
#[derive(Clone, Copy)]
pub struct Block(u64);

impl Block {
    pub fn new(stack: u32, size: u64) -> Self {
        Self(u64::from(stack + 1) << 41 | size & ((1 << 41) - 1))
    }

    pub fn stack(self) -> u32 {
        (self.0 >> 41) as u32 - 1
    }

    pub fn size(self) -> u64 {
        self.0 & ((1 << 41) - 1)
    }
}

/// Only the owner of a block touches its word, so this need not be one atomic step.
#[inline(always)]
fn replace(region: u64, pointer: u64, new: u64) -> Option<Block> {
    // SAFETY: the word is aligned, and inside a region that stays mapped.
    let word =
        unsafe { AtomicU64::from_ptr((region + (pointer & (REGION_BYTES - 8))) as *mut u64) };
    let old = word.load(Relaxed);
    if old != new {
        word.store(new, Relaxed);
    }
    (old != 0).then_some(Block(old))
}

#[inline(always)]
pub fn take(pointer: u64) -> Option<Block> {
    let region = REGIONS.get((pointer >> REGION_BITS) as usize)?.load(Acquire);
    if region == 0 { None } else { replace(region, pointer, 0) }
}

/// Returns the block that was there.
pub fn put(pointer: u64, block: Block) -> Option<Block> {
    let slot = REGIONS.get((pointer >> REGION_BITS) as usize)?;
    if slot.load(Acquire) == 0 {
        // SAFETY: the mapping is new, and is removed only if no one else has seen it.
        unsafe {
            let region =
                syscall(Call::Mmap, [0, REGION_BYTES, READ_WRITE, ANONYMOUS, u64::MAX]).ok()?;
            // MADV_WIPEONFORK: a child must not count the freeing of its copies. MADV_NOHUGEPAGE.
            let _ = [18, 15].map(|advice| syscall(Call::Madvise, [region, REGION_BYTES, advice]));
            if slot.compare_exchange(0, region, AcqRel, Acquire).is_err() {
                let _ = syscall(Call::Munmap, [region, REGION_BYTES]);
            }
        }
    }
    replace(slot.load(Acquire), pointer, block.0)
}
