//! `folded-import`: lines like `main;parse 12` as a stream.

mod lines;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::Result;
use profpipe_stream::{Header, Profile, Runs, ValueType};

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
    /// What the counts are of
    #[arg(long = "type", alias = "sample-type", value_name = "NAME", default_value = "samples")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kind: String,
    /// Their unit, such as nanoseconds or bytes
    #[arg(long, value_name = "UNIT", default_value = "count")]
    unit: String,
    /// The counts are time spent blocked: --type delay --unit microseconds
    #[arg(long, conflicts_with_all = ["kind", "unit"])]
    off_cpu: bool,
    /// Each line has two counts, before and after; write a diff
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let out = args.output.start()?;
    let column = if args.off_cpu {
        ValueType::new("delay", "microseconds")
    } else {
        ValueType::new(args.kind, args.unit)
    };
    let header = Header { diff: args.diff.then_some(Runs::SINGLE), ..Header::new([column]) };
    let mut importer = Importer::new(Profile::new(header), out);
    for input in args.inputs.open() {
        importer.read(input?.text()?)?;
    }
    importer.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/folded-import.md"), run)
}
