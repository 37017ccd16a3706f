//! `pprof-split`: a timed stream as a whole profile for each period.

mod files;
mod pattern;
mod periods;

use std::num::NonZeroU64;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs};
use profpipe_io::Result;
use profpipe_stream::{Reader, Step};

use files::Files;
use pattern::NamePattern;
use periods::Periods;

/// Cut a profile that has a timeline into a file for each period.
#[derive(Parser)]
#[command(
    name = "pprof-split",
    after_help = "Example:\n  native-sample --pid 4242 --timeline 1s | pprof-split --every 1m --keep 60 'cpu-%n.pb.gz'"
)]
struct Args {
    /// The length of a period, such as 1m
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::interval)]
    every: Duration,
    /// Keep only the latest N files, and remove the older ones that this run has written
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroU64>,
    /// The name of each file, in which %n is the number of its period, from 000001
    #[arg(value_name = "PATTERN", value_hint = cli::FILE_TO_WRITE)]
    pattern: NamePattern,
    #[command(flatten)]
    inputs: Inputs,
}

fn run(args: Args) -> Result<()> {
    args.pattern.check_unused()?;
    let mut profiles = args.inputs.profiles()?;
    let mut periods = Periods::new(Files::new(args.pattern, args.every, args.keep));
    loop {
        let step = profiles.step();
        let (is_live, runs) = (profiles.is_live(), profiles.reader.finished_profiles());
        let Reader { profile, sample, .. } = &mut profiles.reader;
        match step {
            Ok(Step::Sample) => {
                let added = periods.add(profile, sample);
                added.map_err(|error| profiles.blame(error))?
            }
            Ok(Step::Opened | Step::Idle) if is_live => periods.write_settled(profile)?,
            Ok(Step::Opened | Step::Idle) => {}
            Ok(Step::Done) => return periods.finish(profile, runs),
            Err(error) => {
                return if is_live { periods.write_past(profile) } else { Ok(()) }.and(Err(error));
            }
        }
    }
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-split.1"), run)
}
