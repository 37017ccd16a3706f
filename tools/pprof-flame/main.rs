//! `pprof-flame`: an interactive flame graph.

mod layout;
mod svg;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_analysis::{Branch, Direction, Frames, Granularity, Stacks};
use profpipe_cli::{self as cli, Report, Summary};
use profpipe_io::{Result, escape};
use profpipe_query::hint_mangled;
use serde::Serialize;

use layout::Layout;
use svg::{Look, Orientation};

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
    #[arg(long, aliases = ["reversed", "inverted"])]
    reverse: bool,
    /// Leave out frames narrower than this share of the whole
    #[arg(long, value_name = "PERCENT", default_value = "0.01", value_parser = cli::percentage)]
    min_percent: f64,
    /// The width in pixels [default: that of the window]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(100..100_000))]
    width: Option<u32>,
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
    let (mut out, profiles, column) = args.report.open()?;
    let mut stacks =
        Stacks::new(Frames::new(Granularity::Function).spelled(escape::printable), column);
    let profile = profiles.for_each(|profile, sample| stacks.add(profile, sample))?;
    let summary = Summary::new(&profile.header, column, stacks.total);
    cli::note_of_runs(&profile.header);
    let direction = if args.reverse { Direction::BottomUp } else { Direction::TopDown };
    let layout = Layout::new(&mut stacks, &summary, direction, args.min_percent)?;
    let orientation = if args.icicle { Orientation::Icicle } else { Orientation::Flame };
    let look = Look { title: args.title, orientation, width: args.width };
    if args.json {
        let frame = |b: &Branch| JsonFrame {
            name: stacks.frames.name(b.node),
            depth: b.depth,
            cum: b.cum.net(),
        };
        cli::write_json_report(
            &mut out,
            &profile.header,
            &Json { summary: &summary, tree: layout.tree.iter().map(frame).collect() },
        )?;
    } else {
        out.write_all(svg::draw(&layout, &profile.header, &summary, look)?.as_bytes())?;
    }
    out.finish()?;
    profpipe_query::warn_of_outcome(&profile.header);
    hint_mangled(stacks.frames.nodes().map(|node| stacks.frames.name(node)));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-flame.md"), run)
}
