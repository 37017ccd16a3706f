//! What the allocation recorders share: their settings and columns, the timeline, and the rule that
//! makes the user's function the leaf.

mod ledger;
mod settings;
mod wrappers;

pub use ledger::{Allocations, Counts, HIGHEST_KEY, Ledger, Usage};
pub use settings::{FunctionArg, HeapSettings};
