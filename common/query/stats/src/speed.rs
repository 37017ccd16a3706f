//! How fast each run was as a whole, judged by the functions that did not change.

use crate::RunTable;

/// A function with less of the total than this has no vote of its own.
const LEAST_SHARE: f64 = 0.01;
/// A function's vote grows with its share, up to this. "The speed is as it was" has one full vote.
const FULL_VOTE: f64 = 0.1;
/// Functions with this share of the votes, if they took as long as before, show that the machine
/// was as fast as before, whatever the others say.
const MIN_STEADY_VOTES: f64 = 0.15;
/// "As long as before" is within this, and three standard errors of the total.
const TOLERANCE: f64 = 0.03;

/// Lets exactly half of the votes count as half, despite rounding.
const ROUNDING_MARGIN: f64 = 1e-9;

/// A function, as evidence of how fast the machine was.
struct Voter<'a> {
    series: &'a [f64],
    /// The logarithm of its new mean over its base mean.
    change: f64,
    weight: f64,
}

/// The weighted median of the changes. If two are in the middle, it is the point between them that
/// is nearest to no change.
fn common_change(voters: &[Voter<'_>]) -> f64 {
    let mut votes: Vec<(f64, f64)> =
        voters.iter().map(|voter| (voter.change, voter.weight)).collect();
    votes.push((0.0, FULL_VOTE));
    votes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let half = votes.iter().map(|vote| vote.1).sum::<f64>() / 2.0 - ROUNDING_MARGIN;
    let low = weighted_middle(votes.iter(), half);
    let high = weighted_middle(votes.iter().rev(), half);
    0.0_f64.max(low).min(high)
}

/// The change of the vote at which the weights so far reach `half`.
fn weighted_middle<'a>(votes: impl Iterator<Item = &'a (f64, f64)>, half: f64) -> f64 {
    let mut passed = 0.0;
    for &(change, weight) in votes {
        passed += weight;
        if passed >= half {
            return change;
        }
    }
    0.0
}

/// For each run, how long its unchanged work took, as a multiple of the base's mean. `error` is the
/// relative standard error of the total's change.
pub(crate) fn factors(table: &RunTable, error: f64) -> Vec<f64> {
    let unchanged = vec![1.0; table.totals.len()];
    let (base_total, new_total) = table.means(&table.totals);
    let shares = |series: &[f64]| {
        let (base, new) = table.means(series);
        (base / base_total, new / new_total)
    };
    let all =
        || table.nodes.iter().filter_map(|&node| table.sums.get(node)).map(|sums| &*sums.flat);
    if !table.is_time || base_total <= 0.0 || new_total <= 0.0 {
        return unchanged;
    }
    let heavy: Vec<&[f64]> =
        all().filter(|series| shares(series).0.max(shares(series).1) >= LEAST_SHARE).collect();
    let rest: Vec<f64> = table
        .totals
        .iter()
        .enumerate()
        .map(|(run, total)| total - heavy.iter().map(|series| series[run]).sum::<f64>())
        .collect();
    let voter = |series| {
        let (base, new) = shares(series);
        let change = (new * new_total / (base * base_total)).ln();
        (base.min(new) > 0.0).then_some(Voter {
            series,
            change,
            weight: base.min(new).min(FULL_VOTE),
        })
    };
    let mut voters: Vec<Voter<'_>> = heavy.into_iter().chain([&*rest]).filter_map(voter).collect();
    let mut common = common_change(&voters);
    let is_steady = |change: f64| change.abs() <= TOLERANCE + 3.0 * error;
    let steady: f64 =
        voters.iter().filter(|voter| is_steady(voter.change)).map(|voter| voter.weight).sum();
    if !is_steady(common)
        && steady >= MIN_STEADY_VOTES * voters.iter().map(|voter| voter.weight).sum::<f64>()
    {
        voters.retain(|voter| is_steady(voter.change));
        common = 0.0;
    }
    voters.sort_by(|a, b| (a.change - common).abs().total_cmp(&(b.change - common).abs()));

    // The half of the votes that is nearest to the common change, without any that clearly differ.
    let (mut wanted, mut work) = (
        voters.iter().map(|voter| voter.weight).sum::<f64>() / 2.0 - ROUNDING_MARGIN,
        vec![0.0; unchanged.len()],
    );
    let (sample_weight, inverse_runs) =
        (table.sample_weight(), 1.0 / f64::from(table.runs.base) + 1.0 / f64::from(table.runs.new));
    let agrees = |voter: &&Voter<'_>| {
        let sampling_error = (sample_weight / table.means(voter.series).0 * inverse_runs).sqrt();
        (voter.change - voters[0].change).abs() <= 3.0 * (TOLERANCE + sampling_error)
    };
    for voter in voters.iter().filter(agrees) {
        work.iter_mut().zip(voter.series).for_each(|(sum, value)| *sum += value);
        wanted -= voter.weight;
        if wanted <= 0.0 {
            break;
        }
    }
    let (base, _) = table.means(&work);
    if work.iter().any(|&sum| sum <= 0.0) || base < base_total * FULL_VOTE / 2.0 {
        return unchanged;
    }
    work.into_iter().map(|sum| sum / base).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each case also has the one full vote for no change.
    #[test]
    fn the_common_change_is_the_weighted_median() {
        for (votes, expected) in [
            (&[][..], 0.0),
            (&[(0.2, 0.1)], 0.0),
            (&[(0.2, 0.1), (0.3, 0.1)], 0.2),
            (&[(0.2, 0.1), (0.3, 0.1), (0.4, 0.1)], 0.2),
            (&[(-0.2, 0.1), (-0.3, 0.1), (-0.4, 0.1)], -0.2),
            (&[(0.2, 0.02), (0.3, 0.02), (0.4, 0.02)], 0.0),
        ] {
            let voter = |&(change, weight): &(f64, f64)| Voter { series: &[], change, weight };
            assert_eq!(common_change(&votes.iter().map(voter).collect::<Vec<_>>()), expected);
        }
    }
}
