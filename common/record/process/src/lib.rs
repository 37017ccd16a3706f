//! Running a program for a recorder: starting it, timing it, and stopping it.

#[cfg(unix)]
mod family;
#[cfg(unix)]
pub mod node_preload;
#[cfg(unix)]
mod program;
#[cfg(target_os = "linux")]
pub mod registers;
mod stopwatch;
mod wasm_program;

#[cfg(unix)]
pub use family::{is_running, process_tree};
#[cfg(unix)]
pub use program::{
    Program, adopt_orphans, keep_child_statuses, outcome_of, stop_descendants, survivors,
};
pub use stopwatch::{Stopwatch, nanos};
pub use wasm_program::{Caching, WasmProgram};
