//! The tables of calls and of source lines, which a report prints and pprof-browse shows.

use profpipe_query::assembly::InstructionCost;
use profpipe_query::callers::{Function, Neighbour};
use profpipe_query::listing::Listing;
use profpipe_stream::units::{Scale, percent, share};

use crate::{Cell, Summary, Table, Tone};

/// For each function, a row for each caller, one for itself, and one for each callee.
pub fn callers(summary: &Summary, functions: &[Function<'_>]) -> Table {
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
    table
}

/// A row for each line and each instruction of a function, and one for each gap between them.
pub fn listing(summary: &Summary, listing: &Listing<'_>) -> Table {
    let scale = Scale::auto(&summary.unit);
    let value = |value: i128| {
        if value == 0 { Cell(".".to_owned(), Tone::Faint) } else { summary.cell(&scale, value) }
    };
    let mut table = Table::numbers_then(&["flat", "cum", "line"], "source");
    let mut next: Option<i64> = None;
    for line in &listing.lines {
        if next.is_some_and(|next| next != line.line) && listing.path.is_some() {
            table.row([Cell::default(), Cell::default(), Cell("...".to_owned(), Tone::Faint)]);
        }
        next = line.line.checked_add(1);
        let number = if line.line == 0 { "?".to_owned() } else { line.line.to_string() };
        let text = line.source.as_deref().unwrap_or("").replace('\t', "    ");
        table.row([value(line.flat), value(line.cum), Cell(number, Tone::Faint), text.into()]);
        for InstructionCost { address, flat, cum, text, inlined } in &line.instructions {
            let origin = inlined.as_ref().map(|name| format!("  ; {name}")).unwrap_or_default();
            let text = Cell(
                format!("    {address:x}: {text}{origin}"),
                if *cum == 0 { Tone::Faint } else { Tone::Plain },
            );
            table.row([value(*flat), value(*cum), Cell::default(), text]);
        }
    }
    table
}
