//! The chains of calls that lead to functions, as a tree that all events share.

use foldhash::HashMap;
use profpipe_stream::{Id, typed_id};

use crate::components::{CallIndex, Shape};
use crate::graph::NodeId;

typed_id!(pub PathId);

/// How a path reaches its last function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// The file has no call that accounts for this cost.
    Root,
    Call(PathId, CallIndex),
    /// It goes through calls in a cycle that are not known.
    Gap(PathId),
}

/// In the place of a call.
const NO_CALL: u32 = u32::MAX;

/// A step and its function, packed, since following paths is mostly waiting for the cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    before: Option<PathId>,
    call: u32,
    node: NodeId,
}

/// The end of a path that lies in the cycle of its last function.
#[derive(Clone, Copy, Default)]
pub struct InCycle {
    pub len: u32,
    /// A bit for each of its functions. Several functions have the same.
    members: u64,
}

fn bit_of(node: NodeId) -> u64 {
    1 << (node.index() % 64)
}

impl InCycle {
    pub fn may_have(self, node: NodeId) -> bool {
        self.members & bit_of(node) != 0
    }
}

const LISTED_BRANCHES: usize = 8;

#[derive(Clone, Copy, Default)]
struct Branches {
    first: Option<PathId>,
    /// The one after this path in the list of the path before it.
    next: Option<PathId>,
}

#[derive(Default)]
pub struct Paths {
    links: Vec<Link>,
    cycles: Vec<InCycle>,
    /// By path, the first few that go on from it, as a list. Those lie close together in memory.
    branches: Vec<Branches>,
    /// The roots, and what those lists have no room for.
    others: HashMap<Link, PathId>,
}

impl Paths {
    pub fn extend(&mut self, shape: &Shape, step: Step, node: NodeId) -> PathId {
        let (before, call) = match step {
            Step::Root => (None, NO_CALL),
            Step::Call(before, call) => (Some(before), call as u32),
            Step::Gap(before) => (Some(before), NO_CALL),
        };
        let link = Link { before, call, node };
        let (new, mut listed) = (PathId::from_index(self.links.len()), 0);
        let first = before.and_then(|it| self.branches[it.index()].first);
        for known in std::iter::successors(first, |it| self.branches[it.index()].next) {
            if self.links[known.index()] == link {
                return known;
            }
            listed += 1;
        }
        match before.filter(|_| listed < LISTED_BRANCHES) {
            Some(before) => self.branches[before.index()].first = Some(new),
            None if let known = *self.others.entry(link).or_insert(new)
                && known != new =>
            {
                return known;
            }
            None => {}
        }
        let component = |node: NodeId| shape.component_of[node.index()];
        let inside = before.filter(|&it| component(self.last_node(it)) == component(node));
        let InCycle { len, members } = inside.map(|it| self.in_cycle(it)).unwrap_or_default();
        self.cycles.push(InCycle { len: len + 1, members: members | bit_of(node) });
        self.branches.push(Branches { first: None, next: first });
        self.links.push(link);
        new
    }

    pub fn last_node(&self, path: PathId) -> NodeId {
        self.links[path.index()].node
    }

    pub fn in_cycle(&self, path: PathId) -> InCycle {
        self.cycles[path.index()]
    }

    pub fn last_step(&self, path: PathId) -> Step {
        match self.links[path.index()] {
            Link { before: None, .. } => Step::Root,
            Link { before: Some(before), call: NO_CALL, .. } => Step::Gap(before),
            Link { before: Some(before), call, .. } => Step::Call(before, call as CallIndex),
        }
    }

    /// Each function of a path, from the last to the root.
    pub fn nodes(&self, path: PathId) -> impl Iterator<Item = NodeId> {
        let before = |path: &PathId| self.links[path.index()].before;
        std::iter::successors(Some(path), before).map(|path| self.last_node(path))
    }

    /// All paths with the number of steps before their last. Each is followed by those that go on from it.
    pub fn depth_first(&self) -> Vec<(PathId, u32)> {
        let mut sizes = vec![1_u32; self.links.len()];
        for (path, link) in self.links.iter().enumerate().rev() {
            link.before.into_iter().for_each(|before| sizes[before.index()] += sizes[path]);
        }
        let mut order = vec![(PathId::default(), 0); self.links.len()];
        // For each path, where the next one that goes on from it comes, and at what depth.
        let (mut next, mut next_root) = (vec![(0, 0); self.links.len()], (0, 0));
        for (path, link) in self.links.iter().enumerate() {
            let free: &mut (u32, u32) =
                link.before.map_or(&mut next_root, |it| &mut next[it.index()]);
            let (place, depth) = *free;
            free.0 += sizes[path];
            (order[place as usize], next[path]) =
                ((PathId::from_index(path), depth), (place + 1, depth + 1));
        }
        order
    }
}
