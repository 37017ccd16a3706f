//! The chains of calls that lead to functions, as a tree that all events share.

use indexmap::IndexSet;
use profpipe_stream::{Id, typed_id};

use crate::components::CallIndex;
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

#[derive(Default)]
pub struct Paths(IndexSet<(Step, NodeId), foldhash::fast::RandomState>);

impl Paths {
    pub fn extend(&mut self, step: Step, node: NodeId) -> PathId {
        PathId::from_index(self.0.insert_full((step, node)).0)
    }

    pub fn last_node(&self, path: PathId) -> NodeId {
        self.0[path.index()].1
    }

    /// Each function of a path with the step that reaches it, from the last to the root.
    pub fn steps(&self, path: PathId) -> impl Iterator<Item = (Step, NodeId)> {
        std::iter::successors(Some(self.0[path.index()]), |&(step, _)| match step {
            Step::Root => None,
            Step::Call(before, _) | Step::Gap(before) => Some(self.0[before.index()]),
        })
    }
}
