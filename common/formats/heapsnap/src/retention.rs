//! Which edges keep their targets alive, by the rules of DevTools.

use foldhash::HashMap;
use profpipe_convert::Graph;
use profpipe_stream::Id;

use crate::{Dominators, EdgeKind, Node, Snapshot};

const WEAK_MAP_PAIR: &str = " pair in WeakMap (table @";
const DOCUMENTS: &str = "(Document DOM trees)";

/// One bit for each index, so that a look-up at random stays in the cache.
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    pub fn new(len: usize) -> Self {
        Self(vec![0; len.div_ceil(64)])
    }

    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    /// Sets a bit, and returns whether it was clear.
    #[inline]
    pub fn set(&mut self, index: usize) -> bool {
        let was_clear = !self.get(index);
        if was_clear {
            self.0[index / 64] |= 1 << (index % 64);
        }
        was_clear
    }
}

/// Which edges count for retained sizes and retainers.
pub struct Retention {
    ignored: Bits,
}

/// The nodes that the program itself reaches, as opposed to the engine and the debugger.
fn owned_by_program(snapshot: &Snapshot) -> Bits {
    let mut owned = Bits::new(snapshot.nodes().len());
    let is_entry = |&edge: &usize| match snapshot.edge_kind(edge) {
        EdgeKind::Shortcut => true,
        EdgeKind::Element => snapshot.name(snapshot.target(edge)) == DOCUMENTS,
        _ => false,
    };
    for edge in snapshot.edges(Node::default()).filter(is_entry) {
        owned.set(snapshot.target(edge).index());
    }
    // Nodes are visited in file order, which suits the cache. Only a target that this sweep has
    // already passed goes on the stack.
    let mut waiting: Vec<Node> = Vec::new();
    for swept in snapshot.nodes() {
        waiting.extend(owned.get(swept.index()).then_some(swept));
        while let Some(node) = waiting.pop() {
            for edge in
                snapshot.edges(node).filter(|&edge| snapshot.edge_kind(edge) != EdgeKind::Weak)
            {
                let target = snapshot.target(edge);
                if owned.set(target.index()) && target < swept {
                    waiting.push(target);
                }
            }
        }
    }
    owned
}

/// The id of the table, for each string that names an edge to a WeakMap's value.
fn weak_map_tables(snapshot: &Snapshot) -> HashMap<u32, u64> {
    let table = |index: u32| {
        let (_, id) = snapshot.strings.get(index).rsplit_once(WEAK_MAP_PAIR)?;
        Some((index, id.strip_suffix(')')?.parse().ok()?))
    };
    snapshot.strings.containing(WEAK_MAP_PAIR).filter_map(table).collect()
}

/// A snapshot with only the edges that retain.
struct Retaining<'a>(&'a Snapshot, &'a Retention);

impl Graph for Retaining<'_> {
    type Node = Node;

    fn node_count(&self) -> usize {
        self.0.nodes().len()
    }

    #[inline]
    fn targets(&self, node: Node) -> impl Iterator<Item = Node> {
        let Self(snapshot, retention) = *self;
        snapshot
            .edges(node)
            .filter(|&edge| retention.retains(edge))
            .map(|edge| snapshot.target(edge))
    }

    #[inline]
    fn size(&self, node: Node) -> u64 {
        self.0.size(node)
    }
}

impl Retention {
    /// The dominator tree of `snapshot`, whose edges these are.
    pub fn dominators(&self, snapshot: &Snapshot) -> Dominators {
        Dominators::new(&Retaining(snapshot, self))
    }

    /// Applies the rules.
    pub fn new(snapshot: &Snapshot) -> Self {
        let (owned, tables) = (owned_by_program(snapshot), weak_map_tables(snapshot));
        let mut is_pair = Bits::new(snapshot.string_count());
        for &name in tables.keys() {
            is_pair.set(name as usize);
        }
        let mut ignored = Bits::new(snapshot.edge_count());
        for node in snapshot.nodes() {
            let is_root = node == Node::default();
            let may_hold_owned = is_root || owned.get(node.index());
            for edge in snapshot.edges(node) {
                let (target, name) = (snapshot.target(edge), snapshot.edges.names[edge]);
                let kind_retains = match snapshot.edge_kind(edge) {
                    EdgeKind::Weak => false,
                    EdgeKind::Shortcut => is_root,
                    // A WeakMap's value is held by its key, and not by the table.
                    EdgeKind::Internal if is_pair.get(name as usize) => {
                        tables[&name] != snapshot.id(node)
                    }
                    _ => true,
                };
                if !kind_retains || target == node || (!may_hold_owned && owned.get(target.index()))
                {
                    ignored.set(edge);
                }
            }
        }
        Self { ignored }
    }

    /// Whether an edge keeps its target alive.
    #[inline]
    pub fn retains(&self, edge: usize) -> bool {
        !self.ignored.get(edge)
    }
}
