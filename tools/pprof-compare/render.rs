//! The table for people and for scripts, and the JSON.

use std::io::{self, Write};

use profpipe_cli::{self as cli, Cell, Layout, Marks, Tone};
use profpipe_io::plural;
use profpipe_stats::{Exponent, Gate, Measure};
use profpipe_stream::units::{Scale, percent};
use serde::Serialize;

use crate::columns::Profiles;
use crate::growth::Verdict;
use crate::rows::{Row, Table};

/// What a cell shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Amounts,
    Shares,
}

pub struct Report<'a> {
    pub profiles: &'a Profiles,
    pub table: &'a Table,
    pub verdict: Option<&'a Verdict>,
    pub values: Values,
    /// How many are shown at most.
    pub rows: usize,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    values: Vec<i64>,
    shares: Vec<f64>,
    #[serde(flatten)]
    growth: Option<Exponent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    share_at_10x: Option<f64>,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    column: &'a str,
    file: &'a str,
    #[serde(flatten)]
    marks: &'a Marks,
}

#[derive(Serialize)]
struct Json<'a> {
    sample_type: &'a str,
    unit: &'a str,
    columns: &'a [String],
    runs: Vec<JsonRun<'a>>,
    total: JsonRow<'a>,
    rows: Vec<JsonRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasons: Option<&'a [String]>,
}

impl Report<'_> {
    fn shown(&self) -> &[Row] {
        &self.table.rows[..self.rows.min(self.table.rows.len())]
    }

    fn has_growth(&self) -> bool {
        self.profiles.sizes.iter().any(|&size| size > 0.0)
    }

    fn json_row<'a>(&self, row: &'a Row) -> JsonRow<'a> {
        JsonRow {
            name: &row.name,
            values: row.means.iter().map(|mean| mean.round() as i64).collect(),
            shares: row.shares(&self.table.total).collect(),
            growth: row.growth,
            share_at_10x: row.future_share,
        }
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Profiles { sample_type: (kind, _), names, runs, .. } = self.profiles;
        let runs = runs.iter().map(|it| JsonRun {
            column: &names[it.column],
            file: &it.file,
            marks: &it.marks,
        });
        let json = Json {
            sample_type: &kind.name,
            unit: &kind.unit,
            columns: names,
            runs: runs.collect(),
            total: self.json_row(&self.table.total),
            rows: self.shown().iter().map(|row| self.json_row(row)).collect(),
            verdict: self.verdict.map(|it| it.gate),
            reasons: self.verdict.map(|it| &it.reasons[..]),
        };
        cli::write_json(out, &json)
    }

    fn heading(&self) -> String {
        let Profiles { sample_type: (kind, _), names, runs, .. } = self.profiles;
        let measure = if self.table.measure == Measure::Flat { "flat" } else { "cum" };
        let mut heading = format!("{}, {measure}", kind.name);
        if runs.len() > names.len() {
            let count = |column: usize| self.profiles.runs_of(column).count();
            let counts: Vec<String> = (0..names.len()).map(|it| count(it).to_string()).collect();
            heading += &format!("; means of {} runs", counts.join(", "));
        }
        if self.shown().len() < self.table.rows.len() {
            heading +=
                &format!("; top {} of {}", self.rows, plural(self.table.rows.len() as u64, "row"));
        }
        heading
    }

    fn cells(&self, row: &Row, values: Values, layout: Layout) -> Vec<Cell> {
        let (scale, is_raw) =
            (Scale::auto(&self.profiles.sample_type.0.unit), layout.is_for_scripts());
        let share_text = |share: f64| if is_raw { format!("{share:.2}") } else { percent(share) };
        let value = |(&mean, share): (&f64, f64)| match values {
            _ if mean == 0.0 && !is_raw => Cell("-".to_owned(), Tone::Faint),
            Values::Shares => share_text(share).into(),
            Values::Amounts if is_raw => (mean.round() as i64).to_string().into(),
            Values::Amounts => scale.format(mean.round() as i64).into(),
        };
        let mut cells: Vec<Cell> =
            row.means.iter().zip(row.shares(&self.table.total)).map(value).collect();
        if self.has_growth() {
            let figures = row.growth.map(|it| [it.exponent, it.interval.0, it.interval.1]);
            // Adding 0 takes the sign from a negative zero.
            let texts = figures
                .map(|all| all.map(|it| format!("{:.2}", (it * 100.0).round() / 100.0 + 0.0)));
            cells.extend(texts.unwrap_or_default().map(Cell::from));
            let now = row.shares(&self.table.total).last().filter(|_| row.future_share.is_some());
            cells.extend(
                [now, row.future_share].map(|it| it.map(share_text).unwrap_or_default().into()),
            );
        }
        cells.push(row.name.as_str().into());
        cells
    }

    pub fn write(&self, out: &mut impl Write, layout: Layout) -> io::Result<()> {
        cli::write_heading(
            out,
            layout,
            [self.heading()].into_iter().chain(self.profiles.mark_lines()),
        )?;
        let growth = ["exponent", "low", "high", "share", "share at 10x"]
            .into_iter()
            .filter(|_| self.has_growth());
        let titles: Vec<&str> =
            self.profiles.names.iter().map(String::as_str).chain(growth).collect();
        let mut table = cli::Table::numbers_then(&titles, "name");
        if !layout.is_for_scripts() {
            let total = self.cells(&self.table.total, Values::Amounts, layout);
            table.row(total.into_iter().map(|Cell(text, _)| Cell(text, Tone::Strong)));
        }
        self.shown().iter().for_each(|row| table.row(self.cells(row, self.values, layout)));
        table.write(out, layout)?;
        let Some(Verdict { gate, limit, reasons }) =
            self.verdict.filter(|_| !layout.is_for_scripts())
        else {
            return Ok(());
        };
        writeln!(out)?;
        let verdict = format!("{gate}: --max-exponent is {limit}");
        cli::write_heading(out, layout, [verdict].into_iter().chain(reasons.iter().cloned()))
    }
}
