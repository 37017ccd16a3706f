//! Pairs the functions that share a name, whose files and lines differ between the builds.
//!
//! In a diff, reports go by name unless a function has a `start_file`. So each namesake gets one,
//! with the place of its partner on the new side, and every other function loses its own.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use profpipe_stream::{Function, IdMap, Line, Location, LocationId, Profile, Side, StringId};
use profpipe_totals::Definition;

/// Beyond this many functions of one name in one file, only those at the same place pair up.
const MOST_BY_DISTANCE: usize = 2000;

/// A function of the base, and its partner.
type Pair<'a> = (&'a Definition, &'a Definition);

/// The definitions of each name, on the base and on the new side.
#[derive(Default)]
pub struct Definitions {
    by_name: HashMap<StringId, [BTreeSet<Definition>; 2]>,
    seen: [IdMap<LocationId, ()>; 2],
}

/// The places that the functions get.
pub struct Places {
    by_name: HashMap<StringId, Shown>,
    placed: [IdMap<LocationId, LocationId>; 2],
}

enum Shown {
    /// The name has one function, which begins at this line and column in the new build.
    ByName(i64, i64),
    /// It has several. For each side, this is the place of each.
    ByPlace([BTreeMap<Definition, Definition>; 2]),
}

fn index(side: Side) -> usize {
    usize::from(side == Side::New)
}

/// The functions among `all`, without the definitions that are only a part of another's.
fn whole(all: &BTreeSet<Definition>) -> Vec<&Definition> {
    let is_part = |it: &Definition| {
        (it.file.is_empty() || it.line == 0)
            && all.iter().take(MOST_BY_DISTANCE).any(|other| other > it && other.may_be(it))
    };
    all.iter().filter(|it| !is_part(it)).collect()
}

/// Pairs the functions of one file, in order if they are as many, and else by their distance.
fn pair_in_file<'a>(base: &[&'a Definition], new: &[&'a Definition]) -> Vec<Pair<'a>> {
    if base.len() == new.len() {
        return base.iter().copied().zip(new.iter().copied()).collect();
    }
    let distance =
        |(old, new): &Pair<'_>| (old.line.abs_diff(new.line), old.column.abs_diff(new.column));
    let is_small = base.len().max(new.len()) <= MOST_BY_DISTANCE;
    let nearest = |&old: &&'a Definition| new.iter().map(|&it| (old, it)).min_by_key(distance);
    let mut pairs: Vec<Pair<'a>> = base.iter().filter(|_| is_small).filter_map(nearest).collect();
    pairs.sort_by_key(|pair| (pair.1, distance(pair)));
    pairs.dedup_by_key(|pair| pair.1);
    pairs
}

/// Pairs what is in the same module and file, then in the same file, and then in one of that name.
fn pair<'a>(mut sides: [Vec<&'a Definition>; 2]) -> BTreeMap<&'a Definition, &'a Definition> {
    type Key<'a> = fn(&'a Definition) -> (&'a str, &'a str);
    let keys: [Key<'a>; 3] = [
        |it| (&it.module, &it.file),
        |it| ("", &it.file),
        |it| ("", it.file.rsplit(['/', '\\']).next().unwrap_or_default()),
    ];
    let mut pairs = BTreeMap::new();
    for key in keys {
        let mut groups: BTreeMap<(&str, &str), [Vec<&Definition>; 2]> = BTreeMap::new();
        for (side, definitions) in sides.iter().enumerate() {
            definitions.iter().for_each(|&it| groups.entry(key(it)).or_default()[side].push(it));
        }
        pairs.extend(groups.values().flat_map(|[base, new]| pair_in_file(base, new)));
        let taken: BTreeSet<&Definition> = pairs.values().copied().collect();
        sides[0].retain(|it| !pairs.contains_key(it));
        sides[1].retain(|it| !taken.contains(it));
    }
    pairs
}

impl Shown {
    fn of(sides: &[BTreeSet<Definition>; 2]) -> Self {
        let functions = sides.each_ref().map(whole);
        if functions.iter().all(|side| side.len() <= 1) {
            let newest = functions.iter().flatten().next_back();
            return newest.map_or(Self::ByName(0, 0), |it| Self::ByName(it.line, it.column));
        }
        let partners = pair(functions.clone());
        Self::ByPlace([0, 1].map(|side| {
            let place = |it: &Definition| {
                let own = functions[side].binary_search(&it).ok().map(|at| &functions[side][at]);
                let function = own
                    .or_else(|| functions[side].iter().find(|whole| whole.may_be(it)))
                    .map_or(it, |it| *it);
                let partner = partners.get(function).filter(|_| side == 0);
                (it.clone(), partner.map_or(function, |it| *it).clone())
            };
            sides[side].iter().map(place).collect()
        }))
    }
}

impl Definitions {
    pub fn learn(&mut self, profile: &Profile, side: Side, stack: &[LocationId]) {
        for &id in stack {
            self.seen[index(side)].memo(id, || {
                for function in profile[id].lines.iter().map(|line| &profile[line.function]) {
                    let sides = self.by_name.entry(function.shown_name()).or_default();
                    sides[index(side)].insert(Definition::of(profile, &profile[id], function));
                }
            });
        }
    }

    pub fn pair(self) -> Places {
        let by_name = self.by_name.iter().map(|(&name, sides)| (name, Shown::of(sides))).collect();
        Places { by_name, placed: Default::default() }
    }
}

impl Places {
    /// Whether there is a function `name`, and no other of that name on either side.
    pub fn goes_by_name(&self, name: StringId) -> bool {
        matches!(self.by_name.get(&name), Some(Shown::ByName(..)))
    }

    /// The names that several functions share.
    pub fn placed_names(&self) -> impl Iterator<Item = StringId> {
        self.by_name.keys().copied().filter(|&name| !self.goes_by_name(name))
    }

    /// Gives the functions of a stack that was learnt their places.
    pub fn apply(&mut self, profile: &mut Profile, side: Side, stack: &mut [LocationId]) {
        for id in stack {
            *id = self.placed[index(side)].memo(*id, || {
                let location = profile[*id].clone();
                let place = |line: &Line| {
                    let old = profile[line.function];
                    let (start_file, start_line, start_column) =
                        match &self.by_name[&old.shown_name()] {
                            &Shown::ByName(line, column) => (StringId::EMPTY, line, column),
                            Shown::ByPlace(places) => {
                                let Definition { file, line, column, module } =
                                    &places[index(side)][&Definition::of(profile, &location, &old)];
                                let is_known = !file.is_empty() || module.is_empty();
                                (
                                    profile.string(&if is_known {
                                        file.clone()
                                    } else {
                                        format!("[{module}]")
                                    }),
                                    *line,
                                    *column,
                                )
                            }
                        };
                    let function =
                        profile.function(Function { start_file, start_line, start_column, ..old });
                    Line { function, ..*line }
                };
                let lines = location.lines.iter().map(place).collect();
                profile.location(Location { lines, ..location })
            });
        }
    }
}
