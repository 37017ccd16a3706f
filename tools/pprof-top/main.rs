//! `pprof-top`: the functions that cost the most.

mod json;
mod live;
mod over_time;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use profpipe_classify::{Kinds, MemoryClassifier};
use profpipe_cli::ranking::{heading, table};
use profpipe_cli::{self as cli, Layout, Rendering, Report, StyleFlags, Summary, hint_mangled};
use profpipe_io::{Error, Result, note};
use profpipe_query::ranking::{Counter, Grouping, View};
use profpipe_stats::Measure;
use profpipe_stream::Pattern;
use profpipe_stream::{Mapping, Profile};
use profpipe_totals::Granularity;

const ROWS_FOR_PEOPLE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Sort {
    Flat,
    Cum,
}

/// What a row is.
#[derive(Clone)]
enum By {
    Ranking(Grouping),
    Time,
}

impl std::str::FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "time" => Ok(Self::Time),
            _ => text.parse().map(Self::Ranking).map_err(
                |_| "use function, definition, line, file, mapping, address, time or label:KEY",
            ),
        }
    }
}

/// List the functions that cost the most.
#[derive(Parser)]
#[command(
    name = "pprof-top",
    after_help = "Example:\n  perf-import perf.data | demangle | pprof-top -n 10 --sort cum"
)]
struct Args {
    #[command(flatten)]
    report: Report,
    /// Show N rows; 0 is all [default: 20, or all with --json, --tsv, --csv and --by time]
    #[arg(short = 'n', long = "rows", value_name = "N")]
    rows: Option<usize>,
    /// Order by a function's own value, or by that with its callees'
    #[arg(long, value_name = "WHAT", value_enum, default_value_t = Sort::Flat)]
    sort: Sort,
    /// What a row is: function, definition, line, file, mapping, address, time or label:KEY [default: a function, with its place if another has its name]
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    /// Count the functions that match as memory management, instead of the known allocators
    #[arg(long, value_name = "REGEX")]
    mem_pattern: Option<Pattern>,
    /// Rank the functions by the time in memory management that they cause
    #[arg(long)]
    mem_callers: bool,
    /// Redraw as a running pipeline feeds it
    #[arg(long, conflicts_with = "path")]
    live: bool,
    #[command(flatten)]
    table: StyleFlags,
}

/// Suggests pprof-symbolize if the file of `object` is here and no tool has looked at it, as with
/// perf's text. One that has, has also split its code into functions.
fn hint_symbolize(profile: &Profile, object: &str) {
    let is_unread = |mapping: Mapping| {
        let path = Path::new(&profile[mapping.file]);
        path.ends_with(object) && profile[mapping.build_id].is_empty() && path.is_file()
    };
    if profile.mappings().any(|id| is_unread(profile[id])) {
        note(format!(
            "[{object}] is all the code of that file that has no name; `pprof-symbolize` before this gives each of its functions a row"
        ));
    }
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let column = reading.column;
    let rendering = args.table.rendering(reading.screen());
    let grouping = match args.by.unwrap_or(By::Ranking(Grouping::Frames(Granularity::Function))) {
        By::Ranking(grouping) => grouping,
        By::Time if args.live || args.mem_callers => {
            return Err(Error::new("--by time goes with neither --live nor --mem-callers"));
        }
        By::Time => {
            let rows = cli::row_limit(args.rows.unwrap_or(0));
            return over_time::report(reading, rows, rendering);
        }
    };
    let rows = args.rows.unwrap_or(if args.table.is_for_scripts() { 0 } else { ROWS_FOR_PEOPLE });
    let sort = if args.sort == Sort::Flat { Measure::Flat } else { Measure::Cum };
    let view = View { sort, rows: cli::row_limit(rows) };
    let memory = || {
        args.mem_pattern.clone().map_or_else(MemoryClassifier::built_in, MemoryClassifier::matching)
    };
    let new_counter = || {
        let counter = Counter::new(grouping.clone(), memory(), reading.header(), column);
        if !args.mem_callers {
            return Ok(counter);
        }
        counter.of_memory_callers(Kinds::new(memory())).ok_or_else(|| {
            Error::new("--mem-callers needs a column of time, and rows of frames")
                .remedy("in a profile of allocations, the rows are those callers already")
        })
    };
    let mut counter = new_counter()?;

    let (profile, page) = if args.live {
        let live_counter = new_counter()?;
        reading.follow(|profiles, out| {
            live::follow(profiles, column, &mut counter, live_counter, view, rendering, out)
        })?
    } else {
        reading.samples(|profile, sample| counter.add(profile, sample))?
    };
    let is_review =
        matches!(rendering, Rendering::Table(Layout::Markdown)) && profile.header.diff.is_some();
    let mut ranking = counter.rank(
        &profile.header,
        View { rows: if is_review { usize::MAX } else { view.rows }, ..view },
    );
    if is_review {
        ranking.keep_changes(view.rows);
    }
    let summary = Summary::new(&profile.header, column, ranking.total);
    match rendering {
        Rendering::Json => page.json(&json::Json::new(&summary, &ranking))?,
        Rendering::Table(layout) => {
            page.text(layout, heading(&summary, &ranking, layout), |out| {
                if is_review && ranking.rows.is_empty() {
                    return writeln!(out, "No row has changed.");
                }
                table(&summary, &ranking, layout).write(out, layout)
            })?
        }
    }
    counter.warn_of_missing_label(&profile);
    counter.large_unnamed_object().into_iter().for_each(|it| hint_symbolize(&profile, it));
    hint_mangled(ranking.rows.iter().map(|row| row.name.as_str()));
    // The process is about to end, and to free these takes a fortieth of its time.
    std::mem::forget((profile, counter));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-top.1"), run)
}
