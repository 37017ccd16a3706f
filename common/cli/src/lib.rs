//! The command-line behaviour that every tool shares: flags, messages, exit statuses, tables and
//! manuals.
//!
//! This is the one library that prints. A tool is a clap definition and a `run`:
//!
//! ```no_run
//! use profpipe_cli::{self as cli, Inputs, StreamOutput};
//! use profpipe_io::Result;
//! use profpipe_query::FilterResult;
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
//!         Ok(if sample.stack.is_empty() { FilterResult::Drop } else { FilterResult::Keep })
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
pub mod flame;
#[cfg(fuzzing)]
mod fuzz;
mod importer;
mod manual;
mod marks;
mod messages;
mod progress;
pub mod ranking;
mod report;
mod run;
mod summary;
mod table;
pub mod tables;

pub use command_line::{FILE_TO_WRITE, split_program};
pub use flags::*;
pub use importer::{LineParser, Syntax, common_indent, read_lines};
pub use marks::Marks;
pub use report::{Page, Reading, Rendering, hint_mangled, write_heading, write_json};
pub use run::{main, recorder_main};
pub use summary::Summary;
pub use table::{Align, Cell, Layout, Table, Tone};
