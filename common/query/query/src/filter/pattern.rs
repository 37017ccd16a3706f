//! The patterns of one flag, which remember whether they ever matched.

use std::cell::Cell;
use std::fmt::Display;

use profpipe_stream::Pattern;

pub fn warn_unmatched(flag: &str, pattern: impl Display) {
    profpipe_io::warn(format!("--{flag} '{pattern}' matched nothing"));
}

pub struct Patterns {
    flag: &'static str,
    patterns: Vec<(Pattern, Cell<bool>)>,
}

impl Patterns {
    pub fn new(flag: &'static str, patterns: Vec<Pattern>) -> Self {
        Self {
            flag,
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

    /// Whether a pattern is this very name between anchors. Go's pprof matches no frame by the name
    /// that a report makes up for it, so no looser pattern does.
    pub fn spells(&self, name: &str) -> bool {
        let exact = super::exactly(name);
        let found = self.patterns.iter().find(|(regex, _)| regex.as_str() == exact);
        found.map(|(_, matched)| matched.set(true)).is_some()
    }

    pub fn warn(&self) {
        for (regex, _) in self.patterns.iter().filter(|(_, matched)| !matched.get()) {
            warn_unmatched(self.flag, regex);
        }
    }
}
