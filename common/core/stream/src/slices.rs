//! A set of slices in one allocation, for when there are too many to box each.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::Index;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::Id;

/// Interns slices of `T`, and numbers them in order of arrival.
#[derive(Clone)]
pub struct SliceSet<K, T> {
    items: Vec<T>,
    /// Slice `i` is `items[bounds[i]..bounds[i + 1]]`.
    bounds: Vec<usize>,
    /// Each key with half of its slice's hash, so that growing the table reads no slice.
    table: HashTable<(K, u32)>,
    hasher: foldhash::fast::RandomState,
    key: PhantomData<K>,
}

impl<K, T> Default for SliceSet<K, T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bounds: vec![0],
            table: HashTable::new(),
            hasher: foldhash::fast::RandomState::default(),
            key: PhantomData,
        }
    }
}

/// The table takes its bucket from the low bits of a hash and its tag from the high ones.
#[inline]
pub(crate) fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<K: Id, T: Copy + Eq + Hash> SliceSet<K, T> {
    /// The key of `slice`, which is added if it is new. A new slice gets the key `len()`.
    #[inline]
    pub fn intern(&mut self, slice: &[T]) -> K {
        let hash = self.hasher.hash_one(slice) as u32;
        let (items, bounds) = (&mut self.items, &mut self.bounds);
        let same = |&(key, other): &(K, u32)| {
            other == hash && items[bounds[key.index()]..bounds[key.index() + 1]] == *slice
        };
        match self.table.entry(widen(hash), same, |&(_, hash)| widen(hash)) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                let key = K::from_index(bounds.len() - 1);
                items.extend_from_slice(slice);
                bounds.push(items.len());
                entry.insert((key, hash));
                key
            }
        }
    }

    /// The number of slices.
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Whether there is no slice.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every key, in order of arrival.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = K> + use<K, T> {
        (0..self.len()).map(K::from_index)
    }
}

impl<K: Id, T> Index<K> for SliceSet<K, T> {
    type Output = [T];

    #[inline]
    fn index(&self, key: K) -> &[T] {
        &self.items[self.bounds[key.index()]..self.bounds[key.index() + 1]]
    }
}
