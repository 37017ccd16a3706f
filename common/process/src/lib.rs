//! Running a program for a recorder: starting it, timing it, and stopping it.

#[cfg(unix)]
mod family;
#[cfg(unix)]
#[doc(hidden)]
pub mod node_preload;
#[cfg(unix)]
mod program;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod registers;
mod stopwatch;

#[cfg(unix)]
pub use family::{is_running, process_tree};
#[cfg(unix)]
pub use program::{
    Program, adopt_orphans, keep_child_statuses, outcome_of, stop_descendants, survivors,
};
pub use stopwatch::{Stopwatch, nanos};
