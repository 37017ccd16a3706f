//! `gperftools-import`: the forms of pprof that came before its protobuf, as a stream.

mod cpu;
mod legacy;
mod memory_map;
mod text;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::{Input, Result};

use legacy::Legacy;

/// Turn a profile of gperftools or jemalloc, or Go's debug=1 text, into a profile.
#[derive(Parser)]
#[command(
    name = "gperftools-import",
    after_help = "Example:\n  gperftools-import app.prof | pprof-symbolize | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    output: StreamOutput,
}

fn read(input: Input) -> Result<Legacy> {
    let mut bytes = input.binary()?;
    match cpu::Words::of_header(bytes.head(cpu::HEADER_BYTES)?) {
        Some(words) => cpu::read(bytes, words),
        None => cli::read_lines(bytes.text()?, text::AnyForm::default()),
    }
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    for input in args.inputs.open() {
        let input = input?;
        let name = input.name.clone();
        read(input).and_then(|it| it.write(&name, &mut import)).map_err(|it| it.in_file(&name))?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/gperftools-import.1"), run)
}
