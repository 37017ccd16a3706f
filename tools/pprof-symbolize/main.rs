//! `pprof-symbolize`: names, lines and inlined frames for a profile's addresses.

mod binaries;
mod locations;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Fate, Inputs, StreamOutput};

use binaries::Binaries;
use locations::Symbolizer;

/// Give addresses their functions, files and lines, from ELF symbols and DWARF.
#[derive(Parser)]
#[command(
    name = "pprof-symbolize",
    after_help = "Example:\n  perf script | perf-import | pprof-symbolize --binary app.debug | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Use FILE for the object with its build id or name, or else for a program with no build id
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    binary: Vec<PathBuf>,
    /// Look for objects and debug files under DIR first
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    symfs: Vec<PathBuf>,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> cli::Result<()> {
    let out = args.output.start()?;
    let mut symbolizer = Symbolizer::new(Binaries::new(&args.binary, args.symfs)?);
    let (out, profile) = args.inputs.profiles()?.transform_unfinished(out, |profile, sample| {
        symbolizer.stack(profile, &mut sample.stack).map(|()| Fate::Keep)
    })?;
    symbolizer.binaries.check()?;
    out.finish(&profile)?;
    symbolizer.warn();
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("manual.roff"), run)
}
