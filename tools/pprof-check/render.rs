//! The findings, for people.

use std::io::{self, Write};

use profpipe_analysis::units::{Scale, percent};
use profpipe_cli::{Align, Cell, Layout, Table, Tone};
use profpipe_io::{escape, plural};

use crate::findings::{Findings, Increase, Offender};

fn growth(increase: &Increase, scale: &Scale) -> String {
    let Some(grown) = increase.increase_percent else { return "new".to_owned() };
    let interval =
        increase.per_run.map(|found| format!(" ({})", found.interval())).unwrap_or_default();
    format!("{grown:+.1}%{interval} from {}", scale.format(increase.base.round() as i128))
}

pub fn write(out: &mut impl Write, findings: &Findings<'_>, layout: Layout) -> io::Result<()> {
    let Findings { summary, offenders, budgets, .. } = findings;
    let headline = summary
        .headline_with_noise(findings.runs, findings.comparison.as_ref().map(|found| &found.total));
    let (word, tone, what) = match offenders.len() {
        0 => ("ok", Tone::Better, format!("within {}", budgets.join(", "))),
        count => {
            ("failed", Tone::Worse, format!("{} over budget", plural(count as u64, "offender")))
        }
    };
    match layout {
        Layout::Text(screen) => writeln!(
            out,
            "{}\n{}: {}",
            escape::printable(&headline),
            tone.paint(word, screen),
            escape::printable(&what)
        )?,
        _ => writeln!(
            out,
            "**{word}**: {}\n\n{}\n",
            escape::markdown(&what),
            escape::markdown(&headline)
        )?,
    }
    let grew = offenders.iter().any(|offender| offender.increase.is_some());
    let numbers = [("value", Align::Right), ("share", Align::Right)]
        .into_iter()
        .chain(grew.then_some(("increase", Align::Left)));
    let (mut table, scale) = (
        Table::new(numbers.chain([("budget", Align::Left), ("name", Align::Left)])),
        Scale::auto(&summary.unit),
    );
    for Offender { name, budget, value, share, increase } in offenders {
        let growth = grew.then(|| {
            increase.as_ref().map(|increase| growth(increase, &scale)).unwrap_or_default()
        });
        let cells =
            [scale.format(value.round() as i128), percent(*share)].into_iter().chain(growth);
        table.row(cells.chain([budget.clone(), name.clone()]).map(Cell::from));
    }
    if offenders.is_empty() { Ok(()) } else { table.write(out, layout) }
}
