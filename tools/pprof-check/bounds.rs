//! What the functions that match a pattern cost with their callees, as far as the stacks tell.

use profpipe_demangle::Demangler;
use profpipe_io::cut_stacks;
use profpipe_query::growth::Growth;
use profpipe_stream::{IdMap, Pattern, StackFlaw};
use profpipe_totals::{Frames, NodeId};

/// Whether `pattern` matches a function's name, as it is or as `demangle` would give it.
pub fn is_match(pattern: &Pattern, frames: &Frames, node: NodeId) -> bool {
    frames.matches(node, pattern)
        || Demangler::default()
            .name(frames.plain_name(node))
            .is_some_and(|it| pattern.is_match(&it))
}

/// The sums are those of the new side.
pub struct Bounds {
    /// The samples that show a match on their stacks.
    pub shown: i64,
    pub least: i64,
    pub most: i64,
}

impl Bounds {
    /// The bounds of the whole profile.
    pub fn of_total(total: i64, flaws: &[StackFlaw]) -> Self {
        let all = Self { shown: total, least: total, most: total };
        match flaws.contains(&StackFlaw::Filtered) {
            true if flaws.contains(&StackFlaw::Estimated) => {
                Self { least: 0, most: i64::MAX, ..all }
            }
            true => Self { most: i64::MAX, ..all },
            false => all,
        }
    }

    pub fn of_matches(sums: &Growth, pattern: &Pattern, flaws: &[StackFlaw]) -> Self {
        let (frames, total) = (&sums.sums.totals.frames, sums.sums.totals.total.amount().new);
        let mut matches: IdMap<NodeId, bool> = IdMap::default();
        let (mut shown, mut hidden, mut marked) = (0, 0, 0);
        for (stack, amount) in sums.stacks() {
            // A sample with no frames may be anywhere, like one whose root says that it is cut.
            let is_cut = stack.first().is_none_or(|&root| cut_stacks::is_marker(frames.name(root)));
            marked += if is_cut { amount.new } else { 0 };
            if stack.iter().any(|&it| matches.memo(it, || is_match(pattern, frames, it))) {
                shown += amount.new;
            } else if is_cut || frames.name(stack[0]) == cut_stacks::UNATTRIBUTED {
                hidden += amount.new;
            }
        }
        let is_unknown = |flaw: &StackFlaw| {
            *flaw != StackFlaw::Cut || !cut_stacks::is_notable(marked.into(), total.into())
        };
        Self {
            shown,
            least: if flaws.contains(&StackFlaw::Estimated) { 0 } else { shown },
            most: if flaws.iter().any(is_unknown) { i64::MAX } else { shown + hidden },
        }
    }
}
