//! `trace-import`: the samples or the spans of a Chrome trace as a stream.

mod async_spans;
mod events;
mod samples;
mod spans;
mod tasks;
mod trace;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::Import;
use profpipe_io::{Format, Result, warn_incomplete};
use profpipe_v8::{CallFrames, Idle, SelfTime, Stalls};

use spans::AsyncTime;
use trace::Trace;

/// Turn a Chrome trace into a profile: its samples if it has any, and else its spans.
#[derive(Parser)]
#[command(name = "trace-import", after_help = "Example:\n  trace-import trace.json | pprof-top")]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Read the spans even if there are samples, and count async spans in the total too
    #[arg(long, conflicts_with = "timeline")]
    spans: bool,
    /// Keep the samples in which a thread was idle
    #[arg(long, conflicts_with = "spans")]
    idle: bool,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    let mut frames = CallFrames::new(SelfTime::ByFunction);
    let idle = if args.idle { Idle::Kept } else { Idle::Dropped };
    let mut stalls = Stalls::default();
    profpipe_json::each_document(args.inputs, Format::ChromeTrace, |json| {
        let mut trace = Trace::read(json, &mut frames, &mut import.profile)?;
        let gaps = trace.gaps()?;
        match (args.spans, trace.has_samples()) {
            (false, true) => samples::write(trace, &mut import, &mut stalls, idle),
            (false, false) => spans::write(trace, &mut import, AsyncTime::LeftOut),
            (true, _) => spans::write(trace, &mut import, AsyncTime::Counted),
        }?;
        gaps.iter().for_each(|gap| warn_incomplete(&mut import.profile.header, gap));
        Ok(())
    })?;
    stalls.report();
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/trace-import.1"), run)
}
