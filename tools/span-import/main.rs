//! `span-import`: lines of labels and durations as a stream.

mod files;
mod hotpath;
mod lines;
mod spans;
mod tagged;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::Result;

use lines::TimeUnit;
use spans::Spans;

/// Turn lines of a label and a duration into a profile, for span-stats.
#[derive(Parser)]
#[command(
    name = "span-import",
    after_help = "Example:\n  ./app | span-import --unit us | span-stats"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// The unit of durations that have none [default: ns, for whole numbers]
    #[arg(long, value_enum, value_name = "UNIT")]
    unit: Option<TimeUnit>,
    /// Read only the tagged lines of the MoonBit package, and skip all other output
    #[arg(long, conflicts_with = "unit")]
    mixed: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let out = args.output.start()?;
    let mut spans = Spans::default();
    for input in args.inputs.open() {
        if args.mixed {
            cli::read_lines(input?.text()?, files::Mixed::new(&mut spans))?;
        } else {
            cli::read_lines(input?.text()?, files::Plain::new(&mut spans, args.unit))?;
        }
    }
    spans.write(out)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/span-import.1"), run)
}
