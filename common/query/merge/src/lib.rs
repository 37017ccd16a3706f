//! Adds up profiles in memory, which grows with their distinct stacks and labels alone.
//!
//! The rules are those of Go's pprof. Adding is associative, and samples keep the order of their
//! first appearance, so sums of parts add up to the same bytes as the whole.

mod columns;
mod copier;
mod error;
mod sum;

pub use columns::ColumnRule;
pub use error::Error;
pub use sum::{LabelRule, Sum};
