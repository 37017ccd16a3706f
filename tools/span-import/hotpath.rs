//! The text report of hotpath.mbt. It has calls, totals and extremes, and no distribution.

use profpipe_io::{Error, Result};

use crate::spans::{Spans, Totals};

pub struct Report {
    /// The nanoseconds in its unit, and how the names of its columns end.
    nanos: u64,
    suffix: &'static str,
    /// Empty until the line after the title.
    columns: Vec<String>,
}

impl Report {
    /// How many lines may come before the title.
    pub const PROSE_LINES: u64 = 1000;

    /// Begins a report, if `line` is its title.
    pub fn titled(line: &str) -> Option<Self> {
        let (nanos, suffix) = match line {
            "hotpath.mbt" => (1_000_000, "_ms"),
            "hotpath.mbt ns" => (1, "_ns"),
            _ => return None,
        };
        Some(Self { nanos, suffix, columns: Vec::new() })
    }

    pub fn line(&mut self, line: &str, spans: &mut Spans) -> Result<()> {
        let fields: Vec<&str> = line.split('\t').collect();
        if self.columns.is_empty() {
            self.columns =
                fields.iter().map(|name| name.trim_end_matches(self.suffix).to_owned()).collect();
            return Ok(());
        }
        if fields.len() != self.columns.len() {
            return Err(Error::new(format!(
                "the row has {} fields, and the report's header {}",
                fields.len(),
                self.columns.len()
            )));
        }
        let field =
            |name: &str| self.columns.iter().position(|column| column == name).map(|at| fields[at]);
        let number = |name: &str| {
            let text = field(name)
                .ok_or_else(|| Error::new(format!("the report has no column {name}")))?;
            text.parse::<u64>()
                .map_err(|_| Error::new(format!("its {name}, '{text:.40}', is no whole number")))
        };
        let time = |name: &str| number(name).map(|value| value.saturating_mul(self.nanos));
        let total =
            if field("total_saturated") == Some("true") { u64::MAX } else { time("total")? };
        let totals =
            Totals { calls: number("calls")?, total, min: time("min")?, max: time("max")? };
        if totals.min > totals.max || totals.max > total {
            return Err(Error::new("its min, max and total contradict each other"));
        }
        spans.add_totals(
            &profpipe_spans::unescape(field("label").unwrap_or(fields[0])),
            totals,
            self.nanos,
        )
    }
}
