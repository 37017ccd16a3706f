//! Functions with no symbol are named by their addresses, which mean nothing in another build. So
//! unless both sides have the very same build of an object, its unnamed code is one row again.

use foldhash::{HashMap, HashSet};
use profpipe_classify::{is_placeholder, placeholder_name};
use profpipe_stream::{Function, IdMap, Lines, Location, LocationId, Profile, Side, StringId};

#[derive(Default)]
pub struct Builds {
    /// The build ids of each file name, on the base and on the new side.
    by_name: HashMap<String, [HashSet<StringId>; 2]>,
    joined: IdMap<LocationId, LocationId>,
}

fn file_name<'p>(profile: &'p Profile, location: &Location) -> &'p str {
    profile.object_of(location).rsplit('/').next().unwrap_or_default()
}

/// Copies of one build are one object, whose placeholders may have the name of any of the copies.
fn rename_copy(profile: &mut Profile, id: LocationId) -> LocationId {
    let has_build_id =
        profile[id].mapping.is_some_and(|it| profile[it].build_id != StringId::EMPTY);
    if !has_build_id {
        return id;
    }
    let object = profile.object_of(&profile[id]).to_owned();
    profile.with_functions(id, |profile, id| {
        let function = profile[id];
        let address = profile[function.name]
            .rsplit_once("+0x")
            .and_then(|(_, it)| u64::from_str_radix(it, 16).ok());
        let Some(address) = address else { return id };
        let name = profile.string(&placeholder_name(&object, address));
        profile.function(Function { name, ..function })
    })
}

impl Builds {
    pub fn learn(&mut self, profile: &Profile, side: Side, location: &Location) {
        if let Some(mapping) = location.mapping {
            let sides = self.by_name.entry(file_name(profile, location).to_owned()).or_default();
            sides[usize::from(side == Side::New)].insert(profile[mapping].build_id);
        }
    }

    /// Takes the placeholders of the objects that differ out of a stack.
    pub fn join(&mut self, profile: &mut Profile, stack: &mut [LocationId]) {
        for id in stack {
            *id = self.joined.memo(*id, || {
                let id = &rename_copy(profile, *id);
                let location = &profile[*id];
                let is_same = |[base, new]: &[HashSet<StringId>; 2]| base == new && base.len() == 1 && !base.contains(&StringId::EMPTY);
                let has_placeholder = matches!(location.lines[..], [line] if is_placeholder(&profile[profile[line.function].name], profile.object_of(location)));
                if !has_placeholder || self.by_name.get(file_name(profile, location)).is_none_or(is_same) {
                    return *id;
                }
                profile.location(Location { lines: Lines::new(), ..*location })
            });
        }
    }
}
