//! How fast each run was as a whole, judged by the functions that did not change.

use crate::RunTable;

/// A function with less of the total than this has no vote of its own.
const LEAST_SHARE: f64 = 0.01;
/// A function's vote grows with its share, up to this. "The speed is as it was" has one full vote.
const FULL_VOTE: f64 = 0.1;
/// Functions with this share of the votes, if they took as long as before, show that the machine
/// was as fast as before, whatever the others say.
const WITNESSES: f64 = 0.15;
/// "As long as before" is within this, and three standard errors of the total.
const SLACK: f64 = 0.03;

struct Voter<'a> {
    series: &'a [f64],
    /// The logarithm of its new mean over its base mean.
    change: f64,
    weight: f64,
}

/// The weighted median of the changes. Of two, it is the one nearer to no change.
fn common_change(voters: &[Voter<'_>]) -> f64 {
    let mut votes: Vec<(f64, f64)> =
        voters.iter().map(|voter| (voter.change, voter.weight)).collect();
    votes.push((0.0, FULL_VOTE));
    votes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let half = votes.iter().map(|vote| vote.1).sum::<f64>() / 2.0 - 1e-9;
    let mut passed = 0.0;
    let mut middle = |vote: &&(f64, f64)| {
        passed += vote.1;
        (passed >= half).then(|| passed = 0.0).is_some()
    };
    let [low, high] = [votes.iter().find(&mut middle), votes.iter().rfind(&mut middle)]
        .map(|vote| vote.map_or(0.0, |vote| vote.0));
    0.0_f64.max(low).min(high)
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
    if !table.follows_speed || base_total <= 0.0 || new_total <= 0.0 {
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
    let is_steady = |change: f64| change.abs() <= SLACK + 3.0 * error;
    let steady: f64 =
        voters.iter().filter(|voter| is_steady(voter.change)).map(|voter| voter.weight).sum();
    if !is_steady(common)
        && steady >= WITNESSES * voters.iter().map(|voter| voter.weight).sum::<f64>()
    {
        voters.retain(|voter| is_steady(voter.change));
        common = 0.0;
    }
    voters.sort_by(|a, b| (a.change - common).abs().total_cmp(&(b.change - common).abs()));

    // The half of the votes that is nearest to the common change, without any that clearly differ.
    let (mut wanted, mut work) = (
        voters.iter().map(|voter| voter.weight).sum::<f64>() / 2.0 - 1e-9,
        vec![0.0; unchanged.len()],
    );
    let (quantum, inverse_runs) =
        (table.quantum(), 1.0 / f64::from(table.runs.base) + 1.0 / f64::from(table.runs.new));
    let agrees = |voter: &&Voter<'_>| {
        let sampling_error = (quantum / table.means(voter.series).0 * inverse_runs).sqrt();
        (voter.change - voters[0].change).abs() <= 3.0 * (SLACK + sampling_error)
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
