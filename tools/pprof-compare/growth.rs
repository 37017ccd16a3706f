//! `--growth` and its gate.

use profpipe_io::{Error, Result};
use profpipe_stats::{Exponent, Gate, Noise, Point};

use crate::columns::Profiles;
use crate::rows::{Row, Table};

/// Shares are projected to this many times the largest size.
const FUTURE: f64 = 10.0;
/// A function with less of the projected cost, in percent, cannot fail the gate.
const FAILING_SHARE: f64 = 1.0;
/// One with less need not be shown to keep the limit, since it has too few samples for that.
const UNSURE_SHARE: f64 = 10.0;
/// A steeper rise is a step, such as a cache that has filled, and is not projected in full.
const STEEPEST: f64 = 4.0;

/// The largest exponent that passes.
#[derive(Clone, Copy)]
pub struct Limit(pub f64);

pub fn parse_limit(text: &str) -> Result<f64, &'static str> {
    let limit = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    limit.ok_or("give an exponent, such as 1.3")
}

pub struct Verdict {
    pub gate: Gate,
    pub limit: f64,
    /// Why it does not pass, the worst first.
    pub reasons: Vec<String>,
}

/// Gives `row` its exponent, and returns its cost at the future size. A cost with no exponent is
/// taken to be linear.
fn project(row: &mut Row, profiles: &Profiles) -> f64 {
    let point = |(run, &cost): (&crate::columns::Run, &i64)| Point {
        size: profiles.sizes[run.column],
        cost: cost as f64,
    };
    let points: Vec<Point> = profiles.runs.iter().zip(&row.by_run).map(point).collect();
    row.growth = Exponent::of(&points, profiles.noise);
    let exponent = row.growth.map_or(1.0, |it| it.trend.min(STEEPEST));
    row.means.last().map_or(0.0, |last| last.max(0.0) * FUTURE.powf(exponent))
}

/// Gives the rows their exponents, orders them by their future shares, and holds them against `limit`.
pub fn estimate(
    table: &mut Table,
    profiles: &Profiles,
    limit: Option<Limit>,
) -> Result<Option<Verdict>> {
    if profiles.sizes.first() == profiles.sizes.last() {
        return Err(Error::new("growth needs profiles of at least two input sizes")
            .remedy("three sizes, each twice the one before, are a good start"));
    }
    project(&mut table.total, profiles);
    let whole: f64 = table.flat.iter_mut().map(|row| project(row, profiles)).sum();
    for row in &mut table.rows {
        let cost = project(row, profiles);
        row.future_share = Some(if whole > 0.0 { (cost * 100.0 / whole).min(100.0) } else { 0.0 });
    }
    let share = |row: &Row| row.future_share.unwrap_or(100.0);
    table.rows.sort_by(|a, b| share(b).total_cmp(&share(a)).then_with(|| a.name.cmp(&b.name)));
    let Some(Limit(limit)) = limit else { return Ok(None) };

    let weighty = table.rows.iter().filter(|row| share(row) >= FAILING_SHARE);
    let tested: Vec<&Row> = weighty.chain([&table.total]).collect();
    let judge = |row: &&Row| {
        let name = &row.name;
        let Some(growth) = row.growth else {
            let reason = format!("{name} has a cost at one size only, so add a larger size");
            return (share(row) >= UNSURE_SHARE).then_some((Gate::Inconclusive, reason));
        };
        let Exponent { exponent, interval: (low, high), .. } = growth;
        let finding =
            format!("{name} grows with the exponent {exponent:.2} ({low:.2} to {high:.2})");
        let more = if profiles.noise == Noise::Exact {
            "a larger size"
        } else {
            "more runs or a larger size"
        };
        match growth.gate(limit, tested.len()) {
            Gate::Fail => Some((Gate::Fail, finding)),
            Gate::Inconclusive if share(row) >= UNSURE_SHARE => {
                Some((Gate::Inconclusive, format!("{finding}; {more} would settle it")))
            }
            _ => None,
        }
    };
    let findings: Vec<(Gate, String)> = tested.iter().filter_map(judge).collect();
    let gate = findings.iter().map(|it| it.0).max().unwrap_or(Gate::Pass);
    let reasons = findings.into_iter().filter(|it| it.0 == gate).map(|it| it.1).collect();
    Ok(Some(Verdict { gate, limit, reasons }))
}
