//! Pairs the functions of several builds, whose symbols, paths, lines and addresses may all differ.
//!
//! Each group of samples is paired with the last, and takes its names and places. In this module the
//! last group is the new side, and any other is a base.

mod anonymous;
mod hashes;
mod namesakes;
mod paths;
mod position;
mod stripped;

use std::ops::Range;

use foldhash::HashSet;
use profpipe_merge::Sum;
use profpipe_stream::{Function, IdMap, LocationId, Sample, Side, StringId};

use namesakes::{Definitions, Places};
use paths::Pairing;
use stripped::Builds;

/// The samples of a sum that are of one side, by their indices.
type Sides = [(Side, Range<usize>); 2];

/// Gives the samples of a sum the frames that they are compared by. They must be counted as those
/// of a diff are.
pub struct Pairs {
    builds: Builds,
    /// For each base.
    pairs: Vec<(Range<usize>, Pairing, Places)>,
    /// The names that only some of the pairs tell apart. Each is one row.
    joined_names: HashSet<StringId>,
    joined: IdMap<LocationId, LocationId>,
}

impl Pairs {
    /// Learns from the samples in each of `bases`, and from those in `new`.
    pub fn new(sum: &mut Sum, bases: &[Range<usize>], new: &Range<usize>) -> Self {
        let (mut builds, mut sample) = (Builds::default(), Sample::default());
        let mut seen: [IdMap<LocationId, ()>; 2] = Default::default();
        for index in 0..sum.len() {
            sum.get(index, &mut sample);
            let side = if new.contains(&index) { Side::New } else { Side::Base };
            for &id in &sample.stack {
                seen[usize::from(side == Side::New)]
                    .memo(id, || builds.learn(&sum.profile, side, &sum.profile[id]));
            }
        }
        let mut pairs = Vec::new();
        // With nothing to pair them with, the new side's functions still need their places.
        for base in bases.iter().cloned().chain(bases.is_empty().then_some(0..0)) {
            let sides: Sides = [(Side::Base, base.clone()), (Side::New, new.clone())];
            let (mut pairing, mut definitions) =
                (Pairing::new(sum, &sides), Definitions::default());
            for (side, range) in sides {
                for index in range {
                    sum.get(index, &mut sample);
                    builds.join(&mut sum.profile, &mut sample.stack);
                    pairing.apply(&mut sum.profile, side, &mut sample.stack);
                    definitions.learn(&sum.profile, side, &sample.stack);
                }
            }
            pairs.push((base, pairing, definitions.pair()));
        }
        let is_joined = |&name: &StringId| pairs.iter().any(|(.., it)| it.goes_by_name(name));
        let placed = pairs.iter().flat_map(|(.., places)| places.placed_names());
        let joined_names = placed.filter(is_joined).collect();
        Self { builds, pairs, joined_names, joined: IdMap::default() }
    }

    /// As [`Sum::get`], with the paired frames.
    pub fn get(&mut self, sum: &mut Sum, index: usize, sample: &mut Sample) {
        sum.get(index, sample);
        let (profile, stack) = (&mut sum.profile, &mut sample.stack);
        let base = self.pairs.iter().position(|(base, ..)| base.contains(&index));
        let side = if base.is_some() { Side::Base } else { Side::New };
        let (_, pairing, places) = &mut self.pairs[base.unwrap_or(0)];
        self.builds.join(profile, stack);
        pairing.apply(profile, side, stack);
        places.apply(profile, side, stack);
        for id in stack.iter_mut().filter(|_| !self.joined_names.is_empty()) {
            *id = self.joined.memo(*id, || {
                profile.with_functions(*id, |profile, id| match profile[id] {
                    function if self.joined_names.contains(&function.shown_name()) => {
                        profile.function(Function { start_file: StringId::EMPTY, ..function })
                    }
                    _ => id,
                })
            });
        }
    }
}
