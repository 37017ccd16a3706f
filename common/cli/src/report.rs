//! What all reports have in common: their headline, and the opening of their JSON.

use std::io::{self, Write};

use profpipe_io::note;
use profpipe_stats::{Estimate, TOTAL_CONFIDENCE};
use profpipe_stream::units::{Scale, share};
use profpipe_stream::{Header, Outcome, Runs};
use profpipe_totals::{Amount, GrandTotal};

use crate::{Cell, Tone};

/// Whom a report is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rendering {
    /// People.
    Text,
    /// Programs.
    Json,
}

/// The column that a report shows and its total: the keys that every report's JSON opens with.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Summary {
    /// The column's name.
    pub sample_type: String,
    /// Its unit.
    pub unit: String,
    /// The signed sum of all samples.
    pub total: i128,
    /// In a diff, the sum of the base.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_total: Option<i64>,
    /// In a diff, the sum of the new side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_total: Option<i64>,
    /// How long the recording lasted, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_nanos: Option<i64>,
    /// How the recorded program failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// What percentages are shares of.
    #[serde(skip)]
    pub whole: i64,
}

impl Summary {
    /// Sums up `column` of a profile.
    pub fn new(header: &Header, column: usize, total: GrandTotal) -> Self {
        let amount = total.amount();
        let is_diff = header.diff.is_some() || amount.base != 0;
        Self {
            sample_type: header.sample_types[column].name.clone(),
            unit: header.sample_types[column].unit.clone(),
            total: amount.net(),
            base_total: is_diff.then_some(amount.base),
            new_total: is_diff.then_some(amount.new),
            duration_nanos: Some(header.duration_nanos).filter(|&nanos| nanos > 0),
            failure: header.outcome.as_ref().filter(|o| o.failed()).map(Outcome::to_string),
            whole: total.whole(),
        }
    }

    /// Whether the profile is a diff.
    pub fn is_diff(&self) -> bool {
        self.base_total.is_some()
    }

    /// A value for a table. In a diff it is a change, with its sign and colour.
    pub fn cell(&self, scale: &Scale, value: i128) -> Cell {
        if self.is_diff() {
            Cell(scale.format_change(value), Tone::of_change(value))
        } else {
            scale.format(value).into()
        }
    }

    /// Warns if the recorded program failed.
    pub fn warn_of_failure(&self) {
        self.failure.iter().for_each(profpipe_query::warn_of_failure);
    }

    /// As [`headline`](Self::headline), with what is known of a diff's noise. `total` is the change
    /// per run, if several runs were compared.
    pub fn headline_with_noise(&self, runs: Runs, total: Option<&Estimate>) -> String {
        let Some(total) = total else {
            return match runs {
                _ if !self.is_diff() => self.headline(),
                Runs::SINGLE => {
                    format!("{}; one run a side, so run-to-run noise is unknown", self.headline())
                }
                Runs { base, new } => {
                    format!("{}; summed over {base} and {new} runs", self.headline())
                }
            };
        };
        let [base, new] = [total.base, total.base + total.change].map(|mean| mean.round() as i64);
        let per_run = Self {
            total: i128::from(new) - i128::from(base),
            base_total: Some(base),
            new_total: Some(new),
            ..self.clone()
        };
        let verdict = if total.beyond_noise { "beyond noise" } else { "within noise" };
        let (headline, confidence) = (per_run.headline(), TOTAL_CONFIDENCE * 100.0);
        format!(
            "{headline} per run, over {} and {} runs; {verdict} ({confidence}%: {})",
            runs.base,
            runs.new,
            total.interval()
        )
    }

    /// The line that a report for people opens with.
    pub fn headline(&self) -> String {
        let (scale, name) = (Scale::auto(&self.unit), &self.sample_type);
        if let (Some(base), Some(new)) = (self.base_total, self.new_total) {
            let percent = match base {
                0 => String::new(),
                _ => format!(" ({:+.2}%)", self.total as f64 * 100.0 / base.unsigned_abs() as f64),
            };
            let (base, new, change) =
                (scale.format(base), scale.format(new), scale.format_change(self.total));
            return format!("{name}: base {base}, new {new}, change {change}{percent}");
        }
        let mut line = format!("{name}: {} total", scale.format(self.total));
        if self.total != i128::from(self.whole) {
            line += &format!(" ({} ignoring signs)", scale.format(self.whole));
        }
        if let Some(nanos) = self.duration_nanos {
            line += &format!(", recorded over {}", Scale::auto("ns").format(nanos));
        }
        line
    }
}

impl Summary {
    /// A part of the whole in words, such as `3kB, 75.00%`, or in a diff its two sides and its change.
    pub fn describe(&self, amount: Amount) -> String {
        let scale = &Scale::auto(&self.unit);
        let counted = if matches!(scale, Scale::Plain(suffix) if suffix.is_empty()) {
            format!(" {}", self.sample_type)
        } else {
            String::new()
        };
        if !self.is_diff() {
            return format!(
                "{}{counted}, {:.2}%",
                scale.format(amount.net()),
                share(amount.net(), self.whole)
            );
        }
        let new = scale.format(amount.new) + &counted;
        let relative = match amount {
            Amount { base: 0, .. } => "new".to_owned(),
            Amount { new: 0, .. } => "gone".to_owned(),
            Amount { base, .. } => format!("{:+.2}%", amount.net() as f64 * 100.0 / base as f64),
        };
        format!(
            "{} → {new}, {}, {relative}",
            scale.format(amount.base),
            scale.format_change(amount.net())
        )
    }
}

/// For a diff of several runs, notes that this report shows their sums and not their means.
pub fn note_of_runs(header: &Header) {
    if let Some(Runs { base, new }) = header.diff.filter(|&runs| runs != Runs::SINGLE) {
        note(format!(
            "these are sums over {base} and {new} runs; pprof-top has the means, and says what is beyond noise"
        ));
    }
}

/// Writes `value` as one line of JSON.
///
/// # Errors
/// Fails if the output cannot be written.
pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// Writes a report on the profile with this `header` as one line of JSON. If the profile is
/// incomplete, the key `incomplete` lists the reasons.
///
/// # Errors
/// Fails if the output cannot be written.
pub fn write_json_report(
    out: &mut impl Write,
    header: &Header,
    report: &impl serde::Serialize,
) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Marked<'a, Report> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        incomplete: Vec<&'a str>,
    }
    write_json(out, &Marked { report, incomplete: header.incomplete_reasons().collect() })
}
