//! Fills the table that [`crate::shared::noted`] describes.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::shared::Shared;
use crate::shared::noted::{CAPACITY, Purpose, encode};

/// An odd number near 2^64 divided by the golden ratio, which spreads aligned addresses evenly.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

pub static TABLE: [[AtomicU64; 2]; CAPACITY] = [const { [const { AtomicU64::new(0) }; 2] }; _];

/// Where the recorder finds the table.
pub fn address() -> u64 {
    TABLE.as_ptr() as u64
}

/// The entries in which `key` is looked for.
fn probe(key: u64) -> impl Iterator<Item = &'static [AtomicU64; 2]> {
    let first = (key.wrapping_mul(SPREAD) >> u32::BITS) as usize;
    (first..first + CAPACITY).map(|index| &TABLE[index % CAPACITY])
}

pub fn note(shared: &Shared, purpose: Purpose, range: Range<u64>) {
    let [key, bound] = encode(purpose, range);
    let claim = |entry: &&[AtomicU64; 2]| {
        entry[0].compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|other| other == key)
    };
    match probe(key).find(claim) {
        Some([_, place]) => place.store(bound, Relaxed),
        None => shared.lacked_memory.store(true, Relaxed),
    }
}

/// Forgets the stack that ends at `end`, if there is one.
pub fn forget_stack(end: u64) {
    let [key, _] = encode(Purpose::Stack, end..end);
    let mut used = probe(key).take_while(|entry| entry[0].load(Relaxed) != 0);
    if let Some([_, place]) = used.find(|entry| entry[0].load(Relaxed) == key) {
        place.store(0, Relaxed);
    }
}
