//! `pprof-list`: source code, with the cost of each line.

mod render;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Report, Summary};
use profpipe_io::Result;
use profpipe_query::hint_mangled;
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
    let (mut out, profiles, column) = args.report.open()?;
    let mut costs = Costs::new(&args.pattern, column);
    let profile = profiles.for_each(|profile, sample| costs.add(profile, sample))?;
    let summary = Summary::new(&profile.header, column, costs.total);
    cli::note_of_runs(&profile.header);
    let mut listings = costs.listings(&profile)?;

    let mut sources =
        Sources::new(args.source_path.iter().flat_map(std::env::split_paths).collect());
    sources.take_embedded(&profile.header);
    for listing in &mut listings {
        sources.fill(listing, args.context);
    }
    if args.json {
        cli::write_json_report(
            &mut out,
            &profile.header,
            &render::Json { summary: &summary, functions: &listings },
        )?;
    } else {
        render::text(&mut out, &summary, &listings)?;
    }
    out.finish()?;
    sources.warn();
    profpipe_query::warn_of_outcome(&profile.header);
    hint_mangled(listings.iter().map(|listing| listing.name));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-list.md"), run)
}
