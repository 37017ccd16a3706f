//! Stacks that lack their outer callers. Their leaves are right, but those callers' cum values are
//! too low, so the user is told when they are common.

use profpipe_stream::{Header, LocationId, Profile, StackFlaw};

use crate::warn_of_mark;

/// The root of a stack whose outer callers could not be found or kept.
pub const UNKNOWN_CALLERS: &str = "(unknown callers)";
/// The root of a stack that was deeper than a sampler walks.
pub const DEEPER_FRAMES: &str = "(deeper frames)";
/// The root of the CPU time that the kernel has counted and no sample explains.
pub const UNATTRIBUTED: &str = "(unattributed)";

/// A smaller share is not told of.
const LEAST_PERCENT: i128 = 5;

/// Whether a root frame of this name says that its stack is cut.
pub fn is_marker(name: &str) -> bool {
    name == UNKNOWN_CALLERS || name == DEEPER_FRAMES
}

/// Whether the root of `stack` says that it is cut.
pub fn is_marked(profile: &Profile, stack: &[LocationId]) -> bool {
    is_marker(root_name(profile, stack))
}

/// The name of the outermost function of `stack`, or nothing.
pub fn root_name<'a>(profile: &'a Profile, stack: &[LocationId]) -> &'a str {
    let root = stack.last().and_then(|&root| profile[root].lines.last());
    root.map_or("", |line| &profile[profile[line.function].name])
}

/// Whether so much of `total` is in cut stacks that a profile is marked.
pub fn is_notable(cut: i128, total: i128) -> bool {
    total > 0 && cut * 100 > total * LEAST_PERCENT
}

/// How much of one column is in cut stacks.
#[derive(Clone, Copy, Debug, Default)]
pub struct CutShare {
    /// The sum over the cut stacks.
    pub cut: i128,
    /// The sum over all stacks.
    pub total: i128,
}

impl CutShare {
    /// Counts a sample whose stack has a marker if it is cut.
    pub fn add(&mut self, profile: &Profile, stack: &[LocationId], value: i64) {
        self.total += i128::from(value);
        if is_marked(profile, stack) {
            self.cut += i128::from(value);
        }
    }

    /// Warns and marks the profile if the share is large. `which` describes the stacks.
    pub fn tell(self, header: &mut Header, which: &str) {
        if is_notable(self.cut, self.total) {
            let percent = self.cut as f64 * 100.0 / self.total as f64;
            warn_of_mark(format!(
                "{percent:.0}% of the total is in stacks {which}; flat values are right, but the \
                 cum values of their outer callers are too low"
            ));
            header.mark_stacks(StackFlaw::Cut);
        }
    }
}
