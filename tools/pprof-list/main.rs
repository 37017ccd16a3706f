//! `pprof-list`: source code, with the cost of each line.

mod render;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Layout, Report, Summary, hint_mangled};
use profpipe_io::Result;
use profpipe_query::listing::Costs;
use profpipe_query::sources::Sources;
use profpipe_stream::Pattern;

/// Show the source of functions, with flat and cum for each line.
#[derive(Parser)]
#[command(
    name = "pprof-list",
    after_help = "Example:\n  pprof-list '^parse$' --source-path ~/src/app app.pb.gz"
)]
struct Args {
    /// The functions to show
    #[arg(value_name = "REGEX")]
    pattern: Pattern,
    #[command(flatten)]
    report: Report,
    /// Show N lines around each line that has a cost
    #[arg(short = 'C', long, value_name = "N", default_value_t = 3)]
    context: u32,
    /// Look for source files here first; repeat it, or list folders as in PATH
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    source_path: Vec<OsString>,
    /// Write JSON, with raw integers
    #[arg(long)]
    json: bool,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let column = reading.column;
    let mut costs = Costs::new(&args.pattern, column);
    let (profile, page) = reading.weighted_samples(|profile, sample| costs.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, costs.total);
    let mut listings = costs.listings(&profile)?;

    let mut sources =
        Sources::new(args.source_path.iter().flat_map(std::env::split_paths).collect());
    sources.take_embedded(&profile.header);
    for listing in &mut listings {
        sources.fill(listing, args.context);
    }
    if args.json {
        for listing in &mut listings {
            let lines = listing.lines.iter_mut().flat_map(|line| [&mut line.flat, &mut line.cum]);
            lines
                .chain([&mut listing.flat, &mut listing.cum])
                .for_each(|it| *it = summary.mean(*it));
        }
        page.json(&render::Json { summary: &summary, functions: &listings })?;
    } else {
        page.text(Layout::Text(None), vec![summary.headline()], |out| {
            render::text(out, &summary, &listings)
        })?;
    }
    render::warn_of_gaps(&sources);
    hint_mangled(listings.iter().map(|listing| listing.name));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-list.1"), run)
}
