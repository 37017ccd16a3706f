//! The patterns of one rule, which remember whether they ever matched.

use std::cell::Cell;

use profpipe_stream::Pattern;

/// The fields of [`Rules`](super::Rules) that look for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the field of that name")]
pub enum Rule {
    Focus,
    Ignore,
    Hide,
    Show,
    ShowFrom,
    PruneFrom,
    TagFocus,
    TagIgnore,
    TagShow,
    TagHide,
    TagRoot,
    TagLeaf,
    Rename,
}

/// A rule, and the text of its pattern or key, that has matched nothing.
pub type Unmatched = (Rule, String);

pub struct Patterns {
    rule: Rule,
    patterns: Vec<(Pattern, Cell<bool>)>,
}

impl Patterns {
    pub fn new(rule: Rule, patterns: Vec<Pattern>) -> Self {
        Self {
            rule,
            patterns: patterns.into_iter().map(|regex| (regex, Cell::new(false))).collect(),
        }
    }

    pub fn is_set(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether any pattern finds a match in `text`.
    pub fn matches(&self, text: &str) -> bool {
        let mut any = false;
        for (_, matched) in self.patterns.iter().filter(|(regex, _)| regex.is_match(text)) {
            matched.set(true);
            any = true;
        }
        any
    }

    /// Whether a pattern spells out a text for which `is_row` holds. Go's pprof matches no frame by
    /// the name that a report makes up for it, so no looser pattern does.
    pub fn spells(&self, is_row: impl Fn(&str) -> bool) -> bool {
        let found = self.patterns.iter().find(|(pattern, _)| is_row(pattern.literal()));
        found.map(|(_, matched)| matched.set(true)).is_some()
    }

    pub fn unmatched(&self) -> impl Iterator<Item = Unmatched> {
        let unmatched = self.patterns.iter().filter(|(_, matched)| !matched.get());
        unmatched.map(|(pattern, _)| (self.rule, pattern.to_string()))
    }
}
