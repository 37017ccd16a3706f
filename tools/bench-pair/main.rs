//! `bench-pair`: is the new command faster than the base?

mod cases;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use profpipe_bench::{Judgement, Results, RunStatus, Session};
use profpipe_cli::{self as cli, BenchFlags, Layout, OutputPath};
use profpipe_io::{Error, Output, Result, Status, despite_closed_pipe};

use cases::Cases;

/// Time two commands in turn, and say whether one is faster.
#[derive(Parser)]
#[command(
    name = "bench-pair",
    after_help = "Example:\n  bench-pair --base './old data.json' --new './new data.json' --max-increase 5%"
)]
struct Args {
    #[command(flatten)]
    cases: Cases,
    /// The time to compare [default: wall]
    #[arg(long, value_enum)]
    metric: Option<MetricFlag>,
    #[command(flatten)]
    bench: BenchFlags,
    /// Run nothing, and report on the results that --json saved in FILE
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, conflicts_with_all = ["base", "new", "command", "sweep"])]
    load: Option<PathBuf>,
    /// Write JSON, with every sample
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
    /// Write a Markdown table
    #[arg(long)]
    markdown: bool,
    #[command(flatten)]
    output: OutputPath,
}

/// The values of `--metric`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum MetricFlag {
    /// From start to end
    Wall,
    /// User and system time, which is steadier on a busy machine, and leaves out waiting
    Cpu,
}

fn run(args: Args) -> Result<Status> {
    let metric = args.metric.map(|flag| match flag {
        MetricFlag::Wall => profpipe_bench::Metric::Wall,
        MetricFlag::Cpu => profpipe_bench::Metric::Cpu,
    });
    let mut out = if args.json && args.load.is_some() {
        let is_json = |head: &[u8]| head.trim_ascii_start().starts_with(b"{");
        Output::open_rewriting(args.output.path.as_deref(), is_json)?
    } else {
        args.output.open()?
    };
    let layout = if args.markdown { Layout::Markdown } else { Layout::Text(out.screen()) };
    let write = move |judgement: &Judgement<'_>| {
        if judgement.has_nothing_to_show() && out.replaces_file() {
            return Ok(());
        }
        if args.json {
            cli::write_json(&mut out, judgement)
        } else {
            table::write(&mut out, judgement, layout)
        }?;
        out.finish()
    };
    if let Some(path) = args.load {
        let (results, versions) = Results::load(&path, metric)?;
        let judgement =
            Judgement::new(&results, args.bench.method(metric.unwrap_or_default()).limits)
                .with_versions(versions);
        despite_closed_pipe(write(&judgement))?;
        if results.status == RunStatus::Failed {
            return Err(Error::new(format!(
                "that run failed: {}",
                results.error.as_deref().unwrap_or_default()
            ))
            .in_file(path.display()));
        }
        return Ok(args.bench.verdict.status(judgement.conclude()?));
    }
    let cases = args.cases.resolve()?;
    let mut session = Session::start(args.bench.method(metric.unwrap_or_default()))?;
    let ended =
        cases.iter().try_for_each(|(case, versions)| session.measure(case, versions).map(drop));
    Ok(args.bench.verdict.status(session.close(ended, write)?))
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/bench-pair.1"), run)
}
