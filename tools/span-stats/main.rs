//! `span-stats`: calls and latencies by label.

mod latencies;
mod prometheus;
mod render;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, Layout, OutputPath, Report};
use profpipe_io::{Error, Format, Result};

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
    #[arg(long, value_name = "WHAT", value_enum, default_value_t = Sort::Seen)]
    sort: Sort,
    /// Write JSON, with raw integers
    #[arg(long, group = "style")]
    json: bool,
    /// Write a Markdown table
    #[arg(long, group = "style")]
    markdown: bool,
    /// Write the text format of Prometheus
    #[arg(long, group = "style")]
    prometheus: bool,
    /// Write the report of hotpath.mbt, by its rules
    #[arg(long, group = "style", value_name = "UNIT", value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    hotpath: Option<HotpathUnit>,
    #[command(flatten)]
    output: OutputPath,
}

fn run(args: Args) -> Result<()> {
    let report = Report::of_all_columns(args.inputs, args.output);
    let reading =
        if args.hotpath.is_some() { report.open_as(Format::Spans)? } else { report.open()? };
    let mut latencies =
        Latencies::new(reading.header()).map_err(|error| reading.profiles.blame(error))?;
    let (profile, page) = reading.samples(|profile, sample| latencies.add(profile, sample))?;
    let header = profile.header;
    let mut labels = latencies.sorted(args.sort);
    labels.truncate(cli::row_limit(args.rows));
    let layout = if args.markdown { Layout::Markdown } else { Layout::Text(page.screen()) };
    match args.hotpath {
        Some(unit) => {
            let text = render::hotpath(&labels, &header, unit, page.screen())?;
            page.bare(|out| Ok(out.write_all(text.as_bytes())?))?;
        }
        None if args.prometheus && header.diff.is_some() => {
            return Err(
                Error::new("--prometheus cannot hold a diff").remedy("write each side by itself")
            );
        }
        None if args.prometheus => page.bare(|out| Ok(prometheus::write(out, &labels)?))?,
        None if args.json => page.json(&render::json(&labels, &header, latencies.omitted))?,
        None => page.text(layout, render::heading(&header), |out| {
            render::table(&labels, &header).write(out, layout)
        })?,
    }
    latencies.warn();
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/span-stats.1"), run)
}
