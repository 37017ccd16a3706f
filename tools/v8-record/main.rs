//! `v8-record`: samples JavaScript and WebAssembly with V8's profilers, in a program that it starts
//! or in one that is running.

#[cfg(unix)]
mod attach;
#[cfg(unix)]
mod collector;
#[cfg(unix)]
mod command;
#[cfg(unix)]
mod launch;
#[cfg(unix)]
mod plan;
#[cfg(unix)]
mod process_list;
#[cfg(unix)]
mod records;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgGroup, CommandFactory, Parser, ValueHint};
use profpipe_cli::{self as cli, StreamOutput, TimelineFlag};
use profpipe_io::{Result, warn};
use profpipe_stream::Outcome;
use profpipe_stream::Pattern;

/// Sample JavaScript or WebAssembly: a script, any command that runs Node, or a running program.
#[derive(Parser)]
#[command(
    name = "v8-record",
    group = ArgGroup::new("target").args(["program", "pid", "connect"]).required(true),
    override_usage = "v8-record [OPTIONS] -- <PROGRAM> [ARGS]...\n       \
        v8-record [OPTIONS] --pid <PID>\n       v8-record [OPTIONS] --connect <ADDRESS>",
    after_help = "Example:\n  v8-record -- npm run build | pprof-top --by definition"
)]
struct Args {
    /// A script, a WebAssembly module, or a command that runs Node
    #[arg(value_name = "PROGRAM", value_hint = ValueHint::FilePath)]
    program: Option<PathBuf>,
    /// Its arguments; with -- before PROGRAM, none is taken for a flag of this tool
    #[arg(value_name = "ARGS")]
    args: Vec<OsString>,
    /// Record this running Node process, and leave it running
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// Record through an open inspector of Node or Chromium: PORT, HOST:PORT or a ws:// URL
    #[arg(long, value_name = "ADDRESS")]
    connect: Option<String>,
    /// With --connect, choose the page whose title or URL matches
    #[arg(long, value_name = "REGEX", conflicts_with_all = ["program", "pid"])]
    page: Option<Pattern>,
    /// When attaching, keep V8's optimized code, although a hot loop may then count as its caller
    #[arg(long, conflicts_with_all = ["program", "alloc"])]
    no_deopt: bool,
    /// Leave out worker threads and child processes
    #[arg(long)]
    main_thread: bool,
    /// Keep the time in which a thread is idle, or waits for a child process
    #[arg(long)]
    idle: bool,
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = profpipe_stream::parse::interval)]
    interval: Duration,
    /// Share each function's own time among its lines, for pprof-list
    #[arg(long, conflicts_with = "timeline")]
    lines: bool,
    /// Sample allocations instead of CPU time, those of collected objects too
    #[arg(long, conflicts_with_all = ["interval", "lines", "timeline", "idle"])]
    alloc: bool,
    /// With --alloc, record only what is still alive at the end, as inuse_space
    #[arg(long, requires = "alloc")]
    retained: bool,
    /// With --alloc, count one allocation for every SIZE bytes on average, and scale up
    #[arg(long, value_name = "SIZE", default_value = "32k", value_parser = profpipe_stream::parse::size, requires = "alloc")]
    sample_bytes: u64,
    /// Also write a heap snapshot at the end, for heapsnap-stats
    #[arg(long, value_name = "FILE", value_hint = cli::FILE_TO_WRITE)]
    heap_snapshot: Option<PathBuf>,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::duration)]
    duration: Option<Duration>,
    /// The Node to use [default: node]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::CommandName, conflicts_with_all = ["pid", "connect"])]
    node: Option<PathBuf>,
    /// Give Node this flag; repeat for more
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, conflicts_with_all = ["pid", "connect"])]
    node_arg: Vec<OsString>,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

/// In `v8-record rollup in.js -o bundle.js`, the `-o` is ours, which the user may not have meant.
fn warn_of_flags_after_program() {
    let command = Args::command();
    let Ok(matches) = command.clone().try_get_matches() else { return };
    let Some(program) = matches.index_of("program") else { return };
    for flag in command.get_arguments().filter(|arg| !arg.is_positional()) {
        let id = flag.get_id().as_str();
        let last = matches.indices_of(id).and_then(Iterator::max);
        if matches.value_source(id) == Some(ValueSource::CommandLine) && last > Some(program) {
            let short = flag.get_short().map(|letter| format!("-{letter} or ")).unwrap_or_default();
            warn(format!(
                "{short}--{} comes after the program, but is taken as a flag of v8-record; \
                 to pass it on, write: v8-record [OPTIONS] -- PROGRAM [ARGS]...",
                flag.get_long().unwrap_or(id)
            ));
        }
    }
}

fn run(args: Args) -> Result<Outcome> {
    warn_of_flags_after_program();
    let out = args.output.start_recording()?;
    cfg_select! {
        unix => {
            match &args.program {
                Some(program) => launch::record(&args, program, out),
                None => attach::record(&args, out),
            }
        }
        _ => { Err(profpipe_io::Error::new("it needs a Unix")) }
    }
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/v8-record.1"), run)
}
