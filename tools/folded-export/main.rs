//! `folded-export`: one line for each stack, as flame graph tools read it.

use std::cmp::Ordering;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use profpipe_cli::{self as cli, Report, Summary};
use profpipe_convert::folded;
use profpipe_io::{Error, Format, Result, escape};
use profpipe_totals::{Amount, Frames, Granularity, NodeId, Stacks};

/// Write a profile as folded stacks, sorted and summed.
#[derive(Parser)]
#[command(
    name = "folded-export",
    after_help = "Example:\n  perf-import perf.data | folded-export --sample-type samples > cpu.folded"
)]
struct Args {
    #[command(flatten)]
    report: Report,
    /// For a diff, write two counts a line, base and new, instead of the change
    #[arg(long)]
    diff: bool,
}

fn run(args: Args) -> Result<()> {
    let reading = args.report.open_as(Format::Folded)?;
    let column = reading.column;
    let mut stacks = Stacks::new(
        Frames::new(Granularity::Name).spelled(escape::folded).keeping_empty_names(),
        column,
    );
    let (profile, page) =
        reading.weighted_samples(|profile, sample| stacks.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, stacks.total);
    if args.diff && !summary.is_diff() {
        return Err(Error::new("--diff needs a diff").remedy("make one with pprof-diff"));
    }

    let frames = &stacks.frames;
    let write_line = |line: &mut Vec<u8>, (stack, amount): (&[NodeId], Amount)| {
        for (depth, &node) in stack.iter().enumerate() {
            line.extend((depth > 0).then_some(b';'));
            line.extend_from_slice(frames.name_bytes(node));
        }
        let _ = if args.diff {
            write!(line, " {} {}", amount.base, amount.new)
        } else {
            write!(line, " {}", amount.net())
        };
    };
    let text = |row: (&[NodeId], Amount)| {
        let mut line = Vec::new();
        write_line(&mut line, row);
        line
    };
    let has_value = |amount: Amount| if args.diff { !amount.is_zero() } else { amount.net() != 0 };
    let mut rows: Vec<(&[NodeId], Amount)> = stacks
        .iter()
        .map(|(stack, sums)| (stack, summary.means(sums)))
        .filter(|row| has_value(row.1))
        .collect();
    rows.sort_unstable_by(|&a, &b| {
        by_names(frames, a.0, b.0).unwrap_or_else(|| text(a).cmp(&text(b)))
    });

    let mut line = Vec::new();
    page.bare(|out| {
        for row in rows {
            line.clear();
            write_line(&mut line, row);
            if folded::needs_escape(&line) {
                line.insert(0, folded::COMMENT_ESCAPE);
            }
            line.push(b'\n');
            out.write_all(&line)?;
        }
        Ok(())
    })
}

/// Compares two stacks as their lines would sort, or returns `None` if that needs the whole lines.
fn by_names(frames: &Frames, a: &[NodeId], b: &[NodeId]) -> Option<Ordering> {
    let common = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (Some(&first), Some(&second)) = (a.get(common), b.get(common)) else {
        // The space before a count sorts before the `;` of a longer stack.
        return (common > 0).then(|| a.len().cmp(&b.len()));
    };
    let (first, second) = (frames.name_bytes(first), frames.name_bytes(second));
    let len = first.len().min(second.len());
    let next_byte = |name: &[u8], stack: &[NodeId]| {
        name.get(len).copied().unwrap_or(if stack.len() > common + 1 { b';' } else { b' ' })
    };
    let order =
        first[..len].cmp(&second[..len]).then(next_byte(first, a).cmp(&next_byte(second, b)));
    order.is_ne().then_some(order)
}

fn main() -> ExitCode {
    cli::main(include_str!("../../man/folded-export.1"), run)
}
