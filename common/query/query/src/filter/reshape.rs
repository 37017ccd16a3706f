//! Removes standard and inlined functions, renames functions and collapses recursion. No sample is dropped.

use std::borrow::Cow;
use std::str::FromStr;

use profpipe_classify::{Kind, Kinds};
use profpipe_stream::Pattern;
use profpipe_stream::{
    Function, FunctionId, IdMap, Line, Lines, Location, LocationId, Profile, StringId,
};

use super::Rules;
use super::pattern::{Rule, Unmatched};

/// A rule of the form `REGEX=TEXT`.
#[derive(Clone)]
pub struct Rename {
    pattern: Pattern,
    text: String,
    matched: bool,
}

impl FromStr for Rename {
    type Err = String;

    /// The last `=` parts the two, since names such as `operator=` belong in the pattern.
    fn from_str(rule: &str) -> Result<Self, String> {
        let (pattern, text) = rule.rsplit_once('=').ok_or("write it as REGEX=TEXT")?;
        let pattern = pattern.parse::<Pattern>()?;
        // The regex crate would read `$1_x` as a group named `1_x`, and make an unknown group nothing.
        let reference = regex::Regex::new(r"\$(?:\$|([0-9]+|\w+)|\{(\w+)\})")
            .map_err(|error| error.to_string())?;
        let mut unknown: Option<String> = None;
        let text = reference.replace_all(text, |found: &regex::Captures<'_>| {
            let Some(group) = found.get(1).or(found.get(2)).map(|group| group.as_str()) else {
                return "$$".to_owned();
            };
            let is_number =
                group.parse().is_ok_and(|number: usize| number < pattern.captures_len());
            if !is_number && !pattern.capture_names().any(|name| name == Some(group)) {
                unknown =
                    Some(format!("the pattern has no group {group}; write $$ for a dollar sign"));
            }
            format!("${{{group}}}")
        });
        unknown.map_or(Ok(Self { pattern, text: text.into_owned(), matched: false }), Err)
    }
}

/// A location with no repeat inside it.
#[derive(Clone, Copy)]
struct Collapsed {
    whole: LocationId,
    /// Without its innermost function, for when that repeats the callee.
    rest: Option<LocationId>,
    innermost: StringId,
    outermost: StringId,
}

pub struct Reshaper {
    renames: Vec<Rename>,
    collapse_recursion: bool,
    /// What is left of each location without standard functions, if those are hidden.
    without_standard: Option<(Kinds, IdMap<LocationId, Option<LocationId>>)>,
    /// The same for inlined functions.
    without_inlined: Option<IdMap<LocationId, LocationId>>,
    functions: IdMap<FunctionId, FunctionId>,
    renamed: IdMap<LocationId, LocationId>,
    collapsed: IdMap<LocationId, Collapsed>,
}

impl Reshaper {
    pub fn new(rules: &Rules) -> Self {
        Self {
            renames: rules.rename.clone(),
            collapse_recursion: rules.collapse_recursion,
            without_standard: rules.hide_stdlib.then(Default::default),
            without_inlined: rules.no_inlines.then(IdMap::default),
            functions: IdMap::default(),
            renamed: IdMap::default(),
            collapsed: IdMap::default(),
        }
    }

    pub fn remove_frames(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        if let Some((kinds, known)) = &mut self.without_standard {
            let mut rest_of =
                |id: LocationId| known.memo(id, || without_standard(kinds, profile, id));
            if stack.iter().any(|&id| rest_of(id).is_some()) {
                stack.retain_mut(|id| rest_of(*id).map(|rest| *id = rest).is_some());
            }
        }
        if let Some(known) = &mut self.without_inlined {
            for id in stack.iter_mut() {
                *id = known.memo(*id, || {
                    let lines = profile[*id].lines.last().copied().into_iter().collect();
                    profile.location(Location { lines, ..profile[*id] })
                });
            }
        }
    }

    pub fn rename(&mut self, profile: &mut Profile, stack: &mut [LocationId]) {
        let rules = &mut self.renames;
        if !rules.is_empty() {
            for id in stack.iter_mut() {
                *id = self.renamed.memo(*id, || {
                    profile.with_functions(*id, |profile, id| {
                        self.functions.memo(id, || rename(rules, profile, id))
                    })
                });
            }
        }
    }

    pub fn collapse(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        if self.collapse_recursion {
            // `A B B B C` becomes `A B C`. The innermost `B` stays, since its line has the cost.
            let mut callee = StringId::EMPTY;
            stack.retain_mut(|id| {
                let frame = self.collapsed.memo(*id, || collapse(profile, *id));
                let repeats = callee != StringId::EMPTY && frame.innermost == callee;
                callee = frame.outermost;
                let kept = if repeats { frame.rest } else { Some(frame.whole) };
                *id = kept.unwrap_or(*id);
                kept.is_some()
            });
        }
    }

    pub fn unmatched(&self) -> impl Iterator<Item = Unmatched> {
        let unmatched = self.renames.iter().filter(|rename| !rename.matched);
        unmatched.map(|rename| (Rule::Rename, rename.pattern.to_string()))
    }
}

fn without_standard(
    kinds: &mut Kinds,
    profile: &mut Profile,
    id: LocationId,
) -> Option<LocationId> {
    let mut stays =
        |depth: usize| !matches!(kinds.of(profile, id, depth), Kind::Standard | Kind::Memory);
    if profile[id].lines.is_empty() {
        return stays(0).then_some(id);
    }
    let lines: Lines = (profile[id].lines.iter().zip(0..))
        .filter(|&(_, depth)| stays(depth))
        .map(|(&line, _)| line)
        .collect();
    (!lines.is_empty()).then(|| profile.location(Location { lines, ..profile[id] }))
}

fn rename(rules: &mut [Rename], profile: &mut Profile, id: FunctionId) -> FunctionId {
    let function = profile[id];
    let mut name = profile[function.shown_name()].to_owned();
    for rule in rules {
        if let Cow::Owned(renamed) = rule.pattern.replace_all(&name, &rule.text) {
            (name, rule.matched) = (renamed, true);
        }
    }
    if name == profile[function.shown_name()] {
        return id;
    }
    // Reports fall back on the system name, which would undo a renaming to nothing.
    let system_name = if name.is_empty() { StringId::EMPTY } else { function.system_name };
    let name = profile.string(&name);
    profile.function(Function { name, system_name, ..function })
}

fn collapse(profile: &mut Profile, id: LocationId) -> Collapsed {
    let mut location = profile[id].clone();
    let name = |line: Option<&Line>| {
        line.map_or(StringId::EMPTY, |line| profile[line.function].shown_name())
    };
    location
        .lines
        .dedup_by(|a, b| name(Some(a)) == name(Some(b)) && name(Some(a)) != StringId::EMPTY);
    let (innermost, outermost) = (name(location.lines.first()), name(location.lines.last()));
    let whole = profile.location(location.clone());
    let rest = (location.lines.len() > 1).then(|| {
        location.lines.remove(0);
        profile.location(location)
    });
    Collapsed { whole, rest, innermost, outermost }
}
