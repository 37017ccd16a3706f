//! The filters on frames, with the meaning that Go's pprof gives them. Stacks in comments are root
//! first. Each location is judged once.

use crate::FilterResult;
use profpipe_stream::Pattern;
use profpipe_stream::{
    FunctionId, IdMap, Line, Lines, Location, LocationId, Profile, without_arguments,
};
use profpipe_totals::is_row_of;

use super::Rules;
use super::pattern::{Patterns, Rule, Unmatched};

/// Patterns for a frame's function name, source file or object.
struct Matcher {
    patterns: Patterns,
    functions: IdMap<FunctionId, bool>,
}

impl Matcher {
    fn new(rule: Rule, patterns: Vec<Pattern>) -> Self {
        Self { patterns: Patterns::new(rule, patterns), functions: IdMap::default() }
    }

    fn line(&mut self, profile: &Profile, location: &Location, line: &Line) -> bool {
        let (function, patterns) = (profile[line.function], &self.patterns);
        let matches = || {
            patterns.matches(&profile[function.shown_name()])
                | patterns.matches(&profile[function.file])
        };
        self.functions.memo(line.function, matches)
            || patterns.spells(|text| is_row_of(text, profile, location, Some(line)))
    }

    fn object(&self, profile: &Profile, location: &Location) -> bool {
        let object = profile.object_of(location);
        (location.mapping.is_some() && self.patterns.matches(object))
            || self.patterns.spells(|text| is_row_of(text, profile, location, None))
    }

    fn location(&mut self, profile: &Profile, location: &Location) -> bool {
        let lines = location.lines.iter().filter(|line| self.line(profile, location, line)).count();
        self.object(profile, location) || lines > 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    None,
    Focused,
    Ignored,
}

/// Where a stack may be cut.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cut {
    Here,
    No,
}

#[derive(Clone, Copy)]
struct Verdict {
    interest: Interest,
    /// What remains of the location.
    shown: Option<LocationId>,
    show_from: Cut,
}

pub struct FrameFilter {
    focus: Matcher,
    ignore: Matcher,
    hide: Matcher,
    show: Matcher,
    show_from: Matcher,
    prune_from: Patterns,
    verdicts: IdMap<LocationId, Verdict>,
    pruned: IdMap<LocationId, (LocationId, Cut)>,
}

impl FrameFilter {
    pub fn new(rules: &Rules) -> Self {
        Self {
            focus: Matcher::new(Rule::Focus, rules.focus.clone()),
            ignore: Matcher::new(Rule::Ignore, rules.ignore.clone()),
            hide: Matcher::new(Rule::Hide, rules.hide.clone()),
            show: Matcher::new(Rule::Show, rules.show.clone()),
            show_from: Matcher::new(Rule::ShowFrom, rules.show_from.clone()),
            prune_from: Patterns::new(Rule::PruneFrom, rules.prune_from.clone()),
            verdicts: IdMap::default(),
            pruned: IdMap::default(),
        }
    }

    fn selectors(&self) -> [&Patterns; 5] {
        [&self.focus, &self.ignore, &self.hide, &self.show, &self.show_from].map(|m| &m.patterns)
    }

    /// Applies all rules but `prune_from`. Showing from B turns `A B C B D` into `B C B D`.
    pub fn select(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) -> FilterResult {
        if !self.selectors().iter().any(|patterns| patterns.is_set()) {
            return FilterResult::Keep;
        }
        let (mut interest, mut shown, mut from_root) = (Interest::None, 0, 0);
        for index in 0..stack.len() {
            let id = stack[index];
            let verdict = self.verdicts.get(id).copied().unwrap_or_else(|| self.judge(profile, id));
            interest = interest.max(verdict.interest);
            if let Some(location) = verdict.shown {
                stack[shown] = location;
                shown += 1;
                from_root = if verdict.show_from == Cut::Here { shown } else { from_root };
            }
        }
        stack.truncate(if self.show_from.patterns.is_set() { from_root } else { shown });
        if interest == Interest::Focused && !stack.is_empty() {
            FilterResult::Keep
        } else {
            FilterResult::Drop
        }
    }

    #[cold]
    fn judge(&mut self, profile: &mut Profile, id: LocationId) -> Verdict {
        let mut location = profile[id].clone();
        let focused = !self.focus.patterns.is_set() || self.focus.location(profile, &location);
        let interest = match (self.ignore.location(profile, &location), focused) {
            (true, _) => Interest::Ignored,
            (false, true) => Interest::Focused,
            (false, false) => Interest::None,
        };

        let mut hidden = false;
        if self.hide.location(profile, &location) {
            let whole = self.hide.object(profile, &location);
            location.lines.retain(|line| !whole && !self.hide.line(profile, &profile[id], line));
            hidden = location.lines.is_empty();
        }
        if self.show.patterns.is_set() {
            let whole = self.show.object(profile, &location);
            location.lines.retain(|line| whole || self.show.line(profile, &profile[id], line));
            hidden = location.lines.is_empty();
        }

        let outermost = location
            .lines
            .iter()
            .rposition(|line| self.show_from.line(profile, &profile[id], line));
        let show_from = if self.show_from.object(profile, &location) {
            Cut::Here
        } else if let Some(index) = outermost {
            location.lines.truncate(index + 1);
            Cut::Here
        } else {
            Cut::No
        };
        let shown = (!hidden).then(|| profile.location(location));
        self.verdicts.memo(id, || Verdict { interest, shown, show_from })
    }

    /// Pruning from B turns `A B C B D` into `A B C B`. It tests the name alone, up to its arguments.
    pub fn prune(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        if !self.prune_from.is_set() {
            return;
        }
        let mut innermost: Option<usize> = None;
        for (index, id) in stack.iter_mut().enumerate() {
            let (location, cut) = self.pruned.memo(*id, || {
                let location = &profile[*id];
                let matches = |line: &Line| {
                    let name = &profile[profile[line.function].shown_name()];
                    (!name.is_empty() && self.prune_from.matches(without_arguments(name)))
                        || self
                            .prune_from
                            .spells(|text| is_row_of(text, profile, location, Some(line)))
                };
                if self.prune_from.spells(|text| is_row_of(text, profile, location, None)) {
                    return (*id, Cut::Here);
                }
                let Some(first) = location.lines.iter().position(matches) else {
                    return (*id, Cut::No);
                };
                let lines = Lines::from(&location.lines[first..]);
                (profile.location(Location { lines, ..*location }), Cut::Here)
            });
            *id = location;
            innermost = innermost.or((cut == Cut::Here).then_some(index));
        }
        stack.drain(..innermost.unwrap_or(0));
    }

    pub fn unmatched(&self) -> impl Iterator<Item = Unmatched> {
        self.selectors().into_iter().chain([&self.prune_from]).flat_map(Patterns::unmatched)
    }
}
