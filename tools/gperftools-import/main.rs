//! `gperftools-import`: the forms of pprof that came before its protobuf, as a stream.

mod cpu;
mod legacy;
mod memory_map;
mod symbols;
mod text;

use std::process::ExitCode;

use clap::Parser;
use indexmap::IndexMap;
use profpipe_cli::{self as cli, Inputs, SeriesFlags, SeriesReading, StreamOutput};
use profpipe_convert::Import;
use profpipe_io::{Input, Result};

use legacy::Legacy;
use memory_map::Process;
use symbols::Symbols;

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
    series: SeriesFlags,
    #[command(flatten)]
    output: StreamOutput,
}

fn read(input: Input) -> Result<Legacy> {
    let path = if input.name == "stdin" { "/dev/stdin" } else { &input.name };
    let written = std::fs::metadata(path).and_then(|file| file.modified()).ok();
    let (mut symbols, mut bytes) = (Symbols::default(), input.binary()?);
    if bytes.head(symbols::OPENING.len())?.starts_with(symbols::OPENING) {
        (symbols, bytes) = Symbols::read(bytes)?;
    }
    let legacy = match cpu::Words::of_header(bytes.head(cpu::HEADER_BYTES)?) {
        Some(words) => cpu::read(bytes, words),
        None => cli::read_lines(bytes.text()?, text::AnyForm::default()),
    }?;
    Ok(Legacy { symbols, written, ..legacy })
}

/// The numbers in a dump's name give its place in the series. A shell puts jemalloc's 10 before 9.
fn place_in_series(name: &str) -> Vec<u64> {
    let file = name.rsplit('/').next().unwrap_or(name);
    file.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

fn run(args: Args) -> Result<()> {
    let mut import = Import::new(args.output.start()?);
    let reading = args.series.get();
    let mut last_dumps: IndexMap<Process, (String, Legacy)> = IndexMap::new();
    for input in args.inputs.open() {
        let input = input?;
        let name = input.name.clone();
        let legacy = read(input).map_err(|error| error.in_file(&name))?;
        if !legacy.is_heap() || reading == Some(SeriesReading::Sum) {
            legacy.write(&name, &mut import).map_err(|error| error.in_file(&name))?;
            continue;
        }
        let process = legacy.map.process();
        match last_dumps.get(&process) {
            Some((other, _)) if reading.is_none() => {
                let what = format!("{other} and {name} seem to be dumps of one heap");
                return Err(SeriesFlags::refusal(what));
            }
            Some((other, _)) if place_in_series(other) > place_in_series(&name) => {}
            _ => drop(last_dumps.insert(process, (name, legacy))),
        }
    }
    for (name, legacy) in last_dumps.into_values() {
        legacy.write(&name, &mut import).map_err(|error| error.in_file(&name))?;
    }
    import.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/gperftools-import.1"), run)
}
