//! `v8-import`: a `.cpuprofile` or `.heapprofile` as a stream.

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Format, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_v8::{CallFrames, Document, LineFlag};

/// Turn a .cpuprofile or .heapprofile from Node, Chrome, Deno or Bun into a profile.
#[derive(Parser)]
#[command(name = "v8-import", after_help = "Example:\n  v8-import app.cpuprofile | pprof-top")]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    lines: LineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> cli::Result<()> {
    let mut import = Import::new(args.output.start()?);
    let mut frames = CallFrames::new(args.lines);
    profpipe_json::each_document(args.inputs, Format::V8Profile, |json| {
        let document = Document::read(json, &mut frames, &mut import.profile)?;
        let (header, tree) = document.into_tree(&mut import.profile)?;
        import.begin(header)?;
        tree.write(&mut import, Vec::new())
    })?;
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("manual.roff"), run)
}
