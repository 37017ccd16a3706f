//! Sums of samples by frame, by stack and as a tree.

mod frames;
mod stacks;
mod totals;
mod tree;

pub use frames::{Frames, Granularity, Inlining, NodeId};
pub use stacks::{StackId, Stacks};
pub use totals::{Amount, GrandTotal, Row, Totals};
pub use tree::{Branch, Direction, Siblings, TreeShape};
