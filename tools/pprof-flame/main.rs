//! `pprof-flame`: an interactive flame graph.

mod palettes;
mod svg;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Report, Summary, hint_mangled};
use profpipe_io::{Error, Result, escape};
use profpipe_query::flame::{Flame, FlameBox};
use profpipe_stream::Pattern;
use profpipe_totals::{Direction, Frames, Granularity};
use serde::Serialize;

use svg::{Look, Orientation};

/// Ours, and then inferno's.
const PALETTES: [&str; 18] = [
    "kinds", "classic", "hot", "mem", "io", "wakeup", "java", "js", "perl", "python", "rust",
    "red", "green", "blue", "aqua", "yellow", "purple", "orange",
];

/// Draw a profile as an interactive flame graph in SVG.
#[derive(Parser)]
#[command(
    name = "pprof-flame",
    after_help = "Example:\n  perf-import perf.data | demangle | pprof-flame > cpu.svg"
)]
struct Args {
    #[command(flatten)]
    report: Report,
    /// The heading of the picture
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Hang the stacks from the top
    #[arg(long)]
    icicle: bool,
    /// Merge the stacks from their leaves, to see who calls the hot functions
    #[arg(long)]
    reverse: bool,
    /// Leave out frames narrower than this share of the whole
    #[arg(long, value_name = "PERCENT", default_value = "0.01%", value_parser = profpipe_stream::parse::percentage)]
    min_percent: f64,
    /// The width in pixels [default: that of the window]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(100..100_000))]
    width: Option<u32>,
    /// The palette: ours, which says whose code a frame is, or one of flamegraph.pl's
    #[arg(long, value_name = "NAME", default_value = "kinds", value_parser = PALETTES)]
    colors: String,
    /// Mark the functions that match, as a search does
    #[arg(long, value_name = "REGEX")]
    highlight: Option<Pattern>,
    /// Write the frames as JSON instead, with raw integers
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    tree: Vec<JsonFrame<'a>>,
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    name: &'a str,
    depth: usize,
    cum: i128,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let column = reading.column;
    let mut flame =
        Flame::new(Frames::new(Granularity::Function).spelled(escape::printable), column);
    let (profile, page) = reading.weighted_samples(|profile, sample| flame.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, flame.stacks.total);
    let direction = if args.reverse { Direction::BottomUp } else { Direction::TopDown };
    let (root, boxes) = flame.boxes(direction, &[], args.min_percent / 100.0);
    if root.width == 0 {
        return Err(Error::new(format!("nothing to draw: {} sums to 0", summary.sample_type)));
    }
    if args.json {
        let frame = |it: &FlameBox| JsonFrame {
            name: flame.name(it.node),
            depth: it.depth,
            cum: summary.mean(it.amount.net()),
        };
        let tree = boxes.iter().map(frame).collect();
        page.json(&Json { summary: &summary, tree })?;
    } else {
        let orientation = if args.icicle { Orientation::Icicle } else { Orientation::Flame };
        let Args { title, width, highlight, .. } = args;
        let look = Look { title, orientation, width, highlight };
        // The colours of a diff are its changes, whatever the palette.
        match args.colors.replace("classic", "hot").parse() {
            Ok(palette) if !summary.is_diff() && !flame.has_negatives() => {
                let shape =
                    palettes::Shape { is_reversed: args.reverse, min_percent: args.min_percent };
                let svg =
                    palettes::draw(&flame, palette, &shape, (&summary, page.marks.lines()), &look)?;
                page.picture(|_| svg)?;
            }
            _ => page.picture(|marks| svg::draw(&flame, root, boxes, (&summary, marks), &look))?,
        }
    }
    hint_mangled(flame.stacks.frames.nodes().map(|node| flame.name(node)));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-flame.1"), run)
}
