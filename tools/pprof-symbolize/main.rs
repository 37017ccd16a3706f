//! `pprof-symbolize`: names, lines and inlined frames for a profile's addresses.

mod binaries;
mod evidence;
mod locations;
mod names;
mod wasm;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::Result;
use profpipe_query::FilterResult;
use profpipe_v8::SourceMaps;

use binaries::Binaries;
use locations::Symbolizer;
use wasm::WasmBuilds;

/// Give addresses their functions, files and lines, from symbol tables, DWARF and source maps.
#[derive(Parser)]
#[command(
    name = "pprof-symbolize",
    after_help = "Example:\n  perf-import perf.data | pprof-symbolize --binary app.debug | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Use FILE for the object with its build id or name, or else for a program with no build id; it may be a wasm module or a symbol map too
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    binary: Vec<PathBuf>,
    /// Look for objects and debug files under DIR first
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    symfs: Vec<PathBuf>,
    /// Use the source map FILE for the script or module that it is named after, or for SCRIPT
    #[arg(long, value_name = "[SCRIPT=]FILE", value_hint = ValueHint::FilePath)]
    source_map: Vec<String>,
    /// Name code that has no symbol by the start of its function, as in libz.so.1+0x3a40; this is the default
    #[arg(long)]
    split_unnamed: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(mut args: Args) -> Result<()> {
    let out = args.output.start()?;
    let modules = WasmBuilds::take(&mut args.binary)?;
    let mut symbolizer = Symbolizer::new(
        Binaries::new(&args.binary, &args.symfs)?,
        SourceMaps::new(&args.source_map)?,
        modules,
    );
    let (out, profile) = args.inputs.profiles()?.transform_unfinished(out, |profile, sample| {
        symbolizer.stack(profile, &mut sample.stack).map(|()| FilterResult::Keep)
    })?;
    symbolizer.binaries.check()?;
    symbolizer.modules.check()?;
    out.finish(&profile)?;
    symbolizer.warn(&profile);
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-symbolize.1"), run)
}
