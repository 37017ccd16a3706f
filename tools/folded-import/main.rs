//! `folded-import`: lines like `main;parse 12` as a stream.

mod lines;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, CountFlags, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::Result;
use profpipe_stream::{Header, Runs};

use lines::{Counts, Importer};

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
    /// Each line has one count, even if its last name ends in a number
    #[arg(long, conflicts_with = "diff")]
    no_diff: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    let column = args.counts.column();
    let header = Header { diff: args.diff.then_some(Runs::SINGLE), ..Header::new([column]) };
    import.begin(header)?;
    let counts = args.diff.then_some(Counts::Two).or(args.no_diff.then_some(Counts::One));
    let mut importer = Importer::new(import, counts);
    for input in args.inputs.open() {
        cli::read_lines(input?.text()?, &mut importer)?;
    }
    importer.end_stream()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/folded-import.1"), run)
}
