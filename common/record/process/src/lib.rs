//! Running and watching programs. A recorder starts with [`Recording`].

mod account;
mod attached;
#[cfg(unix)]
mod child;
#[cfg(unix)]
mod family;
#[cfg(unix)]
mod folder;
#[cfg(unix)]
pub mod node_preload;
#[cfg(target_os = "linux")]
pub mod proc;
#[cfg(all(unix, not(target_os = "linux")))]
mod ps;
#[cfg(target_os = "linux")]
pub mod ptrace;
#[cfg(unix)]
mod reader;
#[cfg(unix)]
mod recording;
#[cfg(unix)]
mod task;
mod wasm_program;

pub use account::{Cause, CpuAccount, Unattributed};
pub use wasm_program::{Caching, WasmProgram};
#[cfg(unix)]
pub use {
    child::Usage,
    family::{Leftovers, Patience, ProcessGroup},
    folder::private_folder,
    reader::watch_reader_of_stdout,
    recording::{Ending, LaunchOptions, NextTick, Recording, StopTime},
    task::{CommandLines, CpuTime, ProcessStatus, TaskId, peer_of},
};

/// A duration in nanoseconds, or the largest value if it does not fit.
pub fn nanos(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
