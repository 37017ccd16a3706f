//! Compares two sets of runs, of which some may have been disturbed.
//!
//! A busy machine makes a few runs much slower, and never makes one faster. A single such run
//! widens a plain t-test's interval until it hides any change. So the slowest runs of a side are
//! set aside if they are far from the others, and fewer than half of the side. The rest get Yuen's
//! trimmed t-test, in which a run that was set aside still counts toward the variance as if it had
//! been the slowest run that was kept. One that is far beyond that says nothing of the variance.
//!
//! ```text
//! base  1.00 1.01 0.99 1.00 1.02          all five are kept
//! new   2.00 2.02 1.98 2.01 6.00          6.00 is set aside, and the change is +99%
//! ```

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The chance with which an undisturbed run may be as far from the faster runs as one that is set
/// aside.
const SLOW_RUN_RISK: f64 = 0.01;
/// The same, where only the runs that are disturbed beyond doubt are set aside.
const FAR_SLOWER_RUN_RISK: f64 = 0.0002;
/// However alike the other runs are, a run is kept unless its logarithm is this far above theirs,
/// which makes it about a tenth slower.
const LEAST_OUTLIER_GAP: f64 = 0.1;
/// A run this many times slower than all that are kept is no tail of theirs.
const UNRELATED_RATIO: f64 = 1.5;
/// One slow run is an accident, and this many more than the base has may be a habit.
const RECURRING_SLOW_RUNS: f64 = 2.0;

/// The standard errors on either side of an estimate, for an interval that fails with chance `risk`.
pub(crate) fn critical_value(degrees_of_freedom: f64, risk: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom)
        .map_or(f64::MAX, |t| t.inverse_cdf(1.0 - risk / 2.0))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// The means of the two sides, and how much a run varies around them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moments {
    pub base: f64,
    pub new: f64,
    /// The mean of the runs of both sides.
    pub mean: f64,
    /// Pooled over the two sides.
    pub variance: f64,
    /// How many runs of each side went into the means.
    pub runs: [usize; 2],
}

impl Moments {
    pub fn degrees_of_freedom(&self) -> f64 {
        (self.runs[0] + self.runs[1]) as f64 - 2.0
    }

    /// The standard error of the difference between the means, if a run has this variance.
    pub fn standard_error(&self, variance: f64) -> f64 {
        (variance * (1.0 / self.runs[0] as f64 + 1.0 / self.runs[1] as f64)).sqrt()
    }
}

/// The values of the base runs and of the new runs, and which of them are kept.
pub(crate) struct Sides {
    /// Each is in ascending order.
    values: [Vec<f64>; 2],
    /// How many of the first values of each side are kept.
    kept: [usize; 2],
    /// How many count toward the variance. They include those that are kept.
    counted: [usize; 2],
}

impl Sides {
    /// Keeps every run. Neither side may be empty.
    pub fn new(base: &[f64], new: &[f64]) -> Self {
        let mut values = [base.to_vec(), new.to_vec()];
        values.iter_mut().for_each(|side| side.sort_by(f64::total_cmp));
        let all = [base.len(), new.len()];
        Self { values, kept: all, counted: all }
    }

    /// The same runs as logarithms, unless a value has none.
    pub fn logarithms(&self) -> Option<Self> {
        let logarithms = |side: &Vec<f64>| side.iter().map(|value| value.ln()).collect();
        let is_positive = self.values.iter().all(|side| side[0] > 0.0);
        is_positive.then(|| Self { values: self.values.each_ref().map(logarithms), ..*self })
    }

    /// Sets the slow runs aside. `least_variance` is what the logarithm of a run is known to vary
    /// by, as from sampling.
    pub fn without_slow_runs(self, least_variance: f64) -> Self {
        self.trim(least_variance, SLOW_RUN_RISK)
    }

    /// As [`Self::without_slow_runs`], for a test that a somewhat slow run does not harm.
    pub fn without_far_slower_runs(self, least_variance: f64) -> Self {
        self.trim(least_variance, FAR_SLOWER_RUN_RISK)
    }

    /// Starts with the faster half of each side, and takes in more runs for as long as they are
    /// within the spread of those so far.
    fn trim(mut self, least_variance: f64, risk: f64) -> Self {
        let Some(Self { values: logs, .. }) = self.logarithms() else { return self };
        let mut kept = self.kept.map(|runs| runs / 2 + 1);
        loop {
            let fast = [0, 1].map(|side| &logs[side][..kept[side]]);
            let degrees_of_freedom = (kept[0] + kept[1]) as f64 - 2.0;
            let variance = (sum_of_squares(fast[0]) + sum_of_squares(fast[1])) / degrees_of_freedom;
            let reach =
                critical_value(degrees_of_freedom, risk) * variance.max(least_variance).sqrt();
            let fitting = [0, 1].map(|side| {
                let gap = reach * (1.0 + 1.0 / kept[side] as f64).sqrt();
                let limit = mean(fast[side]) + gap.max(LEAST_OUTLIER_GAP);
                logs[side].partition_point(|&value| value <= limit).max(kept[side])
            });
            if fitting == kept {
                self.kept = kept;
                let limits = self.slowest_kept().map(|slowest| slowest * UNRELATED_RATIO);
                self.counted =
                    [0, 1].map(|side| self.values[side].partition_point(|&it| it <= limits[side]));
                return self;
            }
            kept = fitting;
        }
    }

    /// The largest value that is kept on each side.
    pub fn slowest_kept(&self) -> [f64; 2] {
        [0, 1].map(|side| self.values[side][self.kept[side] - 1])
    }

    /// How many runs of each side are set aside.
    pub fn slow_runs(&self) -> [usize; 2] {
        [0, 1].map(|side| self.values[side].len() - self.kept[side])
    }

    /// Whether the new side has so many more slow runs than the base that they may be the program's
    /// doing, and not the machine's.
    pub fn has_recurring_slow_runs(&self) -> bool {
        let [base, new] = self.slow_runs().map(|runs| runs as f64);
        let expected = base * self.values[1].len() as f64 / self.values[0].len() as f64;
        new >= expected + RECURRING_SLOW_RUNS && new > 2.0 * expected
    }

    pub fn moments(&self) -> Moments {
        let slowest = self.slowest_kept();
        let squares = |side: usize| {
            let capped = self.values[side][..self.counted[side]]
                .iter()
                .map(|value| value.min(slowest[side]));
            sum_of_squares(&capped.collect::<Vec<f64>>())
        };
        let [base, new] = [0, 1].map(|side| mean(&self.values[side][..self.kept[side]]));
        let [base_runs, new_runs] = self.kept.map(|runs| runs as f64);
        Moments {
            base,
            new,
            mean: ((base * base_runs + new * new_runs) / (base_runs + new_runs)).abs(),
            variance: (squares(0) + squares(1)) / (base_runs + new_runs - 2.0).max(1.0),
            runs: self.kept,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of published tables of Student's t, two-sided.
    #[test]
    fn critical_values_are_the_textbook_ones() {
        for (df, risk, t) in [(1.0, 0.05, 12.706), (4.0, 0.01, 4.604), (10.0, 0.05, 2.228)] {
            assert!((critical_value(df, risk) - t).abs() < 0.001, "{df} {risk}");
        }
    }

    #[test]
    fn only_a_minority_of_runs_that_are_far_slower_is_set_aside() {
        let base = [100.0, 101.0, 99.0, 100.0, 102.0];
        for (new, slow_runs, recurring) in [
            (&[200.0, 202.0, 198.0, 201.0, 600.0][..], 1, false),
            (&[200.0, 202.0, 198.0, 400.0, 600.0], 2, true),
            (&[200.0, 202.0, 198.0, 201.0, 215.0], 0, false),
            (&[200.0, 202.0, 198.0, 201.0, 20.0], 0, false),
            (&[200.0, 202.0, 600.0, 601.0, 602.0], 0, false),
            (&[200.0, 600.0], 0, false),
            (&[0.0, 202.0, 198.0, 201.0, 600.0], 0, false),
        ] {
            let sides = Sides::new(&base, new).without_slow_runs(0.0);
            assert_eq!(sides.slow_runs(), [0, slow_runs], "{new:?}");
            assert_eq!(sides.has_recurring_slow_runs(), recurring, "{new:?}");
        }
    }
}
