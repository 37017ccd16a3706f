//! What the allocation recorders share: their flags and columns, the timeline, and the rule that
//! makes the user's function the leaf.

mod ledger;
mod wrappers;

pub use ledger::{Counts, HeapFlags, Ledger, Tally};
pub use wrappers::{is_wrapper, trim_wrappers};
