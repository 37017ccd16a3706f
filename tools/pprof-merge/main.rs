//! `pprof-merge`: many profiles as one, with equal stacks added up.

mod inputs;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::{Error, Result, plural, warn};
use profpipe_merge::{ColumnRule, LabelRule};
use profpipe_stream::{Sample, ValueType};

use inputs::{BadInputs, Plan};

/// Warnings about single skipped inputs. The rest are counted.
const NAMED_SKIPS: usize = 20;

/// Add up profiles, with one sample for each distinct stack.
#[derive(Parser)]
#[command(
    name = "pprof-merge",
    after_help = "Example:\n  pprof-merge --no-labels runs/*.pb.gz -o all.pb.gz"
)]
struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// Also read the files that LIST names, one a line; - is standard input
    #[arg(long, value_name = "LIST", value_hint = clap::ValueHint::FilePath)]
    files_from: Option<PathBuf>,
    /// Keep every sample type, not only those that all inputs have
    #[arg(long)]
    union: bool,
    /// Leave out an input that cannot be read, with a warning, instead of failing
    #[arg(long)]
    skip_bad: bool,
    /// Drop labels such as pid, which keep equal stacks apart
    #[arg(long)]
    no_labels: bool,
    /// Read on this many threads, each with a sum of its own [default: one a core, up to 2]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    output: StreamOutput,
}

fn run(mut args: Args) -> Result<()> {
    let mut out = args.output.start()?;
    if let Some(list) = &args.files_from {
        args.inputs.files.extend(inputs::listed(list)?);
        if args.inputs.files.is_empty() {
            return Err(Error::new("the list names no file").in_file(list.display()));
        }
    }
    let plan = Plan {
        columns: if args.union { ColumnRule::Union } else { ColumnRule::Common },
        labels: if args.no_labels { LabelRule::Drop } else { LabelRule::Keep },
        bad_inputs: if args.skip_bad { BadInputs::Skip } else { BadInputs::Fail },
    };
    let (mut sum, skipped) = plan.add_up(&args.inputs.files, args.threads)?;

    skipped.iter().take(NAMED_SKIPS).for_each(|error| warn(format!("skipped {error}")));
    if skipped.len() > NAMED_SKIPS {
        warn(format!("skipped {} in all", plural(skipped.len() as u64, "input")));
    }
    if !skipped.is_empty() {
        let inputs = plural(skipped.len() as u64, "input");
        sum.profile
            .header
            .mark_incomplete(format!("pprof-merge skipped {inputs} that it could not read"));
    }
    if sum.profiles() == 0 {
        return Err(Error::new("no input could be read"));
    }
    if !sum.dropped_columns().is_empty() {
        let dropped = ValueType::list(sum.dropped_columns());
        let kept = ValueType::list(&sum.profile.header.sample_types);
        warn(format!("not every input has {dropped}, so only {kept} is kept; --union keeps all"));
    }

    let mut sample = Sample::default();
    out.all_mappings(&sum.profile);
    for index in 0..sum.len() {
        sum.get(index, &mut sample);
        if sample.values.iter().any(|&value| value != 0) {
            out.sample(&sum.profile, &sample)?;
        }
    }
    out.finish(&sum.profile)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-merge.1"), run)
}
