//! What the allocation recorders share: their flags and columns, the timeline, and the rule that
//! makes the user's function the leaf.

mod compat;
mod ledger;
mod wrappers;

pub use compat::*;
pub use ledger::{Allocations, Counts, HeapFlags, Ledger};
pub use wrappers::{is_wrapper, trim_wrappers};
