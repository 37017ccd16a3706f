//! The text format that Prometheus reads: one summary, with a series for each label.

use std::io::{self, Write};

use crate::latencies::Labelled;

const NAME: &str = "span_duration_seconds";

/// Exactly, which a float would not be.
fn seconds(nanos: u128) -> String {
    format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
}

pub fn write(out: &mut impl Write, labels: &[Labelled<'_>]) -> io::Result<()> {
    writeln!(out, "# HELP {NAME} How long each span took.\n# TYPE {NAME} summary")?;
    for (row, figures) in labels.iter().filter_map(|row| Some((row, row.new.figures()?))) {
        let span = row.label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        for (quantile, nanos) in
            [("0.5", figures.p50), ("0.95", figures.p95), ("0.99", figures.p99)]
        {
            if let Some(nanos) = nanos {
                writeln!(
                    out,
                    "{NAME}{{span=\"{span}\",quantile=\"{quantile}\"}} {}",
                    seconds(nanos.into())
                )?;
            }
        }
        // Prometheus divides the sum by the count, so a recursive call is in both.
        writeln!(out, "{NAME}_sum{{span=\"{span}\"}} {}", seconds(row.new.sum().into()))?;
        writeln!(out, "{NAME}_count{{span=\"{span}\"}} {}", figures.calls)?;
    }
    Ok(())
}
