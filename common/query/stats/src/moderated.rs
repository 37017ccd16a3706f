//! A moderated t-test of each function that is large enough, and a plain one of the total.
//! Both leave out slow runs first, as `trimmed` explains.
//!
//! A few runs say little about one function's variance, so it is shrunk toward what the functions
//! together suggest: `sample_weight * mean` from sampling, plus `dispersion * mean²`
//! from everything else.

use profpipe_stream::IdMap;
use profpipe_totals::NodeId;
use serde::Serialize;

use crate::gate::Burden;
use crate::trimmed::{Moments, Sides, critical_value};
use crate::{Evidence, RunTable, TestResult, median, speed};

/// The probability that all the functions' intervals hold together.
pub const FUNCTION_CONFIDENCE: f64 = 0.95;
/// The probability that the total's interval holds.
pub const TOTAL_CONFIDENCE: f64 = 0.99;
/// A function with more than this share of both sides is not corrected for the machine's speed,
/// since the two cannot be told apart.
const DOMINANT_SHARE: f64 = 0.8;
/// The prior has one degree of freedom for each other function, within these bounds.
const PRIOR_DF_BOUNDS: (f64, f64) = (2.0, 8.0);

/// Of many functions, some always pass a limit by chance. So a rise that is not confirmed is
/// notable only beyond a narrower interval, and those of all functions fail with about this chance.
const NOTABLE_RISK: f64 = 0.12;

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
    /// The base's mean, without any slow runs that were set aside.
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
    total_evidence: Evidence,
    functions: IdMap<NodeId, Evidence>,
}

/// However alike the runs were, each total is rounded to whole samples.
fn rounding_variance(table: &RunTable) -> f64 {
    table.sample_weight().powi(2) / 6.0
}

fn sides(table: &RunTable, series: &[f64]) -> Sides {
    let (base, new) = table.split(series);
    Sides::new(base, new)
}

/// The variance that sampling alone gives to the logarithm of a value in `series`.
fn sampling_variance(table: &RunTable, series: &[f64]) -> f64 {
    let (base, new) = table.means(series);
    table.sample_weight() / base.min(new).max(f64::MIN_POSITIVE)
}

fn test_total(table: &RunTable) -> Evidence {
    let totals =
        sides(table, &table.totals).without_slow_runs(sampling_variance(table, &table.totals));
    let test = if table.is_time { TestResult::of_times } else { TestResult::of_values };
    Evidence {
        typical: test(&totals, rounding_variance(table), 1.0 - TOTAL_CONFIDENCE).of_amount(),
        with_slow_runs: test_with_slow_runs(table, &table.totals, &totals),
        slow_runs: totals.slow_runs(),
        burden: Burden::ShownWithinLimit,
    }
}

/// Tests all runs of `series`, if those that `kept` has set aside may be the program's doing. A
/// busy machine does not change a count of bytes or calls, so there one such run is enough.
fn test_with_slow_runs(table: &RunTable, series: &[f64], kept: &Sides) -> Option<TestResult> {
    let [slow_base, slow_new] = kept.slow_runs();
    let is_suspect = kept.has_recurring_slow_runs() || (!table.is_time && slow_new > slow_base);
    let (base, new) = table.split(series);
    is_suspect.then(|| TestResult::of_all_runs(base, new, rounding_variance(table)))
}

/// A function that is large enough to be tested.
struct Candidate<'a> {
    node: NodeId,
    /// The larger of its shares of the two sides.
    share: f64,
    raw: &'a [f64],
    /// Its values after correcting for the speed of each run.
    net: Vec<f64>,
}

fn candidates(table: &RunTable, measure: Measure, least_share: f64) -> Vec<Candidate<'_>> {
    let whole = sides(table, &table.totals).moments();
    let error = whole.standard_error(whole.variance.max(rounding_variance(table)));
    let factors = speed::factors(table, error / whole.mean.max(f64::MIN_POSITIVE));
    let is_large_enough =
        |part: f64, whole: f64| part != 0.0 && part.abs() * 100.0 >= least_share * whole.abs();
    let candidate = |&node: &NodeId| {
        let sums = table.sums.get(node)?;
        let raw = if measure == Measure::Flat { &sums.flat } else { &sums.cum };
        let (base, new) = table.means(raw);
        if !is_large_enough(base, whole.base) && !is_large_enough(new, whole.new) {
            return None;
        }
        let is_dominant = base > DOMINANT_SHARE * whole.base && new > DOMINANT_SHARE * whole.new;
        let net = |(value, factor): (&f64, &f64)| if is_dominant { *value } else { value / factor };
        let share = (base / whole.base).abs().max((new / whole.new).abs()).min(1.0);
        Some(Candidate { node, share, raw, net: raw.iter().zip(&factors).map(net).collect() })
    };
    table.nodes.iter().filter_map(candidate).collect()
}

/// How much a function varies beyond sampling, as a part of its squared mean. It is the median
/// over the functions.
fn dispersion(table: &RunTable, candidates: &[Candidate<'_>]) -> f64 {
    let excess = |candidate: &Candidate<'_>| {
        let m = sides(table, &candidate.net).moments();
        // The median of a sample variance is this part of the true one.
        let bias = (1.0 - 2.0 / (9.0 * m.degrees_of_freedom())).powi(3);
        (m.variance / bias - table.sample_weight() * m.mean) / m.mean.powi(2).max(f64::MIN_POSITIVE)
    };
    median(&candidates.iter().map(excess).collect::<Vec<f64>>()).unwrap_or(0.0).max(0.0)
}

/// Tests one of `tested` functions.
fn test_function(
    table: &RunTable,
    function: &Candidate<'_>,
    dispersion: f64,
    tested: f64,
) -> Evidence {
    // Among a few functions, one with a slow run would pass for the dispersion of them all.
    let known_dispersion = if tested > PRIOR_DF_BOUNDS.0 { dispersion } else { 0.0 };
    let kept = |series: &[f64]| {
        sides(table, series).without_slow_runs(sampling_variance(table, series) + known_dispersion)
    };
    let net_runs = kept(&function.net);
    // Raw values vary with the machine's speed, so a slow one alone is no sign of a disturbance.
    let raw_runs = if net_runs.slow_runs() == [0, 0] {
        sides(table, function.raw)
    } else {
        kept(function.raw)
    };
    let (net, raw) = (net_runs.moments(), raw_runs.moments());

    let (own_df, prior_df) = (net.degrees_of_freedom(), (tested - 1.0).min(PRIOR_DF_BOUNDS.1));
    let prior = table.sample_weight() * net.mean + dispersion * net.mean.powi(2);
    let weight = prior_df.max(PRIOR_DF_BOUNDS.0);
    let variance = (weight * prior + own_df * net.variance) / (weight + own_df);
    let (df, risk) = (own_df + prior_df, (1.0 - FUNCTION_CONFIDENCE) / tested);

    // Whatever the speed was, a function has not changed by more than its raw values allow.
    let raw_margin =
        critical_value(df, risk) / 2.0 * raw.standard_error(raw.variance.max(variance));
    let (least, most) = (raw.new - raw.base - raw_margin, raw.new - raw.base + raw_margin);
    let change = (net.new - net.base).max(least.min(0.0)).min(most.max(0.0));
    let typical =
        TestResult::new(&Moments { new: net.base + change, ..net }, variance, df, risk).of_amount();
    // The larger functions get more of the risk, since a rise in them matters more.
    let notable_risk = NOTABLE_RISK * function.share.max(1.0 / tested);
    Evidence {
        typical,
        with_slow_runs: test_with_slow_runs(table, &function.net, &net_runs),
        slow_runs: net_runs.slow_runs(),
        burden: if typical.t > critical_value(df, notable_risk) {
            Burden::SeemsWithinLimit
        } else {
            Burden::None
        },
    }
}

impl Comparison {
    /// Tests the functions that have `least_share` percent of either side.
    pub fn new(table: &RunTable, measure: Measure, least_share: f64) -> Self {
        let total_evidence = test_total(table);
        // Functions are corrected for a run's speed, but a far slower run would distort that too.
        let totals = sides(table, &table.totals)
            .without_far_slower_runs(sampling_variance(table, &table.totals));
        let undisturbed =
            (totals.slow_runs() != [0, 0]).then(|| table.up_to(totals.slowest_kept()));
        let table = undisturbed.as_ref().unwrap_or(table);

        let candidates = candidates(table, measure, least_share);
        let (dispersion, tested) = (dispersion(table, &candidates), candidates.len());
        let mut functions = IdMap::default();
        for function in &candidates {
            functions
                .insert(function.node, test_function(table, function, dispersion, tested as f64));
        }
        Self { total: total_evidence.typical.estimate, tested, total_evidence, functions }
    }

    /// A function's change, if it was tested.
    pub fn of(&self, node: NodeId) -> Option<Estimate> {
        self.evidence_of(node).map(|evidence| evidence.typical.estimate)
    }

    /// What a gate needs to know of a function, if it was tested.
    pub fn evidence_of(&self, node: NodeId) -> Option<&Evidence> {
        self.functions.get(node)
    }

    /// What a gate needs to know of the total.
    pub fn total_evidence(&self) -> &Evidence {
        &self.total_evidence
    }

    /// A line for people about the runs that were set aside, if any were.
    pub fn slow_runs_text(&self) -> Option<String> {
        let [base, new] = self.total_evidence.slow_runs;
        (base + new > 0).then(|| {
            format!("runs far above the rest of their side are set aside: {base} of the base, {new} of the new side")
        })
    }
}
