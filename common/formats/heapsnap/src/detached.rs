//! Finds the DOM nodes that are no longer in a document, as DevTools does.

use profpipe_stream::Id;

use crate::retention::Bits;
use crate::{EdgeKind, Node, NodeKind, Snapshot};

/// Node.js marks some objects of its own as detached, though it has no DOM.
const NODE_JS_PREFIX: &str = "Node / ";

/// The detached nodes of a snapshot.
pub struct Detached(Bits);

impl Detached {
    /// What older versions of Chrome put before the name of such a node.
    pub const PREFIX: &str = "Detached ";

    /// Returns `None` if there are none.
    ///
    /// The file gives the state only of the nodes that JavaScript has seen. The browser's other
    /// objects take it from those that hold them, and an attached holder comes first.
    pub fn find(snapshot: &Snapshot) -> Option<Self> {
        let is_native = |node: Node| snapshot.kind(node) == NodeKind::Native;
        let is_named =
            |&node: &Node| is_native(node) && snapshot.name(node).starts_with(Self::PREFIX);
        let mut detached = snapshot.nodes.detached.clone();
        detached.retain(|&node| !snapshot.name(node).starts_with(NODE_JS_PREFIX));
        detached.extend(snapshot.nodes().filter(is_named));
        if detached.is_empty() {
            return None;
        }
        let [mut known, mut found] = [(); 2].map(|()| Bits::new(snapshot.nodes().len()));
        for node in snapshot.nodes.attached.iter().chain(&detached) {
            known.set(node.index());
        }
        let mut spread = |mut reached: Vec<Node>| {
            let mut next = 0;
            while let Some(&node) = reached.get(next) {
                for edge in snapshot.edges(node) {
                    let holds =
                        !matches!(snapshot.edge_kind(edge), EdgeKind::Weak | EdgeKind::Hidden);
                    let target = snapshot.target(edge);
                    if holds && is_native(target) && known.set(target.index()) {
                        reached.push(target);
                    }
                }
                next += 1;
            }
            reached
        };
        spread(snapshot.nodes.attached.clone());
        for node in spread(detached) {
            found.set(node.index());
        }
        Some(Self(found))
    }

    /// Whether `node` is detached.
    pub fn contains(&self, node: Node) -> bool {
        self.0.get(node.index())
    }
}
