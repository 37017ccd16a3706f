//! `firefox-export`: the Firefox Profiler's processed format.

mod thread;

use std::process::ExitCode;

use clap::Parser;
use indexmap::IndexMap;
use profpipe_cli::{self as cli, Export, Report};
use profpipe_io::{Error, Format, Result};
use profpipe_query::tracks::Unfit;
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{Header, Thread, Timeline};
use profpipe_totals::GrandTotal;
use serde::Serialize;
use serde_json::{Value, json};

use thread::{Axis, CATEGORIES, Describer, ThreadJson, ThreadTables, Weights};

/// The version that samply writes too. The viewer upgrades it to its own.
const PROCESSED_VERSION: u32 = 49;
const GECKO_VERSION: u32 = 24;

/// Write a profile for the Firefox Profiler, with its threads and times.
#[derive(Parser)]
#[command(
    name = "firefox-export",
    after_help = "Example:\n  firefox-export cpu.pb.gz > cpu.firefox.json"
)]
struct Args {
    #[command(flatten)]
    report: Report,
}

#[derive(Serialize)]
struct Document<'a> {
    meta: Value,
    libs: [(); 0],
    threads: Vec<ThreadJson<'a>>,
}

fn meta(header: &Header, column: usize, interval_nanos: i64) -> Value {
    let column = &header.sample_types[column];
    let categories = CATEGORIES
        .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
    json!({
        "preprocessedProfileVersion": PROCESSED_VERSION,
        "version": GECKO_VERSION,
        "product": column.name,
        "interval": interval_nanos as f64 / 1e6,
        "startTime": header.time_nanos as f64 / 1e6,
        "processType": 0,
        "stackwalk": 0,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": categories,
        "markerSchema": [],
        // firefox-import gives the column its name back from this.
        "profpipe": {"sample_type": column.name, "unit": column.unit},
    })
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open_as(Format::Firefox)?;
    let column = reading.column;
    let (mut total, mut describer) = (GrandTotal::default(), Describer::default());
    let (mut threads, mut thread) =
        (IndexMap::<Thread, (String, ThreadTables)>::new(), Thread::default());
    let (profile, page) = reading.samples(|profile, sample| {
        let amount = total.admit(sample, column)?;
        if !amount.is_zero() {
            for (key, text) in
                [("pid", &mut thread.pid), ("tid", &mut thread.tid), ("comm", &mut thread.name)]
            {
                profile.join_labels(sample, key, text);
            }
            // A thread that is renamed, as by exec, stays one thread, under its latest name.
            let name = if thread.tid.is_empty() {
                thread.name.clone()
            } else {
                std::mem::take(&mut thread.name)
            };
            let index = threads
                .get_index_of(&thread)
                .unwrap_or_else(|| threads.insert_full(thread.clone(), Default::default()).0);
            let (latest_name, tables) = &mut threads[index];
            *latest_name = name;
            tables.add(&mut describer, profile, sample, amount.new);
        }
        Ok::<(), Error>(())
    })?;
    let header = &profile.header;
    Unfit::check(&profile, total).map_err(|it| Export::refusal("the format", it))?;

    let weights = match Unit::named(&header.sample_types[column].unit) {
        Some(Unit { dimension: Dimension::Time, factor, .. }) => Weights::Time { nanos: factor },
        _ if header.sample_types[column].unit == "bytes" => Weights::Bytes,
        _ => Weights::Count,
    };
    let mut ends: Vec<Option<i64>> =
        threads.values().flat_map(|(_, tables)| tables.interval_ends()).collect();
    ends.sort_unstable();
    ends.dedup();
    // A profile that has times for only some samples is laid out as one that has none.
    let axis = ends
        .into_iter()
        .collect::<Option<Vec<i64>>>()
        .map_or(Axis::EndToEnd, |ends| Axis::Real(Timeline::of_ends(&ends), ends));
    let is_sampled =
        header.period_type.as_ref().is_some_and(|it| it.unit == "nanoseconds") && header.period > 0;
    let meta = meta(header, column, if is_sampled { header.period } else { 1_000_000 });
    let named = |(thread, (name, tables)): (Thread, _)| (Thread { name, ..thread }, tables);
    let threads: Vec<(Thread, ThreadTables)> = threads.into_iter().map(named).collect();
    let threads = threads
        .iter()
        .map(|(thread, tables)| tables.json(thread, &describer, weights, &axis))
        .collect();
    page.bare(|out| Ok(cli::write_json(out, &Document { meta, libs: [], threads })?))
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/firefox-export.1"), run)
}
