//! `--by time`: the run's intervals in order, each with a bar and its hottest function.

use profpipe_cli::{Align, Cell, Reading, Rendering, Summary, Table, Tone, hint_mangled};
use profpipe_io::Result;
use profpipe_query::phases::{Interval, Intervals};
use profpipe_stream::units::{Scale, percent};
use serde::Serialize;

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
pub fn report(reading: Reading, rows: usize, rendering: Rendering) -> Result<()> {
    let (mut sums, column) = (Intervals::new(reading.column), reading.column);
    let (profile, page) = reading.weighted_samples(|profile, sample| sums.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, sums.total);
    let mut intervals = sums.list();
    intervals.truncate(rows);
    let for_people = table_for_people(&summary, &intervals);
    for it in &mut intervals {
        (it.value, it.hottest_value) = (summary.mean(it.value), summary.mean(it.hottest_value));
    }
    match rendering {
        Rendering::Json => page.json(&Json { summary: &summary, rows: &intervals })?,
        Rendering::Table(layout) => {
            let table =
                if layout.is_for_scripts() { table_of_integers(&intervals) } else { for_people };
            page.text(layout, vec![summary.headline()], |out| table.write(out, layout))?;
        }
    }
    hint_mangled(intervals.iter().filter_map(|interval| interval.hottest));
    Ok(())
}
