//! What the allocation recorders share: their flags and columns, the timeline, and the rule that
//! makes the user's function the leaf.

mod compat;
mod flags;
mod ledger;
mod wrappers;

pub use compat::*;
pub use flags::{FunctionArg, HeapFlags, RecorderFlags};
pub use ledger::{Allocations, Counts, HIGHEST_KEY, Ledger, Usage};
pub use wrappers::{is_wrapper, trim_wrappers};
