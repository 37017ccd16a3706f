//! `pprof-check`: a gate for Makefiles.

mod budget;
mod findings;
mod render;
mod sums;

use std::process::ExitCode;

use clap::{ArgGroup, Parser};
use profpipe_cli::{self as cli, Layout, Report, Summary};
use profpipe_io::{Error, Result, Status, despite_closed_pipe, warn};
use profpipe_stats::Gate;
use profpipe_stream::Runs;

use budget::{FunctionBudget, Limit};
use findings::Findings;
use sums::BudgetSums;

/// Exit with 1 if a profile breaks a budget, and list what does.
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
    /// In a diff, the most that the total and any function of weight may grow
    #[arg(long, value_name = "PERCENT", value_parser = profpipe_stream::parse::increase, group = "budget")]
    max_increase: Option<f64>,
    /// A function has weight when its own cost is this much of either side
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = profpipe_stream::parse::percentage)]
    min_percent: f64,
    /// Exit with 1 also if the verdict is inconclusive
    #[arg(long)]
    strict: bool,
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
    let mut sums = BudgetSums::new(column, args.max.iter().map(|budget| budget.pattern.clone()));
    let (profile, page) = reading.samples(|profile, sample| sums.add(profile, sample))?;
    let summary = Summary::new(&profile.header, column, sums.runs.totals.total);
    if let Some(failure) = page.marks.failure.as_ref().filter(|_| !args.allow_failed) {
        return Err(Error::new(format!(
            "the recorded program {failure}, so its profile proves nothing"
        ))
        .remedy("--allow-failed checks it all the same"));
    }
    if let Some(reason) = profile.header.incomplete_reasons().next().filter(|_| !args.allow_failed)
    {
        return Err(Error::new(format!(
            "the profile is incomplete, so it proves nothing: {reason}"
        ))
        .remedy("--allow-failed checks it all the same"));
    }
    if !args.allow_failed
        && profile.header.comments.iter().any(|comment| comment == Runs::EMPTY_RUN)
    {
        return Err(Error::new("a run of the diff was empty, which could hide any increase")
            .remedy("record it again, filter after pprof-diff, or use --allow-failed"));
    }
    sums.close(&profile.header)?;
    // Stacks that say that they are cut are held against each budget instead.
    if !args.max.is_empty() && !page.marks.stacks.is_empty() && !sums.has_markers {
        warn("many stacks lack their outer callers, so --max may count too little");
    }

    let mut findings = Findings::new(&summary, &sums, profile.header.diff);
    args.max_total.iter().try_for_each(|limit| findings.check_total(limit))?;
    args.max
        .iter()
        .enumerate()
        .try_for_each(|(index, budget)| findings.check_functions(index, budget))?;
    args.max_increase
        .into_iter()
        .try_for_each(|limit| findings.check_increase(limit, args.min_percent))?;
    findings.conclude(if args.strict { Gate::Inconclusive } else { Gate::Fail });
    let layout = if args.markdown { Layout::Markdown } else { Layout::Text(page.screen()) };
    despite_closed_pipe(if args.json {
        page.json(&findings)
    } else {
        render::write(page, &findings, layout)
    })?;
    Ok(if findings.passed { Status::Success } else { Status::No })
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-check.1"), run)
}
