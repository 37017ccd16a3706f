//! `wasm-calls`: every call of a WebAssembly program, by call stack.
//!
//! The module is rewritten in one of two ways. To time calls, each function tells the host of its
//! entry and exit (`timing`). To only count them, the guest follows a call tree in a second memory
//! by itself, and calls the host just for a stack that is not there yet (`counting`). Either way
//! the host (`recorder`) ends up with a call tree (`tree`), which it writes as a profile.

mod counting;
mod recorder;
mod timing;
mod tree;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, StreamOutput};
use profpipe_convert::Import;
use profpipe_demangle::Demangler;
use profpipe_io::{Error, Result};
use profpipe_stream::{IdMap, Outcome};
use profpipe_wasm::{FuncIndex, Guest, HostFlags, Runner, Symbols, engine_config};
use regex::Regex;

use recorder::{Mode, Recorder};

/// Run a WebAssembly module, and count and time every call.
#[derive(Parser)]
#[command(
    name = "wasm-calls",
    after_help = "Example:\n  wasm-calls --only parse app.wasm | demangle | span-stats"
)]
struct Args {
    #[command(flatten)]
    host: HostFlags,
    /// Record only the functions that match, with the length of each call for span-stats
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,
    /// Read no clock
    #[arg(long)]
    count_only: bool,
    /// Record the spans that the program marks itself, instead of its functions
    #[arg(long, conflicts_with_all = ["only", "count_only"])]
    spans: bool,
    #[command(flatten)]
    output: StreamOutput,
}

/// The functions to record. A pattern may match a name as it is, or demangled.
fn choose(guest: &Guest, only: Option<&Regex>) -> Result<IdMap<FuncIndex, ()>> {
    let demangler = Demangler::default();
    let is_wanted = |&function: &FuncIndex| {
        let name = guest.label(function);
        only.is_none_or(|only| {
            only.is_match(&name) || demangler.name(&name).is_some_and(|name| only.is_match(&name))
        })
    };
    let mut chosen = IdMap::default();
    let wanted: Vec<FuncIndex> = guest.defined().filter(is_wanted).collect();
    for &function in &wanted {
        chosen.insert(function, ());
    }
    match only {
        Some(only) if wanted.is_empty() => {
            let remedy = if guest.is_stripped() {
                Symbols::KEEP_NAMES
            } else {
                "`wasm-calls --count-only` lists those that run; one may have been inlined"
            };
            Err(Error::new(format!("no function matches '{only}'")).remedy(remedy))
        }
        _ => Ok(chosen),
    }
}

fn run(args: Args) -> Result<Outcome> {
    let mut import = Import::new(args.output.start_recording()?);
    let guest = Guest::load(&args.host.module)?;
    let in_module = |error: Error| error.in_file(guest.path.display());
    let chosen = choose(&guest, args.only.as_ref()).map_err(in_module)?;
    let rewritten = match &args {
        Args { spans: true, .. } => Ok((guest.bytes.clone(), Mode::Spans)),
        Args { count_only: true, .. } => counting::instrument(&guest, &chosen)
            .map(|(bytes, layout)| (bytes, Mode::Counts(layout))),
        Args { only: Some(_), .. } => {
            timing::instrument(&guest, &chosen).map(|bytes| (bytes, Mode::Durations))
        }
        Args { only: None, .. } => {
            timing::instrument(&guest, &chosen).map(|bytes| (bytes, Mode::Times))
        }
    };
    let (bytes, mode) = rewritten.map_err(|error| in_module(Guest::invalid(error)))?;
    let runner = Runner::compile(&args.host, &engine_config(), &bytes)?;
    let symbols = Symbols::new(&guest);
    let recorder = Recorder::new(mode);
    let (outcome, stopwatch) = runner.run(recorder.clone(), None, |_| Ok(()))?;
    let recording = recorder.stop();
    import.begin(recording.header())?;
    stopwatch.close(&mut import.profile.header, outcome.clone());
    recording.write(&mut import, &symbols)?;
    import.finish().map(|()| outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-calls.md"), run)
}
