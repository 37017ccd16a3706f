//! `heapsnap-stats`: what fills a V8 heap, who holds it, and what changed.

mod changes;
mod leaks;
mod overview;
mod render;
mod retainers;
mod selection;
mod shapes;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, OutputPath};
use profpipe_heapsnap::{Classes, Detached, Retention, Snapshot, wasm_type_names};
use profpipe_io::{Error, Result};
use serde::Serialize;

use changes::{Census, Changes};
use leaks::LikelyLeak;
use overview::Overview;
use retainers::{Retainers, Search};

/// Show what fills a V8 heap snapshot, who holds it, and what has changed.
#[derive(Parser)]
#[command(
    name = "heapsnap-stats",
    after_help = "Example:\n  heapsnap-stats --base before.heapsnapshot after.heapsnapshot"
)]
struct Args {
    /// The snapshot, gzipped or not; none, or -, is standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// Show N rows in each table; 0 is all
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    rows: usize,
    /// Name $typeN types from MODULE, a build of the same module that has its names
    #[arg(long, value_name = "MODULE", value_hint = clap::ValueHint::FilePath)]
    wasm: Option<std::path::PathBuf>,
    /// Show the shortest paths from the root that keep alive the objects of CLASS, the functions of that name, or the object @ID
    #[arg(long, value_name = "CLASS")]
    retainers: Option<String>,
    /// Limit --retainers to the objects that were added since --base
    #[arg(long, requires_all = ["retainers", "base"])]
    new: bool,
    /// Show the objects that were added and removed since the snapshot BEFORE, and the likely leak
    #[arg(long, value_name = "BEFORE", value_hint = ValueHint::FilePath)]
    base: Option<PathBuf>,
    /// Write JSON, with raw integers
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    output: OutputPath,
}

#[derive(Serialize)]
struct Findings<'a> {
    #[serde(flatten)]
    overview: Overview<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff_from_before: Option<Changes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retainers: Option<Retainers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    likely_leaks: Option<Vec<LikelyLeak>>,
}

fn run(args: Args) -> Result<()> {
    let (mut out, type_names) = (args.output.open()?, wasm_type_names(args.wasm.as_deref())?);
    let limit = cli::row_limit(args.rows);
    let census = |snapshot: &Snapshot| Census::new(snapshot, &Classes::new(snapshot, &type_names));
    let base = args.base.as_deref().map(|path| Snapshot::open(Some(path))).transpose()?;
    let before = base.as_ref().map(census);
    // A file can be read again in the rare case that its paths are needed, and a pipe cannot.
    let base = base.filter(|_| !args.base.as_deref().is_some_and(Path::is_file));
    let snapshot = Snapshot::open(args.file.as_deref())?;
    let (classes, (dominators, retention)) = std::thread::scope(|scope| {
        let classify = || Classes::new(&snapshot, &type_names);
        let worker = profpipe_io::thread::spawn_scoped(scope, classify);
        let retention = Retention::new(&snapshot);
        let tree = (retention.dominators(&snapshot), retention);
        (
            worker.map_or_else(|_| classify(), |it| it.join().expect("a panic ends the process")),
            tree,
        )
    });
    let detached = Detached::find(&snapshot);
    let overview = Overview::new(&snapshot, &classes, &dominators, detached.as_ref(), limit);
    drop(dominators);
    let changes = (before.as_ref())
        .map(|before| Changes::new(before, &Census::new(&snapshot, &classes), limit));
    // Only within one process do ids tell which objects are new.
    let earlier = before.as_ref().zip(changes.as_ref()).filter(|(_, changes)| changes.same_process);
    let search = LazyCell::new(|| Search::new(&snapshot, &classes, &retention));

    let retainers_of = |wanted: &str| {
        let mut objects = selection::select(&snapshot, &classes, detached.as_ref(), wanted)?;
        if args.new {
            let (before, _) = earlier
                .ok_or_else(|| Error::new("--new needs two snapshots of the same process, in which objects keep their ids"))?;
            objects.retain(|&node| !before.has(snapshot.id(node)));
        }
        Ok(search.retainers(wanted, &objects, limit))
    };
    let retainers = (args.retainers.as_deref().map(retainers_of).transpose())
        .map_err(|error: Error| error.in_file(&snapshot.file))?;
    let likely_leaks = match (earlier, &changes) {
        _ if retainers.is_some() => None,
        (Some((before, changes)), _) => {
            let find = |name: &str| leaks::find(&snapshot, &classes, &search, before, name);
            Some(leaks::suspects(changes).into_iter().filter_map(find).collect())
        }
        (None, Some(changes)) => {
            let base = base.map_or_else(|| Snapshot::open(args.base.as_deref()), Ok)?;
            let before = (&base, &Classes::new(&base, &type_names));
            Some(leaks::find_by_paths(
                (&snapshot, &classes, &search),
                before,
                &leaks::suspects(changes),
            ))
        }
        (None, None) => None,
    };
    let findings = Findings { overview, diff_from_before: changes, retainers, likely_leaks };
    if args.json {
        cli::write_json(&mut out, &findings)?;
    } else {
        render::write(&mut out, &findings, limit)?;
    }
    out.finish()?;
    findings.overview.hint();
    Ok(())
}

#[global_allocator]
static ALLOCATOR: profpipe_heapsnap::HugePages = profpipe_heapsnap::HugePages;

fn main() -> ExitCode {
    cli::main(include_str!("../../man/heapsnap-stats.1"), run)
}
