//! The layout of the shadow memory, in which a process lists its live blocks. It is private to the
//! process, but the recorder reads it when it looks for leaks.
//!
//! The address space is divided into regions. The shadow of a region, a *plane*, has one word for
//! every 16 bytes, which describes the block that begins there. Nearly all blocks are aligned to
//! 16. A block that is `n` bytes off goes to the region's plane `n`, so that it meets no neighbour.
//!
//! ```text
//! REGIONS[address / REGION_BYTES] -> plane 0:  | links to planes 1 to 15 | the words ... |
//! ```

use super::machine::ADDRESS_BITS;

pub const REGION_BYTES: u64 = 1 << 26;
pub const REGION_COUNT: usize = ((1 << ADDRESS_BITS) / REGION_BYTES) as usize;
pub const GRANULE_BYTES: u64 = 16;
pub const WORD_BYTES: u64 = 8;
/// The first page of a plane is kept for the links.
pub const WORDS_OFFSET: u64 = 4096;
pub const PLANE_BYTES: u64 = WORDS_OFFSET + REGION_BYTES / GRANULE_BYTES * WORD_BYTES;
/// The shadow word where no block begins.
pub const NO_BLOCK: u64 = 0;

/// A shadow word. The low bits are the block's size. The rest is the id of its stack plus 1, so
/// that the word is never [`NO_BLOCK`].
#[derive(Clone, Copy)]
pub struct Block(pub u64);

impl Block {
    const SIZE_BITS: u32 = 41;
    const SIZE_MASK: u64 = (1 << Self::SIZE_BITS) - 1;

    pub fn new(stack_id: u32, size: u64) -> Self {
        Self((u64::from(stack_id + 1) << Self::SIZE_BITS) | (size & Self::SIZE_MASK))
    }

    #[inline]
    pub fn stack_id(self) -> u32 {
        ((self.0 >> Self::SIZE_BITS) as u32).wrapping_sub(1)
    }

    #[inline]
    pub fn size(self) -> u64 {
        self.0 & Self::SIZE_MASK
    }
}
