//! `--by time`: the run's intervals in order, each with a bar and its hottest function.

use profpipe_cli::{self as cli, Align, Cell, Layout, Summary, Table, Tone, write_json_report};
use profpipe_io::{Output, Result};
use profpipe_query::phases::{Interval, Intervals};
use profpipe_query::{Profiles, hint_mangled};
use profpipe_stream::units::{Scale, percent};
use serde::Serialize;

use crate::render::{Style, write_heading};

/// The columns of the longest bar.
const BAR_WIDTH: u128 = 20;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    rows: &'a [Interval<'a>],
}

fn table_for_people(summary: &Summary, intervals: &[Interval<'_>]) -> Table {
    let (time, scale) = (Scale::auto("ns"), Scale::auto(&summary.unit));
    let largest = intervals.iter().map(|it| it.value.unsigned_abs()).max().unwrap_or(0).max(1);
    let (number, text) = (Align::Right, Align::Left);
    let mut table = Table::new([
        ("from", number),
        ("to", number),
        ("total", number),
        ("", text),
        ("share", number),
        ("hottest", text),
    ]);
    for interval in intervals {
        let bar =
            "█".repeat((interval.value.unsigned_abs() * BAR_WIDTH).div_ceil(largest) as usize);
        let share = (interval.hottest.is_some() && interval.value != 0)
            .then(|| percent(interval.hottest_value as f64 * 100.0 / interval.value as f64));
        table.row([
            time.format(interval.start).into(),
            time.format(interval.end).into(),
            summary.cell(&scale, interval.value),
            bar.into(),
            Cell(share.unwrap_or_default(), Tone::Faint),
            interval.hottest.unwrap_or("").into(),
        ]);
    }
    table
}

fn table_of_integers(intervals: &[Interval<'_>]) -> Table {
    let mut table = Table::numbers_then(&["start", "end", "value", "hottest_value"], "hottest");
    for it in intervals {
        let numbers = [it.start.into(), it.end.into(), it.value, it.hottest_value];
        table.row(
            numbers
                .map(|number: i128| number.to_string().into())
                .into_iter()
                .chain([it.hottest.unwrap_or("").into()]),
        );
    }
    table
}

/// Shows the first `rows` intervals.
pub fn report(
    profiles: Profiles,
    column: usize,
    rows: usize,
    style: Style,
    mut out: Output,
) -> Result<()> {
    let mut sums = Intervals::new(column);
    let profile = profiles.for_each(|profile, sample| sums.add(profile, sample))?;
    let summary = Summary::new(&profile.header, column, sums.total);
    let mut intervals = sums.list();
    intervals.truncate(rows);
    let header = &profile.header;
    match style {
        Style::Json => {
            write_json_report(&mut out, header, &Json { summary: &summary, rows: &intervals })?
        }
        Style::Csv => table_of_integers(&intervals).write_csv(&mut out)?,
        Style::Table(Layout::Tsv) => table_of_integers(&intervals).write(&mut out, Layout::Tsv)?,
        Style::Table(layout) => {
            write_heading(&mut out, header, vec![summary.headline()], layout)?;
            table_for_people(&summary, &intervals).write(&mut out, layout)?;
        }
    }
    out.finish()?;
    cli::note_of_runs(&profile.header);
    profpipe_query::warn_of_outcome(&profile.header);
    hint_mangled(intervals.iter().filter_map(|interval| interval.hottest));
    Ok(())
}
