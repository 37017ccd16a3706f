//! Running a program for a recorder: starting it, timing it, and stopping it.

#[cfg(unix)]
mod program;
mod stopwatch;

#[cfg(unix)]
pub use program::{Program, adopt_orphans, outcome_of, process_tree, stop_descendants, survivors};
pub use stopwatch::{Stopwatch, nanos};
