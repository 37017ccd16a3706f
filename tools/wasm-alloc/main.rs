//! `wasm-alloc`: every allocation of a WebAssembly program, by call stack.
//!
//! A backtrace for each allocation would be far too slow, so the module is rewritten to count by
//! itself. Its functions keep a hash of the current call stack (`rewrite`, which explains the whole
//! with an example). An allocation adds to counters in a second memory, keyed by that hash
//! (`runtime`). Only a new hash calls the host, which takes one backtrace for it (`counters`).
//!
//! In a component and under Node, the rewritten modules send events instead (`events`), and the
//! recorder counts those (`listener`).

mod allocators;
mod blocks;
mod collector;
mod counters;
mod counting;
mod discovery;
mod events;
mod hook;
mod listener;
mod objects;
mod plan;
mod rewrite;
mod runtime;
mod table_calls;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, HeapFlags, NodeFlag, StreamOutput, WasmFlags};
use profpipe_heap::Ledger;
use profpipe_io::{Error, Result, StreamOut, note, warn_incomplete};
use profpipe_stream::{Outcome, ValueType};
use profpipe_wasm::events::{Clock, Settings, record_component, record_under_node};
use profpipe_wasm::{Compiled, Executable, Form, LinearMemory, Symbols, engine_config};

use counters::{Counters, MAX_DEPTH};
use listener::HeapListener;
use plan::{Plan, SHARED_HEAP, TOO_MANY_STACKS};
use rewrite::Setting;

/// Run a WebAssembly module or component, and count its allocations by call stack.
#[derive(Parser)]
#[command(
    name = "wasm-alloc",
    after_help = "Example:\n  wasm-alloc --retained app.wasm | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    wasm: WasmFlags,
    #[command(flatten)]
    engine: NodeFlag,
    #[command(flatten)]
    heap: HeapFlags,
    #[command(flatten)]
    output: StreamOutput,
}

fn record_module(args: &Args, executable: &Executable, out: StreamOut) -> Result<Outcome> {
    let heap = args.heap.settings();
    let (guest, mut plan) = (&executable.modules[0], Plan::new(&heap, Setting::Alone));
    let rewritten = plan.add(guest).and_then(|rewritten| plan.check().and(Ok(rewritten)));
    let rewritten = rewritten.map_err(|error| error.in_file(guest.path.display()))?;
    let mut rewritten = rewritten.expect("the check has found something that allocates");
    let mut config = engine_config();
    config.wasm_backtrace_max_frames(NonZeroUsize::new(MAX_DEPTH));
    let bytes = [Some(std::mem::take(&mut rewritten.bytes))];
    let compiled = Compiled::new(&args.wasm.program(), &config, executable, &bytes)?;

    let (symbols, counters, memory) =
        (Symbols::new(guest), Counters::new(rewritten), LinearMemory::default());
    let mut ledger = Ledger::new(&heap, out);
    let tick = |now: Duration| {
        if ledger.is_due(now) { counters.report(&mut ledger, now, &symbols) } else { Ok(()) }
    };
    let ending = compiled.run((counters.clone(), memory.clone()), heap.timeline, tick)?;

    counters.report(&mut ledger, ending.elapsed, &symbols)?;
    plan.mark_gaps(memory.growth(), counters.largest_heap(), &mut ledger.profile.header);
    if counters.was_full() {
        warn_incomplete(&mut ledger.profile.header, TOO_MANY_STACKS);
    }
    profpipe_wasm::mark_lost_spans(&mut ledger.profile.header);
    guest.mark_cut_stacks(&mut ledger.profile.header);
    ending.close(&mut ledger.profile.header);
    ledger.finish().map(|()| ending.outcome)
}

/// Records a component, or else a script under Node.
fn record_events(args: &Args, component: Option<&Executable>, out: StreamOut) -> Result<Outcome> {
    let heap = args.heap.settings();
    let plan = Plan::new(
        &heap,
        if component.is_some() { Setting::InComponent } else { Setting::UnderNode },
    );
    let mut listener = HeapListener::new(plan, Ledger::new(&heap, out), heap.follows_frees());
    let (flags, settings) =
        (&args.wasm.program(), Settings { clock: Clock::Unread, interval: heap.timeline });
    let check = |HeapListener { plan, .. }: &HeapListener<'_>| {
        let paths = plan.main_module().into_iter().map(|guest| guest.path.display());
        plan.check().map_err(|error| paths.fold(error, Error::in_file))
    };
    let recorded = match component {
        Some(component) => record_component(flags, component, settings, &mut listener, check)?,
        None => record_under_node(flags, settings, &mut listener, check)?,
    };
    listener.report(&recorded.seen, recorded.ending.elapsed)?;
    if let (None, count @ 2..) = (component, listener.most_instances(&recorded.seen)) {
        note(format!(
            "a module had {count} instances; the blocks of one that the program has dropped still \
             count as in use"
        ));
    }
    let may_miss_frees = listener.may_miss_frees(&recorded.seen);
    let (largest_heap, header) = (listener.largest_heap(), &mut listener.ledger.profile.header);
    listener.plan.mark_gaps(recorded.seen.growth, largest_heap, header);
    if listener.was_sampled {
        // With no period of its own, this says that the counts are not exact.
        header.period_type = Some(ValueType::new("space", "bytes"));
        note(
            "the limit on distinct stacks was reached, so the allocations of later ones were sampled, and are estimates",
        );
    }
    if listener.was_full {
        warn_incomplete(header, TOO_MANY_STACKS);
    }
    if may_miss_frees {
        warn_incomplete(header, SHARED_HEAP);
    }
    recorded.close(header);
    listener.ledger.finish().map(|()| recorded.ending.outcome)
}

fn run(args: Args) -> Result<Outcome> {
    let out = args.output.start_recording()?;
    let executable =
        (!args.engine.node).then(|| Executable::load(&args.wasm.program())).transpose()?;
    match &executable {
        Some(module @ Executable { form: Form::Module, .. }) => record_module(&args, module, out),
        component => record_events(&args, component.as_ref(), out),
    }
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-alloc.1"), run)
}
