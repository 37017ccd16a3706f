//! From samples to figures and a verdict.

use std::fmt;

use profpipe_stats::{Evidence, PairedChange, Sampling, median, percentile};
use profpipe_stream::units::Scale;
use serde::{Deserialize, Serialize};

use crate::{CaseResult, Finished, Metric, Sample, Side, SideResult};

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
    let of = if case.metric == Metric::Cpu { " in CPU time" } else { "" };
    Some(match interval_percent.zip(case.verdict) {
        Some(((low, high), verdict)) => {
            format!("{median_percent:+.1}% ({low:+.1}% to {high:+.1}%){of}: {verdict}")
        }
        None => format!("{median_percent:+.1}%{of}: too few samples for a verdict"),
    })
}

/// The change of the pairs. With few pairs, one disturbed run is enough to stretch the sign test's
/// interval past 0. The stricter test without the slow runs then gets its say, unless the
/// samples were looked at repeatedly, which it does not allow for.
fn robust_change(base: &[f64], new: &[f64], sampling: Sampling) -> Option<PairedChange> {
    let mut change = PairedChange::of(base, new, sampling)?;
    let median = change.median_percent;
    if sampling == Sampling::Fixed
        && change.interval_percent.is_some_and(|(low, high)| low <= 0.0 && high >= 0.0)
        && let Some(typical) = Evidence::of_times(base, new).map(|found| found.typical.estimate)
        && typical.beyond_noise
        && typical.change * median > 0.0
        && let Some((low, high)) = typical.percent(typical.low).zip(typical.percent(typical.high))
    {
        change.interval_percent = Some((low.min(median), high.max(median)));
    }
    Some(change)
}

impl SideResult {
    /// The median and P95, in nanoseconds.
    pub fn times(&self, metric: Metric) -> [u64; 2] {
        match metric {
            Metric::Wall => [self.median_nanos, self.p95_nanos],
            Metric::Cpu => [self.median_cpu_nanos, self.p95_cpu_nanos],
        }
    }
}

impl CaseResult {
    fn samples_of(&self, side: Side) -> impl Iterator<Item = &Sample> {
        self.samples.iter().filter(move |sample| sample.side == side)
    }

    /// The times of one side, in the order in which they ran.
    pub(crate) fn times(&self, side: Side, metric: Metric) -> Vec<f64> {
        let time = |sample: &Sample| match metric {
            Metric::Wall => sample.wall_nanos as f64,
            Metric::Cpu => sample.user_nanos as f64 + sample.system_nanos as f64,
        };
        self.samples_of(side).map(time).collect()
    }

    pub(crate) fn side_mut(&mut self, side: Side) -> Option<&mut SideResult> {
        if side == Side::Base { Some(&mut self.base) } else { self.new.as_mut() }
    }

    /// Adds a run. One of a warm-up round, whose number is negative, only counts for the memory.
    pub(crate) fn record(&mut self, side: Side, round: i64, run: &Finished) {
        if let Some(result) = self.side_mut(side) {
            result.peak_memory_bytes = result.peak_memory_bytes.max(run.joint_memory);
        }
        self.samples.extend(u32::try_from(round).ok().map(|round| Sample {
            side,
            round,
            wall_nanos: run.usage.wall.as_nanos() as u64,
            user_nanos: run.usage.cpu.user.as_nanos() as u64,
            system_nanos: run.usage.cpu.system.as_nanos() as u64,
            peak_memory_bytes: run.usage.peak_resident_bytes,
        }));
    }

    /// Computes the figures from the samples. A side's peak memory can only rise by that.
    pub(crate) fn summarize(&mut self) {
        for side in [Side::Base, Side::New] {
            let largest = self.samples_of(side).filter_map(|it| it.peak_memory_bytes).max();
            let Some(result) = self.side_mut(side) else { continue };
            result.peak_memory_bytes = result.peak_memory_bytes.max(largest);
            result.peak_memory_reason =
                result.peak_memory_bytes.is_none().then(|| "the kernel reports none".to_owned());
        }
        self.summarize_times();
    }

    /// Computes the medians, the tails, the change and the verdict from the samples.
    pub(crate) fn summarize_times(&mut self) {
        for side in [Side::Base, Side::New] {
            let [wall, cpu] = [Metric::Wall, Metric::Cpu].map(|metric| {
                let times = self.times(side, metric);
                [median(&times), percentile(&times, 95)].map(|it| it.unwrap_or(0.0).round() as u64)
            });
            let Some(result) = self.side_mut(side) else { continue };
            [result.median_nanos, result.p95_nanos] = wall;
            [result.median_cpu_nanos, result.p95_cpu_nanos] = cpu;
        }
        let [base, new] = [Side::Base, Side::New].map(|side| self.times(side, self.metric));
        self.change = robust_change(&base, &new, self.sampling);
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
                new: Some(SideResult::default()),
                samples: new_nanos.iter().flat_map(pair).collect(),
                ..CaseResult::default()
            };
            case.summarize();
            assert_eq!(change_text(&case).unwrap(), text);
        }
    }
}
