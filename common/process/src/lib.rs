//! Running a program for a recorder: starting it, timing it, and stopping it.

#[cfg(unix)]
#[doc(hidden)]
pub mod node_preload;
#[cfg(unix)]
mod program;
mod stopwatch;

#[cfg(unix)]
pub use program::{
    Program, adopt_orphans, keep_child_statuses, outcome_of, process_tree, stop_descendants,
    survivors,
};
pub use stopwatch::{Stopwatch, nanos};
