//! `trace-export`: a Chrome trace for DevTools and Perfetto.

mod events;
mod flame;
mod in_order;
mod timeline;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Export};
use profpipe_io::{Error, Format, Output, Result};
use profpipe_query::tracks::{Tracks, Unfit};
use profpipe_stream::Profile;
use profpipe_stream::Thread;
use profpipe_stream::units::{Dimension, Unit};

use events::{Events, Lane};
use flame::Flame;
use in_order::InOrder;
use timeline::Timeline;

/// Write a profile as a Chrome trace, for DevTools and Perfetto.
#[derive(Parser)]
#[command(
    name = "trace-export",
    after_help = "Example:\n  trace-export cpu.pb.gz > cpu.trace.json"
)]
struct Args {
    #[command(flatten)]
    export: Export,
    /// Add up a stream that was recorded with --timeline, instead of drawing it over time
    #[arg(long)]
    summed: bool,
    /// Leave out spans with less than this share of the whole; their callers keep their cost
    #[arg(long, value_name = "PERCENT", default_value = "0%", value_parser = profpipe_stream::parse::percentage)]
    min_percent: f64,
}

fn run(Args { export, summed, min_percent }: Args) -> Result<()> {
    let reading = export.report.open_as(Format::ChromeTrace)?;
    let column = reading.column;
    let mut tracks: Tracks<Thread> = Tracks::new(column);
    let mut timeline = Timeline::new(reading.header(), column).filter(|_| !summed);
    let mut in_order = (timeline.is_none() && !summed).then(|| InOrder::new(column));
    let (profile, page) = reading.samples(|profile, sample| {
        if let Some(timeline) = &mut timeline {
            timeline.add(profile, sample)?;
        }
        let thread = export.thread(profile, sample);
        if let Some(in_order) = &mut in_order {
            in_order.add(&thread, profile, sample)?;
        }
        tracks.add(thread, profile, sample)
    })?;
    page.bare(|out| {
        match (timeline.filter(Timeline::has_times), in_order.filter(InOrder::has_times)) {
            (Some(timeline), _) => timeline.write(&profile, min_percent, out),
            (_, Some(in_order)) => in_order.write(&profile, min_percent, out),
            _ => write_summed(&tracks, &profile, column, min_percent, out),
        }
    })
}

fn refusal(unfit: Unfit) -> Error {
    Export::refusal("a trace", unfit)
}

fn write_summed(
    tracks: &Tracks<Thread>,
    profile: &Profile,
    column: usize,
    min_percent: f64,
    out: &mut Output,
) -> Result<()> {
    let (column, rows) =
        (&profile.header.sample_types[column], tracks.finish(profile).map_err(refusal)?);
    let time = Unit::named(&column.unit).filter(|unit| unit.dimension == Dimension::Time);
    let nanos = time.map_or(1000, |unit| unit.factor);
    let flame = Flame::new(tracks, profile, column, min_percent);
    let mut events = Events::open(out, time.is_none().then_some(column), &flame.frameless)?;
    for (track, lane) in rows.iter().zip(Lane::of_all(rows.iter().map(|track| track.key))) {
        let total: i64 = track.stacks.iter().map(|row| row.1).sum();
        let too_long = || {
            Error::new(format!("a trace cannot hold {total} {}: that is centuries", column.unit))
        };
        let length = total.checked_mul(nanos).ok_or_else(too_long)?;
        events.name(
            lane,
            Some(&*track.key.name).filter(|name| !name.is_empty()).unwrap_or(&column.name),
        )?;
        flame.draw(&mut events, lane, &track.stacks, 0..length)?;
    }
    events.finish()
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/trace-export.1"), run)
}
