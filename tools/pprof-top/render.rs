//! Writes a ranking as a table or as JSON.

use std::io::{self, Write};

use profpipe_cli::ranking::{heading, presence, table};
use profpipe_cli::{Layout, Summary, write_json_report};
use profpipe_io::escape;
use profpipe_query::ranking::{NamedRow, Ranking};
use profpipe_stats::Estimate;
use profpipe_stream::Header;
use profpipe_totals::Amount;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Table(Layout),
    Csv,
    Json,
}

pub fn write(
    out: &mut impl Write,
    header: &Header,
    summary: &Summary,
    ranking: &Ranking,
    style: Style,
) -> io::Result<()> {
    let layout = match style {
        Style::Json => return write_json_report(out, header, &Json::new(summary, ranking)),
        Style::Csv => Layout::Tsv,
        Style::Table(layout) => layout,
    };
    write_heading(out, header, heading(summary, ranking), layout)?;
    let table = table(summary, ranking, layout);
    if style == Style::Csv { table.write_csv(out) } else { table.write(out, layout) }
}

/// Writes the lines above a table, and then the reasons for which the profile is incomplete.
pub fn write_heading(
    out: &mut impl Write,
    header: &Header,
    lines: Vec<String>,
    layout: Layout,
) -> io::Result<()> {
    let gaps = header.incomplete_reasons().map(|reason| format!("incomplete: {reason}"));
    for line in lines.into_iter().chain(gaps) {
        match layout {
            Layout::Text(_) => writeln!(out, "{}", escape::printable(&line))?,
            Layout::Markdown => writeln!(out, "{}\n", escape::markdown(&line))?,
            Layout::Tsv => {}
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonRuns {
    base_runs: u32,
    new_runs: u32,
    /// Null with one run a side.
    per_run: Option<Estimate>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_management: Option<i128>,
    #[serde(flatten)]
    runs: Option<JsonRuns>,
    rows: Vec<JsonRow<'a>>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    flat: i128,
    cum: i128,
    #[serde(flatten)]
    sides: Option<JsonSides>,
}

#[derive(Serialize)]
struct JsonSides {
    base_flat: i64,
    new_flat: i64,
    base_cum: i64,
    new_cum: i64,
    status: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    per_run: Option<Estimate>,
}

impl<'a> Json<'a> {
    fn new(summary: &'a Summary, ranking: &'a Ranking) -> Self {
        let row = |row: &'a NamedRow| JsonRow {
            name: &row.name,
            flat: row.flat.net(),
            cum: row.cum.net(),
            sides: summary.is_diff().then(|| JsonSides {
                base_flat: row.flat.base,
                new_flat: row.flat.new,
                base_cum: row.cum.base,
                new_cum: row.cum.new,
                status: presence(row),
                per_run: row.per_run,
            }),
        };
        Self {
            summary,
            memory_management: ranking.memory.map(Amount::net),
            runs: summary.is_diff().then(|| JsonRuns {
                base_runs: ranking.runs.base,
                new_runs: ranking.runs.new,
                per_run: ranking.comparison.as_ref().map(|found| found.total),
            }),
            rows: ranking.rows.iter().map(row).collect(),
        }
    }
}
