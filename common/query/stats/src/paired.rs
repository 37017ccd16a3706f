//! Order statistics, which assume nothing about how times are distributed.
//!
//! If the median change of all possible pairs were `m`, each pair would fall below `m` as a fair
//! coin falls. So `m` is ruled out when too few pairs lie on one side of it, and the bounds of the
//! median are changes of a certain rank. A disturbed run moves one pair, however slow it is.
//!
//! Whoever looks after each pair, and stops when the bounds suit, will in the end be suited by
//! chance. Such sampling takes the wider bounds of a confidence sequence (Robbins, 1970): the pairs
//! must be `1 / risk` times likelier with a coin of unknown bias than with a fair one. By Ville's
//! inequality, a fair coin ever gets that far with no more than the chance `risk`.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};
use statrs::function::beta::{beta_reg, ln_beta};

use crate::PASS_CONFIDENCE;

const CONFIDENCE: f64 = 0.95;
/// With fewer pairs, even all of them agreeing happens by chance more than one time in 20.
pub const MIN_PAIRS: usize = 6;
/// The same for [`Sampling::Sequential`].
pub const MIN_SEQUENTIAL_PAIRS: usize = 8;

/// How the number of pairs came about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sampling {
    /// It did not depend on what they showed.
    #[default]
    Fixed,
    /// They were taken until they showed something.
    Sequential,
}

impl Sampling {
    /// Whether it is too few if only `beyond` of all `pairs` lie beyond their median.
    fn rules_out(self, beyond: usize, pairs: usize, risk: f64) -> bool {
        match self {
            Self::Fixed => {
                Binomial::new(0.5, pairs as u64).is_ok_and(|coin| coin.cdf(beyond as u64) <= risk)
            }
            Self::Sequential => {
                // The likelihood ratio, averaged over every bias from 0 to a half.
                let (a, b) = ((beyond + 1) as f64, (pairs - beyond + 1) as f64);
                (pairs + 1) as f64 * LN_2 + ln_beta(a, b) + beta_reg(a, b, 0.5).ln() >= -risk.ln()
            }
        }
    }

    /// The bounds of the median of ascending `changes`, each of which fails with the chance `risk`.
    fn bounds(self, changes: &[f64], risk: f64) -> Option<(f64, f64)> {
        let counts: Vec<usize> = (0..changes.len() / 2).collect();
        let ruled_out = counts.partition_point(|&it| self.rules_out(it, changes.len(), risk));
        Some((changes[ruled_out.checked_sub(1)?], changes[changes.len() - ruled_out]))
    }
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

/// The middle value, or the mean of the middle two.
pub fn median(values: &[f64]) -> Option<f64> {
    let values = sorted(values);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// The nearest-rank percentile: the least value that `percent` of them do not exceed.
pub fn percentile(values: &[f64], percent: usize) -> Option<f64> {
    sorted(values).get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

/// The change from base to new, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairedChange {
    /// The median of the pairs' changes.
    pub median_percent: f64,
    /// Its confidence interval, by the sign test, if there are [`MIN_PAIRS`] or more.
    pub interval_percent: Option<(f64, f64)>,
    /// The least confidence of the interval.
    pub confidence: f64,
    /// The median is no more than this, with [`PASS_CONFIDENCE`].
    #[serde(default)]
    pub upper_bound_percent: Option<f64>,
}

impl PairedChange {
    /// `None` when there is no pair.
    pub fn of(base: &[f64], new: &[f64], sampling: Sampling) -> Option<Self> {
        let change = |(base, new): (&f64, &f64)| (new / base.max(1.0) - 1.0) * 100.0;
        let changes = sorted(&base.iter().zip(new).map(change).collect::<Vec<f64>>());
        Some(Self {
            median_percent: median(&changes)?,
            interval_percent: sampling.bounds(&changes, (1.0 - CONFIDENCE) / 2.0),
            confidence: CONFIDENCE,
            upper_bound_percent: sampling.bounds(&changes, 1.0 - PASS_CONFIDENCE).map(|it| it.1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranks are those of published tables for the median's 95% interval.
    #[test]
    fn intervals_have_the_textbook_ranks() {
        for (pairs, ranks) in [
            (5, None),
            (6, Some((1, 6))),
            (10, Some((2, 9))),
            (20, Some((6, 15))),
            (100, Some((40, 61))),
        ] {
            let new: Vec<f64> = (1..=pairs).rev().map(|rank| f64::from(100 + rank)).collect();
            let interval = PairedChange::of(&vec![100.0; new.len()], &new, Sampling::Fixed)
                .unwrap()
                .interval_percent;
            assert_eq!(
                interval.map(|(low, high)| (low.round() as i32, high.round() as i32)),
                ranks
            );
        }
    }

    /// Follows every way in which a fair coin can fall, and adds up those that are ever ruled out.
    #[test]
    fn a_confidence_sequence_keeps_its_risk_over_all_looks() {
        let risk_of = |sampling: Sampling| {
            let mut chances: Vec<f64> = vec![1.0];
            for pairs in 1..=500 {
                let before = |beyond: usize| chances.get(beyond).copied().unwrap_or(0.0);
                let chance = |beyond: usize| match sampling.rules_out(beyond, pairs, 0.1) {
                    true => 0.0,
                    false => before(beyond).midpoint(before(beyond.wrapping_sub(1))),
                };
                chances = (0..=pairs).map(chance).collect();
            }
            1.0 - chances.iter().sum::<f64>()
        };
        assert!((0.05..=0.1).contains(&risk_of(Sampling::Sequential)));
        assert!(risk_of(Sampling::Fixed) > 0.3);
        let has_interval = |pairs| Sampling::Sequential.rules_out(0, pairs, 0.025);
        assert!(has_interval(MIN_SEQUENTIAL_PAIRS) && !has_interval(MIN_SEQUENTIAL_PAIRS - 1));
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let values: Vec<f64> = (1..=20).map(f64::from).collect();
        assert_eq!(
            (median(&values), percentile(&values, 95), percentile(&values[..3], 95)),
            (Some(10.5), Some(19.0), Some(3.0))
        );
    }
}
