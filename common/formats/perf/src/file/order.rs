//! Puts records in order of time. perf writes each processor's records in turn, so a sample may
//! come before the mapping that explains it.
//!
//! After each turn over all processors, perf writes the end of a round. By then it has written all
//! that is no newer than the latest record of the round before, so that much can be released.

use profpipe_io::Result;

/// Records are kept in blocks of this size, each of which is reused when its records are gone.
const BLOCK_BYTES: usize = 1 << 20;
/// Where rounds are not marked, or are huge, the older half is released when this much is held.
const MAX_HELD_BYTES: usize = 96 << 20;

#[derive(Clone, Copy)]
struct Held {
    time: u64,
    block: u16,
    len: u16,
    start: u32,
}

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    records: usize,
}

#[derive(Default)]
pub struct Sorter {
    held: Vec<Held>,
    held_bytes: usize,
    blocks: Vec<Block>,
    current: usize,
    latest: u64,
    latest_of_last_round: u64,
    /// The time up to which records were released for want of room.
    forced: u64,
    /// How many records came after newer ones had been released for want of room.
    pub late: u64,
}

impl Sorter {
    /// Keeps a record, which is less than 64 KiB long.
    #[inline]
    pub fn push(&mut self, time: u64, record: &[u8]) {
        if self
            .blocks
            .get(self.current)
            .is_none_or(|it| it.bytes.len() + record.len() > BLOCK_BYTES)
        {
            self.next_block();
        }
        let block = &mut self.blocks[self.current];
        let (start, len) = (block.bytes.len() as u32, record.len() as u16);
        block.bytes.extend_from_slice(record);
        block.records += 1;
        self.held.push(Held { time, block: self.current as u16, len, start });
        self.latest = self.latest.max(time);
        self.late += u64::from(time < self.forced);
    }

    fn next_block(&mut self) {
        let free = self.blocks.iter().position(|block| block.records == 0);
        self.current = free.unwrap_or(self.blocks.len());
        if free.is_none() {
            self.blocks.push(Block { bytes: Vec::with_capacity(BLOCK_BYTES), records: 0 });
        }
        self.blocks[self.current].bytes.clear();
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        self.held_bytes = BLOCK_BYTES * self.blocks.iter().filter(|it| it.records > 0).count();
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.held_bytes > MAX_HELD_BYTES
    }

    /// Releases the older half.
    pub fn make_room(&mut self, deliver: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.held.sort_by_key(|held| held.time);
        self.forced = self.held.get(self.held.len() / 2).map_or(0, |middle| middle.time);
        self.release(self.forced, deliver)
    }

    /// Releases what the end of a round makes safe.
    pub fn end_round(&mut self, deliver: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let safe = std::mem::replace(&mut self.latest_of_last_round, self.latest);
        self.release(safe, deliver)
    }

    /// Releases the records that are no newer than `limit`. Those of one time keep their order.
    pub fn release(
        &mut self,
        limit: u64,
        mut deliver: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.held.sort_by_key(|held| held.time);
        let due = self.held.partition_point(|held| held.time <= limit);
        for Held { block, len, start, .. } in self.held.drain(..due) {
            let block = &mut self.blocks[usize::from(block)];
            block.records -= 1;
            deliver(&block.bytes[start as usize..][..len.into()])?;
        }
        self.count_bytes();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Sorter;

    #[test]
    fn a_round_releases_only_what_the_round_before_has_covered() {
        let mut sorter = Sorter::default();
        for (round, expected) in
            [(&[5_u8, 2][..], &[][..]), (&[7, 3, 9], &[2, 3, 5]), (&[6, 10], &[6, 7, 9])]
        {
            round.iter().for_each(|&time| sorter.push(time.into(), &[time]));
            let mut released = Vec::new();
            let keep = |record: &[u8]| {
                released.push(record[0]);
                Ok(())
            };
            sorter.end_round(keep).unwrap();
            assert_eq!(released, expected);
        }
    }
}
