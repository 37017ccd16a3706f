//! A ranking as JSON.

use profpipe_cli::Summary;
use profpipe_cli::ranking::presence;
use profpipe_query::ranking::{NamedRow, Ranking};
use profpipe_stats::Estimate;
use profpipe_totals::Amount;
use serde::Serialize;

#[derive(Serialize)]
struct JsonRuns {
    base_runs: u32,
    new_runs: u32,
    /// Null with one run a side.
    per_run: Option<Estimate>,
}

#[derive(Serialize)]
pub struct Json<'a> {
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
    pub fn new(summary: &'a Summary, ranking: &'a Ranking) -> Self {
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
