//! Makes the user's function the leaf of an allocation's stack.

use profpipe_classify::is_wrapper;
use profpipe_stream::{IdMap, Location, LocationId, Profile};

/// Removes the wrappers at the leaf end of `stack`, inlined ones too, unless that leaves nothing.
/// `trimmed` remembers what is left of each location.
pub fn trim_wrappers(
    profile: &mut Profile,
    stack: &mut Vec<LocationId>,
    trimmed: &mut IdMap<LocationId, Option<LocationId>>,
) {
    let mut remainder = |id: LocationId| {
        trimmed.memo(id, || {
            let location = &profile[id];
            let mut functions = location.lines.iter().map(|line| profile[line.function]);
            match functions.position(|f| !is_wrapper(&profile[f.name], &profile[f.file])) {
                None => location.lines.is_empty().then_some(id),
                Some(first) => Some(
                    profile
                        .location(Location { lines: location.lines[first..].into(), ..*location }),
                ),
            }
        })
    };
    if let Some((depth, leaf)) =
        stack.iter().enumerate().find_map(|(depth, &id)| Some((depth, remainder(id)?)))
    {
        stack.splice(..=depth, [leaf]);
    }
}
