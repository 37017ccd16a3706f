//! `folded-import`: lines like `main;parse 12` as a stream.

mod lines;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, CountFlags, Inputs, StreamOutput};
use profpipe_io::Result;
use profpipe_stream::{Header, Profile, Runs};

use lines::Importer;

/// Turn folded stacks into a profile.
#[derive(Parser)]
#[command(
    name = "folded-import",
    after_help = "Example:\n  folded-import --off-cpu offcpu.folded | pprof-flame > offcpu.svg"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    counts: CountFlags,
    /// Each line has two counts, before and after; write a diff
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let out = args.output.start()?;
    let column = args.counts.column();
    let header = Header { diff: args.diff.then_some(Runs::SINGLE), ..Header::new([column]) };
    let mut importer = Importer::new(Profile::new(header), out);
    for input in args.inputs.open() {
        cli::read_lines(input?.text()?, &mut importer)?;
    }
    importer.end_stream()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/folded-import.1"), run)
}
