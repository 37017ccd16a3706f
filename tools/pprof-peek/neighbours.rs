//! The callers and callees of the matching functions.

use std::cmp::Reverse;
use std::io::{self, Write};

use foldhash::HashMap;
use profpipe_analysis::units::{Scale, percent, share};
use profpipe_analysis::{Frames, Granularity, NodeId, Overflow, Totals};
use profpipe_cli::{
    self as cli, Cell, Layout, Output, Profiles, Rendering, Summary, Table, Tone, escape,
};
use profpipe_stream::IdMap;
use regex::Regex;
use serde::Serialize;

#[derive(Default)]
struct Edge {
    value: i128,
    /// The last sample that was counted, so that recursion counts once.
    serial: u64,
}

#[derive(Serialize)]
struct Neighbour<'a> {
    name: &'a str,
    value: i128,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    flat: i128,
    cum: i128,
    callers: Vec<Neighbour<'a>>,
    callees: Vec<Neighbour<'a>>,
}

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
) -> cli::Result<Summary> {
    let mut totals = Totals::new(Frames::new(Granularity::Function), column);
    let mut matching: IdMap<NodeId, bool> = IdMap::default();
    let mut edges: HashMap<(NodeId, NodeId), Edge> = HashMap::default();
    let (mut nodes, mut serial) = (Vec::new(), 0);
    let profile = profiles.for_each(|profile, sample| {
        let value = totals.add(profile, sample)?.net();
        totals.frames.root_first(profile, &sample.stack, &mut nodes);
        serial += 1;
        let mut matches =
            |node: NodeId| matching.memo(node, || pattern.is_match(totals.frames.name(node)));
        for &[caller, callee] in nodes.array_windows() {
            if caller != callee && (matches(caller) || matches(callee)) {
                let edge = edges.entry((caller, callee)).or_default();
                if std::mem::replace(&mut edge.serial, serial) != serial {
                    edge.value += value;
                }
            }
        }
        Ok::<(), Overflow>(())
    })?;

    let frames = &totals.frames;
    let mut functions: HashMap<NodeId, Function<'_>> = HashMap::default();
    for row in totals.rows().filter(|row| pattern.is_match(frames.name(row.node))) {
        let (name, flat, cum) = (frames.name(row.node), row.flat.net(), row.cum.net());
        functions.insert(
            row.node,
            Function { name, flat, cum, callers: Vec::new(), callees: Vec::new() },
        );
    }
    if functions.is_empty() {
        return Err(cli::no_function_matches(
            pattern,
            frames.nodes().map(|node| frames.name(node)),
        ));
    }
    let mut edges: Vec<((NodeId, NodeId), Edge)> =
        edges.into_iter().filter(|(_, edge)| edge.value != 0).collect();
    edges.sort_by_key(|((from, to), edge)| {
        (Reverse(edge.value.abs()), frames.name_bytes(*from), frames.name_bytes(*to))
    });
    for ((caller, callee), Edge { value, .. }) in edges {
        if let Some(function) = functions.get_mut(&callee) {
            function.callers.push(Neighbour { name: frames.name(caller), value });
        }
        if let Some(function) = functions.get_mut(&caller) {
            function.callees.push(Neighbour { name: frames.name(callee), value });
        }
    }
    let mut functions: Vec<Function<'_>> = functions.into_values().collect();
    functions.sort_by_key(|function| {
        (Reverse(function.flat.abs()), Reverse(function.cum.abs()), function.name)
    });

    let summary = Summary::new(&profile.header, column, totals.total);
    cli::note_of_runs(&profile.header);
    match rendering {
        Rendering::Json => {
            cli::write_json(out, &Json { summary: &summary, functions: &functions })?
        }
        Rendering::Text => write_text(out, &summary, &functions)?,
    }
    cli::hint_mangled(functions.iter().map(|function| function.name));
    Ok(summary)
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
