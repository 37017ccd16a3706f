//! A moderated t-test of each function that is large enough, and a plain one of the total.
//!
//! A few runs say little about one function's variance, so it is shrunk toward what the functions
//! together suggest: `sample_weight * mean` from sampling, plus `dispersion * mean²`
//! from everything else.

use profpipe_analysis::NodeId;
use profpipe_stream::IdMap;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::{RunTable, median, speed};

/// The probability that all the functions' intervals hold together.
pub const FUNCTION_CONFIDENCE: f64 = 0.95;
/// The probability that the total's interval holds.
pub const TOTAL_CONFIDENCE: f64 = 0.99;
/// A function with more than this share of both sides is not corrected for the machine's speed,
/// since the two cannot be told apart.
const DOMINANT_SHARE: f64 = 0.8;
/// The prior has one degree of freedom for each other function, within these bounds.
const PRIOR_DF_BOUNDS: (f64, f64) = (2.0, 8.0);

/// Which of a function's values is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The function's own value.
    Flat,
    /// That value together with its callees'.
    Cum,
}

/// A change per run, in the column's unit. A function's is corrected for the machine's speed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    /// The base's mean.
    pub base: f64,
    /// The estimate.
    pub change: f64,
    /// The lower end of its confidence interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
    /// Whether the interval leaves out 0.
    pub beyond_noise: bool,
}

impl Estimate {
    /// An amount in percent of the base, unless that is 0.
    pub fn percent(&self, amount: f64) -> Option<f64> {
        (self.base != 0.0).then(|| amount * 100.0 / self.base.abs())
    }

    /// The interval for people: `+1.0% to +5.2%`, or nothing when the base is 0.
    pub fn interval(&self) -> String {
        self.percent(self.low)
            .zip(self.percent(self.high))
            .map(|(low, high)| format!("{low:+.1}% to {high:+.1}%"))
            .unwrap_or_default()
    }
}

/// What changed between the sides of a diff.
pub struct Comparison {
    /// The total's change.
    pub total: Estimate,
    /// How many functions were tested.
    pub tested: usize,
    functions: IdMap<NodeId, Estimate>,
}

struct Moments {
    base: f64,
    new: f64,
    /// The mean of all runs.
    mean: f64,
    /// Pooled over the two sides.
    variance: f64,
}

fn degrees_of_freedom(table: &RunTable) -> f64 {
    table.totals.len() as f64 - 2.0
}

fn moments(table: &RunTable, series: &[f64]) -> Moments {
    let (base, new) = table.means(series);
    let square = |(run, value): (usize, &f64)| {
        (value - if run < table.runs.base as usize { base } else { new }).powi(2)
    };
    let variance = series.iter().enumerate().map(square).sum::<f64>() / degrees_of_freedom(table);
    Moments { base, new, mean: (series.iter().sum::<f64>() / series.len() as f64).abs(), variance }
}

/// The standard errors on either side of an estimate, for an interval that fails with chance `risk`.
fn critical_value(degrees_of_freedom: f64, risk: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom)
        .map_or(f64::MAX, |t| t.inverse_cdf(1.0 - risk / 2.0))
}

/// The standard error of the difference between the sides' means.
fn standard_error(table: &RunTable, variance: f64) -> f64 {
    (variance * (1.0 / f64::from(table.runs.base) + 1.0 / f64::from(table.runs.new))).sqrt()
}

fn estimate(
    table: &RunTable,
    &Moments { base, new, .. }: &Moments,
    variance: f64,
    critical_value: f64,
) -> Estimate {
    let margin = critical_value * standard_error(table, variance);
    // Dividing by a run's speed leaves a trace of rounding.
    let change = Some(new - base).filter(|change| change.abs() > base.abs() * 1e-12).unwrap_or(0.0);
    Estimate {
        base,
        change,
        low: change - margin,
        high: change + margin,
        beyond_noise: change.abs() > margin,
    }
}

impl Comparison {
    /// Tests the functions that have `least_share` percent of either side.
    pub fn new(table: &RunTable, measure: Measure, least_share: f64) -> Self {
        let (whole, sample_weight) = (moments(table, &table.totals), table.sample_weight());
        // However alike the runs were, each total is rounded to whole samples.
        let variance = whole.variance.max(sample_weight * sample_weight / 6.0);
        let total = estimate(
            table,
            &whole,
            variance,
            critical_value(degrees_of_freedom(table), 1.0 - TOTAL_CONFIDENCE),
        );
        let factors = speed::factors(
            table,
            standard_error(table, variance) / whole.mean.max(f64::MIN_POSITIVE),
        );

        let if_large_enough = |&node: &NodeId| {
            let sums = table.sums.get(node)?;
            let series = if measure == Measure::Flat { &sums.flat } else { &sums.cum };
            let is_large_enough = |part: f64, whole: f64| {
                part != 0.0 && part.abs() * 100.0 >= least_share * whole.abs()
            };
            let (base, new) = table.means(series);
            let is_dominant =
                base > DOMINANT_SHARE * whole.base && new > DOMINANT_SHARE * whole.new;
            let net =
                |(value, factor): (&f64, &f64)| if is_dominant { *value } else { value / factor };
            let net = || series.iter().zip(&factors).map(net).collect::<Vec<f64>>();
            (is_large_enough(base, whole.base) || is_large_enough(new, whole.new))
                .then(|| (node, moments(table, &net()), moments(table, series)))
        };
        let tested: Vec<(NodeId, Moments, Moments)> =
            table.nodes.iter().filter_map(if_large_enough).collect();
        // The median of a sample variance is this part of the true one.
        let bias = (1.0 - 2.0 / (9.0 * degrees_of_freedom(table))).powi(3);
        let excess = |(_, m, _): &(NodeId, Moments, Moments)| {
            (m.variance / bias - sample_weight * m.mean) / m.mean.powi(2).max(f64::MIN_POSITIVE)
        };
        let dispersion =
            median(&tested.iter().map(excess).collect::<Vec<f64>>()).unwrap_or(0.0).max(0.0);
        let (own_df, prior_df) =
            (degrees_of_freedom(table), (tested.len() as f64 - 1.0).clamp(0.0, PRIOR_DF_BOUNDS.1));
        let (weight, risk) = (
            prior_df.max(PRIOR_DF_BOUNDS.0),
            (1.0 - FUNCTION_CONFIDENCE) / tested.len().max(1) as f64,
        );
        let (critical_value, mut functions) =
            (critical_value(own_df + prior_df, risk), IdMap::default());
        for (node, moments, raw) in &tested {
            let prior = sample_weight * moments.mean + dispersion * moments.mean.powi(2);
            let variance = (weight * prior + own_df * moments.variance) / (weight + own_df);
            // Whatever the speed was, a function has not changed by more than its raw values allow.
            let raw = estimate(table, raw, raw.variance.max(variance), critical_value / 2.0);
            let change = (moments.new - moments.base).max(raw.low.min(0.0)).min(raw.high.max(0.0));
            functions.insert(
                *node,
                estimate(
                    table,
                    &Moments { new: moments.base + change, ..*moments },
                    variance,
                    critical_value,
                ),
            );
        }
        Self { total, tested: tested.len(), functions }
    }

    /// A function's change, if it was tested.
    pub fn of(&self, node: NodeId) -> Option<Estimate> {
        self.functions.get(node).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::critical_value;

    /// The values are those of published tables of Student's t, two-sided.
    #[test]
    fn critical_values_are_the_textbook_ones() {
        for (df, risk, t) in [(1.0, 0.05, 12.706), (4.0, 0.01, 4.604), (10.0, 0.05, 2.228)] {
            assert!((critical_value(df, risk) - t).abs() < 0.001, "{df} {risk}");
        }
    }
}
