//! `firefox-import`: a processed profile of the Firefox Profiler as a stream.

mod document;
mod frames;
mod samples;
mod sidecar;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_convert::Import;
use profpipe_io::{Format, Result};

use document::Document;
use sidecar::Sidecar;

/// Turn a Firefox profile, such as one from samply or wasmtime, into a profile.
#[derive(Parser)]
#[command(
    name = "firefox-import",
    after_help = "Example:\n  firefox-import profile.json.gz | pprof-symbolize | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Take the names of native frames from samply's .syms.json FILE
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    syms: Vec<PathBuf>,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?).with_timeline(args.timeline.get());
    let sidecar = Sidecar::read(args.syms)?;
    profpipe_json::each_document(args.inputs, Format::Firefox, |json| {
        samples::write(&Document::read(json, args.timeline.get())?, &sidecar, &mut import)
    })?;
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/firefox-import.1"), run)
}
