//! What reports compute from samples: names for frames, totals, distinct stacks, and units.

#[doc(hidden)]
pub mod allocators;
mod columns;
mod decimal;
mod frames;
mod memory;
#[doc(hidden)]
pub mod parse;
mod slices;
mod stacks;
mod thread;
mod timeline;
mod totals;
mod tree;
pub mod units;

pub use columns::{UnknownColumn, measures_time, select_column};
pub use decimal::{Carry, Decimal};
pub use frames::{Frames, Granularity, Inlining, NodeId};
pub use memory::MemoryClassifier;
pub use slices::SliceSet;
pub use stacks::{StackId, Stacks};
pub use thread::Thread;
#[doc(hidden)]
pub use timeline::Timeline;
pub use totals::{Amount, GrandTotal, Overflow, Row, Totals};
pub use tree::{Branch, Direction, Siblings, TreeShape};
