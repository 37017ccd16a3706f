//! `native-sample`: where a native program spends its CPU time, and where it waits.
//!
//! The main thread takes the samples, in one of two ways:
//!
//! - `perf_events` has the kernel copy the registers and the top of the stack into ring buffers.
//! - Where that is forbidden, `tracer` stops each running thread with ptrace to read the same,
//!   and `on_cpu` makes sure that this finds it at a random place.
//!
//! For `--wall`, and to know whom to stop, `threads` also looks at each thread in `/proc` once an
//! interval. All of these make the records of perf.data, so the rest is shared with perf-import:
//! `profpipe_perf` follows the mappings, unwinds and names frames, and `writer` writes the stream.
//! `accounting` adds rows for the CPU time that no sample explains.
//!
//! With `--resident`, the samples are page faults, and `resident` finds what has become of their pages.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "."]
mod linux {
    pub mod accounting;
    pub mod descriptions;
    pub mod feed;
    pub mod on_cpu;
    pub mod perf_events;
    pub mod placement;
    pub mod record;
    pub mod resident;
    pub mod ring;
    pub mod sampler;
    pub mod spans;
    pub mod stack;
    pub mod suspension;
    pub mod system;
    pub mod threads;
    pub mod tracer;
    pub mod waits;
    pub mod weights;
    pub mod writer;
}

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, CommandLinesFlag, StreamOutput, TimelineFlag};
use profpipe_io::{Error, Result};
use profpipe_stream::Outcome;

const SHORTEST_INTERVAL: Duration = Duration::from_micros(50);

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Method {
    /// Through perf_event_open, which does not disturb the program
    Perf,
    /// By stopping each running thread for a moment
    Ptrace,
}

/// Run a native program or attach to one, and sample where its time or its memory goes.
#[derive(Parser)]
#[command(
    name = "native-sample",
    after_help = "Example:\n  native-sample -- ./app --input big.json | demangle | pprof-top"
)]
struct Args {
    /// Sample this running process and its children, and leave it running; repeat for more
    #[arg(long, short = 'p', value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    #[arg(conflicts_with = "command")]
    pid: Vec<u32>,
    /// The time between samples, from 50us
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = profpipe_stream::parse::interval)]
    interval: Duration,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::duration)]
    duration: Option<Duration>,
    /// Also measure the time that threads wait: the column wall, and the label state
    #[arg(long)]
    wall: bool,
    /// Record resident memory in place of time: peak_resident_space, and resident_space for the end
    #[arg(long, conflicts_with_all = ["wall", "method", "interval"])]
    resident: bool,
    /// The way of sampling [default: perf where it is allowed, and else ptrace]
    #[arg(long, value_enum)]
    method: Option<Method>,
    #[command(flatten)]
    command_lines: CommandLinesFlag,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
    /// The program and its arguments; our own flags go before it
    #[arg(value_name = "COMMAND", required_unless_present = "pid", trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn run(args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    if args.interval < SHORTEST_INTERVAL {
        return Err(Error::new("--interval must be at least 50us"));
    }
    cfg_select! {
        all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")) => { linux::record::record(&args, out) }
        _ => { drop(out);
            let remedy = "on macOS, record with sample and use stacks-import, or with samply and use firefox-import";
            Err(Error::new("it needs Linux on x86-64 or aarch64").remedy(remedy)) }
    }
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/native-sample.1"), run)
}
