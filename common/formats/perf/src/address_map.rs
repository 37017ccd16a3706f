//! Ranges of addresses, of which a new one replaces only the part of the old that it covers.

use std::collections::BTreeMap;
use std::ops::Range;

/// A value for each of some ranges that do not overlap.
#[derive(Clone, Debug)]
pub struct AddressMap<V> {
    /// By start, each with its end.
    ranges: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for AddressMap<V> {
    fn default() -> Self {
        Self { ranges: BTreeMap::new() }
    }
}

impl<V: Copy> AddressMap<V> {
    /// The range that holds `address`, and its value.
    #[inline]
    pub fn get(&self, address: u64) -> Option<(Range<u64>, V)> {
        let (&start, &(end, value)) = self.ranges.range(..=address).next_back()?;
        (address < end).then_some((start..end, value))
    }

    /// Gives `range` the value. `replaced` is called with the value of each range that loses a part.
    pub fn insert(&mut self, range: Range<u64>, value: V, mut replaced: impl FnMut(V)) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &(end, old))) = self.ranges.range(..range.end).next_back()
            && end > range.start
        {
            self.ranges.remove(&start);
            if start < range.start {
                self.ranges.insert(start, (range.start, old));
            }
            if end > range.end {
                self.ranges.insert(range.end, (end, old));
            }
            replaced(old);
        }
        self.ranges.insert(range.start, (range.end, value));
    }
}

#[cfg(test)]
mod tests {
    use super::AddressMap;

    #[test]
    fn a_new_range_replaces_only_what_it_covers() {
        for (ranges, expected) in [
            (&[0..8, 2..4][..], "aabbaaaa"),
            (&[0..3, 5..8, 2..6], "aaccccbb"),
            (&[2..3, 4..5, 1..7], ".cccccc."),
            (&[0..4, 4..6, 3..3], "aaaabb.."),
        ] {
            let mut map = AddressMap::default();
            for (range, name) in ranges.iter().zip('a'..) {
                map.insert(range.clone(), name, drop);
            }
            let found: String =
                (0..8).map(|at| map.get(at).map_or('.', |(_, name)| name)).collect();
            assert_eq!(found, expected);
        }
    }
}
