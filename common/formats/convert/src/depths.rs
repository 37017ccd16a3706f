//! Notices stacks that were cut at their producer's limit on depth, which no file states.
//!
//! Cut stacks are the deepest of their profile, and they begin wherever the limit fell. A frame
//! that begins a shorter stack is a true entry point. Here the limit is 3:
//!
//! ```text
//! main;parse           whole, so main is an entry point
//! main;parse;expr      as deep as any, but it begins at an entry point
//! parse;expr;term      cut: as deep as any, and another stack shows that parse has a caller
//! ```

use profpipe_io::cut_stacks::CutShare;
use profpipe_stream::{Id, LocationId, Profile};

/// So many new roots at the greatest depth are no coincidence, if that is at least `LEAST_DEPTH`.
const MANY_ROOTS: usize = 3;
const LEAST_DEPTH: usize = 5;

/// What a profile's outermost frames can be.
#[derive(Clone, Copy, Debug)]
pub enum StackKind {
    /// Machine code, whose few entry points nothing calls. These are the producer's usual limits.
    Native(&'static [usize]),
    /// Any function may be an entry point too, as a callback is, and a root may name a thread.
    Any,
}

#[derive(Clone, Copy, Default)]
struct Root {
    /// The depths of its shortest and its longest stack. They are 0 if it has none.
    shallowest: usize,
    deepest: usize,
    weight_of_deepest: i128,
}

/// The depths of a profile's stacks. Frames are known by small numbers, such as their ids.
#[derive(Default)]
pub struct Depths {
    is_called: Vec<bool>,
    roots: Vec<Root>,
    total: i128,
}

/// A number for [`Depths`] that is the same on all lines of a function.
#[inline]
pub fn frame_number(profile: &Profile, location: LocationId) -> usize {
    match profile[location].lines.last() {
        Some(line) => 2 * line.function.index(),
        None => 2 * location.index() + 1,
    }
}

#[inline]
fn slot<T: Clone + Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize(index + 1, T::default());
    }
    &mut list[index]
}

impl Depths {
    /// Takes a stack, leaf first.
    #[inline]
    pub fn add(
        &mut self,
        mut stack: impl DoubleEndedIterator<Item = usize> + ExactSizeIterator,
        weight: i64,
    ) {
        if let Some(root) = stack.next_back() {
            self.add_root(root, stack.len() + 1, weight);
            stack.for_each(|frame| self.add_callee(frame));
        }
    }

    #[inline]
    pub(crate) fn add_callee(&mut self, frame: usize) {
        *slot(&mut self.is_called, frame) = true;
    }

    /// Takes a stack of which only the root and the depth are known.
    #[inline]
    pub fn add_root(&mut self, frame: usize, depth: usize, weight: i64) {
        let (root, weight) = (slot(&mut self.roots, frame), i128::from(weight).abs());
        if root.shallowest == 0 || depth < root.shallowest {
            root.shallowest = depth;
        }
        if depth > root.deepest {
            (root.deepest, root.weight_of_deepest) = (depth, 0);
        }
        if depth == root.deepest {
            root.weight_of_deepest += weight;
        }
        self.total += weight;
    }

    /// The number of frames in the deepest stack.
    pub fn greatest(&self) -> usize {
        self.roots.iter().map(|root| root.deepest).max().unwrap_or(0)
    }

    /// How much of the weight is in stacks that seem to be cut.
    pub fn cut_share(&self, kind: StackKind) -> CutShare {
        let limit = self.greatest();
        let roots = || self.roots.iter().enumerate().filter(|(_, root)| root.deepest > 0);
        let suspects = || roots().filter(|(_, root)| root.shallowest == limit);
        let has_caller = suspects().any(|(frame, _)| self.is_called.get(frame) == Some(&true));
        let has_several_roots = roots().count() > 1;
        let is_limit = match kind {
            StackKind::Native(usual_limits) => {
                has_caller
                    || has_several_roots && usual_limits.contains(&limit)
                    || limit >= LEAST_DEPTH && suspects().count() >= MANY_ROOTS
            }
            StackKind::Any => has_caller && has_several_roots && limit >= LEAST_DEPTH,
        };
        let cut = suspects().filter(|_| is_limit).map(|(_, root)| root.weight_of_deepest).sum();
        CutShare { cut, total: self.total }
    }
}

#[cfg(test)]
mod tests {
    use super::{Depths, StackKind};

    /// How many stacks are cut. A stack is a word, with a letter for each frame, root first.
    fn cut(stacks: &str, kind: StackKind) -> i128 {
        let mut depths = Depths::default();
        stacks.split(' ').for_each(|stack| depths.add(stack.bytes().rev().map(usize::from), 1));
        depths.cut_share(kind).cut
    }

    #[test]
    fn the_deepest_stacks_are_cut_if_they_begin_at_no_entry_point() {
        for (stacks, native, any) in [
            ("ma mab abc", 1, 0),
            ("ma mabcd abcde bcdef", 2, 2),
            ("rrrrr", 1, 0),
            ("m rr rrrrr", 0, 0),
            ("ma tbcde", 0, 0),
            ("ma tbcdef", 1, 0),
            ("ma mbcdef", 0, 0),
            ("axxxx bxxxx cxxxx", 3, 0),
        ] {
            let found = (cut(stacks, StackKind::Native(&[6])), cut(stacks, StackKind::Any));
            assert_eq!(found, (native, any), "{stacks}");
        }
    }
}
