//! Flat and cum of the matching functions, and of their lines. Recursion counts once in both.

use std::cmp::Reverse;

use crate::assembly::InstructionCost;
use crate::no_function_matches;
use indexmap::IndexMap;
use profpipe_io::Result;
use profpipe_stream::Pattern;
use profpipe_stream::{IdMap, LocationId, Overflow, Profile, Sample, StringId};
use profpipe_totals::{Frames, GrandTotal, Granularity, NodeId};
use serde::Serialize;

#[derive(Clone, Copy, Default)]
struct Cost {
    flat: i128,
    cum: i128,
    /// The last sample that counted in `cum`.
    serial: u64,
}

/// A function, a file that it has lines in, and one of its lines or none for the whole.
type Key = (NodeId, StringId, Option<i64>);

/// A cost that a location adds to, and whether as the innermost function.
#[derive(Clone, Copy)]
enum Share {
    Innermost(usize),
    Outer(usize),
}

/// Adds up samples by function and line.
pub struct Costs<'a> {
    /// The sum of all samples.
    pub total: GrandTotal,
    pattern: &'a Pattern,
    column: usize,
    costs: IndexMap<Key, Cost>,
    frames: Frames,
    matching: IdMap<NodeId, bool>,
    shares: IdMap<LocationId, Box<[Share]>>,
    serial: u64,
}

/// One line of a function.
#[derive(Default, Serialize)]
pub struct Line {
    /// 0 is for samples whose line is unknown.
    pub line: i64,
    /// The samples whose leaf it is.
    pub flat: i128,
    /// The samples that hold it anywhere.
    pub cum: i128,
    /// Its text, if the file was found.
    pub source: Option<String>,
    /// Its instructions, if they were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<InstructionCost>,
}

/// A function with its lines.
#[derive(Serialize)]
pub struct Listing<'a> {
    /// Its name.
    pub name: &'a str,
    /// That name without the place that tells it from its namesakes.
    #[serde(skip)]
    pub plain_name: &'a str,
    /// Its source file, as the profile has it.
    pub file: &'a str,
    /// Where the file was found.
    pub path: Option<String>,
    /// The samples whose leaf it is.
    pub flat: i128,
    /// The samples that hold it anywhere.
    pub cum: i128,
    /// Its lines, in rising order.
    pub lines: Vec<Line>,
}

impl<'a> Costs<'a> {
    /// Empty sums of `column`, for the functions that match `pattern`.
    pub fn new(pattern: &'a Pattern, column: usize) -> Self {
        Self {
            total: GrandTotal::default(),
            pattern,
            column,
            costs: IndexMap::default(),
            frames: Frames::new(Granularity::Function),
            matching: IdMap::default(),
            shares: IdMap::default(),
            serial: 0,
        }
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<(), Overflow> {
        let value = self.total.admit(sample, self.column)?.net();
        self.serial += 1;
        for (depth, &location) in sample.stack.iter().enumerate().filter(|_| value != 0) {
            if self.shares.get(location).is_none() {
                self.learn(profile, location);
            }
            for &share in self.shares.get(location).into_iter().flatten() {
                let (Share::Innermost(index) | Share::Outer(index)) = share;
                let cost = &mut self.costs[index];
                if depth == 0 && matches!(share, Share::Innermost(_)) {
                    cost.flat += value;
                }
                if cost.serial != self.serial {
                    cost.serial = self.serial;
                    cost.cum += value;
                }
            }
        }
        Ok(())
    }

    fn learn(&mut self, profile: &Profile, location: LocationId) {
        let mut shares = Vec::new();
        for (depth, line) in profile[location].lines.iter().enumerate() {
            let function = profile[line.function];
            let node = self.frames.of(profile, location)[depth];
            let matches = || self.frames.matches(node, self.pattern);
            if function.shown_name() == StringId::EMPTY || !self.matching.memo(node, matches) {
                continue;
            }
            for part in [None, Some(line.line.max(0))] {
                let entry = self.costs.entry((node, function.file, part));
                shares.push(if depth == 0 {
                    Share::Innermost(entry.index())
                } else {
                    Share::Outer(entry.index())
                });
                entry.or_default();
            }
        }
        self.shares.insert(location, shares.into());
    }

    /// The costliest function first, each with its lines that have a cost.
    ///
    /// # Errors
    /// When no function with samples matches.
    pub fn listings<'l>(&'l self, profile: &'l Profile) -> Result<Vec<Listing<'l>>> {
        if self.costs.is_empty() {
            return Err(no_function_matches(
                self.pattern,
                self.frames.nodes().map(|node| self.frames.name(node)),
            ));
        }
        let mut listings: Vec<Listing<'_>> = Vec::new();
        for ((node, file, part), Cost { flat, cum, .. }) in
            self.costs.clone().sorted_by(|a, _, b, _| a.cmp(b))
        {
            match (part, listings.last_mut()) {
                (Some(line), Some(listing)) => {
                    listing.lines.push(Line { line, flat, cum, ..Line::default() })
                }
                _ => {
                    let (name, plain_name) = (self.frames.name(node), self.frames.plain_name(node));
                    let file = &profile[file];
                    listings.push(Listing {
                        name,
                        plain_name,
                        file,
                        path: None,
                        flat,
                        cum,
                        lines: Vec::new(),
                    });
                }
            }
        }
        listings.sort_by_key(|listing| (Reverse(listing.cum.abs()), listing.name, listing.file));
        Ok(listings)
    }
}

#[cfg(test)]
mod tests {
    use super::Costs;
    use crate::testing::profile_of;

    #[test]
    fn a_line_counts_once_in_a_recursive_stack() {
        let (profile, samples) = profile_of(&[("f:5;f:5;f:2", 3), ("f:7;g:1", 4)]);
        let pattern = "^f$".parse().unwrap();
        let mut costs = Costs::new(&pattern, 0);
        samples.iter().for_each(|sample| costs.add(&profile, sample).unwrap());
        let f = costs.listings(&profile).unwrap().remove(0);
        let lines: Vec<_> = f.lines.iter().map(|line| (line.line, line.flat, line.cum)).collect();
        assert_eq!((f.flat, f.cum), (3, 7));
        assert_eq!(lines, [(2, 3, 3), (5, 0, 3), (7, 0, 4)]);
    }
}
