//! Holds a profile against the budgets.

use profpipe_cli::{Summary, hint_mangled};
use profpipe_io::{Error, Result, warn};
use profpipe_stats::{Comparison, Estimate, Evidence, Gate, Measure};
use profpipe_stream::Runs;
use profpipe_totals::{Amount, Row};
use serde::Serialize;

use crate::budget::{FunctionBudget, Limit};
use crate::sums::BudgetSums;

const TOTAL: &str = "(total)";

#[derive(Serialize)]
pub struct Offender {
    pub name: String,
    /// The flag that it breaks.
    pub budget: String,
    /// In a diff, the new side's mean per run.
    pub value: f64,
    /// In percent of the total.
    pub share: f64,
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

/// A rise beyond the limit that the runs cannot confirm, or a budget that cut stacks may break.
#[derive(Serialize)]
pub struct Doubt {
    #[serde(flatten)]
    pub suspect: Offender,
    /// About how many more runs a side would settle it. Null for cut stacks, where none would.
    pub more_runs: Option<usize>,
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
    /// The upper end of the total's interval, if that is above `--max-increase`.
    #[serde(skip)]
    pub possible_rise_percent: Option<f64>,
    #[serde(skip)]
    pub runs: Runs,
    #[serde(skip)]
    pub comparison: Option<Comparison>,
    #[serde(skip)]
    sums: &'a BudgetSums,
}

impl<'a> Findings<'a> {
    pub fn new(summary: &'a Summary, sums: &'a BudgetSums, runs: Option<Runs>) -> Self {
        let runs = runs.unwrap_or(Runs::SINGLE);
        Self {
            summary,
            passed: true,
            verdict: Gate::Pass,
            budgets: Vec::new(),
            offenders: Vec::new(),
            inconclusive: Vec::new(),
            more_runs: None,
            possible_rise_percent: None,
            runs,
            comparison: None,
            sums,
        }
    }

    fn total(&self) -> Amount {
        self.sums.runs.totals.total.amount()
    }

    /// Gives the verdict once all budgets are checked. One as bad as `failing` does not pass.
    pub fn conclude(&mut self, failing: Gate) {
        if !self.offenders.is_empty() {
            self.verdict = Gate::Fail;
        } else if !self.inconclusive.is_empty() {
            self.verdict = Gate::Inconclusive;
            self.more_runs = self.inconclusive.iter().filter_map(|doubt| doubt.more_runs).max();
        }
        self.passed = self.verdict < failing;
    }

    /// Describes an offender against the budget that was named last.
    fn offender(&self, name: &str, sum: i64, increase: Option<Increase>) -> Offender {
        let (value, share) = (
            sum as f64 / f64::from(self.runs.new),
            profpipe_stream::units::share(sum, self.total().new),
        );
        let budget = self.budgets.last().cloned().unwrap_or_default();
        Offender { name: name.to_owned(), budget, value, share, increase }
    }

    fn check_sum(&mut self, name: &str, sum: i64, limit: &Limit) -> Result<()> {
        if limit.is_passed_by(sum, self.total().new, self.runs.new, self.summary)? {
            self.offenders.push(self.offender(name, sum, None));
        }
        Ok(())
    }

    pub fn check_total(&mut self, limit: &Limit) -> Result<()> {
        if limit.is_share() {
            return Err(Error::new("--max-total takes an amount, not a share")
                .remedy("for growth, use --max-increase on a diff"));
        }
        self.budgets.push(format!("--max-total {}", limit.text));
        self.check_sum(TOTAL, self.total().new, limit)
    }

    pub fn check_functions(
        &mut self,
        index: usize,
        FunctionBudget { pattern, limit }: &FunctionBudget,
    ) -> Result<()> {
        let (matching, frames) = (&self.sums.patterns[index], &self.sums.runs.totals.frames);
        if !matching.found {
            warn(format!("no function matches '{pattern}', so that budget is kept"));
            hint_mangled(frames.nodes().map(|node| frames.name(node)));
        }
        self.budgets.push(format!("--max {pattern}={}", limit.text));
        let is_passed_by =
            |sum: i64| limit.is_passed_by(sum, self.total().new, self.runs.new, self.summary);
        let at_most = matching.sum.saturating_add(matching.cut);
        if !is_passed_by(matching.sum)? && is_passed_by(at_most)? {
            let share = profpipe_stream::units::share(matching.cut, self.total().new);
            warn(format!(
                "{share:.1}% of the total is in stacks that lack their outer callers; \
                 if '{pattern}' is among those, it is over its budget"
            ));
            let suspect = self.offender(pattern.as_str(), at_most, None);
            self.inconclusive.push(Doubt { suspect, more_runs: None });
        }
        self.check_sum(pattern.as_str(), matching.sum, limit)
    }

    pub fn check_increase(&mut self, limit: f64, min_percent: f64) -> Result<()> {
        if !self.summary.is_diff() {
            return Err(
                Error::new("--max-increase needs a diff").remedy("make one with pprof-diff")
            );
        }
        self.budgets.push(format!("--max-increase {limit}%"));
        let (sums, total) = (self.sums, self.total());
        let comparison = sums.runs.compare(Measure::Flat, min_percent);
        self.check_growth(TOTAL, total, comparison.as_ref().map(Comparison::total_evidence), limit);
        let has_weight =
            |part: i64, whole: i64| profpipe_stream::units::share(part, whole) >= min_percent;
        let evidence = |node| comparison.as_ref().and_then(|found| found.evidence_of(node));
        let is_checked = |row: &Row| match comparison {
            Some(_) => evidence(row.node).is_some(),
            None => has_weight(row.flat.base, total.base) || has_weight(row.flat.new, total.new),
        };
        let mut rows: Vec<Row> = sums.runs.totals.rows().filter(is_checked).collect();
        rows.sort_by_key(|row| (-row.flat.net(), sums.runs.totals.frames.name(row.node)));
        for row in rows {
            let name = sums.runs.totals.frames.name(row.node);
            self.check_growth(name, row.flat, evidence(row.node), limit);
        }
        let highest = comparison.as_ref().and_then(|found| found.total.percent(found.total.high));
        self.possible_rise_percent = highest.filter(|&high| high > limit);
        self.comparison = comparison;
        Ok(())
    }

    /// There is no `evidence` with one run a side, and then any rise beyond the limit counts.
    fn check_growth(
        &mut self,
        name: &str,
        amount: Amount,
        evidence: Option<&Evidence>,
        limit: f64,
    ) {
        let (gate, test) = evidence.map(|evidence| evidence.gate(limit)).unzip();
        let per_run = test.map(|test| test.estimate);
        let (base, change) = per_run
            .map_or((amount.base as f64, amount.net() as f64), |found| (found.base, found.change));
        if gate == Some(Gate::Pass) || change * 100.0 <= limit * base.abs() {
            return;
        }
        let increase = Increase {
            base: amount.base as f64 / f64::from(self.runs.base),
            increase_percent: (base != 0.0).then(|| change * 100.0 / base.abs()),
            per_run,
        };
        let suspect = self.offender(name, amount.new, Some(increase));
        match test.filter(|_| gate == Some(Gate::Inconclusive)) {
            Some(test) => {
                self.inconclusive.push(Doubt { suspect, more_runs: Some(test.more_runs()) })
            }
            None => self.offenders.push(suspect),
        }
    }
}
