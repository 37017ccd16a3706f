//! The command-line behaviour that every tool shares: flags, messages, exit statuses, tables and
//! manuals.
//!
//! This is the one library that prints. A tool is a clap definition and a `run`:
//!
//! ```no_run
//! use profpipe_cli::{self as cli, Inputs, StreamOutput};
//! use profpipe_io::Result;
//! use profpipe_query::Fate;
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
//! fn run(args: Args) -> Result<()> {
//!     let out = args.output.start()?;
//!     let input = args.inputs.profiles()?;
//!     input.transform(out, |_profile, sample| {
//!         Ok(if sample.stack.is_empty() { Fate::Drop } else { Fate::Keep })
//!     })
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cli::main("", run)
//! }
//! ```

mod abort;
mod command_line;
mod flags;
#[cfg(fuzzing)]
mod fuzz;
mod manual;
mod messages;
mod progress;
pub mod ranking;
mod report;
mod run;
mod table;
pub mod tables;

pub use command_line::FILE_TO_WRITE;
pub use flags::*;
pub use manual::markdown_to_roff;
pub use report::{Rendering, Summary, note_of_runs, write_json, write_json_report};
pub use run::{main, recorder_main};
pub use table::{Align, Cell, Layout, Table, Tone};
