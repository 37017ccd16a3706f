//! `v8-import`: a `.cpuprofile` or `.heapprofile` as a stream.

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::Import;
use profpipe_io::{Format, Result};
use profpipe_v8::{CallFrames, Document, SelfTime};

/// Turn a .cpuprofile or .heapprofile from Node, Chrome, Deno or Bun into a profile.
#[derive(Parser)]
#[command(name = "v8-import", after_help = "Example:\n  v8-import app.cpuprofile | pprof-top")]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Share each function's own time among its lines, for pprof-list
    #[arg(long, conflicts_with = "timeline")]
    lines: bool,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    let mut frames =
        CallFrames::new(if args.lines { SelfTime::ByLine } else { SelfTime::ByFunction });
    profpipe_json::each_document(args.inputs, Format::V8Profile, |json| {
        let document = Document::read(json, &mut frames, &mut import.profile)?;
        let (header, tree) = document.into_timed_tree(&mut import.profile, args.timeline.get())?;
        import.begin(header)?;
        tree.write(&mut import, Vec::new())
    })?;
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/v8-import.md"), run)
}
