//! The call tree of a set of stacks, as a list in depth-first order.

use std::cmp::Reverse;

use crate::{Amount, Frames, NodeId};

/// Which end of the stacks the tree grows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the roots down to what they call.
    TopDown,
    /// From the leaves up to their callers.
    BottomUp,
}

/// The order of a branch's children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Siblings {
    /// By name, as in a flame graph.
    ByName,
    /// The widest first.
    WidestFirst,
}

/// One path from the top of the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The last frame of the path.
    pub node: NodeId,
    /// The frames before it.
    pub depth: usize,
    /// The stacks that are exactly this path.
    pub own: Amount,
    /// The stacks that begin with it.
    pub cum: Amount,
    /// The sum of those stacks' widths.
    pub width: u64,
}

/// How a tree is built.
#[derive(Clone, Copy)]
pub struct TreeShape {
    /// Which end it grows from.
    pub direction: Direction,
    /// How children are ordered.
    pub siblings: Siblings,
    /// The room that a stack takes.
    pub width: fn(Amount) -> u64,
    /// Narrower branches are left out. They still count in their parents.
    pub min_width: u64,
    /// Branches at this depth are left out.
    pub max_depth: usize,
}

type Stack<'a> = (&'a [NodeId], Amount);

impl TreeShape {
    /// The tree of `stacks`, which are root first and get reordered. Only the branches that stay
    /// are ever looked into, so the work follows the size of the result.
    pub fn build(self, frames: &Frames, stacks: &mut [Stack<'_>]) -> Vec<Branch> {
        let mut tree = Vec::new();
        let mut pending = self.children(frames, stacks, 0);
        while let Some((branch, stacks)) = pending.pop() {
            tree.push(branch);
            pending.extend(self.children(frames, stacks, branch.depth + 1));
        }
        tree
    }

    /// The branches at `depth`, last first, each with its stacks.
    fn children<'s, 'a>(
        self,
        frames: &Frames,
        stacks: &'s mut [Stack<'a>],
        depth: usize,
    ) -> Vec<(Branch, &'s mut [Stack<'a>])> {
        if depth >= self.max_depth {
            return Vec::new();
        }
        let node_of = |(stack, _): &Stack<'_>| match self.direction {
            Direction::TopDown => stack.get(depth).copied(),
            Direction::BottomUp => stack.len().checked_sub(depth + 1).map(|index| stack[index]),
        };
        stacks.sort_unstable_by_key(node_of);
        let mut children = Vec::new();
        for group in stacks.chunk_by_mut(|a, b| node_of(a) == node_of(b)) {
            let Some(node) = node_of(&group[0]) else { continue };
            let (own, cum) = Default::default();
            let mut branch = Branch { node, depth, own, cum, width: 0 };
            for &(stack, amount) in &*group {
                branch.cum += amount;
                branch.width += (self.width)(amount);
                if stack.len() == depth + 1 {
                    branch.own += amount;
                }
            }
            if branch.width >= self.min_width.max(1) {
                children.push((branch, group));
            }
        }
        children.sort_unstable_by_key(|(branch, _)| {
            let width = if self.siblings == Siblings::WidestFirst { branch.width } else { 0 };
            (width, Reverse(frames.name_bytes(branch.node)))
        });
        children
    }
}
