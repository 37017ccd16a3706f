//! What importers share: the stream being written, call trees, dominator trees, and the signs of cut stacks.

mod depths;
mod dominators;
pub mod folded;
mod import;
mod intervals;
mod tree;
mod urls;

pub use depths::{Depths, StackKind, frame_number};
pub use dominators::{Dominators, Graph};
pub use import::Import;
pub use tree::{CallId, CallTree, Pruning};
pub use urls::redact_urls;
