//! A table that stores each distinct entry once.
//!
//! It is not indexmap's set, since that reads every entry each time that it grows, which took a
//! twentieth of the time of a report.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

use crate::Id;
use crate::slices::widen;

#[derive(Clone, Debug)]
pub(crate) struct Table<K, T> {
    pub entries: Vec<T>,
    /// Each key with half of its entry's hash.
    keys: HashTable<(K, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), keys: HashTable::new(), hasher: Default::default() }
    }
}

impl<K: Id, T: Hash + Eq> Table<K, T> {
    /// The key of `entry`, or else its hash for [`add`](Self::add).
    #[inline]
    pub fn find<Q: Hash + Eq + ?Sized>(&self, entry: &Q) -> Result<K, u32>
    where
        T: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(entry) as u32;
        let same =
            |&(key, other): &(K, u32)| other == hash && self.entries[key.index()].borrow() == entry;
        self.keys.find(widen(hash), same).map(|&(key, _)| key).ok_or(hash)
    }

    /// Adds an entry that was not found.
    #[inline]
    pub fn add(&mut self, hash: u32, entry: T) -> K {
        let key = K::from_index(self.entries.len());
        self.entries.push(entry);
        self.keys.insert_unique(widen(hash), (key, hash), |&(_, hash)| widen(hash));
        key
    }

    #[inline]
    pub fn intern(&mut self, entry: T) -> K {
        self.find(&entry).unwrap_or_else(|hash| self.add(hash, entry))
    }
}
