//! `v8-record`: samples JavaScript and WebAssembly with V8's profilers, in a program that it starts
//! or in one that is running.

#[cfg(unix)]
mod attach;
#[cfg(unix)]
mod clocks;
#[cfg(unix)]
mod collector;
#[cfg(unix)]
mod command;
#[cfg(target_os = "linux")]
mod deno;
#[cfg(unix)]
mod inspector;
#[cfg(unix)]
mod launch;
#[cfg(unix)]
mod plan;
#[cfg(unix)]
mod process_list;
#[cfg(unix)]
mod samples;
mod sources;
mod spans;
#[cfg(unix)]
mod unattributed;
#[cfg(unix)]
mod weights;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Parser, ValueHint};
use profpipe_cli::{self as cli, GrantFlags, StreamOutput, TimelineFlag};
use profpipe_io::{Error, Format, Output, Result};
use profpipe_stream::Outcome;
use profpipe_stream::Pattern;

/// Sample JavaScript or WebAssembly: a script, any command that runs Node, Deno, or a running program.
#[derive(Parser)]
#[command(
    name = "v8-record",
    group = ArgGroup::new("target").args(["program", "pid", "connect"]).required(true),
    override_usage = "v8-record [OPTIONS] <PROGRAM> [ARGS]...\n       \
        v8-record [OPTIONS] --pid <PID>\n       v8-record [OPTIONS] --connect <ADDRESS>",
    after_help = "Example:\n  v8-record -- npm run build | pprof-top"
)]
struct Args {
    /// A script, a WebAssembly module, or a command that runs Node or is Deno, and its arguments; our own flags go before it
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
    /// Record this running Node process, and leave it running
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Option<u32>,
    /// Record through an open inspector of Node, Deno or Chromium: PORT, HOST:PORT or a ws:// URL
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
    /// Also measure elapsed time, in which a thread may be idle or wait: the column wall
    #[arg(long, visible_alias = "idle")]
    wall: bool,
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = profpipe_stream::parse::interval)]
    interval: Duration,
    /// Share each function's own time among its lines; this is the default without --timeline
    #[arg(long, conflicts_with = "timeline")]
    lines: bool,
    /// Sample allocations instead of CPU time, those of collected objects too
    #[arg(long, conflicts_with_all = ["interval", "lines", "timeline", "wall"])]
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
    grants: GrantFlags,
    #[command(flatten)]
    command_lines: cli::CommandLinesFlag,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

impl Args {
    /// The file of `--heap-snapshot`. It is private, since it gets every string of the program.
    fn open_snapshot(&self) -> Result<Option<Output>> {
        let Some(path) = &self.heap_snapshot else { return Ok(None) };
        let mut file = Output::open_as(Some(path), Format::HeapSnapshot)?;
        file.keep_private();
        Ok(Some(file))
    }

    /// Fails if something is granted, for a program that is no module.
    fn refuse_grants(&self) -> Result<()> {
        self.grants.words().next().map_or(Ok(()), |_| {
            Err(Error::new("--dir and --env are for a WebAssembly module").remedy(
                "leave them out, since any other program has its own files and environment",
            ))
        })
    }
}

fn run(args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    cfg_select! {
        unix => {
            match args.program.first() {
                Some(program) => launch::record(&args, program.as_ref(), out),
                None => attach::record(&args, out),
            }
        }
        _ => { Err(Error::new("it needs a Unix")) }
    }
}

fn main() -> ExitCode {
    #[cfg(unix)]
    if std::env::args_os().next().is_some_and(|name| name == attach::relay::NAME) {
        return attach::relay::main();
    }
    cli::recorder_main(include_str!("../../man/v8-record.1"), run)
}
