//! `trace-import`: the samples or the spans of a Chrome trace as a stream.

mod async_spans;
mod events;
mod samples;
mod spans;
mod trace;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::Import;
use profpipe_io::{Format, Result};
use profpipe_v8::{CallFrames, SelfTime, Stalls};

use spans::Detail;
use trace::Trace;

/// Turn a Chrome trace into a profile: its samples if it has any, and else its spans.
#[derive(Parser)]
#[command(name = "trace-import", after_help = "Example:\n  trace-import trace.json | pprof-top")]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Read the spans even if there are samples, with the length of each for span-stats
    #[arg(long, conflicts_with = "timeline")]
    spans: bool,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    let mut frames = CallFrames::new(SelfTime::ByFunction);
    let mut stalls = Stalls::default();
    profpipe_json::each_document(args.inputs, Format::ChromeTrace, |json| {
        let mut trace = Trace::read(json, &mut frames, &mut import.profile)?;
        trace.report_bad_events()?;
        match (args.spans, trace.has_samples()) {
            (false, true) => samples::write(trace, &mut import, &mut stalls),
            (false, false) => spans::write(trace, &mut import, Detail::Totals),
            (true, _) => spans::write(trace, &mut import, Detail::Durations),
        }
    })?;
    stalls.report();
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/trace-import.1"), run)
}
