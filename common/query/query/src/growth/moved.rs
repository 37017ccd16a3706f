//! Cost that has only moved within a caller is no regression.
//!
//! ```text
//!            base                       new
//! renamed    main;parse 500             main;parse_fast 400
//! extracted  main;parse 500             main;parse 300, main;parse;skip_space 200
//! inlined    main;parse;skip_space 200  main;parse 200
//! ```
//!
//! A function's *caller* here is the nearest frame above it that both sides have, so that it is
//! still found when the direct caller was renamed too. What has really fallen under that caller is
//! shared out among what has risen under it. Only the rest of a rise is held against the limit.
//!
//! A function is *steady* under a caller if it has a cost there on both sides. One steady function's
//! fall does not explain another's rise, unless that one calls it: nothing has moved between them.

use foldhash::HashMap;
use profpipe_stats::Estimate;
use profpipe_stream::Runs;
use profpipe_totals::{Amount, NodeId, Row};

/// `None` is above all roots.
type Caller = Option<NodeId>;

/// The own cost of one function.
pub struct Cost {
    sums: Amount,
    /// The means per run, after any correction for the machine's speed.
    base: f64,
    new: f64,
    /// The noise of their difference.
    margin: f64,
    is_on_both_sides: bool,
    is_suspect: bool,
    /// Whether its change is real, and so may be cost that has moved.
    has_changed: bool,
}

impl Cost {
    /// `estimate` is there if the function was tested. A suspect has risen beyond the limit.
    pub fn new(row: Row, runs: Runs, estimate: Option<Estimate>, is_suspect: bool) -> Self {
        let means = (
            row.flat.base as f64 / f64::from(runs.base),
            row.flat.new as f64 / f64::from(runs.new),
        );
        let (base, new) = estimate.map_or(means, |it| (it.base, it.base + it.change));
        let is_on_both_sides = row.cum.base != 0 && row.cum.new != 0;
        let has_fallen = new < base && estimate.map_or(runs == Runs::SINGLE, |it| it.beyond_noise);
        Self {
            sums: row.flat,
            base,
            new,
            margin: estimate.map_or(0.0, |it| it.high - it.change),
            is_on_both_sides,
            is_suspect,
            has_changed: is_suspect || has_fallen || !is_on_both_sides,
        }
    }

    /// The part of the function's change that is in stacks with this sum.
    fn change_in(&self, part: Amount) -> f64 {
        let of = |part: i64, whole: i64| if whole == 0 { 0.0 } else { part as f64 / whole as f64 };
        of(part.new, self.sums.new) * self.new - of(part.base, self.sums.base) * self.base
    }
}

/// What has risen and fallen under one caller, at any depth.
#[derive(Clone, Copy, Default)]
struct Balance {
    rises: f64,
    falls: f64,
    /// The part of `falls` that is in steady functions other than the caller itself.
    steady_falls: f64,
}

/// Where the cost of a diff has come from.
pub struct Moves {
    costs: HashMap<NodeId, Cost>,
    /// The sums of each suspect, by its callers.
    suspects: HashMap<NodeId, Vec<(Caller, Amount)>>,
    balances: HashMap<Caller, Balance>,
}

fn is_steady(amount: Amount) -> bool {
    amount.base != 0 && amount.new != 0
}

/// The sums in order of their keys, so that floats add up the same way in every run.
fn in_order<K: Ord + Copy>(sums: HashMap<K, Amount>) -> Vec<(K, Amount)> {
    let mut sums: Vec<(K, Amount)> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&(key, _)| key);
    sums
}

impl Moves {
    /// `costs` has every function with a value, and `stacks` are root first.
    pub fn new(costs: HashMap<NodeId, Cost>, stacks: Vec<(&[NodeId], Amount)>) -> Self {
        let is = |node: &NodeId, test: fn(&Cost) -> bool| costs.get(node).is_some_and(test);
        let leaves =
            || stacks.iter().filter_map(|&(stack, amount)| Some((stack.split_last()?, amount)));
        let mut called: HashMap<(NodeId, Caller), Amount> = HashMap::default();
        for ((&leaf, above), amount) in
            leaves().filter(|((leaf, _), _)| is(leaf, |it| it.is_suspect))
        {
            let caller = above.iter().rfind(|&&it| it != leaf && is(&it, |it| it.is_on_both_sides));
            *called.entry((leaf, caller.copied())).or_default() += amount;
        }
        let mut balances: HashMap<Caller, Balance> = called
            .keys()
            .flat_map(|&(suspect, caller)| [Some(suspect), caller])
            .map(|it| (it, Balance::default()))
            .collect();

        let mut under: HashMap<(Caller, NodeId), Amount> = HashMap::default();
        for ((&leaf, above), amount) in
            leaves().filter(|((leaf, _), _)| is(leaf, |it| it.has_changed))
        {
            let frames = above.iter().copied().chain([leaf]).map(Some).chain([None]);
            let mut callers: Vec<Caller> = frames.filter(|it| balances.contains_key(it)).collect();
            callers.sort_unstable();
            callers.dedup();
            callers.into_iter().for_each(|it| *under.entry((it, leaf)).or_default() += amount);
        }
        for ((caller, function), amount) in in_order(under) {
            let (change, balance) =
                (costs[&function].change_in(amount), balances.entry(caller).or_default());
            balance.rises += change.max(0.0);
            balance.falls -= change.min(0.0);
            if is_steady(amount) && caller != Some(function) {
                balance.steady_falls -= change.min(0.0);
            }
        }
        let mut suspects: HashMap<NodeId, Vec<(Caller, Amount)>> = HashMap::default();
        for ((function, caller), amount) in in_order(called) {
            suspects.entry(function).or_default().push((caller, amount));
        }
        Self { costs, suspects, balances }
    }

    /// Whether so much of a suspect's rise has come from elsewhere in its callers that the rest is
    /// within `limit` percent, or within noise.
    pub fn explains(&self, function: NodeId, limit: f64) -> bool {
        let cost = &self.costs[&function];
        let rise = cost.new - cost.base;
        let (mut moved, mut base, mut variance) = (0.0, cost.base, cost.margin.powi(2));
        for &(caller, amount) in self.suspects.get(&function).into_iter().flatten() {
            let (here, Balance { rises, mut falls, steady_falls }) =
                (cost.change_in(amount).max(0.0), self.balances[&caller]);
            if is_steady(amount) {
                falls -= (steady_falls - self.balances[&Some(function)].steady_falls).max(0.0);
            }
            moved += here * (falls / rises.max(f64::MIN_POSITIVE)).min(1.0);
            // A new function may be cut out of its caller, whose fall noise can hide. So the two are
            // judged as one.
            if let Some(caller) =
                caller.map(|it| &self.costs[&it]).filter(|_| !cost.is_on_both_sides)
            {
                let part = (here / rise).min(1.0);
                base += part * caller.new;
                variance += (part * caller.margin).powi(2);
                moved += if caller.has_changed {
                    0.0
                } else {
                    part * (caller.base - caller.new).max(0.0)
                };
            }
        }
        let rest = rise - moved;
        // What has fallen is as noisy as what has risen.
        let noise = (variance + cost.margin.powi(2) * (moved / cost.new).min(1.0)).sqrt();
        rest * 100.0 <= limit * (base + moved)
            || (moved >= rest && rest <= noise)
            || rest <= rise * 1e-9
    }
}
