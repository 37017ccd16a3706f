//! `speedscope-import`: all the profiles of a speedscope file as a stream.

mod document;
mod weights;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::Import;
use profpipe_io::{Format, Result};

use document::Document;

/// Turn a speedscope file, such as one from py-spy or rbspy, into a profile.
#[derive(Parser)]
#[command(
    name = "speedscope-import",
    after_help = "Example:\n  speedscope-import app.speedscope.json | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    profpipe_json::each_document(args.inputs, Format::Speedscope, |json| {
        Document::read(json, &mut import.profile, args.timeline.get())?.write(&mut import)
    })?;
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/speedscope-import.1"), run)
}
