//! Holds a diff against a limit on growth: its total, and the own cost of each function of weight.

mod moved;
#[cfg(test)]
mod simulations;

use profpipe_io::Result;
use profpipe_stats::{Comparison, Evidence, Gate, Measure, TestResult};
use profpipe_stream::units::share;
use profpipe_stream::{Header, Id, Profile, Runs, Sample, SliceSet, is_exact};
use profpipe_totals::{Amount, Granularity, NodeId, Row, StackId};

use crate::RunTotals;
use moved::{Cost, Moves};

/// A rise that breaks the limit, or a change that the runs do not show to keep it.
#[derive(Clone, Copy, Debug)]
pub struct Rise {
    /// The function, or `None` for the total.
    pub function: Option<NodeId>,
    /// Its sums over all runs.
    pub amount: Amount,
    /// It is never a pass.
    pub gate: Gate,
    /// The test that this rests on. There is none with one run a side.
    pub test: Option<TestResult>,
}

/// What a diff says about a limit.
pub struct Judgement {
    /// The total comes first, and then the functions by the size of their rise.
    pub rises: Vec<Rise>,
    /// The tests, if there are several runs.
    pub comparison: Option<Comparison>,
}

/// Adds up one column of a diff.
pub struct Growth {
    /// The sums by function.
    pub sums: RunTotals,
    column: usize,
    /// The distinct stacks, root first, and their sums.
    stacks: SliceSet<StackId, NodeId>,
    amounts: Vec<Amount>,
    latest: Vec<NodeId>,
}

impl Growth {
    /// No samples yet, of `column`.
    pub fn new(column: usize) -> Self {
        let sums = RunTotals::new(Granularity::Function, column);
        Self { sums, column, stacks: SliceSet::default(), amounts: Vec::new(), latest: Vec::new() }
    }

    /// Counts a sample, and returns its value.
    ///
    /// # Errors
    /// When the total overflows, or a sample of a diff belongs to none of its runs.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<Amount> {
        let amount = self.sums.add(profile, sample)?;
        self.sums.totals.frames.root_first(profile, &sample.stack, &mut self.latest);
        match self.amounts.get_mut(self.stacks.intern(&self.latest).index()) {
            Some(sum) => *sum += amount,
            None => self.amounts.push(amount),
        }
        Ok(amount)
    }

    /// Each stack, root first, with its sum.
    pub fn stacks(&self) -> impl Iterator<Item = (&[NodeId], Amount)> {
        self.stacks.keys().map(|id| (&self.stacks[id], self.amounts[id.index()]))
    }

    /// Holds the total against `limit`, and each function that has `min_percent` of either side.
    /// Both are in percent.
    pub fn judge(&self, header: &Header, limit: f64, min_percent: f64) -> Judgement {
        let (totals, runs) = (&self.sums.totals, header.diff.unwrap_or(Runs::SINGLE));
        let (total, comparison) =
            (totals.total.amount(), self.sums.compare(Measure::Flat, min_percent));
        if comparison.is_none() && !is_exact(header, self.column) {
            // Nothing is known of the noise, so no change is confirmed, and neither is its absence.
            let rise = Rise { function: None, amount: total, gate: Gate::Inconclusive, test: None };
            return Judgement { rises: vec![rise], comparison };
        }
        let evidence = |node: NodeId| comparison.as_ref().and_then(|found| found.evidence_of(node));
        let rise = |function: Option<NodeId>, amount: Amount, evidence: Option<&Evidence>| {
            let is_over = amount.net() as f64 * 100.0 > limit * amount.base.unsigned_abs() as f64;
            let (gate, test) = evidence.map(|evidence| evidence.gate(limit)).unzip();
            let gate = gate.unwrap_or(if is_over { Gate::Fail } else { Gate::Pass });
            (gate != Gate::Pass).then_some(Rise { function, amount, gate, test })
        };
        let has_weight = |&Row { node, flat, .. }: &Row| match comparison {
            Some(_) => evidence(node).is_some(),
            None => share(flat.base, total.base).max(share(flat.new, total.new)) >= min_percent,
        };
        let mut functions: Vec<Rise> = (totals.rows().filter(has_weight))
            .filter_map(|row| rise(Some(row.node), row.flat, evidence(row.node)))
            .collect();
        if !functions.is_empty() {
            let cost = |row: Row| {
                let rise = functions.iter().find(|rise| rise.function == Some(row.node));
                let test = rise.and_then(|it| it.test).or(evidence(row.node).map(|it| it.typical));
                (row.node, Cost::new(row, runs, test.map(|it| it.estimate), rise.is_some()))
            };
            let moves = Moves::new(totals.rows().map(cost).collect(), self.stacks().collect());
            functions.retain(|rise| !rise.function.is_some_and(|it| moves.explains(it, limit)));
        }
        functions
            .sort_by_key(|it| (-it.amount.net(), it.function.map(|it| totals.frames.name(it))));
        let of_total = rise(None, total, comparison.as_ref().map(Comparison::total_evidence));
        Judgement { rises: of_total.into_iter().chain(functions).collect(), comparison }
    }
}
