//! From the runs of two sides to a gate's verdict: pass, fail or inconclusive.

use std::fmt;

use serde::Serialize;

use crate::trimmed::{Moments, Sides, critical_value};
use crate::{Estimate, TOTAL_CONFIDENCE};

/// The chance with which the interval for the mean of all runs fails. It is used only where slow
/// runs recur, which is evidence too, so it need not be as strict as the total's.
const MEAN_RISK: f64 = 0.02;
/// The confidence with which a pass shows the change to be within the limit.
pub const PASS_CONFIDENCE: f64 = 0.9;
/// A change that is this many standard errors beyond its margin is confirmed four times in five.
const POWER_ERRORS: f64 = 0.84;
/// The search for the number of runs that would confirm a change gives up here.
const MOST_RUNS: usize = 1000;

/// What a gate says. Of several, the largest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    /// The runs show that the limit is kept.
    Pass,
    /// They show neither that nor the opposite.
    Inconclusive,
    /// Something rose beyond the limit, and the runs confirm it.
    Fail,
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        })
    }
}

/// What a t-test has found.
#[derive(Clone, Copy, Debug)]
pub struct TestResult {
    /// The change and its interval.
    pub estimate: Estimate,
    /// The change is no more than this, with [`PASS_CONFIDENCE`].
    pub upper_bound: f64,
    /// The change in standard errors.
    pub(crate) t: f64,
    degrees_of_freedom: f64,
    /// The chance with which the interval fails.
    risk: f64,
    /// The harmonic mean of the two sides' numbers of runs.
    runs: f64,
}

impl TestResult {
    /// Tests the difference of the means, given the variance of a run.
    pub(crate) fn new(
        moments: &Moments,
        variance: f64,
        degrees_of_freedom: f64,
        risk: f64,
    ) -> Self {
        let Moments { base, new, .. } = *moments;
        let error = moments.standard_error(variance);
        let margin = critical_value(degrees_of_freedom, risk) * error;
        // Dividing by a run's speed leaves a trace of rounding.
        let change =
            Some(new - base).filter(|change| change.abs() > base.abs() * 1e-12).unwrap_or(0.0);
        let (low, high) = (change - margin, change + margin);
        Self {
            estimate: Estimate { base, change, low, high, beyond_noise: change.abs() > margin },
            upper_bound: change
                + critical_value(degrees_of_freedom, 2.0 * (1.0 - PASS_CONFIDENCE)) * error,
            t: change / error.max(f64::MIN_POSITIVE),
            degrees_of_freedom,
            risk,
            runs: 2.0 / moments.standard_error(1.0).powi(2),
        }
    }

    /// Tests the runs that are kept, whose variance is known to be at least `least_variance`.
    pub(crate) fn of_values(sides: &Sides, least_variance: f64, risk: f64) -> Self {
        let moments = sides.moments();
        Self::new(
            &moments,
            moments.variance.max(least_variance),
            moments.degrees_of_freedom(),
            risk,
        )
    }

    /// As [`Self::of_values`], on logarithms if there are any, since a slower machine multiplies
    /// times. The estimate is still the difference of the means.
    pub(crate) fn of_times(sides: &Sides, least_variance: f64, risk: f64) -> Self {
        let plain = Self::of_values(sides, least_variance, risk);
        let Some(logarithms) = sides.logarithms() else { return plain };
        let least_variance = least_variance / sides.moments().mean.powi(2);
        let on_logs = Self::of_values(&logarithms, least_variance, risk);
        let Estimate { base, change, .. } = plain.estimate;
        let amount = |logarithm: f64| (base * logarithm.exp_m1()).min(f64::MAX);
        let low = amount(on_logs.estimate.low).min(change);
        let high = amount(on_logs.estimate.high).max(change);
        let beyond_noise = low > 0.0 || high < 0.0;
        let upper_bound = amount(on_logs.upper_bound).max(change);
        Self {
            estimate: Estimate { base, change, low, high, beyond_noise },
            upper_bound,
            ..on_logs
        }
    }

    /// The same test of an amount. If that is never negative, it cannot fall by more than all of it.
    pub(crate) fn of_amount(mut self) -> Self {
        let Estimate { base, change, low, .. } = &mut self.estimate;
        if *base >= 0.0 && *change >= -*base {
            *low = low.max(-*base);
        }
        self
    }

    /// Tests the mean of all runs, however slow.
    pub(crate) fn of_all_runs(base: &[f64], new: &[f64], least_variance: f64) -> Self {
        Self::of_values(&Sides::new(base, new), least_variance, MEAN_RISK).of_amount()
    }

    /// Tests the mean time of all runs of two commands. `None` if a side has fewer than two.
    pub fn of_means(base: &[f64], new: &[f64]) -> Option<Self> {
        (base.len().min(new.len()) >= 2).then(|| Self::of_all_runs(base, new, 0.0))
    }

    /// The verdict on this change, where `limit` is in percent of the base.
    pub fn gate(&self, limit: f64) -> Gate {
        if self.is_within(limit, self.upper_bound) {
            Gate::Pass
        } else if self.estimate.beyond_noise && !self.is_within(limit, self.estimate.change) {
            Gate::Fail
        } else {
            Gate::Inconclusive
        }
    }

    fn is_within(&self, limit: f64, change: f64) -> bool {
        change * 100.0 <= limit * self.estimate.base.abs()
    }

    /// About how many more runs each side needs for a verdict, if the change is as it now seems.
    pub fn more_runs(&self, limit: f64) -> usize {
        let Estimate { base, change, .. } = self.estimate;
        let pass_risk = 2.0 * (1.0 - PASS_CONFIDENCE);
        // A pass must tell the change from the limit, and a failure must tell it from none.
        let (errors, risk) = if self.is_within(limit, change) {
            let error =
                (self.upper_bound - change) / critical_value(self.degrees_of_freedom, pass_risk);
            ((limit * base.abs() / 100.0 - change) / error, pass_risk)
        } else {
            (self.t.abs(), self.risk)
        };
        let is_enough = |&more: &usize| {
            errors * (1.0 + more as f64 / self.runs).sqrt()
                > critical_value(self.degrees_of_freedom + 2.0 * more as f64, risk) + POWER_ERRORS
        };
        (1..MOST_RUNS).find(is_enough).unwrap_or(MOST_RUNS)
    }
}

/// What the runs must show for a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Burden {
    /// A total must be shown to be within the limit.
    ShownWithinLimit,
    /// A few runs can never show that for each of many functions. So one whose rise stands out
    /// must only seem to be within the limit.
    SeemsWithinLimit,
    /// One whose rise does not stand out passes, since some always exceed a limit by chance.
    None,
}

/// All that the runs say about one quantity.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    /// The test without the slow runs.
    pub typical: TestResult,
    /// The test with them. It is there only if the new side has notably more of them than the base,
    /// since the program may then be slow at times.
    pub with_slow_runs: Option<TestResult>,
    /// How many runs of the base and of the new side were set aside.
    pub slow_runs: [usize; 2],
    /// What a pass takes.
    pub(crate) burden: Burden,
}

impl Evidence {
    /// Compares the times of two commands. `None` if a side has fewer than two.
    pub fn of_times(base: &[f64], new: &[f64]) -> Option<Self> {
        if base.len().min(new.len()) < 2 {
            return None;
        }
        let sides = Sides::new(base, new).without_slow_runs(0.0);
        let with_slow_runs = || TestResult::of_all_runs(base, new, 0.0);
        Some(Self {
            typical: TestResult::of_times(&sides, 0.0, 1.0 - TOTAL_CONFIDENCE),
            with_slow_runs: sides.has_recurring_slow_runs().then(with_slow_runs),
            slow_runs: sides.slow_runs(),
            burden: Burden::ShownWithinLimit,
        })
    }

    /// The verdict for a `limit` in percent, and the test that it rests on.
    pub fn gate(&self, limit: f64) -> (Gate, TestResult) {
        let gate = |test: &TestResult, burden: Burden| match (test.gate(limit), burden) {
            (Gate::Inconclusive, Burden::None) => Gate::Pass,
            (Gate::Inconclusive, Burden::SeemsWithinLimit)
                if test.is_within(limit, test.estimate.change) =>
            {
                Gate::Pass
            }
            (gate, _) => gate,
        };
        let typical = (gate(&self.typical, self.burden), self.typical);
        // Slow runs that recur make any function stand out.
        let burden =
            if self.burden == Burden::None { Burden::SeemsWithinLimit } else { self.burden };
        let of_all = self.with_slow_runs.map(|test| (gate(&test, burden), test));
        of_all.filter(|of_all| of_all.0 > typical.0).unwrap_or(typical)
    }
}
