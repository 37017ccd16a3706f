//! `pprof-filter`: keeps, drops and reshapes samples as they pass.

mod flags;

use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Inputs, StreamOutput};
use profpipe_io::cut_stacks::{CutShare, UNATTRIBUTED, is_notable, root_name};
use profpipe_io::{Error, Result};
use profpipe_query::FilterResult;
use profpipe_query::filter::{Filter, KeptRuns, Rule, Rules};
use profpipe_query::phases::Phase;
use profpipe_spans::stream::Columns;
use profpipe_stream::{FrameRules, Header, StackFlaw, ValueType, select_column};

use flags::RuleFlags;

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
    rules: RuleFlags,
    /// Keep the phase from this moment of the run, such as 2s; the stream needs --timeline
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::moment)]
    from: Option<i64>,
    /// Keep the phase up to this moment
    #[arg(long, value_name = "TIME", value_parser = profpipe_stream::parse::moment)]
    to: Option<i64>,
    /// Keep only these columns, in this order; repeat it, or use commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    sample_type: Vec<String>,
    #[command(flatten)]
    output: StreamOutput,
}

/// Narrows the header to the named columns, and returns where they were.
fn keep_columns(header: &mut Header, names: &[String]) -> Result<Vec<usize>> {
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

fn run(args: Args) -> Result<()> {
    let out = args.output.start()?;
    if args.from.zip(args.to).is_some_and(|(from, to)| from >= to) {
        return Err(Error::new("--to must be later than --from"));
    }
    let mut phase = Phase::new(args.from, args.to);
    let mut input = args.inputs.profiles()?;
    let types = &input.reader.profile.header.sample_types;
    let cpu_column = types.iter().position(|it| *it == ValueType::cpu()).unwrap_or(0);
    let leaf_columns = Columns::of_leaf(&input.reader.profile.header);
    let columns = keep_columns(&mut input.reader.profile.header, &args.sample_type);
    let columns = columns.map_err(|error| input.blame(error))?;
    let rules = Rules { leaf_columns, ..Rules::from(args.rules) };
    let runs = KeptRuns::choose(&rules, &mut input.reader.profile);
    let runs = runs.map_err(|error| input.blame(error))?;
    // The profile's `drop_frames` has been applied. The next tool would apply it to our new names.
    if rules.invents_names() {
        input.reader.profile.header.frame_rules = FrameRules::default();
    }
    let mut filter = Filter::new(&rules);
    let mut values: Vec<i64> = Vec::new();
    let (mut kept, mut has_kept_cpu, mut unattributed) = (0_u64, false, CutShare::default());
    let (out, mut profile) = input.transform_unfinished(out, |profile, sample| {
        if let Some(phase) = &mut phase
            && phase.select(profile, sample)? == FilterResult::Drop
        {
            return Ok(FilterResult::Drop);
        }
        let is_unattributed = root_name(profile, &sample.stack) == UNATTRIBUTED;
        let result = filter.apply(profile, sample);
        if runs.as_ref().is_some_and(|runs| runs.renumber(sample) == FilterResult::Drop) {
            return Ok(FilterResult::Drop);
        }
        let cpu = i128::from(sample.values[cpu_column]).abs();
        unattributed.total += cpu;
        unattributed.cut += if is_unattributed && result == FilterResult::Drop { cpu } else { 0 };
        has_kept_cpu |= cpu > 0 && result == FilterResult::Keep;
        if !columns.is_empty() {
            std::mem::swap(&mut values, &mut sample.values);
            sample.values.clear();
            sample.values.extend(columns.iter().map(|&column| values[column]));
        }
        kept += u64::from(result == FilterResult::Keep);
        Ok(result)
    })?;
    phase.iter().for_each(Phase::warn_of_misfit);
    let unmatched = filter.unmatched();
    unmatched.iter().for_each(flags::warn_of_unmatched);
    let has_lost_labels = unmatched.iter().any(|(rule, _)| *rule == Rule::TagShow);
    if (kept == 0 || has_lost_labels) && out.replaces_file() {
        return Err(Error::new("the filter matched nothing, so the output file is not replaced")
            .remedy("mend the filter, or remove that file first"));
    }
    // Time with no stack may well belong to what was asked for, unless it was left out by name.
    let has_lost_time = has_kept_cpu
        && is_notable(unattributed.cut, unattributed.total)
        && !rules.ignore.iter().any(|pattern| pattern.is_match(UNATTRIBUTED));
    if has_lost_time || rules.selects_by_stack() && profile.header.stack_flaws().next().is_some() {
        profile.header.mark_stacks(StackFlaw::Filtered);
    }
    if rules.reshapes() {
        profile.header.mark_reshaped();
    }
    out.finish(&profile)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/pprof-filter.1"), run)
}
