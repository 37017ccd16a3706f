//! The live blocks of a process, sorted by address.

use std::ops::Range;

use profpipe_preload::shared::shadow::{
    Block, GRANULE_BYTES, NO_BLOCK, PLANE_BYTES, REGION_BYTES, REGION_COUNT, WORD_BYTES,
    WORDS_OFFSET,
};
use profpipe_process::proc::Memory;

pub struct Blocks {
    starts: Vec<u64>,
    blocks: Vec<Block>,
    /// For each block, the nearest one that it lies in, as those of a pool lie in its chunks.
    enclosing: Vec<Option<u32>>,
    /// No block is outside these addresses.
    span: Range<u64>,
}

/// Calls `visit` with the index and the value of each word in `range` that is not 0.
fn for_each_entry(memory: &Memory, range: Range<u64>, mut visit: impl FnMut(u64, u64)) {
    let start = range.start;
    memory.for_each_used_piece(range, |address, words| {
        for (index, &word) in ((address - start) / WORD_BYTES..).zip(words) {
            if word != NO_BLOCK {
                visit(index, word);
            }
        }
    });
}

impl Blocks {
    /// Reads the shadow memory whose table of regions is at `table`.
    pub fn read(memory: &Memory, table: u64) -> Self {
        // The address of each plane, and the one that its first word describes.
        let mut planes = Vec::new();
        for_each_entry(memory, table..table + REGION_COUNT as u64 * WORD_BYTES, |region, first| {
            let base = region * REGION_BYTES;
            planes.push((first, base));
            let links = first..first + GRANULE_BYTES * WORD_BYTES;
            for_each_entry(memory, links, |offset, plane| planes.push((plane, base + offset)));
        });
        let mut all = Vec::new();
        for (plane, base) in planes {
            for_each_entry(memory, plane + WORDS_OFFSET..plane + PLANE_BYTES, |index, word| {
                all.push((base + index * GRANULE_BYTES, Block(word)));
            });
        }
        all.sort_by_key(|&(start, _)| start);
        let (starts, blocks) = all.into_iter().unzip();
        let mut found = Self { starts, blocks, enclosing: Vec::new(), span: 0..0 };
        found.span.start = found.starts.first().copied().unwrap_or(0);
        for index in 0..found.len() {
            let enclosing = found.innermost(index.checked_sub(1), found.starts[index]);
            found.enclosing.push(enclosing.map(|index| index as u32));
            found.span.end = found.span.end.max(found.range(index).end);
        }
        found
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn all(&self) -> impl Iterator<Item = Block> {
        self.blocks.iter().copied()
    }

    pub fn stack_id(&self, index: usize) -> u32 {
        self.blocks[index].stack_id()
    }

    /// The addresses that point to a block. An empty block has one.
    pub fn range(&self, index: usize) -> Range<u64> {
        self.starts[index]..self.starts[index] + self.blocks[index].size().max(1)
    }

    /// A block with the most that an allocator adds when it rounds a size up.
    pub fn with_slack(&self, index: usize) -> Range<u64> {
        let Range { start, end } = self.range(index);
        let next = self.starts.get(index + 1).copied().unwrap_or(u64::MAX);
        start..(end + (end - start) / 4 + 2 * GRANULE_BYTES).min(next).max(end)
    }

    /// The first block that contains `address`, among `candidate` and those that it lies in.
    fn innermost(&self, candidate: Option<usize>, address: u64) -> Option<usize> {
        let outwards = |&index: &usize| self.enclosing[index].map(|index| index as usize);
        std::iter::successors(candidate, outwards).find(|&index| address < self.range(index).end)
    }

    /// The index of the block that `address` points into.
    #[inline]
    pub fn containing(&self, address: u64) -> Option<usize> {
        if !self.span.contains(&address) {
            return None;
        }
        let before = self.starts.partition_point(|&start| start <= address).checked_sub(1);
        self.innermost(before, address)
    }

    /// The parts of `range` that are in no block.
    pub fn gaps_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let first = self.starts.partition_point(|&start| start < range.start);
        let inside = (first..self.len()).take_while(|&index| self.starts[index] < range.end);
        let (mut gaps, mut position) = (Vec::new(), range.start);
        for block in self.containing(range.start).into_iter().chain(inside) {
            let Range { start, end } = self.range(block);
            gaps.push(position..start);
            position = position.max(end);
        }
        gaps.push(position..range.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}
