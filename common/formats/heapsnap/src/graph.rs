//! A snapshot as columns. Every index in it has been checked.

use std::ops::Range;

use profpipe_stream::{Id, typed_id};

use crate::Traces;
use crate::strings::Strings;

typed_id!(
    /// A node, by its place in the file. The default is the root.
    pub Node
);

/// The types of node that have rules of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is V8's type of that name")]
pub enum NodeKind {
    Object,
    Native,
    Hidden,
    Code,
    Closure,
    Regexp,
    Synthetic,
    WasmObject,
    Other,
}

/// The types of edge that have rules of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is V8's type of that name")]
pub enum EdgeKind {
    Element,
    Hidden,
    Property,
    Context,
    Internal,
    Shortcut,
    Weak,
    Other,
}

impl EdgeKind {
    /// Whether such an edge has a number instead of a name.
    pub(crate) fn is_numbered(self) -> bool {
        matches!(self, Self::Element | Self::Hidden)
    }
}

#[derive(Default)]
pub(crate) struct Nodes {
    pub types: Vec<u8>,
    pub names: Vec<u32>,
    pub ids: Vec<u64>,
    pub sizes: Vec<u64>,
    /// Where each node's edges end.
    pub edge_ends: Vec<u32>,
    /// Empty unless allocations were tracked.
    pub trace_ids: Vec<u32>,
    /// The DOM nodes that the file marks as in their document, and as no longer in it.
    pub attached: Vec<Node>,
    pub detached: Vec<Node>,
}

#[derive(Default)]
pub(crate) struct Edges {
    pub kinds: Vec<EdgeKind>,
    pub names: Vec<u32>,
    pub targets: Vec<Node>,
}

/// A whole heap snapshot.
#[derive(Default)]
pub struct Snapshot {
    /// The input's name in messages.
    pub file: String,
    pub(crate) node_types: Vec<(String, NodeKind)>,
    pub(crate) nodes: Nodes,
    pub(crate) edges: Edges,
    pub(crate) strings: Strings,
    /// The sum of all self sizes, which fits in 63 bits.
    pub total_size: u64,
    /// Memory that belongs to no node, where the producer tells.
    pub extra_native_bytes: Option<u64>,
    /// Whether its producer says that no other snapshot has the same ids for the same objects.
    pub has_own_ids: bool,
    /// The recorded allocation stacks.
    pub traces: Traces,
}

impl Snapshot {
    /// Every node, the root first.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node> + DoubleEndedIterator + use<> {
        (0..self.nodes.ids.len()).map(Node::from_index)
    }

    /// The number of edges.
    pub fn edge_count(&self) -> usize {
        self.edges.targets.len()
    }

    /// The number of strings.
    pub fn string_count(&self) -> usize {
        self.strings.len()
    }

    /// The number of nodes that the file marks as detached from their document.
    pub fn detached_count(&self) -> u64 {
        self.nodes.detached.len() as u64
    }

    /// The names of the node types.
    pub fn type_names(&self) -> impl Iterator<Item = &str> {
        self.node_types.iter().map(|(name, _)| name.as_str())
    }

    /// A node's place in [`type_names`](Self::type_names).
    #[inline]
    pub fn type_index(&self, node: Node) -> usize {
        self.nodes.types[node.index()].into()
    }

    /// A node's type.
    #[inline]
    pub fn kind(&self, node: Node) -> NodeKind {
        self.node_types[self.type_index(node)].1
    }

    /// A node's name.
    #[inline]
    pub fn name(&self, node: Node) -> &str {
        self.strings.get(self.nodes.names[node.index()])
    }

    /// The id that a node keeps for as long as its process lives.
    #[inline]
    pub fn id(&self, node: Node) -> u64 {
        self.nodes.ids[node.index()]
    }

    /// A node's own bytes.
    #[inline]
    pub fn size(&self, node: Node) -> u64 {
        self.nodes.sizes[node.index()]
    }

    /// The id of the [`TraceNode`](crate::TraceNode) that allocated a node, if that is known.
    #[inline]
    pub fn trace_id(&self, node: Node) -> Option<u32> {
        self.nodes.trace_ids.get(node.index()).copied().filter(|&id| id != 0)
    }

    /// The indexes of a node's edges.
    #[inline]
    pub fn edges(&self, node: Node) -> Range<usize> {
        let ends = &self.nodes.edge_ends;
        node.index().checked_sub(1).map_or(0, |before| ends[before] as usize)
            ..ends[node.index()] as usize
    }

    /// Where an edge leads.
    #[inline]
    pub fn target(&self, edge: usize) -> Node {
        self.edges.targets[edge]
    }

    /// An edge's type.
    #[inline]
    pub fn edge_kind(&self, edge: usize) -> EdgeKind {
        self.edges.kinds[edge]
    }

    /// An edge's name, unless it has a number.
    #[inline]
    pub fn edge_name(&self, edge: usize) -> Option<&str> {
        (!self.edge_kind(edge).is_numbered()).then(|| self.strings.get(self.edges.names[edge]))
    }
}
