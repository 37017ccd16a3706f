//! The stacks that have been seen, and the clock's readings on them.

use foldhash::HashMap;
use profpipe_spans::Distribution;
use profpipe_stream::{Id, typed_id};

/// Past any of these, a new stack keeps only its leaf.
const MAX_DEPTH: u32 = 4096;
const MAX_NODES: usize = 1 << 19;
const MAX_FRAMES: u64 = 1 << 25;

typed_id!(
    /// A stack. The default is the empty one.
    pub NodeId
);

/// A function's index, or a span's name.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u32);

#[derive(Default)]
pub struct Node {
    pub parent: NodeId,
    pub key: Key,
    /// `None` below the unknown callers.
    depth: Option<u32>,
    /// The child that was found last.
    recent: Option<(Key, NodeId)>,
    pub calls: u64,
    pub own_nanos: u64,
    pub lengths: Option<Box<Distribution>>,
}

struct Open {
    node: NodeId,
    start: u64,
    inner_nanos: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lengths {
    Kept,
    Dropped,
}

pub struct Tree {
    /// A parent comes before its children.
    pub nodes: Vec<Node>,
    children: HashMap<(NodeId, Key), NodeId>,
    frames: u64,
    open: Vec<Open>,
    lengths: Lengths,
}

impl Tree {
    pub fn new(lengths: Lengths) -> Self {
        let nodes = vec![Node { depth: Some(0), ..Node::default() }, Node::default()];
        Self { nodes, children: HashMap::default(), frames: 0, open: Vec::new(), lengths }
    }

    /// The parent of the stacks that keep only their leaves.
    pub fn unknown_callers() -> NodeId {
        NodeId::from_index(1)
    }

    #[inline]
    pub fn child(&mut self, parent: NodeId, key: Key) -> NodeId {
        if let Some((_, child)) = self.nodes[parent.index()].recent.filter(|recent| recent.0 == key)
        {
            return child;
        }
        let child =
            self.children.get(&(parent, key)).copied().unwrap_or_else(|| self.add(parent, key));
        self.nodes[parent.index()].recent = Some((key, child));
        child
    }

    #[cold]
    fn add(&mut self, parent: NodeId, key: Key) -> NodeId {
        let has_room = self.nodes.len() < MAX_NODES && self.frames < MAX_FRAMES;
        let depth = self.nodes[parent.index()]
            .depth
            .map(|depth| depth + 1)
            .filter(|&depth| has_room && depth <= MAX_DEPTH);
        if depth.is_none() && parent != Self::unknown_callers() {
            return self.child(Self::unknown_callers(), key);
        }
        self.frames += u64::from(depth.unwrap_or(0));
        self.nodes.push(Node { parent, key, depth, ..Node::default() });
        *self.children.entry((parent, key)).or_insert(NodeId::from_index(self.nodes.len() - 1))
    }

    /// Whether any stack lost its callers.
    pub fn is_cut(&self) -> bool {
        self.nodes[Self::unknown_callers().index()].recent.is_some()
    }

    /// The clock is read last, so that finding the node is not part of the call.
    #[inline]
    pub fn enter(&mut self, key: Key, now: impl FnOnce() -> u64) {
        let node = self.child(self.open.last().map(|open| open.node).unwrap_or_default(), key);
        self.nodes[node.index()].calls += 1;
        self.open.push(Open { node, start: now(), inner_nanos: 0 });
    }

    /// `None` if nothing was open.
    #[inline]
    pub fn exit(&mut self, now: u64) -> Option<()> {
        let Open { node, start, inner_nanos } = self.open.pop()?;
        let (node, nanos) = (&mut self.nodes[node.index()], now.saturating_sub(start));
        let own = nanos.saturating_sub(inner_nanos);
        node.own_nanos += own;
        if self.lengths == Lengths::Kept {
            node.lengths.get_or_insert_default().record(nanos, own);
        }
        self.open.last_mut().into_iter().for_each(|outer| outer.inner_nanos += nanos);
        Some(())
    }

    /// Ends the calls that a trap, an exit or a stop has left open.
    pub fn exit_all(&mut self, now: u64) {
        while self.exit(now).is_some() {}
    }
}
