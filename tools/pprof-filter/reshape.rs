//! Renames functions and collapses recursion. No sample is dropped.

use std::borrow::Cow;
use std::str::FromStr;

use profpipe_stream::{Function, FunctionId, IdMap, Line, LocationId, Profile, StringId};
use regex::Regex;

use crate::pattern::warn_unmatched;

#[derive(clap::Args)]
pub struct ReshapeFlags {
    /// Replace each match in a function's name; $1 or ${1} is a group
    #[arg(long, value_name = "REGEX=TEXT")]
    rename: Vec<Rename>,
    /// Make one frame of a function that calls itself
    #[arg(long)]
    collapse_recursion: bool,
}

impl ReshapeFlags {
    pub fn renames(&self) -> bool {
        !self.rename.is_empty()
    }
}

#[derive(Clone)]
struct Rename {
    pattern: Regex,
    text: String,
    matched: bool,
}

impl FromStr for Rename {
    type Err = String;

    /// The last `=` parts the two, since names such as `operator=` belong in the pattern.
    fn from_str(rule: &str) -> Result<Self, String> {
        let (pattern, text) = rule.rsplit_once('=').ok_or("write it as REGEX=TEXT")?;
        let pattern = Regex::new(pattern).map_err(|error| error.to_string())?;
        // The regex crate would read `$1_x` as a group named `1_x`, and make an unknown group nothing.
        let reference =
            Regex::new(r"\$(?:\$|([0-9]+|\w+)|\{(\w+)\})").map_err(|error| error.to_string())?;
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
    flags: ReshapeFlags,
    functions: IdMap<FunctionId, FunctionId>,
    renamed: IdMap<LocationId, LocationId>,
    collapsed: IdMap<LocationId, Collapsed>,
}

impl Reshaper {
    pub fn new(flags: ReshapeFlags) -> Self {
        Self {
            flags,
            functions: IdMap::default(),
            renamed: IdMap::default(),
            collapsed: IdMap::default(),
        }
    }

    pub fn apply(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        let rules = &mut self.flags.rename;
        if !rules.is_empty() {
            for id in stack.iter_mut() {
                *id = self.renamed.memo(*id, || {
                    profile.with_functions(*id, |profile, id| {
                        self.functions.memo(id, || rename(rules, profile, id))
                    })
                });
            }
        }
        if self.flags.collapse_recursion {
            // `A B B B C` becomes `A B C`. The innermost `B` stays, since its line has the cost.
            let mut callee = StringId::EMPTY;
            stack.retain_mut(|id| {
                let frame = self.collapsed.memo(*id, || collapse(profile, *id));
                let repeats = callee != StringId::EMPTY && frame.innermost == callee;
                callee = frame.outermost;
                if repeats { frame.rest } else { Some(frame.whole) }
                    .map(|kept| *id = kept)
                    .is_some()
            });
        }
    }

    pub fn warn(&self) {
        for rule in self.flags.rename.iter().filter(|rule| !rule.matched) {
            warn_unmatched("rename", &rule.pattern);
        }
    }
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
