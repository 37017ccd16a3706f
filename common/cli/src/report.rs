//! What all reports have in common: the choice of column, the opening of their JSON, and hints.

use std::io::{self, Write};

use profpipe_analysis::units::Scale;
use profpipe_analysis::{GrandTotal, select_column};
use profpipe_stats::{Estimate, TOTAL_CONFIDENCE};
use profpipe_stream::{Header, Outcome, Runs};
use regex::Regex;

use crate::{Cell, Error, Inputs, Output, OutputPath, Profiles, Result, Tone, note, warn};

/// The flags of a tool that reads profiles and shows one column.
#[derive(Clone, Debug, clap::Args)]
pub struct Report {
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it")]
    pub inputs: Inputs,
    /// The column to use, such as cpu or alloc_space [default: the profile's own]
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,
    #[command(flatten)]
    output: OutputPath,
}

impl Report {
    /// Opens the output and the inputs, and finds the column.
    ///
    /// # Errors
    /// When one cannot be opened, or there is no such column.
    pub fn open(&self) -> Result<(Output, Profiles, usize)> {
        let output = self.output.open()?;
        let profiles = self.inputs.clone().profiles()?;
        let column = select_column(&profiles.profile().header, self.sample_type.as_deref());
        let column = column.map_err(|error| match self.sample_type.as_deref() {
            Some(name) if name.starts_with("inuse_") => profiles
                .blame(error)
                .remedy("record with --retained, or for JavaScript take a heap snapshot"),
            _ => profiles.blame(error),
        })?;
        Ok((output, profiles, column))
    }
}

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
        self.failure.iter().for_each(warn_of);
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

fn warn_of(failure: impl std::fmt::Display) {
    warn(format!("the recorded program {failure}; the profile covers it up to then"));
}

/// Warns if the recorded program failed, in a report that has no [`Summary`].
pub fn warn_of_outcome(header: &Header) {
    header.outcome.iter().filter(|outcome| outcome.failed()).for_each(warn_of);
}

/// Says that a report which knows nothing of runs shows their sums, if there are several.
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
/// Those of `out`.
pub fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// The error of a report whose pattern finds nothing to show.
pub fn no_function_matches<'a>(pattern: &Regex, mut names: impl Iterator<Item = &'a str>) -> Error {
    Error::new(format!("no function with samples matches '{pattern}'")).remedy(
        if names.any(profpipe_demangle::looks_mangled) {
            "some names look mangled; put `demangle` before this in the pipeline"
        } else {
            "`pprof-top -n 0` lists the functions"
        },
    )
}

/// Suggests `demangle` if one of `names` needs it.
pub fn hint_mangled<'a>(mut names: impl Iterator<Item = &'a str>) {
    if names.any(|name| profpipe_demangle::looks_mangled(name.split(' ').next().unwrap_or(name))) {
        note("some names look mangled; put `demangle` before this in the pipeline");
    }
}
