//! From samples to figures and a verdict.

use std::fmt;

use profpipe_stats::{Evidence, PairedChange, median, percentile};
use profpipe_stream::units::Scale;
use serde::{Deserialize, Serialize};

use crate::{CaseResult, Sample, Side};

/// What the confidence interval says of the new side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The whole interval is below 0.
    #[serde(rename = "faster")]
    Faster,
    /// The whole interval is above 0.
    #[serde(rename = "slower")]
    Slower,
    /// The interval contains 0.
    #[serde(rename = "no clear difference")]
    Unclear,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Unclear => "no clear difference",
        })
    }
}

/// Nanoseconds, for people.
pub fn time_text(nanos: u64) -> String {
    Scale::auto("ns").format(nanos)
}

/// `+3.1% (+1.0% to +4.2%): slower`, if there are two sides.
pub fn change_text(case: &CaseResult) -> Option<String> {
    let PairedChange { median_percent, interval_percent, .. } = case.change?;
    Some(match interval_percent.zip(case.verdict) {
        Some(((low, high), verdict)) => {
            format!("{median_percent:+.1}% ({low:+.1}% to {high:+.1}%): {verdict}")
        }
        None => format!("{median_percent:+.1}%: too few samples for a verdict"),
    })
}

/// The change of the pairs. With few pairs, one disturbed run is enough to stretch the sign test's
/// interval past 0. The stricter test without the slow runs then gets its say.
fn robust_change(base: &[f64], new: &[f64]) -> Option<PairedChange> {
    let mut change = PairedChange::of(base, new)?;
    let median = change.median_percent;
    if change.interval_percent.is_some_and(|(low, high)| low <= 0.0 && high >= 0.0)
        && let Some(typical) = Evidence::of_times(base, new).map(|found| found.typical.estimate)
        && typical.beyond_noise
        && typical.change * median > 0.0
        && let Some((low, high)) = typical.percent(typical.low).zip(typical.percent(typical.high))
    {
        change.interval_percent = Some((low.min(median), high.max(median)));
    }
    Some(change)
}

impl CaseResult {
    /// The wall times of one side, in the order in which they ran.
    pub(crate) fn wall_times(&self, side: Side) -> Vec<f64> {
        let samples = self.samples.iter().filter(|sample| sample.side == side);
        samples.map(|sample| sample.wall_nanos as f64).collect()
    }

    /// Computes the figures from the samples.
    pub(crate) fn summarize(&mut self) {
        let of = |side: Side| self.samples.iter().filter(move |sample| sample.side == side);
        let values = |side: Side, value: fn(&Sample) -> u64| -> Vec<f64> {
            of(side).map(|sample| value(sample) as f64).collect()
        };
        let walls = |side: Side| values(side, |sample| sample.wall_nanos);
        let whole = |value: Option<f64>| value.unwrap_or(0.0).round() as u64;
        for (side, result) in [(Side::Base, Some(&mut self.base)), (Side::New, self.new.as_mut())] {
            let Some(result) = result else { continue };
            result.median_nanos = whole(median(&walls(side)));
            result.p95_nanos = whole(percentile(&walls(side), 95));
            result.median_cpu_nanos =
                whole(median(&values(side, |sample| sample.user_nanos + sample.system_nanos)));
            result.peak_memory_bytes = of(side).filter_map(|sample| sample.peak_memory_bytes).max();
            result.peak_memory_reason =
                result.peak_memory_bytes.is_none().then(|| "the kernel reports none".to_owned());
        }
        self.compare_sides();
    }

    /// Computes the change and the verdict from the samples.
    pub(crate) fn compare_sides(&mut self) {
        self.change = robust_change(&self.wall_times(Side::Base), &self.wall_times(Side::New));
        self.verdict = self.change.and_then(|change| change.interval_percent).map(|(low, high)| {
            match (low > 0.0, high < 0.0) {
                (true, _) => Verdict::Slower,
                (_, true) => Verdict::Faster,
                _ => Verdict::Unclear,
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SideResult;

    /// The base takes 100 ns in every round.
    #[test]
    fn a_verdict_needs_six_pairs_that_agree() {
        for (new_nanos, text) in [
            (&[101, 102, 103, 105, 106, 110][..], "+4.0% (+1.0% to +10.0%): slower"),
            (&[90, 94, 95, 97, 98, 99], "-4.0% (-10.0% to -1.0%): faster"),
            (&[99, 102, 103, 105, 106, 110], "+4.0% (-1.0% to +10.0%): no clear difference"),
            (&[150; 5], "+50.0%: too few samples for a verdict"),
        ] {
            let sample = |side: Side, wall_nanos: u64| Sample {
                side,
                round: 0,
                wall_nanos,
                user_nanos: 0,
                system_nanos: 0,
                peak_memory_bytes: None,
            };
            let pair = |&nanos: &u64| [sample(Side::Base, 100), sample(Side::New, nanos)];
            let mut case = CaseResult {
                name: String::new(),
                base: SideResult::default(),
                new: Some(SideResult::default()),
                inputs: Default::default(),
                samples: new_nanos.iter().flat_map(pair).collect(),
                change: None,
                verdict: None,
            };
            case.summarize();
            assert_eq!(change_text(&case).unwrap(), text);
        }
    }
}
