//! Holds a profile against the budgets.

use profpipe_analysis::Amount;
use profpipe_cli::Summary;
use profpipe_io::{Error, Result, warn};
use profpipe_query::hint_mangled;
use profpipe_stats::{Comparison, Estimate, Measure};
use profpipe_stream::Runs;
use serde::Serialize;

use crate::budget::{FunctionBudget, Limit};
use crate::sums::BudgetSums;

const TOTAL: &str = "(total)";
/// Of many functions some always pass a limit by chance, so a warning takes this many points more.
const NOTABLE_RISE: f64 = 50.0;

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

#[derive(Serialize)]
pub struct Findings<'a> {
    #[serde(flatten)]
    pub summary: &'a Summary,
    pub passed: bool,
    pub budgets: Vec<String>,
    pub offenders: Vec<Offender>,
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
            budgets: Vec::new(),
            offenders: Vec::new(),
            runs,
            comparison: None,
            sums,
        }
    }

    fn total(&self) -> Amount {
        self.sums.runs.totals.total.amount()
    }

    /// Lists an offender against the budget that was named last.
    fn offend(&mut self, name: &str, sum: i64, increase: Option<Increase>) {
        let (value, share) = (
            sum as f64 / f64::from(self.runs.new),
            profpipe_analysis::units::share(sum, self.total().new),
        );
        let budget = self.budgets.last().cloned().unwrap_or_default();
        self.offenders.push(Offender { name: name.to_owned(), budget, value, share, increase });
        self.passed = false;
    }

    fn check_sum(&mut self, name: &str, sum: i64, limit: &Limit) -> Result<()> {
        if limit.is_passed_by(sum, self.total().new, self.runs.new, self.summary)? {
            self.offend(name, sum, None);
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
        self.check_growth(TOTAL, total, comparison.as_ref().map(|found| found.total), limit);
        let has_weight =
            |part: i64, whole: i64| profpipe_analysis::units::share(part, whole) >= min_percent;
        let mut rows: Vec<_> = sums
            .runs
            .totals
            .rows()
            .filter(|row| {
                has_weight(row.flat.base, total.base) || has_weight(row.flat.new, total.new)
            })
            .collect();
        rows.sort_by_key(|row| (-row.flat.net(), sums.runs.totals.frames.name(row.node)));
        for row in rows {
            let estimate = comparison.as_ref().and_then(|found| found.of(row.node));
            if estimate.is_some() == comparison.is_some() {
                self.check_growth(
                    sums.runs.totals.frames.name(row.node),
                    row.flat,
                    estimate,
                    limit,
                );
            }
        }
        self.comparison = comparison;
        Ok(())
    }

    fn check_growth(&mut self, name: &str, amount: Amount, per_run: Option<Estimate>, limit: f64) {
        let (base, change) = per_run
            .map_or((amount.base as f64, amount.net() as f64), |found| (found.base, found.change));
        let doubtful = per_run
            .filter(|found| !found.beyond_noise)
            .and_then(|found| found.percent(found.change));
        if let Some(rise) =
            doubtful.filter(|&rise| rise > limit + if name == TOTAL { 0.0 } else { NOTABLE_RISE })
        {
            warn(format!(
                "{name} rose by {rise:.1}%, and the runs vary too much to tell that from noise; record more"
            ));
        }
        if change * 100.0 > limit * base.abs() && per_run.is_none_or(|found| found.beyond_noise) {
            let increase_percent = (base != 0.0).then(|| change * 100.0 / base.abs());
            let base = amount.base as f64 / f64::from(self.runs.base);
            self.offend(name, amount.new, Some(Increase { base, increase_percent, per_run }));
        }
    }
}
