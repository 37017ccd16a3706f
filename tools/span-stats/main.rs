//! `span-stats`: calls and latencies by label.

mod latencies;
mod render;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, Layout, OutputPath};
use profpipe_io::Result;

use latencies::{Latencies, Sort};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum HotpathUnit {
    Auto,
    Ms,
    Ns,
}

/// Show the calls, the total and the percentiles of each span.
#[derive(Parser)]
#[command(
    name = "span-stats",
    after_help = "Example:\n  wasm-calls --only parse app.wasm | demangle | span-stats"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Show N rows; 0 is all
    #[arg(short = 'n', long, value_name = "N", default_value = "0")]
    rows: usize,
    /// Order the labels by this
    #[arg(long, value_enum, default_value_t = Sort::Seen)]
    sort: Sort,
    /// Write JSON, with raw integers
    #[arg(long, group = "style")]
    json: bool,
    /// Write a Markdown table
    #[arg(long, group = "style")]
    markdown: bool,
    /// Write the report of hotpath.mbt, by its rules
    #[arg(long, group = "style", value_name = "UNIT", value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    hotpath: Option<HotpathUnit>,
    #[command(flatten)]
    output: OutputPath,
}

fn run(args: Args) -> Result<()> {
    let mut out = args.output.open()?;
    let profiles = args.inputs.profiles()?;
    let mut latencies =
        Latencies::new(&profiles.profile().header).map_err(|error| profiles.blame(error))?;
    let header = profiles.for_each(|profile, sample| latencies.add(profile, sample))?.header;
    let mut labels = latencies.sorted(args.sort);
    labels.truncate(cli::row_limit(args.rows));
    let layout = if args.markdown { Layout::Markdown } else { Layout::Text(out.screen()) };
    match args.hotpath {
        Some(unit) => {
            out.write_all(render::hotpath(&labels, &header, unit, out.screen())?.as_bytes())?
        }
        None if args.json => render::json(&mut out, &labels, &header, latencies.omitted)?,
        None => render::table(&labels, &header).write(&mut out, layout)?,
    }
    out.finish()?;
    latencies.warn(&header);
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/span-stats.md"), run)
}
