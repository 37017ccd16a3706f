//! `pprof-list`: source code, with the cost of each line.

mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Layout, Report, Summary, hint_mangled};
use profpipe_io::{Error, Result, warn};
use profpipe_query::assembly::{AddressCosts, Binaries};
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
    #[command(flatten)]
    source_path: cli::SourcePathFlag,
    /// Show the instructions under each line, with their costs
    #[arg(long)]
    asm: bool,
    /// With --asm, a copy of a binary or a module that was recorded
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, requires = "asm")]
    binary: Vec<PathBuf>,
    /// Write JSON, with raw integers
    #[arg(long)]
    json: bool,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let column = reading.column;
    let mut costs = Costs::new(&args.pattern, column);
    let mut addresses = args.asm.then(AddressCosts::default);
    let (profile, page) = reading.weighted_samples(|profile, sample| {
        addresses.iter_mut().for_each(|it| it.add(profile, sample, column));
        costs.add(profile, sample)
    })?;
    let summary = Summary::of_means(&profile.header, column, costs.total);
    let mut listings = costs.listings(&profile)?;

    let mut sources = Sources::new(args.source_path.folders(), &args.report.inputs.files);
    sources.take_embedded(&profile.header);
    let mut binaries = Binaries::new(args.binary)?;
    match &addresses {
        Some(costs) => binaries.fill(&profile, costs, &mut listings, (&mut sources, args.context)),
        None => listings.iter_mut().for_each(|listing| sources.fill(listing, args.context)),
    }
    let gaps = binaries.gaps.iter().map(|why| format!("no instructions: {why}"));
    if args.asm && listings.iter().flat_map(|it| &it.lines).all(|it| it.instructions.is_empty()) {
        let error = Error::new(gaps.collect::<Vec<String>>().join("; "));
        return Err(error.remedy(
            "--asm needs a plain profile with addresses, and --binary for a file that has moved",
        ));
    }
    gaps.for_each(warn);
    // Instructions need no lines.
    sources.without_lines *= u64::from(!args.asm);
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
