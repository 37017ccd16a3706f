//! `moarvm-stats`: what a Raku profile says of the optimizer, the collector and the heap.

mod answers;
mod memory;
mod render;
mod routines;
mod totals;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, OutputPath};
use profpipe_io::{Output, Result, warn};
use profpipe_moarvm::{Routine, Run, Tables};
use profpipe_stream::Pattern;
use serde::Serialize;

use answers::List;
use memory::{Collections, Deallocations, TypeFigures};
use routines::{RoutineFigures, Sort};
use totals::Totals;

/// Show what the profile of a Raku program says: routines, the optimizer, allocations and collections.
#[derive(Parser)]
#[command(
    name = "moarvm-stats",
    after_help = "Example:\n  moarvm-record app.raku | moarvm-stats --user"
)]
struct Args {
    /// The profile or database, gzipped or not; none, or -, is standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    profile: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Order routines by this
    #[arg(long, value_name = "WHAT", value_enum, default_value_t = Sort::Exclusive)]
    sort: Sort,
    #[command(flatten)]
    limits: Limits,
    /// Print only the files or the names of the selected routines
    #[arg(long, value_enum, value_name = "WHAT")]
    list: Option<List>,
    /// Print only what this SELECT finds in the tables
    #[arg(long, value_name = "SQL", conflicts_with_all = ["list", "user", "name", "file", "line"])]
    query: Option<String>,
    /// Also write the tables to FILE, as a SQLite database
    #[arg(long, value_name = "FILE", value_hint = cli::FILE_TO_WRITE)]
    db: Option<PathBuf>,
    /// Write JSON, with raw integers
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: OutputPath,
}

#[derive(clap::Args)]
struct Selection {
    /// Only the routines that are not Rakudo's own, and what they allocate
    #[arg(long)]
    user: bool,
    /// Only the routines whose names match
    #[arg(long, value_name = "REGEX")]
    name: Option<Pattern>,
    /// Only the routines whose files match
    #[arg(long, value_name = "REGEX")]
    file: Option<Pattern>,
    /// Only the routines that begin on line N
    #[arg(long, value_name = "N")]
    line: Option<i64>,
}

impl Selection {
    fn has(&self, routine: &Routine) -> bool {
        let matches = |pattern: &Option<Pattern>, text: &str| {
            pattern.as_ref().is_none_or(|pattern| pattern.is_match(text))
        };
        (!self.user || routine.is_users())
            && matches(&self.name, &routine.label())
            && matches(&self.file, &routine.file)
            && self.line.is_none_or(|line| line == routine.line)
    }
}

#[derive(clap::Args)]
struct Limits {
    /// Show N rows in each table; 0 is all
    #[arg(short = 'n', long, value_name = "N")]
    rows: Option<usize>,
    /// Show N routines [default: 10]
    #[arg(long, value_name = "N")]
    routines: Option<usize>,
    /// Show N allocated types [default: 5]
    #[arg(long, value_name = "N")]
    types: Option<usize>,
    /// Show N allocating routines for a type, and N callers for a routine [default: 3]
    #[arg(long, value_name = "N")]
    sites: Option<usize>,
    /// Show the N slowest collections [default: 5]
    #[arg(long, value_name = "N")]
    collections: Option<usize>,
    /// Show N deallocated types [default: 3]
    #[arg(long, value_name = "N")]
    deallocations: Option<usize>,
}

impl Limits {
    fn of(&self, own: Option<usize>, default: usize) -> usize {
        cli::row_limit(own.or(self.rows).unwrap_or(default))
    }
}

#[derive(Serialize)]
struct Findings<'a> {
    #[serde(flatten)]
    totals: Totals,
    gc: Collections,
    deallocations: Deallocations<'a>,
    top_routines: Vec<RoutineFigures<'a>>,
    program_routines: Vec<RoutineFigures<'a>>,
    top_types: Vec<TypeFigures<'a>>,
}

fn findings<'a>(run: &'a Run, Args { selection, sort, limits, .. }: &Args) -> Findings<'a> {
    let sites = cli::row_limit(limits.sites.unwrap_or(3));
    let routines = routines::all(run, |routine| selection.has(routine), *sort, sites);
    Findings {
        totals: Totals::new(run),
        gc: Collections::new(run, limits.of(limits.collections, 5)),
        deallocations: Deallocations::new(run, limits.of(limits.deallocations, 3)),
        program_routines: routines
            .iter()
            .filter(|figures| figures.routine.is_users())
            .cloned()
            .collect(),
        top_routines: routines.into_iter().take(limits.of(limits.routines, 10)).collect(),
        top_types: memory::top_types(
            run,
            |routine| selection.has(routine),
            limits.of(limits.types, 5),
            sites,
        ),
    }
}

/// Writes the list or the report, and returns how many routines it is about.
fn write_selected(out: &mut Output, run: &Run, args: &Args) -> Result<usize> {
    if let Some(list) = args.list {
        let selected = || run.tables.routines.iter().filter(|routine| args.selection.has(routine));
        let texts = answers::list(selected(), list);
        if args.json {
            cli::write_json(out, &texts)?;
        } else {
            answers::write_list(out, &texts)?;
        }
        return Ok(selected().count());
    }
    let findings = findings(run, args);
    if args.json { cli::write_json(out, &findings) } else { render::write(out, &findings) }?;
    Ok(findings.top_routines.len())
}

fn run(args: Args) -> Result<()> {
    let mut out = args.output.open()?;
    let run = Tables::open(args.profile.as_deref())?;
    if let Some(path) = &args.db {
        let is_database = |head: &[u8]| head.starts_with(b"SQLite format 3\0");
        let mut database = profpipe_io::Output::open_rewriting(Some(path), is_database)?;
        run.tables.write_database(run.notes(), &mut database)?;
        database.finish()?;
    }
    match &args.query {
        Some(sql) if args.json => answers::write_json(&mut out, &run.tables.query(sql)?)?,
        Some(sql) => answers::write_table(&mut out, &run.tables.query(sql)?)?,
        None if write_selected(&mut out, &run, &args)? == 0 => {
            warn("no routine that ran is selected")
        }
        None => {}
    }
    if let Some(outcome) = run.notes().outcome.as_ref().filter(|outcome| outcome.failed()) {
        warn(format!("the recorded program {outcome}"));
    }
    run.gaps().into_iter().for_each(warn);
    out.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/moarvm-stats.1"), run)
}
