//! What the functions that match a pattern cost with their callees, as far as the stacks tell.

use profpipe_classify::{ObjectKind, nameless_object};
use profpipe_demangle::Demangler;
use profpipe_io::{Error, Result, cut_stacks};
use profpipe_query::growth::Growth;
use profpipe_stream::units::share;
use profpipe_stream::{Header, IdMap, Pattern, StackFlaw};
use profpipe_totals::{Frames, NodeId};

/// Beyond this share of nameless code, a program is taken for stripped.
const MOST_NAMELESS_PERCENT: f64 = 50.0;

/// Whether `pattern` matches a function's name, as it is or as `demangle` would give it.
pub fn is_match(pattern: &Pattern, frames: &Frames, node: NodeId) -> bool {
    frames.matches(node, pattern) || matches_readable(pattern, frames.plain_name(node))
}

fn matches_readable(pattern: &Pattern, symbol: &str) -> bool {
    Demangler::default().name(symbol).is_some_and(|it| pattern.is_match(&it))
}

/// Whether a row stands for code of the program's own that has no name.
fn is_nameless(name: &str) -> bool {
    name.contains("wasm-function[")
        || nameless_object(name).is_some_and(|it| {
            matches!(ObjectKind::of(it), ObjectKind::Program | ObjectKind::Library)
        })
}

/// Fails if a function that matches `pattern` may have run, although no stack shows one.
pub fn check_absence(sums: &Growth, header: &Header, pattern: &Pattern) -> Result<()> {
    let is_wanted = |name: &str| pattern.is_match(name) || matches_readable(pattern, name);
    if header.removed_functions().any(is_wanted) {
        return Err(Error::new(format!(
            "'{pattern}' matches only frames that the recorder has removed"
        ))
        .remedy("record with --keep-allocator-frames"));
    }
    let (frames, total) = (&sums.sums.totals.frames, sums.sums.totals.total.amount().new);
    let mut known: IdMap<NodeId, bool> = IdMap::default();
    let nameless = sums.stacks().filter(|(stack, _)| {
        stack.iter().any(|&it| known.memo(it, || is_nameless(frames.name(it))))
    });
    let percent = share(nameless.map(|(_, amount)| amount.new).sum::<i64>(), total);
    if percent > MOST_NAMELESS_PERCENT {
        return Err(Error::new(format!(
            "no function matches '{pattern}', but {percent:.0}% of the total is under code with no names"
        ))
        .remedy("record a build that is not stripped, or name the code with pprof-symbolize"));
    }
    Ok(())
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
