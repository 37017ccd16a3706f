//! `wasm-calls`: every call of a WebAssembly program, by call stack.
//!
//! The module is rewritten in one of two ways. To time calls, each function tells the host of its
//! entry and exit (`timing`). To only count them, the guest follows a call tree in a second memory
//! by itself, and calls the host just for a stack that is not there yet (`counting`). Either way
//! the host (`recorder`) ends up with a call tree (`tree`), which is written as a profile (`report`).
//!
//! In a component and under Node there is more than one module, so a third rewrite (`levels`) sends
//! events, and `listener` builds the tree from those.

mod counting;
mod fuel;
mod levels;
mod listener;
mod recorder;
mod report;
mod sampled;
mod timing;
mod tree;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, NodeFlag, StreamOutput, WasmFlags};
use profpipe_convert::Import;
use profpipe_demangle::Demangler;
use profpipe_io::{Error, Result, note, plural, warn};
use profpipe_stream::Pattern;
use profpipe_stream::{Id, IdMap, LocationId, Outcome};
use profpipe_wasm::events::{self, Clock, Settings};
use profpipe_wasm::inputs::{self, Fixed};
use profpipe_wasm::{
    Compiled, Executable, Form, FuncIndex, Guest, SpanName, Symbols, engine_config, sampling,
};

use listener::CallListener;
use recorder::{Mode, Recorder};
use report::Measure;
use sampled::Samples;

const SAMPLING_INTERVAL: Duration = Duration::from_millis(1);

/// Run a WebAssembly module or component, and count every call, or every instruction.
#[derive(Parser)]
#[command(
    name = "wasm-calls",
    after_help = "Example:\n  wasm-calls --instructions app.wasm | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    wasm: WasmFlags,
    #[command(flatten)]
    engine: NodeFlag,
    /// Record only the functions that match, with the length of each call for span-stats
    #[arg(long, value_name = "REGEX")]
    only: Option<Pattern>,
    /// Read no clock
    #[arg(long)]
    count_only: bool,
    /// Count the calls, and sample the CPU time; this is the default for a module
    #[arg(long, conflicts_with_all = ["count_only", "node"])]
    sampled: bool,
    /// Time every call, which makes small functions look costly
    #[arg(long, conflicts_with_all = ["count_only", "sampled"])]
    timed: bool,
    /// Count the instructions that run, which are the same on every run and machine
    #[arg(long, conflicts_with_all = ["only", "count_only", "sampled", "timed", "spans"])]
    instructions: bool,
    /// With --instructions, give the program a clock that advances by 1ms at each reading
    #[arg(long, requires = "instructions", conflicts_with = "node")]
    fixed_clock: bool,
    /// Record the spans that the program marks itself, instead of its functions
    #[arg(long, conflicts_with_all = ["only", "count_only", "sampled", "node"])]
    spans: bool,
    #[command(flatten)]
    output: StreamOutput,
}

/// The functions to record, if there are any. A pattern may match a name as it is, or demangled.
fn choose(guest: &Guest, only: Option<&Pattern>) -> Option<IdMap<FuncIndex, ()>> {
    let demangler = Demangler::default();
    let is_wanted = |&function: &FuncIndex| {
        let name = guest.label(function);
        only.is_none_or(|only| {
            only.is_match(&name) || demangler.name(&name).is_some_and(|name| only.is_match(&name))
        })
    };
    let mut chosen: Option<IdMap<FuncIndex, ()>> = None;
    for function in guest.defined().filter(is_wanted) {
        chosen.get_or_insert_default().insert(function, ());
    }
    chosen
}

/// The error for a pattern that matches nothing in `modules`.
fn nothing_chosen(only: Option<&Pattern>, modules: &[Guest]) -> Error {
    let Some(only) = only else { return Error::new("it has no functions") };
    let largest = modules.iter().max_by_key(|guest| guest.bytes.len());
    let remedy = match largest.filter(|guest| guest.is_stripped()) {
        Some(guest) => guest.language().how_to_keep_names(),
        None => "`wasm-calls --count-only` lists those that run; one may have been inlined",
    };
    Error::new(format!("no function matches '{only}'")).remedy(remedy)
}

fn record_module(
    args: &Args,
    measure: Measure,
    executable: &Executable,
    import: &mut Import,
) -> Result<Outcome> {
    let guest = &executable.modules[0];
    let in_module = |error: Error| error.in_file(guest.path.display());
    let invalid = |error| in_module(Guest::invalid(error));
    let chosen = choose(guest, args.only.as_ref());
    let chosen =
        chosen.ok_or_else(|| in_module(nothing_chosen(args.only.as_ref(), executable.modules)))?;
    let (rewritten, mode, originals) = match measure {
        Measure::Spans => (Vec::new(), Mode::Spans, None),
        Measure::Counts | Measure::CountsAndSamples | Measure::Instructions => {
            let counting =
                counting::instrument(guest, &chosen, measure.counted()).map_err(invalid)?;
            (
                vec![Some(counting.bytes)],
                Mode::Counts(counting.layout),
                (measure == Measure::CountsAndSamples).then_some(counting.originals),
            )
        }
        Measure::Times | Measure::Durations => {
            (vec![Some(timing::instrument(guest, &chosen).map_err(invalid)?)], Mode::Times, None)
        }
    };
    let method = sampling::Method::default();
    let config = if originals.is_some() { method.engine_config() } else { engine_config() };
    let compiled = Compiled::new(&args.wasm.program(), &config, executable, &rewritten)?;
    let symbols = Symbols::new(guest);
    let mut samples = originals.map(|originals| Samples::new(&compiled, originals));
    let recorder = Recorder::new(mode, measure.new_tree(), samples.as_ref().map(|it| it.ring));
    let ending = match &mut samples {
        None => compiled.run(recorder.clone(), None, |_| Ok(()))?,
        Some(samples) => {
            let sampler = method.prepare(&compiled, samples.ring, SAMPLING_INTERVAL)?;
            compiled.run((recorder.clone(), sampler), None, |_| {
                samples.drain();
                Ok(())
            })?
        }
    };
    let mut recording = recorder.stop();
    ending.close(&mut import.profile.header);
    if measure != Measure::Spans {
        guest.mark_cut_stacks(&mut import.profile.header);
    }
    samples.into_iter().for_each(|samples| samples.add_to(&mut recording.tree));

    if recording.unmatched_ends > 0 {
        warn(format!(
            "span_end was called {} with no span open",
            plural(recording.unmatched_ends, "time")
        ));
    }
    if measure == Measure::Spans && recording.tree.nodes.iter().all(|node| node.calls == 0) {
        warn("the program marked no span; wasm-calls(1) says how it can");
    }
    let mut locations = IdMap::<FuncIndex, LocationId>::default();
    report::write(&recording.tree, measure, import, |profile, tree::Key(index)| {
        let function = FuncIndex::from_index(index as usize);
        match measure {
            Measure::Spans => {
                profile.frame(&recording.names.text(SpanName::from_index(index as usize)), "", 0)
            }
            _ => locations.memo(function, || symbols.location(profile, function, None)),
        }
    })?;
    Ok(ending.outcome)
}

/// Records a component, or else a script under Node.
fn record_events(
    args: &Args,
    measure: Measure,
    component: Option<&Executable>,
    import: &mut Import,
) -> Result<Outcome> {
    if matches!(measure, Measure::Spans | Measure::CountsAndSamples) {
        let error = Error::new("--spans and --sampled need a module, and this is a component");
        return Err(error
            .in_file(args.wasm.program().module.display())
            .remedy("use --count-only, and wasm-sample"));
    }
    let (flags, only) = (&args.wasm.program(), args.only.as_ref());
    let settings = Settings {
        clock: if matches!(measure, Measure::Counts | Measure::Instructions) {
            Clock::Unread
        } else {
            Clock::Read
        },
        interval: None,
    };
    let mut listener = CallListener::new(&mut import.profile, only, measure);
    let check = |listener: &CallListener<'_>| match listener.has_chosen_any {
        true => Ok(()),
        false => Err(nothing_chosen(only, component.map_or(&[], |it| it.modules))),
    };
    let recorded = match component {
        Some(component) => {
            events::record_component(flags, component, settings, &mut listener, check)?
        }
        None => events::record_under_node(flags, settings, &mut listener, check)?,
    };
    let tree = listener.finish();
    recorded.close(&mut import.profile.header);
    report::write(&tree, measure, import, |_, tree::Key(index)| {
        LocationId::from_index(index as usize)
    })?;
    Ok(recorded.ending.outcome)
}

fn run(args: Args) -> Result<Outcome> {
    let mut import = Import::new(args.output.start_recording()?);
    let executable =
        (!args.engine.node).then(|| Executable::load(&args.wasm.program())).transpose()?;
    let can_sample = matches!(executable, Some(Executable { form: Form::Module, .. }));
    let measure = match args {
        Args { spans: true, .. } => Measure::Spans,
        Args { instructions: true, .. } => Measure::Instructions,
        Args { sampled: true, .. } => Measure::CountsAndSamples,
        Args { count_only: true, .. } => Measure::Counts,
        Args { only: Some(_), .. } => Measure::Durations,
        Args { timed: true, .. } => Measure::Times,
        _ if can_sample => Measure::CountsAndSamples,
        _ => Measure::Counts,
    };
    import.begin(measure.header())?;
    if args.instructions {
        inputs::fix(if args.fixed_clock { Fixed::RandomAndClock } else { Fixed::Random });
    }
    let outcome = match &executable {
        Some(module @ Executable { form: Form::Module, .. }) => {
            record_module(&args, measure, module, &mut import)?
        }
        component => record_events(&args, measure, component.as_ref(), &mut import)?,
    };
    if args.instructions && !args.fixed_clock && inputs::clock_readings() > 0 {
        note("the program has read the clock, so its counts may vary; --fixed-clock fixes that");
    }
    import.finish().map(|()| outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-calls.1"), run)
}
