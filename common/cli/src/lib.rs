//! The behaviour that every tool shares: inputs, outputs, errors, Ctrl-C, tables and manuals.
//!
//! This is the one library that prints. A tool is a clap definition and a `run`:
//!
//! ```no_run
//! use profpipe_cli::{self as cli, Inputs, StreamOutput};
//!
//! /// Keep the samples that have frames.
//! #[derive(clap::Parser)]
//! struct Args {
//!     #[command(flatten)]
//!     inputs: Inputs,
//!     #[command(flatten)]
//!     output: StreamOutput,
//! }
//!
//! fn run(args: Args) -> cli::Result<()> {
//!     let out = args.output.start()?;
//!     let input = args.inputs.profiles()?;
//!     input.transform(out, |_profile, sample| {
//!         Ok(if sample.stack.is_empty() { cli::Fate::Drop } else { cli::Fate::Keep })
//!     })
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cli::main("", run)
//! }
//! ```

mod error;
pub mod escape;
mod format;
#[cfg(fuzzing)]
mod fuzz;
mod input;
pub mod interrupt;
mod manual;
mod messages;
mod output;
mod profiles;
mod progress;
mod recording;
mod report;
mod run;
mod table;
mod text;
mod values;

pub use error::{Error, Launch, Place, Result, despite_closed_pipe};
pub use format::Format;
pub use input::{Arrival, Input, Inputs};
pub use messages::{note, plural, warn};
pub use output::{Output, OutputPath, StreamOut, StreamOutput};
pub use profiles::{Fate, ProfileInput, Profiles};
pub use recording::{Stopwatch, nanos};
pub use report::{
    Rendering, Report, Summary, hint_mangled, no_function_matches, note_of_runs, warn_of_outcome,
    write_json,
};
pub use run::{Status, main, recorder_main};
pub use table::{Align, Cell, Layout, Screen, Table, Tone};
pub use text::{Block, Text};
pub use values::{duration, increase, interval, percentage, row_limit, size, thread_count};
