//! `drop_frames` and `keep_frames`, as Go's pprof applies them.

use crate::Pattern;

use crate::{FrameRules, IdMap, Location, LocationId, Profile, pattern};

/// A function's name up to its argument list, which is what pruning patterns are tested against.
/// A leading dot, which the PowerPC ABI adds, goes too.
pub fn without_arguments(name: &str) -> &str {
    let name = name.strip_prefix('.').unwrap_or(name);
    let opens_arguments = |&(at, _): &(usize, &str)| {
        let (before, from) = name.split_at(at);
        let call_operator = before.ends_with("operator") && from.starts_with("()");
        !call_operator && !from.starts_with("(anonymous namespace)")
    };
    name.match_indices('(').find(opens_arguments).map_or(name, |(at, _)| &name[..at])
}

#[derive(Clone, Copy)]
enum Action {
    Keep,
    /// The real function matches: the frame goes, with its callees.
    Drop,
    /// An inlined function matches: this is what remains of the frame, and its callees go.
    Trim(LocationId),
}

pub(crate) struct Pruner {
    drop: Option<Pattern>,
    keep: Option<Pattern>,
    actions: IdMap<LocationId, Action>,
}

impl FrameRules {
    fn compile(&self) -> Result<(Pattern, Option<Pattern>), String> {
        let compile = |pattern: &str, field: &str| {
            pattern::whole_text(pattern)
                .ok_or_else(|| format!("{field} is not a regular expression: {pattern}"))
        };
        let keep = (!self.keep.is_empty()).then(|| compile(&self.keep, "keep_frames"));
        Ok((compile(&self.drop, "drop_frames")?, keep.transpose()?))
    }

    /// Why the rules cannot be applied, if they cannot.
    pub fn fault(&self) -> Option<String> {
        if self.drop.is_empty() { None } else { self.compile().err() }
    }
}

impl Pruner {
    /// With a pattern that is not valid it cuts nothing, as in Go.
    pub fn new(rules: &FrameRules) -> Self {
        let (drop, keep) = rules.compile().ok().unzip();
        Self { drop, keep: keep.flatten(), actions: IdMap::default() }
    }

    /// Cuts the outermost match and its callees. Matches at the root are spared, so that no stack
    /// becomes empty. With `B` to drop, `B A B C` (root first) becomes `B A`.
    pub fn prune(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        let mut passed_user_frame = false;
        for index in (0..stack.len()).rev() {
            let cut = match self.action(profile, stack[index]) {
                Action::Keep => {
                    passed_user_frame = true;
                    continue;
                }
                Action::Drop => index + 1,
                Action::Trim(trimmed) => {
                    stack[index] = trimmed;
                    index
                }
            };
            if passed_user_frame {
                stack.drain(..cut);
                return;
            }
        }
    }

    fn action(&mut self, profile: &mut Profile, id: LocationId) -> Action {
        self.actions.memo(id, || {
            let location = &profile[id];
            let outermost_match = location.lines.iter().rposition(|line| {
                let name = &profile[profile[line.function].name];
                let bare = without_arguments(name);
                !name.is_empty()
                    && self.drop.as_ref().is_some_and(|drop| drop.is_match(bare))
                    && !self.keep.as_ref().is_some_and(|keep| keep.is_match(bare))
            });
            match outermost_match {
                None => Action::Keep,
                Some(index) if index + 1 == location.lines.len() => Action::Drop,
                Some(index) => {
                    let lines = location.lines[index + 1..].into();
                    Action::Trim(profile.location(Location { lines, ..*location }))
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stacks are written root first.
    #[test]
    fn a_match_is_cut_with_its_callees() {
        for (drop, keep, before, after) in [
            ("B", "", "A B C", "A"),
            ("B", "", "B A B C", "B A"),
            ("B", "", "A BB C", "A BB C"),
            ("B.*", "B1", "A B1 B2 C", "A B1"),
            ("B", "", "A B(int) C", "A"),
        ] {
            let mut profile = Profile::default();
            let [mut stack, expected] = [before, after].map(|names| {
                names.rsplit(' ').map(|name| profile.frame(name, "", 0)).collect::<Vec<_>>()
            });
            let rules = FrameRules { drop: drop.to_owned(), keep: keep.to_owned() };
            Pruner::new(&rules).prune(&mut profile, &mut stack);
            assert_eq!(stack, expected, "{before}");
        }
    }

    #[test]
    fn arguments_are_cut_and_other_parentheses_stay() {
        assert_eq!(without_arguments("malloc"), "malloc");
        assert_eq!(without_arguments(".foo(int)"), "foo");
        assert_eq!(without_arguments("(anonymous namespace)::f(int)"), "(anonymous namespace)::f");
        assert_eq!(without_arguments("A::operator()(int)"), "A::operator()");
    }
}
