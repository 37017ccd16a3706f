//! V8 heap snapshots: the graph, the edges that retain, the dominator tree, and classes.

mod classes;
mod detached;
mod graph;
mod huge_pages;
mod meta;
mod read;
mod retention;
mod strings;
#[cfg(test)]
mod tests;
mod traces;

pub use classes::{Class, ClassTotals, Classes, wasm_type_names};
pub use detached::Detached;
pub use graph::{EdgeKind, Node, NodeKind, Snapshot};
pub use huge_pages::HugePages;
pub use retention::Retention;
pub use traces::{TraceFunction, TraceNode, Traces};

/// The dominator tree of a snapshot.
pub type Dominators = profpipe_convert::Dominators<Node>;
