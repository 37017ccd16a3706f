//! The heading and the table of a ranking, which pprof-top prints and pprof-browse shows.

use profpipe_io::plural;
use profpipe_query::ranking::{NamedRow, Ranking};
use profpipe_stats::{Estimate, FUNCTION_CONFIDENCE, Measure};
use profpipe_stream::units::{Scale, percent, percent_change, share};
use profpipe_totals::{Amount, Inlining};

use crate::{Cell, Layout, Summary, Table, Tone};

/// A row for each row of the ranking, in the same order.
pub fn table(summary: &Summary, ranking: &Ranking, layout: Layout) -> Table {
    match (summary.is_diff(), layout) {
        (false, _) => plain_table(summary, ranking, layout),
        (true, Layout::Markdown) => review_table(summary, ranking),
        (true, _) if ranking.comparison.is_some() => runs_table(summary, ranking, layout),
        (true, _) => diff_table(summary, ranking, layout),
    }
}

/// The lines above the table.
pub fn heading(summary: &Summary, ranking: &Ranking, layout: Layout) -> Vec<String> {
    let mut lines =
        vec![summary.headline_with_noise(
            ranking.runs,
            ranking.comparison.as_ref().map(|found| &found.total),
        )];
    if ranking.rows.len() < ranking.row_count {
        lines[0] += &format!("; top {} of {} rows", ranking.rows.len(), ranking.row_count);
    }
    let scale = Scale::auto(&summary.unit);
    lines.extend(ranking.memory.map(|memory| match (summary.base_total, summary.new_total) {
        (Some(base), Some(new)) => format!(
            "memory management: {} of self time in base, {} in new",
            percent(share(memory.base, base)),
            percent(share(memory.new, new)),
        ),
        _ => format!(
            "memory management: {} of self time ({})",
            percent(share(memory.net(), summary.whole)),
            scale.format(memory.net()),
        ),
    }));
    lines.extend(ranking.comparison.as_ref().map(|found| {
        let (confidence, rows) = (FUNCTION_CONFIDENCE * 100.0, plural(found.tested as u64, "row"));
        if layout == Layout::Markdown {
            return format!("the {rows} of weight are corrected for the machine's speed and its slow runs; worse and better are beyond noise, at {confidence}% together");
        }
        format!("net% is the change after correcting for the machine's speed; the intervals of {rows} hold together at {confidence}%")
    }));
    lines.extend(ranking.comparison.as_ref().and_then(|found| found.slow_runs_text()));
    lines
}

/// Prints numbers for people, or raw for TSV.
struct Numbers(Option<Scale>);

impl Numbers {
    fn new(summary: &Summary, layout: Layout, values: impl Iterator<Item = i128>) -> Self {
        let Summary { unit, whole, .. } = summary;
        Self((!layout.is_for_scripts()).then(|| Scale::for_table(unit, *whole, values)))
    }

    fn value(&self, value: impl Into<i128>) -> Cell {
        let value: i128 = value.into();
        self.0.as_ref().map_or_else(|| value.to_string(), |scale| scale.format(value)).into()
    }

    fn share(&self, part: i128, whole: i64) -> Cell {
        let share = share(part, whole);
        Cell(if self.0.is_some() { percent(share) } else { format!("{share:.2}") }, Tone::Faint)
    }

    fn name(&self, row: &NamedRow) -> String {
        match row.inlining {
            Inlining::Always if self.0.is_some() => format!("{} (inline)", row.name),
            Inlining::Sometimes if self.0.is_some() => format!("{} (partial-inline)", row.name),
            _ => row.name.clone(),
        }
    }
}

fn plain_table(summary: &Summary, ranking: &Ranking, layout: Layout) -> Table {
    let values = ranking.rows.iter().map(|row| if row.flat.is_zero() { row.cum } else { row.flat });
    let numbers = Numbers::new(summary, layout, values.map(Amount::net));
    let whole = summary.whole;
    let mut table = Table::numbers_then(&["flat", "flat%", "sum%", "cum", "cum%"], "name");
    let mut sum = 0;
    for row in &ranking.rows {
        let (flat, cum) = (row.flat.net(), row.cum.net());
        sum += flat;
        table.row([
            numbers.value(flat),
            numbers.share(flat, whole),
            numbers.share(sum, whole),
            numbers.value(cum),
            numbers.share(cum, whole),
            numbers.name(row).into(),
        ]);
    }
    table
}

/// Whether a function is on one side of a diff only.
pub fn presence(row: &NamedRow) -> Option<&'static str> {
    match row.cum {
        Amount { base: 0, .. } => Some("new"),
        Amount { new: 0, .. } => Some("gone"),
        _ => None,
    }
}

/// Shows the value that the rows are ordered by: flat, or cum.
fn diff_table(summary: &Summary, ranking: &Ranking, layout: Layout) -> Table {
    let shown = |row: &NamedRow| if ranking.sort == Measure::Flat { row.flat } else { row.cum };
    let numbers = Numbers::new(summary, layout, ranking.rows.iter().map(|row| shown(row).net()));
    let mut table = Table::numbers_then(&["base", "new", "change", "change%", "status"], "name");
    for row in &ranking.rows {
        let amount = shown(row);
        let (change, tone) = (amount.net(), Tone::of_change(amount.net()));
        let relative = change as f64 * 100.0 / amount.base.unsigned_abs() as f64;
        let (change, relative) = match (&numbers.0, amount.base) {
            (None, 0) => (change.to_string(), String::new()),
            (None, _) => (change.to_string(), format!("{relative:.2}")),
            (Some(scale), 0) => (scale.format_change(change), "-".to_owned()),
            (Some(scale), _) => (scale.format_change(change), format!("{relative:+.2}%")),
        };
        table.row([
            numbers.value(amount.base),
            numbers.value(amount.new),
            Cell(change, tone),
            Cell(relative, tone),
            Cell(presence(row).unwrap_or("").to_owned(), tone),
            numbers.name(row).into(),
        ]);
    }
    table
}

/// A diff of several runs: means per run, and for rows of weight what the test says.
fn runs_table(summary: &Summary, ranking: &Ranking, layout: Layout) -> Table {
    let means = |row: &NamedRow| ranking.means(row);
    let numbers =
        Numbers::new(summary, layout, ranking.rows.iter().map(means).map(|[base, new]| new - base));
    let mut table =
        Table::numbers_then(&["base", "new", "change", "net%", "low%", "high%", "status"], "name");
    for row in &ranking.rows {
        let [base, new] = means(row);
        let (status, tone) = match row.per_run {
            Some(Estimate { beyond_noise: true, change: 0.0.., .. }) => ("worse", Tone::Worse),
            Some(Estimate { beyond_noise: true, .. }) => ("better", Tone::Better),
            _ => ("", Tone::Plain),
        };
        let percent = |amount: fn(&Estimate) -> f64| {
            let found = row.per_run.and_then(|found| found.percent(amount(&found)));
            let written = |percent: f64| {
                if numbers.0.is_some() {
                    format!("{percent:+.1}%")
                } else {
                    format!("{percent:.2}")
                }
            };
            Cell(found.map(written).unwrap_or_default(), tone)
        };
        let change = numbers
            .0
            .as_ref()
            .map_or_else(|| (new - base).to_string(), |scale| scale.format_change(new - base));
        let status: Vec<&str> =
            presence(row).into_iter().chain([status]).filter(|word| !word.is_empty()).collect();
        table.row([
            numbers.value(base),
            numbers.value(new),
            Cell(change, tone),
            percent(|found| found.change),
            percent(|found| found.low),
            percent(|found| found.high),
            Cell(status.join(", "), tone),
            numbers.name(row).into(),
        ]);
    }
    table
}

/// A diff for a pull request, whose readers have no manual. Each percentage follows from the two
/// numbers beside it, and what the test has found is said in words.
fn review_table(summary: &Summary, ranking: &Ranking) -> Table {
    let mut table = Table::numbers_then(&["base", "new", "change", "change%", "status"], "name");
    for row in &ranking.rows {
        let [base, new] = ranking.typical(row);
        // The unit is fine enough for each of the three.
        let scale = Scale::for_table(&summary.unit, 0, [base, new, new - base].into_iter());
        let numbers = Numbers(Some(scale.clone()));
        let finding = row.per_run.filter(|it| it.beyond_noise);
        let finding = finding.map(|it| if it.change > 0.0 { "worse" } else { "better" });
        let status: Vec<&str> = presence(row).into_iter().chain(finding).collect();
        let texts = [
            scale.format_change(new - base),
            percent_change(base, new),
            status.join(", "),
            numbers.name(row),
        ];
        table.row(
            [numbers.value(base), numbers.value(new)].into_iter().chain(texts.map(Cell::from)),
        );
    }
    table
}
