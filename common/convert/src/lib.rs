//! What importers share: the stream being written, and call trees.

#[cfg(feature = "compat")]
mod compat;
#[doc(hidden)]
pub mod folded;
mod import;
mod intervals;
mod tree;

#[cfg(feature = "compat")]
pub use compat::*;
pub use import::Import;
pub use tree::{CallId, CallTree, Pruning};
