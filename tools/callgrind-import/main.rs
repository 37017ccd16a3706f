//! `callgrind-import`: the costs and calls of a callgrind file as a stream.

mod accuracy;
mod components;
mod flow;
mod graph;
mod names;
mod parse;
mod paths;
mod samples;
mod shares;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::Result;

use accuracy::Accuracy;

/// Turn a callgrind or cachegrind file into a profile, with a column for each event.
#[derive(Parser)]
#[command(
    name = "callgrind-import",
    after_help = "Example:\n  callgrind-import callgrind.out.4242 | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    let mut accuracy = Accuracy::default();
    for input in args.inputs.open() {
        parse::each_part(input?.text()?, |graph, names| {
            samples::write(graph, names, &mut import, &mut accuracy)
        })?;
    }
    accuracy.report(&mut import.profile.header);
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/callgrind-import.1"), run)
}
