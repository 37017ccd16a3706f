//! What importers share: the stream being written, and call trees.

pub mod folded;
mod import;
mod intervals;
mod tree;

pub use import::Import;
pub use tree::{CallId, CallTree, Pruning};
