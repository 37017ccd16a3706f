//! The results, for people.

use std::io::{self, Write};

use profpipe_bench::{CaseResult, Judgement, Metric, SideResult, Verdict, change_text, time_text};
use profpipe_cli::{Align, Cell, Layout, Table, Tone};
use profpipe_io::{escape, plural};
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

pub fn write(out: &mut impl Write, judgement: &Judgement<'_>, layout: Layout) -> io::Result<()> {
    let results = judgement.results;
    let metric = results.cases.first().map(|case| case.metric).unwrap_or_default();
    let columns = |first: &[&'static str], last: &'static str| {
        let left = |name: &&'static str| (*name, Align::Left);
        Table::new(
            first
                .iter()
                .map(left)
                .chain(headings(metric).map(|name| (name, Align::Right)))
                .chain([left(&last)]),
        )
    };
    let Layout::Text(screen) = layout else {
        let mut table = columns(&["case", "side"], "change (95% interval)");
        for (case, (name, side)) in
            results.cases.iter().flat_map(|case| sides(case).map(move |side| (case, side)))
        {
            let change = change_text(case).filter(|_| name == "new").unwrap_or_default();
            table.row(
                [case.name.as_str().into(), name.into()]
                    .into_iter()
                    .chain(figures(side, metric))
                    .chain([change.into()]),
            );
        }
        table.write(out, layout)?;
        out.write_all(judgement.markdown_remarks().as_bytes())?;
        return results
            .error
            .iter()
            .try_for_each(|error| writeln!(out, "\n**Failed:** {}", escape::markdown(error)));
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
        let mut table = columns(&[""], "command");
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
