//! `wasm-sample`: where a WebAssembly program spends its CPU time.
//!
//! The module runs unchanged. A timer's signal interrupts the guest's thread (`sampler`, which
//! explains the whole with an example). The handler walks the stack (`unwind`) into a ring buffer
//! (`ring`), and the main thread names the addresses (`symbolize`).

mod ring;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sampler;
mod spans;
mod symbolize;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod unwind;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_analysis::units::Scale;
use profpipe_cli::{self as cli, StreamOutput, TimelineFlag};
use profpipe_io::{Error, Result, note};
use profpipe_process::nanos;
use profpipe_stream::{Header, IdMap, Label, Outcome, Profile, Sample, ValueType, keys};
use profpipe_wasm::{Guest, HostFlags, Runner, SpanNames, engine_config};

use ring::{Record, Ring};
use spans::WithSpans;
use symbolize::Symbolizer;

const SHORTEST_INTERVAL: Duration = Duration::from_micros(50);

/// Run a WebAssembly module, and sample where its CPU time goes.
#[derive(Parser)]
#[command(
    name = "wasm-sample",
    after_help = "Example:\n  wasm-sample app.wasm -- input.txt | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    host: HostFlags,
    /// The time between samples, from 50us
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = cli::interval)]
    interval: Duration,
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

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
mod sampler {
    pub fn prepare(
        _: &wasmtime::Module,
        _: &'static crate::Ring,
        _: std::time::Duration,
    ) -> profpipe_io::Result<()> {
        Err(profpipe_io::Error::new("sampling needs Linux on x86-64")
            .remedy("--no-profile works anywhere"))
    }
}

fn run(args: Args) -> Result<Outcome> {
    let out = (!args.no_profile).then(|| args.output.start_recording()).transpose()?;
    if args.interval < SHORTEST_INTERVAL {
        return Err(Error::new("--interval must be at least 50us"));
    }
    let guest = Guest::load(&args.host.module)?;
    let mut config = engine_config();
    if args.perf_map {
        config.profiler(wasmtime::ProfilingStrategy::PerfMap);
    }
    let runner = Runner::compile(&args.host, &config, &guest.bytes)?;
    let Some(mut out) = out else {
        let (outcome, stopwatch) = runner.run((), None, |_| Ok(()))?;
        note(format!("it ran for {}", Scale::auto("ns").format(nanos(stopwatch.elapsed()))));
        return Ok(outcome);
    };

    let mut profile = Profile::new(Header {
        period_type: Some(ValueType::cpu()),
        period: nanos(args.interval),
        ..Header::new([ValueType::samples(), ValueType::cpu()])
    });
    let ring = Ring::new();
    let mut symbolizer = Symbolizer::new(&guest, &runner.module);
    let names = SpanNames::default();
    let mut span_labels = IdMap::default();
    let mut sample = Sample::default();
    let mut frames = Vec::new();
    let mut drain = |_: Duration| {
        while let Some(Record { cpu_nanos, time, span }) = ring.pop(&mut frames) {
            sample.clear();
            sample.values.extend([1, cpu_nanos.into()]);
            if let Some(span) = span {
                let new_label = || Label::text(keys::SPAN, profile.string(&names.text(span)));
                sample.labels.push(span_labels.memo(span, new_label));
            }
            sample.labels.extend(args.timeline.get().map(|it| it.label(time.cast_signed())));
            symbolizer.append_stack(&mut profile, &frames, &mut sample.stack);
            out.sample(&profile, &sample)?;
        }
        out.idle()
    };
    let sampler = sampler::prepare(&runner.module, ring, args.interval)?;
    let (outcome, stopwatch) =
        runner.run(WithSpans { sampler, ring, names: names.clone() }, None, &mut drain)?;
    ring.close();
    drain(stopwatch.elapsed())?;
    stopwatch.close(&mut profile.header, outcome.clone());
    out.finish(&profile).map(|()| outcome)
}

fn main() -> ExitCode {
    cli::recorder_main(include_str!("../../man/wasm-sample.md"), run)
}
