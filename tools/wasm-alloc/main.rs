//! `wasm-alloc`: every allocation of a WebAssembly program, by call stack.
//!
//! A backtrace for each allocation would be far too slow, so the module is rewritten to count by
//! itself. Its functions keep a hash of the current call stack (`rewrite`, which explains the whole
//! with an example). An allocation adds to counters in a second memory, keyed by that hash
//! (`runtime`). Only a new hash calls the host, which takes one backtrace for it (`counters`).

mod allocators;
mod blocks;
mod counters;
mod hook;
mod objects;
mod rewrite;
mod runtime;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, StreamOutput};
use profpipe_heap::{Ledger, RecorderFlags};
use profpipe_io::{Error, Result, warn};
use profpipe_stream::Outcome;
use profpipe_wasm::{Guest, HostFlags, Runner, Symbols, engine_config};

use allocators::Allocators;
use counters::{Counters, MAX_DEPTH};
use runtime::Frees;

/// Run a WebAssembly module, and count its allocations by call stack.
#[derive(Parser)]
#[command(
    name = "wasm-alloc",
    after_help = "Example:\n  wasm-alloc --retained app.wasm | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    heap: RecorderFlags,
    #[command(flatten)]
    output: StreamOutput,
}

const ONLY_LINEAR_MEMORY: &str =
    "frees are followed in linear memory only; what the garbage collector keeps is not known";

fn run(mut args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    let guest = Guest::load(&args.host.module)?;
    let in_module = |error: Error| error.in_file(guest.path.display());
    let allocators =
        Allocators::find(&guest, &args.heap.alloc_fn, &args.heap.free_fn).map_err(in_module)?;
    let RecorderFlags { peak, temporary, .. } = args.heap;
    let frees =
        if args.heap.follows_frees() && allocators.can_follow_frees(&guest).map_err(in_module)? {
            Frees::Followed { peak, temporary }
        } else {
            Frees::Ignored
        };
    let rewritten = rewrite::instrument(&guest, &allocators, frees)
        .map_err(|error| in_module(Guest::invalid(error)))?;
    if allocators.is_empty() && !rewritten.allocates_objects {
        return Err(in_module(Allocators::none_found(&guest)));
    }
    let misses_collected_objects = args.heap.follows_frees() && rewritten.allocates_objects;
    if misses_collected_objects {
        if (peak || temporary) && frees == Frees::Ignored {
            let error = Error::new("--peak and --temporary need an allocator in linear memory");
            return Err(in_module(error.remedy("the frees of a garbage collector are not known")));
        }
        warn(ONLY_LINEAR_MEMORY);
    }
    args.heap.basic.retained &= frees != Frees::Ignored;

    let mut config = engine_config();
    config.wasm_backtrace_max_frames(NonZeroUsize::new(MAX_DEPTH));
    let runner = Runner::compile(&args.host, &config, &rewritten.bytes)?;
    let symbols = Symbols::new(&guest);
    let counters = Counters::new(rewritten);
    let mut ledger = Ledger::with_flags(&args.heap, out);
    // Without further columns, the profile claims nothing about frees.
    if misses_collected_objects && frees != Frees::Ignored {
        ledger.profile.header.mark_incomplete(ONLY_LINEAR_MEMORY);
    }
    let tick = |now: Duration| {
        if ledger.is_due(now) { counters.report(&mut ledger, now, &symbols) } else { Ok(()) }
    };
    let (outcome, stopwatch) = runner.run(counters.clone(), args.heap.basic.timeline, tick)?;

    counters.report(&mut ledger, stopwatch.elapsed(), &symbols)?;
    if let Some(caveat) = counters.caveat() {
        profpipe_io::warn_incomplete(&mut ledger.profile.header, caveat);
    }
    stopwatch.close(&mut ledger.profile.header, outcome.clone());
    ledger.finish().map(|()| outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-alloc.md"), run)
}
