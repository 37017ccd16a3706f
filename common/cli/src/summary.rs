//! The total of a report: its headline, and the keys that its JSON opens with.

use profpipe_query::RunWeights;
use profpipe_stats::{Estimate, TOTAL_CONFIDENCE};
use profpipe_stream::units::{Scale, percent_change, share};
use profpipe_stream::{Header, Runs, is_exact};
use profpipe_totals::{Amount, GrandTotal};

use crate::{Cell, Tone};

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
    /// If the values are means per run, the number of runs of the base.
    #[serde(skip_serializing_if = "Option::is_none")]
    base_runs: Option<u32>,
    /// The same for the new side.
    #[serde(skip_serializing_if = "Option::is_none")]
    new_runs: Option<u32>,
    /// What percentages are shares of. It is a sum of samples, and never a mean.
    #[serde(skip)]
    pub whole: i64,
    /// Whether the column is counted, and neither sampled nor timed.
    #[serde(skip)]
    pub is_exact: bool,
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
            base_runs: None,
            new_runs: None,
            whole: total.whole(),
            is_exact: is_exact(header, column),
        }
    }

    /// As [`new`](Self::new), for samples that [`RunWeights`] has weighted. In a diff of several
    /// runs, every value is then shown as a mean per run.
    pub fn of_means(header: &Header, column: usize, total: GrandTotal) -> Self {
        let (base_runs, new_runs) =
            header.diff.filter(|&runs| runs != Runs::SINGLE).map(|it| (it.base, it.new)).unzip();
        let sums = Self { base_runs, new_runs, ..Self::new(header, column, total) };
        let means = sums.means(total.amount());
        Self {
            total: means.net(),
            base_total: sums.base_total.and(Some(means.base)),
            new_total: sums.new_total.and(Some(means.new)),
            ..sums
        }
    }

    /// A sum of samples as it is shown: rounded to a mean per run, if the values are those.
    pub fn mean(&self, sum: i128) -> i128 {
        let Some((base, new)) = self.base_runs.zip(self.new_runs) else { return sum };
        let divisor = RunWeights::divisor(Runs { base, new });
        (sum + sum.signum() * (divisor / 2)) / divisor
    }

    /// As [`mean`](Self::mean), for each side.
    pub fn means(&self, sums: Amount) -> Amount {
        Amount { base: self.mean(sums.base.into()) as i64, new: self.mean(sums.new.into()) as i64 }
    }

    /// Whether the profile is a diff.
    pub fn is_diff(&self) -> bool {
        self.base_total.is_some()
    }

    /// A value for a table. In a diff it is a change, with its sign and colour.
    pub fn cell(&self, scale: &Scale, value: i128) -> Cell {
        let value = self.mean(value);
        if self.is_diff() {
            Cell(scale.format_change(value), Tone::of_change(value))
        } else {
            scale.format(value).into()
        }
    }

    /// As [`headline`](Self::headline), with what is known of a diff's noise. `total` is the change
    /// per run, if several runs were compared.
    pub fn headline_with_noise(&self, runs: Runs, total: Option<&Estimate>) -> String {
        let Some(total) = total else {
            return match runs {
                _ if !self.is_diff() => self.headline(),
                Runs::SINGLE if self.is_exact => self.headline(),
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
                _ => format!(" ({})", percent_change(base.into(), new.into())),
            };
            let is_hidden = base != new && scale.format(base) == scale.format(new);
            let scale = if is_hidden {
                Scale::for_table(&self.unit, base, [self.total].into_iter())
            } else {
                scale
            };
            let (base, new, change) =
                (scale.format(base), scale.format(new), scale.format_change(self.total));
            let runs = self
                .base_runs
                .zip(self.new_runs)
                .map(|(base, new)| format!(" per run, over {base} and {new} runs"));
            return format!(
                "{name}: base {base}, new {new}, change {change}{percent}{}",
                runs.unwrap_or_default()
            );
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
        let shown = self.means(amount);
        let new = scale.format(shown.new) + &counted;
        let relative = match amount {
            Amount { base: 0, .. } => "new".to_owned(),
            Amount { new: 0, .. } => "gone".to_owned(),
            Amount { base, .. } => format!("{:+.2}%", amount.net() as f64 * 100.0 / base as f64),
        };
        format!(
            "{} → {new}, {}, {relative}",
            scale.format(shown.base),
            scale.format_change(shown.net())
        )
    }
}
