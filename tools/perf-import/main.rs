//! `perf-import`: the text of `perf script` as a stream.
//!
//! Worker threads turn blocks of lines into tokens (`lexer`), and parse each distinct frame line
//! only once. The main thread takes the tokens in order, groups them into records (`records`) and
//! gives each event its column (`events`).

mod events;
mod frame;
mod header;
mod lexer;
mod line;
mod records;
mod stacks;
mod words;
mod workers;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::{Format, Result};
use profpipe_stream::Profile;

use events::Columns;
use records::Assembler;
use workers::{Delivery, Workers};

/// Turn the text of `perf script` into a profile.
#[derive(Parser)]
#[command(
    name = "perf-import",
    after_help = "Example:\n  perf script | perf-import | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Give this event a column even if it comes late; repeat for more. The first is the default
    #[arg(long, value_name = "NAME")]
    event: Vec<String>,
    /// Parse on this many threads [default: one a core, up to 4]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<()> {
    let mut columns = Columns::new(args.output.start()?, args.event);
    let mut profile = Profile::default();
    for input in args.inputs.open() {
        let text = input?.text()?;
        if let Some(format) = Format::certain(text.head()) {
            return Err(format.misplaced().in_file(&text.name));
        }
        let mut assembler = Assembler::new(&text, &mut profile, &mut columns);
        for delivery in Workers::spawn(text, args.threads) {
            match delivery? {
                Delivery::Batch(batch) => assembler.take(batch)?,
                Delivery::Idle => assembler.idle()?,
            }
        }
        assembler.finish()?;
    }
    columns.finish(&mut profile)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/perf-import.md"), run)
}
