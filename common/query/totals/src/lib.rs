//! Sums of samples by frame, by stack and as a tree.

mod definition;
mod frames;
mod names;
mod namesakes;
mod stacks;
mod totals;
mod tree;

pub use definition::Definition;
pub use frames::{Frames, Granularity, Inlining, NodeId};
pub use names::is_row_of;
pub use stacks::{StackId, Stacks};
pub use totals::{Amount, GrandTotal, Row, Totals};
pub use tree::{Branch, Direction, Siblings, TreeShape};
