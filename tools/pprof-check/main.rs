//! `pprof-check`: a gate for Makefiles.

mod bounds;
mod budget;
mod findings;
mod fitness;
mod latency;
mod render;

use std::process::ExitCode;

use clap::{ArgGroup, Parser};
use profpipe_cli::{self as cli, Layout, Report, Summary, VerdictFlags};
use profpipe_io::{Result, Status, despite_closed_pipe};
use profpipe_query::growth::Growth;
use profpipe_stream::{Side, measures_time};

use budget::{FunctionBudget, Limit};
use findings::Findings;
use latency::{Latencies, LatencyBudget};

/// Exit with 0 only if a profile keeps its budgets, and list what breaks them.
#[derive(Parser)]
#[command(
    name = "pprof-check",
    group(ArgGroup::new("budget").required(true).multiple(true)),
    after_help = "Example:\n  native-alloc --retained -- ./t | pprof-check --sample-type inuse_space --max-total 4kB"
)]
struct Args {
    #[command(flatten)]
    report: Report,
    /// The most that the total may be, such as 50MB, 2s or 1000
    #[arg(long, value_name = "AMOUNT", group = "budget")]
    max_total: Option<Limit>,
    /// The most that the functions which match may cost with their callees: an amount, or 10%
    #[arg(long, value_name = "REGEX=LIMIT", group = "budget")]
    max: Vec<FunctionBudget>,
    /// The most that the median of each span which matches may be
    #[arg(long, value_name = "REGEX=TIME", group = "budget")]
    max_p50: Vec<LatencyBudget>,
    /// The same for the 95th percentile
    #[arg(long, value_name = "REGEX=TIME", group = "budget")]
    max_p95: Vec<LatencyBudget>,
    /// The same for the 99th percentile
    #[arg(long, value_name = "REGEX=TIME", group = "budget")]
    max_p99: Vec<LatencyBudget>,
    /// In a diff, the most that the total and any function of weight may grow
    #[arg(long, value_name = "PERCENT", value_parser = profpipe_stream::parse::increase, group = "budget")]
    max_increase: Option<f64>,
    /// A function has weight when its own cost is this much of either side
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = profpipe_stream::parse::percentage)]
    min_percent: f64,
    #[command(flatten)]
    verdict: VerdictFlags,
    /// Check a profile that is incomplete or whose program failed, or a diff with an empty run
    #[arg(long)]
    allow_failed: bool,
    /// Write JSON, with raw numbers
    #[arg(long, conflicts_with = "markdown")]
    json: bool,
    /// Write a Markdown table, for a pull request
    #[arg(long)]
    markdown: bool,
}

fn run(args: Args) -> Result<Status> {
    let reading = args.report.open()?;
    let column = reading.column;
    let (mut sums, mut samples) = (Growth::new(column), [0; 2]);
    let percentiles = [(50, &args.max_p50), (95, &args.max_p95), (99, &args.max_p99)];
    let has_percentiles = percentiles.iter().any(|(_, budgets)| !budgets.is_empty());
    let is_time = !has_percentiles && measures_time(&reading.header().sample_types[column]);
    let latencies = has_percentiles.then(|| Latencies::new(reading.header())).transpose();
    let mut latencies = latencies.map_err(|error| reading.profiles.blame(error))?;
    let (profile, page) = reading.samples(|profile, sample| {
        latencies.iter_mut().for_each(|it| it.add(profile, sample));
        // No leak is a result, but no time is none.
        let counts = !is_time || sample.values[column] != 0;
        samples[usize::from(sample.side() == Side::New)] += u64::from(counts);
        sums.add(profile, sample).map(drop)
    })?;
    let header = &profile.header;
    sums.sums.close(header);
    if !args.allow_failed {
        fitness::check_whole(header, &page.marks)?;
    }
    fitness::check_not_empty(header, samples)?;
    if !args.report.names_column() {
        fitness::check_column(header, column)?;
    }

    let summary = Summary::new(header, column, sums.sums.totals.total);
    let mut findings = Findings::new(&summary, &sums, header);
    args.max_total.iter().try_for_each(|limit| findings.check_total(limit))?;
    args.max.iter().try_for_each(|budget| findings.check_functions(budget))?;
    for (latencies, (percent, budgets)) in
        latencies.iter().flat_map(|it| percentiles.map(|each| (it, each)))
    {
        budgets.iter().try_for_each(|budget| findings.check_latency(latencies, budget, percent))?;
    }
    args.max_increase
        .into_iter()
        .try_for_each(|limit| findings.check_increase(limit, args.min_percent))?;
    let status = args.verdict.status(findings.conclude());
    findings.passed = status == Status::Success;
    let layout = if args.markdown { Layout::Markdown } else { Layout::Text(page.screen()) };
    despite_closed_pipe(if args.json {
        page.json(&findings)
    } else {
        render::write(page, &findings, layout)
    })?;
    Ok(status)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-check.1"), run)
}
