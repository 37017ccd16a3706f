//! The table of the address ranges that a process has taken for a purpose which `/proc` does not show.
//!
//! It is a hash table in the process's own memory, so a forked child inherits it. An entry is two
//! words, a key and the other bound. Both are inverted, so that the scan for leaks does not take
//! them for pointers, and so zeros are an empty entry.

use core::ops::Range;

/// The number of entries.
pub const CAPACITY: usize = 1 << 16;
/// These bits of a key say what the range is for.
const PURPOSE_BITS: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is known by its end, where the control block of its thread is.
    Stack,
    /// The same for one that the program has given to a thread, and has back when that has ended.
    GivenStack,
    /// Memory of the program's that would pass for the allocator's. It is known by its start.
    Data,
}

/// The entry for a range.
pub fn encode(purpose: Purpose, range: Range<u64>) -> [u64; 2] {
    match purpose {
        Purpose::Stack => [!(range.end & !PURPOSE_BITS), !range.start],
        Purpose::GivenStack => [!(range.end & !PURPOSE_BITS | 2), !range.start],
        Purpose::Data => [!(range.start & !PURPOSE_BITS | 1), !range.end],
    }
}

/// The range of an entry, unless that is empty.
pub fn decode(entry: [u64; 2]) -> Option<(Purpose, Range<u64>)> {
    let [key, other] = entry.map(|word| !word);
    let (purpose, range) = match (key & PURPOSE_BITS, key & !PURPOSE_BITS) {
        (0, end) => (Purpose::Stack, other..end),
        (2, end) => (Purpose::GivenStack, other..end),
        (_, start) => (Purpose::Data, start..other),
    };
    (!entry.contains(&0) && !range.is_empty()).then_some((purpose, range))
}
