//! Order statistics, which assume nothing about how times are distributed.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

const CONFIDENCE: f64 = 0.95;
/// With fewer pairs, even all of them agreeing happens by chance more than one time in 20.
pub const MIN_PAIRS: usize = 6;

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
}

impl PairedChange {
    /// `None` when there is no pair.
    pub fn of(base: &[f64], new: &[f64]) -> Option<Self> {
        let change = |(base, new): (&f64, &f64)| (new / base.max(1.0) - 1.0) * 100.0;
        let changes = sorted(&base.iter().zip(new).map(change).collect::<Vec<f64>>());
        let below = Binomial::new(0.5, changes.len() as u64).ok()?;
        let outside = (0..changes.len())
            .take_while(|&count| 2.0 * below.cdf(count as u64) <= 1.0 - CONFIDENCE)
            .last();
        let interval_percent =
            outside.map(|count| (changes[count], changes[changes.len() - 1 - count]));
        Some(Self { median_percent: median(&changes)?, interval_percent, confidence: CONFIDENCE })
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
            let interval =
                PairedChange::of(&vec![100.0; new.len()], &new).unwrap().interval_percent;
            assert_eq!(
                interval.map(|(low, high)| (low.round() as i32, high.round() as i32)),
                ranks
            );
        }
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
