//! `v8-record`: runs a program under Node with V8's profiler on.

#[cfg(unix)]
mod record;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, StreamOutput, TimelineFlag};
use profpipe_io::Result;
use profpipe_stream::Outcome;

/// Run a JavaScript program or a WebAssembly module under Node, and sample it.
#[derive(Parser)]
#[command(
    name = "v8-record",
    after_help = "Example:\n  v8-record app.js -- input.txt | demangle | pprof-top"
)]
struct Args {
    /// The script or module
    #[arg(value_name = "PROGRAM", value_hint = ValueHint::FilePath)]
    program: PathBuf,
    /// Its arguments; put -- before them if one begins with -
    #[arg(value_name = "ARGS")]
    args: Vec<OsString>,
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = cli::interval)]
    interval: Duration,
    /// Share each function's own time among its lines, for pprof-list
    #[arg(long, conflicts_with = "timeline")]
    lines: bool,
    /// Sample allocations instead of CPU time, those of collected objects too
    #[arg(long, conflicts_with_all = ["interval", "lines", "timeline"])]
    alloc: bool,
    /// With --alloc, count one allocation for every SIZE bytes on average, and scale up
    #[arg(long, value_name = "SIZE", default_value = "32k", value_parser = cli::size, requires = "alloc")]
    sample_bytes: u64,
    /// Also write a heap snapshot at the end, for heapsnap-stats
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    heap_snapshot: Option<PathBuf>,
    /// Stop it after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = cli::duration)]
    duration: Option<Duration>,
    /// The Node to use
    #[arg(long, value_name = "FILE", default_value = "node", value_hint = ValueHint::CommandName)]
    node: PathBuf,
    /// Give Node this flag; repeat for more
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    node_arg: Vec<OsString>,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    cfg_select! {
        unix => { record::record(&args, out) }
        _ => { Err(profpipe_io::Error::new("it needs a Unix")) }
    }
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/v8-record.md"), run)
}
