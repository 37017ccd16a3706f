//! `speedscope-export`: a file for the speedscope viewer.

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Export};
use profpipe_io::{Error, Format, Result};
use profpipe_query::tracks::{FrameId, Track, Tracks};
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{Id, Thread, ValueType};
use serde::Serialize;

/// Write a profile as a file for speedscope.
#[derive(Parser)]
#[command(
    name = "speedscope-export",
    after_help = "Example:\n  speedscope-export cpu.pb.gz > cpu.speedscope.json"
)]
struct Args {
    #[command(flatten)]
    export: Export,
}

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: &'a str,
    shared: Shared<'a>,
    profiles: Vec<Sampled<'a>>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    file: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", tag = "type", rename = "sampled")]
struct Sampled<'a> {
    name: String,
    unit: &'static str,
    /// These two are ours. The viewer ignores them, and `speedscope-import` restores the column.
    sample_type: &'a str,
    sample_unit: &'a str,
    start_value: i64,
    end_value: i64,
    samples: Vec<Stack<'a>>,
    weights: Vec<i64>,
}

struct Stack<'a>(&'a [FrameId]);

impl Serialize for Stack<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|frame| frame.index()))
    }
}

fn sampled<'a>(track: &Track<'a, Thread>, column: &'a ValueType) -> Result<Sampled<'a>> {
    let (unit, factor) = match Unit::named(&column.unit).map(|unit| (unit.dimension, unit.factor)) {
        Some((Dimension::Time, 1)) => ("nanoseconds", 1),
        Some((Dimension::Time, 1_000)) => ("microseconds", 1),
        Some((Dimension::Time, 1_000_000)) => ("milliseconds", 1),
        Some((Dimension::Time, nanos)) => ("seconds", nanos / 1_000_000_000),
        Some((Dimension::Size, 1)) => ("bytes", 1),
        _ => ("none", 1),
    };
    let total: i64 = track.stacks.iter().map(|row| row.1).sum();
    let Thread { pid, tid, name } = track.key;
    let ids = [pid, tid].map(String::as_str).join("/");
    let thread = format!("{name} {}", ids.trim_matches('/'));
    Ok(Sampled {
        name: Some(thread.trim())
            .filter(|name| !name.is_empty())
            .unwrap_or(&column.name)
            .to_owned(),
        unit,
        sample_type: &column.name,
        sample_unit: &column.unit,
        start_value: 0,
        end_value: total
            .checked_mul(factor)
            .ok_or_else(|| Error::from(profpipe_stream::Overflow))?,
        samples: track.stacks.iter().map(|row| Stack(row.0)).collect(),
        weights: track.stacks.iter().map(|row| row.1 * factor).collect(),
    })
}

fn run(Args { export }: Args) -> Result<()> {
    let reading = export.report.open_as(Format::Speedscope)?;
    let column = reading.column;
    let mut tracks = Tracks::new(column);
    let (profile, page) = reading
        .samples(|profile, sample| tracks.add(export.thread(profile, sample), profile, sample))?;
    let (column, nobody) = (&profile.header.sample_types[column], Thread::default());
    let mut rows =
        tracks.finish(&profile).map_err(|it| Export::refusal("a speedscope file", it))?;
    // The viewer refuses a file with no profile.
    rows.extend(rows.is_empty().then(|| Track { key: &nobody, stacks: Vec::new() }));
    let frames = tracks.frames(&profile).into_iter();
    let frames =
        frames.map(|f| Frame { name: f.name, file: f.file, line: (f.line > 0).then_some(f.line) });
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("profpipe@", env!("CARGO_PKG_VERSION")),
        name: &column.name,
        shared: Shared { frames: frames.collect() },
        profiles: rows.iter().map(|track| sampled(track, column)).collect::<Result<_>>()?,
    };
    page.bare(|out| Ok(cli::write_json(out, &file)?))
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/speedscope-export.1"), run)
}
