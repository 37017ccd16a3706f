//! The findings, for people.

use std::io::Write;

use profpipe_cli::{Align, Cell, Layout, Page, Table, Tone};
use profpipe_io::{Result, escape, plural};
use profpipe_stats::{Comparison, Gate};
use profpipe_stream::units::{Scale, percent};

use crate::findings::{Cause, Findings, Increase, Offender};

fn growth(increase: &Increase, scale: &Scale) -> String {
    let Some(grown) = increase.increase_percent else { return "new".to_owned() };
    let interval =
        increase.per_run.map(|found| format!(" ({})", found.interval())).unwrap_or_default();
    let base = increase.per_run.map_or(increase.base, |found| found.base);
    format!("{grown:+.1}%{interval} from {}", scale.format(base.round() as i128))
}

/// The verdict in one word, its tone, and the reason for it.
fn verdict(findings: &Findings<'_>) -> (&'static str, Tone, String) {
    match findings.verdict {
        Gate::Pass => ("ok", Tone::Better, format!("within {}", findings.budgets.join(", "))),
        Gate::Fail => {
            let offenders = plural(findings.offenders.len() as u64, "offender");
            ("failed", Tone::Worse, format!("{offenders} over budget"))
        }
        Gate::Inconclusive => ("inconclusive", Tone::Strong, doubts(findings).join("; ")),
    }
}

/// A clause for each cause of an inconclusive verdict.
fn doubts(findings: &Findings<'_>) -> Vec<String> {
    let causes = || findings.inconclusive.iter().map(|doubt| doubt.cause);
    let mut reasons = Vec::new();
    if let Some(more_runs) = findings.more_runs {
        let rise = match causes().find(|cause| matches!(cause, Cause::Noise(_))) {
            Some(Cause::Noise(Some(bound))) => format!("a rise of {bound:.1}%"),
            _ => "a rise".to_owned(),
        };
        let runs = plural(more_runs as u64, "more run");
        reasons.push(format!("the runs vary too much to confirm or rule out {rise}; about {runs} a side would settle it"));
    }
    if causes().any(|cause| cause == Cause::OneRun) {
        reasons.push("one run a side of a column that varies shows nothing; give pprof-diff five or more, with --base and --new".to_owned());
    }
    if causes().any(|cause| cause == Cause::Resolution) {
        reasons
            .push("a percentile is within 1% of its limit, and is known only that well".to_owned());
    }
    if let budgets @ 1.. = causes().filter(|&cause| cause == Cause::Stacks).count() {
        reasons.push(format!(
            "the stacks cannot show that {} kept",
            plural(budgets as u64, "budget") + if budgets == 1 { " is" } else { " are" }
        ));
    }
    reasons
}

pub fn write(mut page: Page, findings: &Findings<'_>, layout: Layout) -> Result<()> {
    let Findings { summary, comparison, .. } = findings;
    let total = comparison.as_ref().map(|found| &found.total);
    let mut lines = vec![summary.headline_with_noise(findings.runs, total)];
    lines.extend(comparison.as_ref().and_then(Comparison::slow_runs_text));
    let (word, tone, reason) = verdict(findings);
    if layout == Layout::Markdown {
        page.lead_with(&format!("**{word}**: {}\n\n", escape::markdown(&reason)))?;
    }
    page.text(layout, lines, |out| {
        if let Layout::Text(screen) = layout {
            writeln!(out, "{}: {}", tone.paint(word, screen), escape::printable(&reason))?;
        }
        table(findings).map_or(Ok(()), |table| table.write(out, layout))
    })
}

/// What breaks a budget or, short of that, what may.
fn table(findings: &Findings<'_>) -> Option<Table> {
    let summary = findings.summary;
    let offenders: Vec<&Offender> = match findings.verdict {
        Gate::Pass => return None,
        Gate::Inconclusive => findings.inconclusive.iter().map(|doubt| &doubt.suspect).collect(),
        Gate::Fail => findings.offenders.iter().collect(),
    };
    let grew = offenders.iter().any(|offender| offender.increase.is_some());
    let numbers = [("value", Align::Right), ("share", Align::Right)]
        .into_iter()
        .chain(grew.then_some(("increase", Align::Left)));
    let mut table = Table::new(numbers.chain([("budget", Align::Left), ("name", Align::Left)]));
    for Offender { name, budget, value, share, increase } in offenders {
        // The value is the one that the test went by, in a unit that shows the increase.
        let tested = increase.as_ref().and_then(|it| it.per_run);
        let value = tested.map_or(*value, |it| it.base + it.change);
        let base = increase.as_ref().map(|it| tested.map_or(it.base, |it| it.base));
        let figures = [Some(value), base, base.map(|base| value - base)].into_iter().flatten();
        let scale = Scale::for_table(
            if share.is_some() { &summary.unit } else { "ns" },
            0,
            figures.map(|it| it.round() as i128),
        );
        let growth = grew.then(|| {
            increase.as_ref().map(|increase| growth(increase, &scale)).unwrap_or_default()
        });
        let cells = [scale.format(value.round() as i128), share.map(percent).unwrap_or_default()]
            .into_iter()
            .chain(growth);
        table.row(cells.chain([budget.clone(), name.clone()]).map(Cell::from));
    }
    Some(table)
}
