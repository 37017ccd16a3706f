//! Recognizes the keys in jemalloc's rtree cache, which look like pointers.
//!
//! jemalloc finds the facts about a block in a radix tree. Each thread caches the leaves that it has
//! used, as pairs of the first address that a leaf covers and a pointer to the leaf. Such a key would
//! hide the block that lies at that address, which is one block in each gigabyte of heap.

use std::ops::Range;

use super::blocks::Blocks;

/// A leaf covers a gigabyte on most systems, and this much on those with 57-bit addresses.
const SMALLEST_LEAF_SPAN: u64 = 128 << 20;

/// Whether `words` begin with a key and its leaf. A leaf is in the allocator's memory but in no
/// block. Nor is it at the end of one, as the second pointer of a full vector is.
pub fn begins_with_key(words: &[u64], blocks: &Blocks, allocator_memory: &[Range<u64>]) -> bool {
    let &[key, leaf, ..] = words else { return false };
    key.is_multiple_of(SMALLEST_LEAF_SPAN)
        && allocator_memory.iter().any(|range| range.contains(&leaf))
        && [leaf - 1, leaf].into_iter().all(|address| blocks.containing(address).is_none())
}
