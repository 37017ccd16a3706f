//! The report as a table, as JSON and in hotpath.mbt's form.

use profpipe_cli::{Cell, Table, Tone};
use profpipe_io::{Error, Result, Screen, escape};
use profpipe_spans::ReportUnit;
use profpipe_stats::Estimate;
use profpipe_stream::units::Scale;
use profpipe_stream::{Header, Runs};
use serde::Serialize;

use crate::HotpathUnit;
use crate::latencies::{Changes, Figures, Labelled};

const MILLISECOND: u64 = 1_000_000;

impl Figures {
    fn all(&self) -> [Option<u64>; 8] {
        [
            Some(self.calls),
            Some(self.total),
            Some(self.average),
            self.min,
            self.max,
            self.p50,
            self.p95,
            self.p99,
        ]
    }

    fn cells(&self) -> Vec<Cell> {
        let time = Scale::auto("ns");
        let mut texts =
            self.all().map(|figure| figure.map_or("-".to_owned(), |nanos| time.format(nanos)));
        texts[0] = self.calls.to_string();
        texts[1].insert_str(0, if self.total_saturated { ">" } else { "" });
        texts.map(Cell::from).into()
    }

    fn changes_from(&self, base: &Self) -> Vec<Cell> {
        let change = |(base, new): (Option<u64>, Option<u64>)| match base.zip(new) {
            Some((base @ 1.., new)) => {
                let change = i128::from(new) - i128::from(base);
                Cell(
                    format!("{:+.1}%", change as f64 * 100.0 / base as f64),
                    Tone::of_change(change),
                )
            }
            _ => "-".into(),
        };
        base.all().into_iter().zip(self.all()).map(change).collect()
    }
}

/// A word under each figure that has been tested.
fn verdicts(changes: &Changes) -> Option<Vec<Cell>> {
    let word = |found: Option<Estimate>| match found {
        Some(Estimate { beyond_noise: true, change: 0.0.., .. }) => {
            Cell("worse".to_owned(), Tone::Worse)
        }
        Some(Estimate { beyond_noise: true, .. }) => Cell("better".to_owned(), Tone::Better),
        Some(_) => Cell("noise".to_owned(), Tone::Faint),
        None => Cell::default(),
    };
    let figures =
        [None, None, Some(changes.average?), None, None, changes.p50, changes.p95, changes.p99];
    Some(figures.map(word).into())
}

pub fn table(labels: &[Labelled<'_>], header: &Header) -> Table {
    // Only a diff has the first column.
    let headings = ["side", "calls", "total", "average", "min", "max", "p50", "p95", "p99"];
    let mut table = Table::numbers_then(&headings[usize::from(header.diff.is_none())..], "label");
    for row in labels {
        let runs = header.diff.unwrap_or(Runs::SINGLE);
        let (base, new) = (row.base.figures_per_run(runs.base), row.new.figures_per_run(runs.new));
        let change = base.as_ref().zip(new.as_ref()).map(|(base, new)| new.changes_from(base));
        for (side, cells) in [
            ("base", base.map(|base| base.cells())),
            ("new", new.map(|new| new.cells())),
            ("change", change),
            ("verdict", (runs != Runs::SINGLE).then(|| verdicts(&row.changes())).flatten()),
        ] {
            if let Some(cells) = cells {
                table.row(
                    header
                        .diff
                        .map(|_| side.into())
                        .into_iter()
                        .chain(cells)
                        .chain([row.label.into()]),
                );
            }
        }
    }
    table
}

/// A diff of several runs says that it shows means.
pub fn heading(header: &Header) -> Vec<String> {
    let several = header.diff.into_iter().filter(|&runs| runs != Runs::SINGLE);
    several
        .map(|Runs { base, new }| {
            format!("calls and totals are per run, over {base} and {new} runs; each verdict compares the runs, at 99%")
        })
        .collect()
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonRow<'a> {
    Plain {
        label: &'a str,
        #[serde(flatten)]
        figures: Option<Figures>,
    },
    Diff {
        label: &'a str,
        base: Option<Figures>,
        new: Option<Figures>,
        #[serde(skip_serializing_if = "Option::is_none")]
        per_run: Option<Box<Changes>>,
    },
}

#[derive(Serialize)]
struct Json<'a> {
    unit: &'static str,
    invalid_clock_samples: u64,
    rows: Vec<JsonRow<'a>>,
}

pub fn json<'a>(
    labels: &[Labelled<'a>],
    header: &Header,
    omitted: u64,
) -> impl Serialize + use<'a> {
    let rows = labels.iter().map(|row @ &Labelled { label, base, new }| match header.diff {
        Some(runs) => JsonRow::Diff {
            label,
            base: base.figures_per_run(runs.base),
            new: new.figures_per_run(runs.new),
            per_run: (runs != Runs::SINGLE).then(|| row.changes().into()),
        },
        None => JsonRow::Plain { label, figures: new.figures() },
    });
    Json { unit: "nanoseconds", invalid_clock_samples: omitted, rows: rows.collect() }
}

/// On a `screen`, control characters are spelled out. Elsewhere the format's own rules hold, so
/// that the labels read back as they were.
pub fn hotpath(
    labels: &[Labelled<'_>],
    header: &Header,
    unit: HotpathUnit,
    screen: Option<Screen>,
) -> Result<String> {
    if header.diff.is_some() {
        return Err(Error::new("the report of hotpath.mbt has no place for a diff")
            .remedy("leave out --hotpath"));
    }
    let is_whole = |row: &Labelled<'_>| {
        row.new.figures().is_some_and(|figures| figures.total.is_multiple_of(MILLISECOND))
    };
    let unit = match unit {
        HotpathUnit::Auto if header.period == MILLISECOND as i64 && labels.iter().all(is_whole) => {
            ReportUnit::Milliseconds
        }
        HotpathUnit::Ms => ReportUnit::Milliseconds,
        HotpathUnit::Auto | HotpathUnit::Ns => ReportUnit::Nanoseconds,
    };
    let line = |row: &Labelled<'_>| {
        let missing = || {
            Error::new(format!(
                "the profile has no percentiles for '{}', as when it comes from a report",
                row.label
            ))
            .remedy("leave out --hotpath")
        };
        let label = if screen.is_some() { escape::printable(row.label) } else { row.label.into() };
        Ok(row.new.report_line(unit).ok_or_else(missing)?.text(&label))
    };
    [Ok(unit.heading())].into_iter().chain(labels.iter().map(line)).collect()
}
