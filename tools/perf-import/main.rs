//! `perf-import`: a recording of perf, or the text of `perf script`, as a stream.
//!
//! `data` reads perf.data, and `text` reads the text. Both hand their records to `output`, which
//! has `columns` give each event its column, or `off_cpu` turn context switches into waits.

mod columns;
mod data;
mod event_names;
mod losses;
mod off_cpu;
mod output;
mod text;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Inputs, StreamOutput, TimelineFlag};
use profpipe_io::{Error, Result, note};
use profpipe_perf::{PerfData, Symbolize};
use profpipe_stream::Profile;

use output::{Output, Subject};

/// More threads gain little, since reading is serial.
const DEFAULT_MAX_THREADS: usize = 4;
const MAX_THREADS: usize = 64;

/// Turn perf.data, or the text of perf script, into a profile.
#[derive(Parser)]
#[command(
    name = "perf-import",
    after_help = "Example:\n  perf record -g ./app; perf-import perf.data | demangle | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Give this event a column even if it comes late; repeat for more. The first is the default
    #[arg(long, value_name = "NAME")]
    event: Vec<String>,
    /// Keep only the time that threads were off the CPU, also from a recording that has other events than context switches
    #[arg(long, conflicts_with = "event")]
    off_cpu: bool,
    /// For perf.data, look for programs, libraries and debug files under DIR first
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    symfs: Vec<PathBuf>,
    /// For perf.data, leave the frames of programs and libraries for pprof-symbolize to name
    #[arg(long)]
    no_symbolize: bool,
    /// Work on this many threads [default: one a core, up to 4]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    timeline: TimelineFlag,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(mut args: Args) -> Result<()> {
    let subject = if args.off_cpu { Subject::Waits } else { Subject::Samples };
    let mut output = Output::new(args.output.start()?, args.event, args.timeline.get(), subject);
    let mut profile = Profile::default();
    if let Some(missing) = args.symfs.iter().find(|root| !root.is_dir()) {
        return Err(Error::new("not a folder").in_file(missing.display()));
    }
    let threads = cli::thread_count(args.threads, DEFAULT_MAX_THREADS).min(MAX_THREADS);
    let symbolize = if args.no_symbolize { Symbolize::OnlyPerishable } else { Symbolize::All };
    let settings = data::Settings { roots: &args.symfs, symbolize, threads };
    for path in &mut args.inputs.files {
        if let Some(main_file) = PerfData::in_folder(path) {
            *path = main_file;
        }
    }
    let mut paths = args.inputs.files.clone().into_iter();
    for input in args.inputs.open() {
        let (mut input, path) = (input?.binary()?, paths.next().filter(|path| path != "-"));
        if PerfData::is_in(&mut input)? {
            let recording = PerfData::open(input, path.as_deref())?;
            data::import(recording, &settings, &mut profile, &mut output)?;
        } else {
            if !args.symfs.is_empty() {
                note(format!("{}: this is text, so give --symfs to pprof-symbolize", input.name));
            }
            text::import(input.text()?, threads, &mut profile, &mut output)?;
        }
        output.end_input(&mut profile)?;
    }
    output.finish(&mut profile)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/perf-import.1"), run)
}
