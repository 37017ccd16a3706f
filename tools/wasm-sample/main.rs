//! `wasm-sample`: where a WebAssembly program spends its CPU time.
//!
//! The program runs unchanged. `profpipe_wasm::sampling` takes its stacks on a timer's signal, and
//! the main thread names their addresses (`symbolize`).

mod spans;
mod symbolize;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, StreamOutput, TimelineFlag, WasmFlags};
use profpipe_io::cut_stacks::CutShare;
use profpipe_io::{Error, Result, note};
use profpipe_process::nanos;
use profpipe_stream::units::Scale;
use profpipe_stream::{Header, Outcome, Profile, Sample, ValueType};
use profpipe_wasm::sampling::{Method, Record, Ring};
use profpipe_wasm::{Compiled, Executable, mark_lost_spans, span_labels};

use spans::SpanTracker;
use symbolize::Symbolizer;

const SHORTEST_INTERVAL: Duration = Duration::from_micros(50);

/// The values of `--method`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum MethodFlag {
    /// By a timer's signal, at any instruction; it needs Linux
    Signal,
    /// At the next function or loop, through checks that are compiled in
    Epoch,
}

impl From<MethodFlag> for Method {
    fn from(flag: MethodFlag) -> Self {
        match flag {
            MethodFlag::Signal => Self::Signal,
            MethodFlag::Epoch => Self::Epoch,
        }
    }
}

/// Run a WebAssembly module or component, and sample where its CPU time goes.
#[derive(Parser)]
#[command(
    name = "wasm-sample",
    after_help = "Example:\n  wasm-sample app.wasm input.txt | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    wasm: WasmFlags,
    /// The time between samples, from 50us
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = profpipe_stream::parse::interval)]
    interval: Duration,
    /// The way of sampling [default: signal on Linux, and else epoch]
    #[arg(long, value_enum, conflicts_with = "no_profile")]
    method: Option<MethodFlag>,
    /// Only run it, and say how long that took
    #[arg(long, conflicts_with_all = ["path", "gzip", "no_gzip", "timeline"])]
    no_profile: bool,
    /// Write /tmp/perf-PID.map, so that perf can name the guest's functions
    #[arg(long)]
    perf_map: bool,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(args: Args) -> Result<Outcome> {
    let out = (!args.no_profile).then(|| args.output.start_recording()).transpose()?;
    if args.interval < SHORTEST_INTERVAL {
        return Err(Error::new("--interval must be at least 50us"));
    }
    let executable = Executable::load(&args.wasm.program())?;
    let method = args.method.map(Method::from).unwrap_or_default();
    let mut config =
        if args.no_profile { profpipe_wasm::engine_config() } else { method.engine_config() };
    if args.perf_map {
        config.profiler(wasmtime::ProfilingStrategy::PerfMap);
    }
    let compiled = Compiled::new(&args.wasm.program(), &config, &executable, &[])?;
    let Some(mut out) = out else {
        let ending = compiled.run((), None, |_| Ok(()))?;
        note(format!("it ran for {}", Scale::auto("ns").format(nanos(ending.elapsed))));
        return Ok(ending.outcome);
    };

    let mut profile = Profile::new(Header {
        period_type: Some(ValueType::cpu()),
        period: nanos(args.interval),
        ..Header::new([ValueType::samples(), ValueType::cpu()])
    });
    let ring = Ring::new();
    let mut symbolizer = Symbolizer::new(&executable, &compiled);
    let mut sample = Sample::default();
    let mut frames = Vec::new();
    let mut cut = CutShare::default();
    let mut drain = |_: Duration| {
        while let Some(Record { cpu_nanos, time, spans }) = ring.pop(&mut frames) {
            sample.clear();
            sample.values.extend([1, cpu_nanos.into()]);
            sample.labels.extend(span_labels(&mut profile, spans));
            sample.labels.extend(args.timeline.get().map(|it| it.label(time.cast_signed())));
            symbolizer.append_stack(&mut profile, &frames, &mut sample.stack);
            cut.add(&profile, &sample.stack, cpu_nanos.into());
            out.sample(&profile, &sample)?;
        }
        out.idle()
    };
    let sampler = method.prepare(&compiled, ring, args.interval)?;
    let ending = compiled.run((sampler, SpanTracker(ring)), None, &mut drain)?;
    ring.close();
    drain(ending.elapsed)?;
    cut.tell(&mut profile.header, "that are too deep to be walked to their end");
    executable.modules.iter().for_each(|guest| guest.mark_cut_stacks(&mut profile.header));
    mark_lost_spans(&mut profile.header);
    ending.close(&mut profile.header);
    out.finish(&profile).map(|()| ending.outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-sample.1"), run)
}
