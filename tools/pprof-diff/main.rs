//! `pprof-diff`: two profiles as one stream, with the base negated and labelled.

mod normalize;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueHint};
use profpipe_cli::{self as cli, StreamOutput};
use profpipe_io::{Error, Input, Result, warn};
use profpipe_merge::{ColumnRule, LabelRule, Sum};
use profpipe_query::ProfileInput;
use profpipe_query::pairing::Pairs;
use profpipe_stream::{Label, Runs, Sample, Side, ValueType, keys, limits};

use normalize::Normalizer;

/// Compare two profiles, or two sets of runs; reports show the result as a change.
#[derive(Parser)]
#[command(
    name = "pprof-diff",
    after_help = "Example:\n  pprof-diff --base before/*.pb.gz --new after/*.pb.gz | pprof-top"
)]
struct Args {
    /// The profile to compare against; - is standard input
    #[arg(value_name = "BASE", value_hint = ValueHint::FilePath, required_unless_present = "base", requires = "new_file")]
    base_file: Option<PathBuf>,
    /// The profile to compare; - is standard input
    #[arg(value_name = "NEW", value_hint = ValueHint::FilePath)]
    new_file: Option<PathBuf>,
    /// Several runs to compare against, so that reports can tell a change from noise
    #[arg(long, value_name = "FILE", num_args = 1.., value_hint = ValueHint::FilePath)]
    #[arg(requires = "new", conflicts_with = "base_file")]
    base: Vec<PathBuf>,
    /// The runs to compare
    #[arg(long, value_name = "FILE", num_args = 1.., value_hint = ValueHint::FilePath)]
    #[arg(requires = "base", conflicts_with = "base_file")]
    new: Vec<PathBuf>,
    /// Scale the new profile to the base's total, to compare shares instead of amounts
    #[arg(long)]
    normalize: bool,
    #[command(flatten)]
    output: StreamOutput,
}

/// Adds up one side, and returns the name of its last file.
fn read(paths: &[PathBuf], mut sum: Sum, side: &[Label], runs: Runs) -> Result<(Sum, String)> {
    let mut name = String::new();
    for (number, path) in (1_u32..).zip(paths) {
        let input = ProfileInput::from(Input::open(path)?);
        name.clone_from(&input.name);
        let run = (runs != Runs::SINGLE)
            .then(|| Label::text(keys::RUN, sum.profile.string(&number.to_string())));
        let before = sum.len();
        input.add_to(&mut sum, &[side, run.as_slice()].concat())?;
        if run.is_some() && sum.len() == before {
            warn(format!("{name}: it has no samples, and counts as a run that cost nothing"));
            sum.profile.header.comments.push(Runs::EMPTY_RUN.to_owned());
        }
        if sum.profile.header.diff.is_some() {
            let error = Error::new("this is a diff already").remedy("compare the plain profiles");
            return Err(error.in_file(name));
        }
    }
    Ok((sum, name))
}

fn count_runs(base: &[PathBuf], new: &[PathBuf]) -> Result<Runs> {
    if base.iter().chain(new).filter(|path| *path == Path::new("-")).count() > 1 {
        return Err(Error::new("only one side can be standard input, and only one run of it"));
    }
    if base.len().max(new.len()) > limits::RUNS as usize {
        return Err(Error::new(format!("a side has more runs than the limit of {}", limits::RUNS)));
    }
    Ok(Runs { base: base.len() as u32, new: new.len() as u32 })
}

/// We add the last `run` label. Any that the input already had must not be mistaken for it.
fn keep_our_run(labels: &mut Vec<Label>) {
    let mut runs = labels.iter().filter(|label| label.key == keys::RUN).count();
    labels.retain(|label| {
        runs -= usize::from(label.key == keys::RUN);
        label.key != keys::RUN || runs == 0
    });
}

fn run(mut args: Args) -> Result<()> {
    let mut out = args.output.start()?;
    args.base.extend(args.base_file);
    args.new.extend(args.new_file);
    let runs = count_runs(&args.base, &args.new)?;
    let empty = || Sum::new(ColumnRule::Common, LabelRule::Keep);
    let (base, base_name) = read(&args.base, empty(), &[Label::BASE], runs)?;
    // As in Go, the new side decides the order of the columns and the default one.
    let new = if args.normalize { empty().keeping_samples_apart() } else { empty() };
    let (mut sum, _) = read(&args.new, new, &[], runs)?;
    let of_new = 0..sum.len();
    sum.absorb(base).map_err(|error| Error::from(error).in_file(&base_name))?;
    sum.profile.header.diff = Some(runs);
    if args.normalize {
        sum.profile.header.mark_normalized();
    }
    if !sum.dropped_columns().is_empty() {
        warn(format!(
            "only one side has {}, so that is left out",
            ValueType::list(sum.dropped_columns())
        ));
    }

    let of_base = of_new.end..sum.len();
    let mut pairs = Pairs::new(&mut sum, &[of_base], &of_new);
    let mut normalizer = args.normalize.then(|| Normalizer::new(&sum, runs)).transpose()?;
    let overflow = || Error::new("a value overflows 64 bits when negated").in_file(&base_name);
    let mut sample = Sample::default();
    for index in 0..sum.len() {
        pairs.get(&mut sum, index, &mut sample);
        if runs != Runs::SINGLE {
            keep_our_run(&mut sample.labels);
        }
        if sample.side() == Side::Base {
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
    cli::main(include_str!("../../man/pprof-diff.1"), run)
}
