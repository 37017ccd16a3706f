//! `pprof-compare`: any number of profiles side by side, and how their costs grow.

mod columns;
mod growth;
mod render;
mod rows;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, OutputPath, Rendering, StyleFlags, VerdictFlags};
use profpipe_io::{Result, Status, despite_closed_pipe, warn};
use profpipe_stats::Measure;
use profpipe_totals::Granularity;

use columns::Order;
use growth::Limit;
use render::Values;

const ROWS_FOR_PEOPLE: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Flat,
    Cum,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Function,
    File,
    Mapping,
}

/// Show profiles side by side, or how each function's cost grows with the input.
#[derive(Parser)]
#[command(
    name = "pprof-compare",
    after_help = "Example:\n  pprof-compare wasm=a.pb.gz js=b.pb.gz native=c.pb.gz"
)]
struct Args {
    /// A profile and the name of its column; a repeated name is another run, and - is standard input
    #[arg(value_name = "[NAME=]FILE", required = true, value_hint = ValueHint::FilePath)]
    profiles: Vec<OsString>,
    /// The column to use, such as cpu or alloc_space [default: the first profile's own]
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
    /// Show N rows; 0 is all [default: 20, or all with --json, --tsv and --csv]
    #[arg(short = 'n', long = "rows", value_name = "N")]
    rows: Option<usize>,
    /// Show a function's own value, or that with its callees'
    #[arg(long, value_name = "WHAT", value_enum, default_value = "flat")]
    sort: Sort,
    /// What a row is
    #[arg(long, value_enum, value_name = "WHAT", default_value = "function")]
    by: By,
    /// Show each value as a share of its column's total
    #[arg(long)]
    shares: bool,
    /// Take the names for input sizes, and give each row the exponent of its growth
    #[arg(long)]
    growth: bool,
    /// Fail if a cost grows with an exponent above N; it implies --growth
    #[arg(long, value_name = "N", value_parser = growth::parse_limit)]
    max_exponent: Option<f64>,
    /// Check a profile that is incomplete or empty, or whose program failed
    #[arg(long, requires = "max_exponent")]
    allow_failed: bool,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    table: StyleFlags,
    #[command(flatten)]
    output: OutputPath,
}

fn run(args: Args) -> Result<Status> {
    let mut out = args.output.open()?;
    let order =
        if args.growth || args.max_exponent.is_some() { Order::BySize } else { Order::AsGiven };
    let mut profiles = columns::read(&args.profiles, args.sample_type.as_deref(), order)?;
    if args.max_exponent.is_some() && !args.allow_failed {
        profiles.check_whole()?;
    }
    let granularity = match args.by {
        By::Function => Granularity::Function,
        By::File => Granularity::File,
        By::Mapping => Granularity::Mapping,
    };
    let measure = if let Sort::Flat = args.sort { Measure::Flat } else { Measure::Cum };
    let mut table = rows::count(&mut profiles, granularity, measure)?;
    let values = if args.shares { Values::Shares } else { Values::Amounts };
    let verdict = match order {
        Order::BySize => growth::estimate(&mut table, &profiles, args.max_exponent.map(Limit))?,
        Order::AsGiven => {
            table.sort(values);
            None
        }
    };
    let is_for_scripts = args.table.is_for_scripts();
    let rows =
        cli::row_limit(args.rows.unwrap_or(if is_for_scripts { 0 } else { ROWS_FOR_PEOPLE }));
    let report = render::Report {
        profiles: &profiles,
        table: &table,
        verdict: verdict.as_ref(),
        values,
        rows,
    };
    let written = match args.table.rendering(out.screen()) {
        Rendering::Json => report.write_json(&mut out),
        Rendering::Table(layout) => report.write(&mut out, layout),
    };
    despite_closed_pipe(written.map_err(Into::into).and_then(|()| out.finish()))?;
    if is_for_scripts {
        profiles
            .mark_lines()
            .chain(verdict.iter().flat_map(|it| it.reasons.clone()))
            .for_each(warn);
    }
    Ok(verdict.map_or(Status::Success, |it| args.verdict.status(it.gate)))
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-compare.1"), run)
}
