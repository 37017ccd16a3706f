//! Holds a profile against the budgets.

use profpipe_cli::Summary;
use profpipe_io::{Error, Result};
use profpipe_query::growth::{Growth, Rise};
use profpipe_query::no_function_matches;
use profpipe_stats::{Comparison, Estimate, Gate};
use profpipe_stream::units::share;
use profpipe_stream::{Header, Runs, StackFlaw};
use profpipe_totals::Amount;
use serde::Serialize;

use crate::bounds::{Bounds, check_absence, is_match};
use crate::budget::{FunctionBudget, Limit};
use crate::latency::{Latencies, LatencyBudget};

const TOTAL: &str = "(total)";

#[derive(Serialize)]
pub struct Offender {
    pub name: String,
    /// The flag that it breaks.
    pub budget: String,
    /// In a diff, the new side's mean per run.
    pub value: f64,
    /// In percent of the total. A percentile, whose value is in nanoseconds, has none.
    pub share: Option<f64>,
    #[serde(flatten)]
    pub increase: Option<Increase>,
}

#[derive(Serialize)]
pub struct Increase {
    pub base: f64,
    /// Null for what the base does not have.
    pub increase_percent: Option<f64>,
    /// Null with one run a side.
    pub per_run: Option<Estimate>,
}

/// Why a budget is shown neither to be kept nor to be broken.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The stacks do not tell what it covers.
    Stacks,
    /// There is one run a side of a column that varies.
    OneRun,
    /// A percentile is nearer to its limit than it is known.
    Resolution,
    /// The runs leave room for a change of up to this many percent.
    Noise(Option<f64>),
}

#[derive(Serialize)]
pub struct Doubt {
    #[serde(flatten)]
    pub suspect: Offender,
    /// About how many more runs a side would settle it. Null where that is unknown, or none would.
    pub more_runs: Option<usize>,
    #[serde(skip)]
    pub cause: Cause,
}

#[derive(Serialize)]
pub struct Findings<'a> {
    #[serde(flatten)]
    pub summary: &'a Summary,
    /// Whether the exit status is 0.
    pub passed: bool,
    pub verdict: Gate,
    pub budgets: Vec<String>,
    pub offenders: Vec<Offender>,
    pub inconclusive: Vec<Doubt>,
    /// The most that any doubt needs, if the verdict is inconclusive.
    pub more_runs: Option<usize>,
    #[serde(skip)]
    pub runs: Runs,
    #[serde(skip)]
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    sums: &'a Growth,
    #[serde(skip)]
    header: &'a Header,
}

impl<'a> Findings<'a> {
    pub fn new(summary: &'a Summary, sums: &'a Growth, header: &'a Header) -> Self {
        Self {
            summary,
            passed: true,
            verdict: Gate::Pass,
            budgets: Vec::new(),
            offenders: Vec::new(),
            inconclusive: Vec::new(),
            more_runs: None,
            runs: header.diff.unwrap_or(Runs::SINGLE),
            comparison: None,
            sums,
            header,
        }
    }

    fn total(&self) -> Amount {
        self.sums.sums.totals.total.amount()
    }

    fn flaws(&self) -> Vec<StackFlaw> {
        self.header.stack_flaws().collect()
    }

    /// Gives the verdict once all budgets are checked.
    pub fn conclude(&mut self) -> Gate {
        if !self.offenders.is_empty() {
            self.verdict = Gate::Fail;
        } else if !self.inconclusive.is_empty() {
            self.verdict = Gate::Inconclusive;
            self.more_runs = self.inconclusive.iter().filter_map(|doubt| doubt.more_runs).max();
        }
        self.verdict
    }

    /// Describes an offender against the budget that was named last.
    fn offender(&self, name: &str, sum: i64, increase: Option<Increase>) -> Offender {
        Offender {
            name: name.to_owned(),
            budget: self.budgets.last().cloned().unwrap_or_default(),
            value: sum as f64 / f64::from(self.runs.new),
            share: Some(share(sum, self.total().new)),
            increase,
        }
    }

    fn doubt_stacks(&mut self, suspect: Offender) {
        self.inconclusive.push(Doubt { suspect, more_runs: None, cause: Cause::Stacks });
    }

    fn check_bounds(&mut self, name: &str, bounds: &Bounds, limit: &Limit) -> Result<()> {
        if self.header.is_normalized() && !limit.is_share() && !limit.is_zero() {
            return Err(Error::new(
                "the diff is normalized, so it does not have the recorded amounts",
            )
            .remedy("check the new profile itself, or give the limit in percent"));
        }
        let total = self.total().new;
        let is_over = |sum: i64| limit.is_passed_by(sum, total, self.runs.new, self.summary);
        if is_over(bounds.least)? {
            self.offenders.push(self.offender(name, bounds.shown, None));
        } else if is_over(bounds.most)? {
            self.doubt_stacks(self.offender(name, bounds.most.min(total), None));
        }
        Ok(())
    }

    pub fn check_total(&mut self, limit: &Limit) -> Result<()> {
        if limit.is_share() {
            return Err(Error::new("--max-total takes an amount, not a share")
                .remedy("for growth, use --max-increase on a diff"));
        }
        self.budgets.push(format!("--max-total {}", limit.text));
        self.check_bounds(TOTAL, &Bounds::of_total(self.total().new, &self.flaws()), limit)
    }

    pub fn check_functions(
        &mut self,
        FunctionBudget { pattern, limit }: &FunctionBudget,
    ) -> Result<()> {
        let frames = &self.sums.sums.totals.frames;
        let names = || frames.nodes().map(|node| frames.name(node));
        if !frames.nodes().any(|node| is_match(pattern, frames, node)) {
            check_absence(self.sums, self.header, pattern)?;
            // A limit of 0 says that the function should not be there.
            if !limit.is_zero() {
                return Err(no_function_matches(pattern, names()));
            }
        }
        self.budgets.push(format!("--max {pattern}={}", limit.text));
        let bounds = Bounds::of_matches(self.sums, pattern, &self.flaws());
        self.check_bounds(pattern.as_str(), &bounds, limit)
    }

    pub fn check_latency(
        &mut self,
        latencies: &Latencies,
        budget: &LatencyBudget,
        percent: u8,
    ) -> Result<()> {
        self.budgets.push(format!("--max-p{percent} {}", budget.text));
        for (name, nanos, gate) in latencies.judge(budget, percent)? {
            let suspect =
                Offender { value: nanos as f64, share: None, ..self.offender(name, 0, None) };
            match gate {
                Gate::Pass => {}
                Gate::Fail => self.offenders.push(suspect),
                Gate::Inconclusive => self.inconclusive.push(Doubt {
                    suspect,
                    more_runs: None,
                    cause: Cause::Resolution,
                }),
            }
        }
        Ok(())
    }

    pub fn check_increase(&mut self, limit: f64, min_percent: f64) -> Result<()> {
        if !self.summary.is_diff() {
            return Err(
                Error::new("--max-increase needs a diff").remedy("make one with pprof-diff")
            );
        }
        self.budgets.push(format!("--max-increase {limit}%"));
        let judgement = self.sums.judge(self.header, limit, min_percent);
        let flaws = self.flaws();
        let is_filtered = flaws.contains(&StackFlaw::Filtered);
        if is_filtered && judgement.rises.is_empty() {
            self.doubt_stacks(self.offender(TOTAL, self.total().new, None));
        }
        for rise in judgement.rises {
            let suspect = self.describe(&rise);
            match (rise.gate, rise.test) {
                _ if is_filtered && flaws.contains(&StackFlaw::Estimated) => {
                    self.doubt_stacks(suspect)
                }
                (Gate::Fail, _) => self.offenders.push(suspect),
                (_, test) => self.inconclusive.push(Doubt {
                    suspect,
                    more_runs: test.map(|test| test.more_runs(limit)),
                    cause: test.map_or(Cause::OneRun, |it| {
                        Cause::Noise(it.estimate.percent(it.upper_bound))
                    }),
                }),
            }
        }
        self.comparison = judgement.comparison;
        Ok(())
    }

    fn describe(&self, &Rise { function, amount, test, .. }: &Rise) -> Offender {
        let per_run = test.map(|test| test.estimate);
        let (base, change) =
            per_run.map_or((amount.base as f64, amount.net() as f64), |it| (it.base, it.change));
        let increase = Increase {
            base: amount.base as f64 / f64::from(self.runs.base),
            increase_percent: (base != 0.0).then(|| change * 100.0 / base.abs()),
            per_run,
        };
        let name = function.map_or(TOTAL, |node| self.sums.sums.totals.frames.name(node));
        self.offender(name, amount.new, Some(increase))
    }
}
