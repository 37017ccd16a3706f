//! The results, for people.

use std::io::{self, Write};

use profpipe_bench::{
    CaseResult, Growth, Judgement, Metric, SideResult, Verdict, change_text, time_text,
};
use profpipe_cli::{Align, Cell, Layout, Table, Tone};
use profpipe_io::{escape, plural};
use profpipe_stats::Exponent;
use profpipe_stream::units::Scale;

fn headings(metric: Metric) -> [&'static str; 4] {
    match metric {
        Metric::Wall => ["median", "P95", "CPU", "memory"],
        Metric::Cpu => ["median CPU", "P95 CPU", "wall", "memory"],
    }
}

fn figures(side: &SideResult, metric: Metric) -> [Cell; 4] {
    let [median, p95] = side.times(metric);
    let other = if metric == Metric::Cpu { side.median_nanos } else { side.median_cpu_nanos };
    let memory = side
        .peak_memory_bytes
        .map_or("unknown".to_owned(), |bytes| Scale::auto("bytes").format(bytes));
    [time_text(median), time_text(p95), time_text(other), memory].map(Cell::from)
}

fn sides(case: &CaseResult) -> impl Iterator<Item = (&'static str, &SideResult)> {
    [(if case.new.is_some() { "base" } else { "" }, &case.base)]
        .into_iter()
        .chain(case.new.iter().map(|new| ("new", new)))
}

fn columns(metric: Metric, first: &[&'static str], last: &[&'static str]) -> Table {
    let left = |name: &&'static str| (*name, Align::Left);
    let figures = headings(metric).map(|name| (name, Align::Right));
    Table::new(first.iter().map(left).chain(figures).chain(last.iter().map(left)))
}

/// All cases in one table, and what there is to say of them.
fn write_together(
    out: &mut impl Write,
    judgement: &Judgement<'_>,
    metric: Metric,
    layout: Layout,
) -> io::Result<()> {
    let results = judgement.results;
    let has_variants = results.cases.iter().any(|case| case.variant.is_some());
    let has_changes = results.cases.iter().any(|case| case.new.is_some());
    let last = [("change (95% interval)", has_changes), ("command", has_variants)];
    let last: Vec<&str> =
        last.into_iter().filter_map(|(title, is_shown)| is_shown.then_some(title)).collect();
    let mut table = columns(metric, &["case", "side"], &last);
    for case in &results.cases {
        let name =
            case.name.strip_suffix(&format!(", {}", case.new_side_name())).unwrap_or(&case.name);
        for (side, result) in sides(case).skip(case.repeats_base().into()) {
            let (side, change) = match side {
                "new" => (case.new_side_name(), change_text(case).unwrap_or_default()),
                _ => (side.to_owned(), String::new()),
            };
            let cells = [name.into(), side.into()].into_iter().chain(figures(result, metric));
            table.row(cells.chain([change.into(), result.command.as_str().into()]));
        }
    }
    table.write(out, layout)?;
    let has_several =
        results.cases.iter().filter_map(|it| it.sweep.as_ref()).any(|it| it.case != "benchmark");
    let growth = results.growth().into_iter().map(|Growth { case, side, exponent }| {
        let Exponent { exponent, interval: (low, high), .. } = exponent;
        let lead = if has_several { format!("{case}: ") } else { String::new() };
        let side = if has_changes { &side } else { "the time" };
        format!("{lead}{side} grows with the exponent {exponent:.2} ({low:.2} to {high:.2})")
    });
    for remark in growth.chain(judgement.remarks()) {
        match layout {
            Layout::Markdown => writeln!(out, "\n{}", escape::markdown(&remark)),
            _ => writeln!(out, "{}", escape::printable(&remark)),
        }?;
    }
    let mut error = results.error.iter().filter(|_| layout == Layout::Markdown);
    error.try_for_each(|error| writeln!(out, "\n**Failed:** {}", escape::markdown(error)))
}

pub fn write(out: &mut impl Write, judgement: &Judgement<'_>, layout: Layout) -> io::Result<()> {
    let cases = &judgement.results.cases;
    let metric = cases.first().map(|case| case.metric).unwrap_or_default();
    let are_related = cases.iter().any(|case| case.variant.is_some() || case.sweep.is_some());
    let (Layout::Text(screen), false) = (layout, are_related) else {
        return write_together(out, judgement, metric, layout);
    };
    for (number, judged) in judgement.cases.iter().enumerate() {
        let case = judged.case;
        let (gap, samples) =
            (if number > 0 { "\n" } else { "" }, case.samples.len() / sides(case).count());
        writeln!(
            out,
            "{gap}{}: {}",
            escape::printable(&case.name),
            plural(samples as u64, "sample")
        )?;
        let mut table = columns(metric, &[""], &["command"]);
        for (name, side) in sides(case) {
            table.row(
                [name.into()]
                    .into_iter()
                    .chain(figures(side, metric))
                    .chain([side.command.as_str().into()]),
            );
        }
        table.write(out, layout)?;
        let tone = match case.verdict {
            Some(Verdict::Slower) => Tone::Worse,
            Some(Verdict::Faster) => Tone::Better,
            _ => Tone::Plain,
        };
        change_text(case)
            .iter()
            .try_for_each(|change| writeln!(out, "change {}", tone.paint(change, screen)))?;
        judged.remarks().iter().try_for_each(|it| writeln!(out, "{}", escape::printable(it)))?;
        if let Some(gate) = judged.gate {
            let advice = |more: usize| {
                format!("; about {} would settle it", plural(more as u64, "more sample"))
            };
            writeln!(out, "gate: {gate}{}", judged.more_samples.map(advice).unwrap_or_default())?;
        }
    }
    Ok(())
}
