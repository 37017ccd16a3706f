//! `pprof-html`: a profile as one page that needs no server.
//!
//! The page gets the tree of all stacks (`data`), and adds up each view from it (`page/model.mjs`).
//! What needs files or statistics is worked out here, by the code of the reports (`findings`).

mod data;
mod document;
mod findings;
mod samples;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Report, hint_mangled};
use profpipe_io::Result;
use profpipe_query::assembly::Binaries;
use profpipe_query::sources::Sources;

use data::Data;
use samples::Samples;

/// Write one page with the ranking, the flame graph and the callers, to open or to send.
#[derive(Parser)]
#[command(
    name = "pprof-html",
    after_help = "Example:\n  native-sample -- ./app | demangle | pprof-html > cpu.html"
)]
#[command(mut_arg("source_path", |flag| flag.requires("source")))]
struct Args {
    #[command(flatten)]
    report: Report,
    /// The heading of the page [default: the names of the files]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Include the source and the instructions of the hot functions, for all who get the page to read
    #[arg(long)]
    source: bool,
    /// A copy of a binary or a module that was recorded
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "source")]
    binary: Vec<PathBuf>,
    #[command(flatten)]
    source_path: cli::SourcePathFlag,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open()?;
    let (column, mut samples) = (reading.column, Samples::default());
    let (profile, page) = reading.samples(|_, sample| samples.add(sample))?;
    let mut data = Data::new(&profile, &samples, column)?;
    let files = Some(&args.report.inputs.files[..]).filter(|all| all.iter().all(|it| it.is_file()));
    data.files = files.into_iter().flatten().map(|it| it.display().to_string()).collect();
    data.title = args.title.unwrap_or_else(|| {
        if data.files.is_empty() { "Profile".to_owned() } else { data.files.join(", ") }
    });
    let folders = args.source_path.folders();
    let mut code = args
        .source
        .then_some((Sources::new(folders, &args.report.inputs.files), Binaries::new(args.binary)?));
    for index in 0..profile.header.sample_types.len() {
        data.columns.push(findings::of_column(&profile, &samples, index, code.as_mut())?);
    }
    code.inspect(findings::tell_of_gaps);
    page.picture(|marks| document::write(&mut data, marks))?;
    hint_mangled(data.names.iter().map(String::as_str));
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-html.1"), run)
}
