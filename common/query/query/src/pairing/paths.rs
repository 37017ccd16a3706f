//! Gives the base's frames the paths of the new build.
//!
//! Functions pair up by name. But lines and files go by source path, and frames with no
//! name by their object, and both paths may differ between two builds of one program.

use foldhash::{HashMap, HashSet};
use profpipe_classify::ObjectKind;
use profpipe_merge::Sum;
use profpipe_stream::{Function, IdMap, LocationId, Mapping, Profile, Sample, Side, StringId};

use super::Sides;
use super::anonymous::AnonymousPairs;

/// The function names that one side has under each path.
#[derive(Default)]
struct Paths {
    sources: HashMap<StringId, HashSet<StringId>>,
    objects: HashMap<StringId, HashSet<StringId>>,
    seen: IdMap<LocationId, ()>,
}

impl Paths {
    fn learn(&mut self, profile: &Profile, id: LocationId) {
        self.seen.memo(id, || {
            let location = &profile[id];
            let functions = || location.lines.iter().map(|line| profile[line.function]);
            for function in functions() {
                self.sources.entry(function.file).or_default().insert(function.name);
            }
            if let Some(mapping) = location.mapping {
                self.objects
                    .entry(profile[mapping].file)
                    .or_default()
                    .extend(functions().map(|f| f.name));
            }
        });
    }
}

/// Pairs each path that only the base has with the path that only the new side has and that holds
/// the most of its functions, if `accept(old, new, shared, fewer)` agrees and there is no tie.
/// `shared` counts the names in common, and `fewer` the names of the one with fewer.
fn renames(
    base: &HashMap<StringId, HashSet<StringId>>,
    new: &HashMap<StringId, HashSet<StringId>>,
    accept: impl Fn(StringId, StringId, usize, usize) -> bool,
) -> HashMap<StringId, StringId> {
    let mut homes: HashMap<StringId, Vec<StringId>> = HashMap::default();
    for (&path, names) in
        new.iter().filter(|(path, _)| !base.contains_key(path) && **path != StringId::EMPTY)
    {
        names.iter().for_each(|&name| homes.entry(name).or_default().push(path));
    }
    homes.remove(&StringId::EMPTY);
    let pair = |(&old, names): (&StringId, &HashSet<StringId>)| {
        let mut shared: HashMap<StringId, usize> = HashMap::default();
        for &path in names.iter().filter_map(|name| homes.get(name)).flatten() {
            *shared.entry(path).or_default() += 1;
        }
        shared.retain(|&path, &mut count| {
            accept(old, path, count, names.len().min(new[&path].len()))
        });
        let most = *shared.values().max()?;
        let mut best = shared.into_iter().filter(|&(_, count)| count == most);
        best.next().filter(|_| best.next().is_none()).map(|(path, _)| (old, path))
    };
    base.iter()
        .filter(|(path, _)| !new.contains_key(path) && **path != StringId::EMPTY)
        .filter_map(pair)
        .collect()
}

pub struct Pairing {
    anonymous: AnonymousPairs,
    sources: HashMap<StringId, StringId>,
    objects: HashMap<StringId, StringId>,
    renamed: IdMap<LocationId, LocationId>,
    symbols: HashMap<StringId, StringId>,
    joined: IdMap<LocationId, LocationId>,
}

impl Pairing {
    pub fn new(sum: &Sum, sides: &Sides) -> Self {
        let (profile, mut sample) = (&sum.profile, Sample::default());
        let (mut base, mut new) = (Paths::default(), Paths::default());
        for (paths, (_, range)) in [&mut base, &mut new].into_iter().zip(sides) {
            for index in range.clone() {
                sum.get(index, &mut sample);
                sample.stack.iter().for_each(|&location| paths.learn(profile, location));
            }
        }
        let file_name = |path: StringId| profile[path].rsplit(['/', '\\']).next();
        let names = |side: &Paths| side.sources.values().flatten().copied().collect();
        let symbols = super::hashes::pairs(profile, &names(&base), &names(&new));
        for paths in [&mut base.sources, &mut base.objects, &mut new.sources, &mut new.objects] {
            for names in paths.values_mut() {
                *names = names.iter().map(|name| *symbols.get(name).unwrap_or(name)).collect();
            }
        }
        let mut objects =
            renames(&base.objects, &new.objects, |_, _, shared, fewer| 2 * shared >= fewer);
        // Two stripped programs share no names, but if each side has only one, they belong together.
        let programs = |side: &Paths| -> Vec<StringId> {
            side.objects
                .keys()
                .copied()
                .filter(|&it| ObjectKind::of(&profile[it]) == ObjectKind::Program)
                .collect()
        };
        if let ([old], [new]) = (&programs(&base)[..], &programs(&new)[..]) {
            objects.entry(*old).or_insert(*new);
        }
        Self {
            symbols,
            joined: IdMap::default(),
            anonymous: AnonymousPairs::new(sum, sides),
            sources: renames(&base.sources, &new.sources, |old, new, _, _| {
                file_name(old) == file_name(new)
            }),
            objects,
            renamed: IdMap::default(),
        }
    }

    /// Gives a stack of either side the names and paths that it is compared by.
    pub fn apply(&mut self, profile: &mut Profile, side: Side, stack: &mut [LocationId]) {
        self.join_hashes(profile, stack);
        if side == Side::Base {
            self.rename(profile, stack);
        }
    }

    /// Gives a stack of either side the symbols that [`super::hashes`] has chosen.
    fn join_hashes(&mut self, profile: &mut Profile, stack: &mut [LocationId]) {
        for id in stack.iter_mut().filter(|_| !self.symbols.is_empty()) {
            *id = self.joined.memo(*id, || {
                profile.with_functions(*id, |profile, id| {
                    match self.symbols.get(&profile[id].name) {
                        Some(&name) => profile.function(Function { name, ..profile[id] }),
                        None => id,
                    }
                })
            });
        }
    }

    fn rename(&mut self, profile: &mut Profile, stack: &mut [LocationId]) {
        for id in stack {
            *id = self.renamed.memo(*id, || {
                let moved = profile.with_functions(*id, |profile, id| {
                    let id = self.anonymous.rename(profile, id).unwrap_or(id);
                    let moved = |file: StringId| *self.sources.get(&file).unwrap_or(&file);
                    let function = profile[id];
                    profile.function(Function {
                        file: moved(function.file),
                        start_file: moved(function.start_file),
                        ..function
                    })
                });
                let mut location = profile[moved].clone();
                let mapping = location.mapping.map(|id| profile[id]);
                if let Some((mapping, &file)) =
                    mapping.and_then(|m| Some((m, self.objects.get(&m.file)?)))
                {
                    location.mapping = Some(profile.mapping(Mapping { file, ..mapping }));
                }
                profile.location(location)
            });
        }
    }
}
