//! `pprof-diff`: two profiles as one stream, with the base negated and labelled.

mod normalize;
mod pairing;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, Error, Input, ProfileInput, StreamOutput};
use profpipe_merge::{ColumnRule, LabelRule, Sum};
use profpipe_stream::{Label, Runs, Sample, Side, ValueType};

use normalize::Normalizer;
use pairing::Pairing;

/// Compare two profiles; reports show the result as a change.
#[derive(Parser)]
#[command(
    name = "pprof-diff",
    after_help = "Example:\n  pprof-diff before.pb.gz after.pb.gz | pprof-top"
)]
struct Args {
    /// The profile to compare against; - is standard input
    #[arg(value_name = "BASE", value_hint = ValueHint::FilePath)]
    base_file: PathBuf,
    /// The profile to compare; - is standard input
    #[arg(value_name = "NEW", value_hint = ValueHint::FilePath)]
    new_file: PathBuf,
    /// Scale the new profile to the base's total, to compare shares instead of amounts
    #[arg(long)]
    normalize: bool,
    #[command(flatten)]
    output: StreamOutput,
}

fn read(path: &Path, mut sum: Sum, labels: &[Label]) -> cli::Result<(Sum, String)> {
    let input = ProfileInput::from(Input::open(path)?);
    let name = input.name.clone();
    input.add_to(&mut sum, labels)?;
    if sum.profile.header.diff.is_some() {
        let error = Error::new("this is a diff already").remedy("compare the plain profiles");
        return Err(error.in_file(name));
    }
    Ok((sum, name))
}

fn run(args: Args) -> cli::Result<()> {
    let mut out = args.output.start()?;
    if args.base_file == Path::new("-") && args.new_file == Path::new("-") {
        return Err(Error::new("only one side can be standard input"));
    }
    let empty = || Sum::new(ColumnRule::Common, LabelRule::Keep);
    let (base, base_name) = read(&args.base_file, empty(), &[Label::BASE])?;
    // As in Go, the new side decides the order of the columns and the default one.
    let new = if args.normalize { empty().keeping_samples_apart() } else { empty() };
    let (mut sum, _) = read(&args.new_file, new, &[])?;
    sum.absorb(base).map_err(|error| Error::from(error).in_file(&base_name))?;
    sum.profile.header.diff = Some(Runs::SINGLE);
    if !sum.dropped_columns().is_empty() {
        cli::warn(format!(
            "only one side has {}, so that is left out",
            ValueType::list(sum.dropped_columns())
        ));
    }

    let mut pairing = Pairing::new(&sum);
    let mut normalizer = args.normalize.then(|| Normalizer::new(&sum)).transpose()?;
    let overflow = || Error::new("a value overflows 64 bits when negated").in_file(&base_name);
    let mut sample = Sample::default();
    for index in 0..sum.len() {
        sum.get(index, &mut sample);
        if sample.side() == Side::Base {
            pairing.rename(&mut sum.profile, &mut sample.stack);
            for value in &mut sample.values {
                *value = value.checked_neg().ok_or_else(overflow)?;
            }
        } else if let Some(normalizer) = &mut normalizer {
            normalizer.scale(&mut sample.values)?;
        }
        if sample.values.iter().any(|&value| value != 0) {
            out.all_mappings(&sum.profile);
            out.sample(&sum.profile, &sample)?;
        }
    }
    normalizer.inspect(|normalizer| normalizer.warn_of_rounding(&sum.profile.header));
    out.finish(&sum.profile)
}

fn main() -> ExitCode {
    cli::main(include_str!("manual.roff"), run)
}
