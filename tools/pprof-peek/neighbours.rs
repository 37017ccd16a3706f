//! Writes the callers and callees of the matching functions.

use std::io::{self, Write};

use profpipe_analysis::units::{Scale, percent, share};
use profpipe_cli::{self as cli, Cell, Layout, Rendering, Summary, Table, Tone};
use profpipe_io::{Output, Result, escape};
use profpipe_query::callers::{CallGraph, Function, Neighbour};
use profpipe_query::{Profiles, hint_mangled};
use regex::Regex;
use serde::Serialize;

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    functions: &'a [Function<'a>],
}

pub fn report(
    profiles: Profiles,
    column: usize,
    pattern: &Regex,
    rendering: Rendering,
    out: &mut Output,
) -> Result<profpipe_stream::Header> {
    let mut graph = CallGraph::new(pattern.clone(), column);
    let profile = profiles.for_each(|profile, sample| graph.add(profile, sample))?;
    let functions = graph.functions()?;
    let summary = Summary::new(&profile.header, column, graph.total());
    cli::note_of_runs(&profile.header);
    match rendering {
        Rendering::Json => cli::write_json_report(
            out,
            &profile.header,
            &Json { summary: &summary, functions: &functions },
        )?,
        Rendering::Text => write_text(out, &summary, &functions)?,
    }
    hint_mangled(functions.iter().map(|function| function.name));
    Ok(profile.header)
}

fn write_text(out: &mut Output, summary: &Summary, functions: &[Function<'_>]) -> io::Result<()> {
    let scale = Scale::auto(&summary.unit);
    let value = |value: i128| summary.cell(&scale, value);
    let mut table = Table::numbers_then(&["flat", "flat%", "cum", "cum%", "edge", "edge%"], "name");
    for (index, function) in functions.iter().enumerate() {
        let neighbour = |arrow: &str, Neighbour { name, value: edge }: &Neighbour<'_>| {
            let of_cum = percent(share(*edge, i64::try_from(function.cum).unwrap_or(i64::MAX)));
            let cells =
                [value(*edge), Cell(of_cum, Tone::Faint), format!("  {arrow} {name}").into()];
            std::iter::repeat_n(Cell::default(), 4).chain(cells)
        };
        if index > 0 {
            table.row([]);
        }
        function.callers.iter().for_each(|caller| table.row(neighbour("<-", caller)));
        let of_whole = |value: i128| Cell(percent(share(value, summary.whole)), Tone::Faint);
        let (flat, cum, name) =
            (function.flat, function.cum, Cell(function.name.to_owned(), Tone::Strong));
        table.row([
            value(flat),
            of_whole(flat),
            value(cum),
            of_whole(cum),
            Cell::default(),
            Cell::default(),
            name,
        ]);
        function.callees.iter().for_each(|callee| table.row(neighbour("->", callee)));
    }
    writeln!(out, "{}", escape::printable(&summary.headline()))?;
    let layout = Layout::Text(out.screen());
    table.write(out, layout)
}
