//! Makes the user's function the leaf of an allocation's stack.

use std::collections::BTreeSet;

use profpipe_classify::is_wrapper;
use profpipe_stream::{IdMap, Location, LocationId, Profile};

/// Takes allocators and standard functions off stacks.
#[derive(Default)]
pub(crate) struct Wrappers {
    /// What is left of each location.
    trimmed: IdMap<LocationId, Option<LocationId>>,
    removed: BTreeSet<String>,
}

impl Wrappers {
    fn remainder(&mut self, profile: &mut Profile, id: LocationId) -> Option<LocationId> {
        self.trimmed.memo(id, || {
            let location = &profile[id];
            let functions = location.lines.iter().map(|line| profile[line.function]);
            let wrappers =
                functions.take_while(|it| is_wrapper(&profile[it.name], &profile[it.file]));
            let first = wrappers.map(|it| self.removed.insert(profile[it.name].to_owned())).count();
            let lines = &location.lines[first..];
            (first == 0 || !lines.is_empty())
                .then(|| Location { lines: lines.into(), ..*location })
                .map(|rest| profile.location(rest))
        })
    }

    /// Removes the wrappers at the leaf end of `stack`, inlined ones too, unless that leaves nothing.
    pub fn trim(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        let mut rests = stack.iter().enumerate();
        if let Some((depth, leaf)) =
            rests.find_map(|(depth, &id)| Some((depth, self.remainder(profile, id)?)))
        {
            stack.splice(..=depth, [leaf]);
        }
    }

    /// Notes the names in the profile, so that a gate does not take those functions for absent.
    pub fn finish(&self, profile: &mut Profile) {
        profile.header.note_removed(&Vec::from_iter(self.removed.iter().map(String::as_str)));
    }
}
