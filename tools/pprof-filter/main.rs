//! `pprof-filter`: keeps, drops and reshapes samples as they pass.

mod frames;
mod labels;
mod pattern;
mod reshape;

use std::process::ExitCode;

use clap::Parser;
use profpipe_analysis::select_column;
use profpipe_cli::{self as cli, Fate, Inputs, StreamOutput};
use profpipe_stream::{FrameRules, Header};

use frames::{FrameFilter, FrameFlags};
use labels::{LabelFilter, LabelFlags};
use reshape::{ReshapeFlags, Reshaper};

/// Keep, drop and reshape the samples of a profile.
#[derive(Parser)]
#[command(
    name = "pprof-filter",
    after_help = "Example:\n  pprof-filter --focus parse --hide '^std::' app.pb.gz | pprof-top"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    frames: FrameFlags,
    #[command(flatten)]
    labels: LabelFlags,
    #[command(flatten)]
    reshape: ReshapeFlags,
    /// Keep only these columns, in this order; repeat it, or use commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', alias = "sample-types")]
    sample_type: Vec<String>,
    #[command(flatten)]
    output: StreamOutput,
}

/// Narrows the header to the named columns, and returns where they were.
fn keep_columns(header: &mut Header, names: &[String]) -> cli::Result<Vec<usize>> {
    let mut kept: Vec<usize> = Vec::new();
    for name in names {
        let column = select_column(header, Some(name))?;
        kept.extend(Some(column).filter(|column| !kept.contains(column)));
    }
    if let Some(&first) = kept.first() {
        let default = Some(header.default_column()).filter(|column| kept.contains(column));
        header.default_sample_type = header.sample_types[default.unwrap_or(first)].name.clone();
        header.sample_types =
            kept.iter().map(|&column| header.sample_types[column].clone()).collect();
    }
    Ok(kept)
}

fn run(args: Args) -> cli::Result<()> {
    let out = args.output.start()?;
    let mut input = args.inputs.profiles()?;
    let columns = keep_columns(&mut input.reader.profile.header, &args.sample_type);
    let columns = columns.map_err(|error| input.blame(error))?;
    // The profile's own rules have been applied. Again, they would take new frames for the program's.
    if args.labels.adds_frames() || args.reshape.renames() {
        input.reader.profile.header.frame_rules = FrameRules::default();
    }
    let mut frames = FrameFilter::new(args.frames);
    let mut labels = LabelFilter::new(args.labels);
    let mut reshaper = Reshaper::new(args.reshape);
    let mut values: Vec<i64> = Vec::new();

    // The order is that of Go's pprof. Every filter sees every sample, so that each can tell
    // whether its pattern matches anything.
    input.transform(out, |profile, sample| {
        labels.add_frames(profile, sample);
        let by_frames = frames.select(profile, &mut sample.stack);
        let by_labels = labels.select(profile, sample);
        frames.prune(profile, &mut sample.stack);
        reshaper.apply(profile, &mut sample.stack);
        if !columns.is_empty() {
            std::mem::swap(&mut values, &mut sample.values);
            sample.values.clear();
            sample.values.extend(columns.iter().map(|&column| values[column]));
        }
        Ok(if by_frames == Fate::Keep { by_labels } else { Fate::Drop })
    })?;
    frames.warn();
    labels.warn();
    reshaper.warn();
    Ok(())
}

fn main() -> ExitCode {
    cli::main(include_str!("manual.roff"), run)
}
