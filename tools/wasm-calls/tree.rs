//! The call tree, with the count and time of each node, and the calls that are under way.

use foldhash::HashMap;
use profpipe_spans::Distribution;
use profpipe_stream::{Id, typed_id};
use profpipe_wasm::OpenSpans;

// Past any of these limits, a new stack keeps only its leaf, under the unknown callers.
const MAX_DEPTH: u32 = 4096;
const MAX_NODES: usize = 1 << 19;
/// The depths of all nodes together.
const MAX_FRAMES: u64 = 1 << 25;

typed_id!(
    /// A stack. The default is the empty one.
    pub NodeId
);

/// A function's index, a span's name, or a location.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key(pub u32);

#[derive(Default)]
pub struct Node {
    pub parent: NodeId,
    pub key: Key,
    /// The spans that were open.
    pub spans: OpenSpans,
    /// `None` below the unknown callers.
    depth: Option<u32>,
    /// A cache of the last lookup in `Tree::children`.
    last_child: Option<((Key, OpenSpans), NodeId)>,
    pub calls: u64,
    pub instructions: u64,
    pub self_nanos: u64,
    pub durations: Option<Box<Distribution>>,
}

struct OpenCall {
    node: NodeId,
    start: u64,
    callee_nanos: u64,
}

/// Whether each node keeps a histogram of how long its calls took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durations {
    Kept,
    Dropped,
}

pub struct Tree {
    /// The root, the unknown callers, and then the rest. A parent comes before its children.
    pub nodes: Vec<Node>,
    /// The spans of the calls from now on.
    pub spans: OpenSpans,
    children: HashMap<(NodeId, Key, OpenSpans), NodeId>,
    frames: u64,
    open: Vec<OpenCall>,
    durations: Durations,
}

impl Tree {
    pub fn new(durations: Durations) -> Self {
        let nodes = vec![Node { depth: Some(0), ..Node::default() }, Node::default()];
        Self {
            nodes,
            spans: OpenSpans::NONE,
            children: HashMap::default(),
            frames: 0,
            open: Vec::new(),
            durations,
        }
    }

    /// The parent of the stacks that keep only their leaves.
    pub fn unknown_callers() -> NodeId {
        NodeId::from_index(1)
    }

    /// The node for a call of `key` from `parent`, which is added if it is new.
    #[inline]
    pub fn child(&mut self, parent: NodeId, key: Key) -> NodeId {
        if let Some((last_key, child)) = self.nodes[parent.index()].last_child
            && last_key == (key, self.spans)
        {
            return child;
        }
        let child = self
            .children
            .get(&(parent, key, self.spans))
            .copied()
            .unwrap_or_else(|| self.add(parent, key));
        self.nodes[parent.index()].last_child = Some(((key, self.spans), child));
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
        let child = NodeId::from_index(self.nodes.len());
        self.nodes.push(Node { parent, key, spans: self.spans, depth, ..Node::default() });
        self.children.insert((parent, key, self.spans), child);
        child
    }

    /// Whether any stack lost its callers.
    pub fn has_lost_callers(&self) -> bool {
        self.nodes[Self::unknown_callers().index()].last_child.is_some()
    }

    /// Begins a call. The clock is read last, so that finding the node is not part of the call.
    #[inline]
    pub fn enter(&mut self, key: Key, now: impl FnOnce() -> u64) {
        let node = self.child(self.open.last().map(|open| open.node).unwrap_or_default(), key);
        self.nodes[node.index()].calls += 1;
        self.open.push(OpenCall { node, start: now(), callee_nanos: 0 });
    }

    /// Adds the time of one call, of which its callees took `callee_nanos`.
    #[inline]
    pub fn add_time(&mut self, node: NodeId, nanos: u64, callee_nanos: u64) {
        let (node, self_nanos) =
            (&mut self.nodes[node.index()], nanos.saturating_sub(callee_nanos));
        node.self_nanos += self_nanos;
        if self.durations == Durations::Kept {
            node.durations.get_or_insert_default().record(nanos, self_nanos);
        }
    }

    /// Ends the innermost call, or returns `None` if none is open.
    #[inline]
    pub fn exit(&mut self, now: u64) -> Option<()> {
        let OpenCall { node, start, callee_nanos } = self.open.pop()?;
        let nanos = now.saturating_sub(start);
        self.add_time(node, nanos, callee_nanos);
        if let Some(caller) = self.open.last_mut() {
            caller.callee_nanos += nanos;
        }
        Some(())
    }

    /// Ends the calls that a trap, an exit or a stop has left open.
    pub fn exit_all(&mut self, now: u64) {
        while self.exit(now).is_some() {}
    }
}
