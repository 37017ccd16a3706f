//! The findings, for people.

use std::io::{self, Write};

use profpipe_cli::{Cell, Table, Tone};
use profpipe_io::{Output, escape, plural};
use profpipe_stream::units::{Scale, percent, share};

use crate::Findings;
use crate::changes::Changes;
use crate::leaks::LikelyLeak;
use crate::overview::{Overview, Row, top};
use crate::retainers::{Hop, Path, Retainers};

/// A likely leak that shares more steps than this with the one before it is shortened.
const MAX_REPEATED_STEPS: usize = 6;

fn bytes(size: impl Into<i128>) -> String {
    Scale::auto("bytes").format(size)
}

pub fn write(out: &mut Output, findings: &Findings<'_>, limit: usize) -> io::Result<()> {
    let Findings { overview, diff_from_before, retainers, likely_leaks } = findings;
    totals(out, overview)?;
    if diff_from_before.is_none() && retainers.is_none() {
        let types = &overview.wasm.types;
        for (title, name, rows) in [
            ("Wasm types by size", "type", &top(types, limit, |row| row.self_size)),
            ("Wasm types by count", "type", &top(types, limit, |row| row.count)),
            ("Classes by self size", "class", &overview.top_classes_by_self_size),
            ("Classes by count", "class", &overview.top_classes_by_count),
            ("Classes by retained size", "class", &overview.top_classes_by_retained_size),
        ] {
            classes(out, title, name, rows, overview.total_self_size.cast_signed())?;
        }
    }
    diff_from_before.iter().try_for_each(|found| changes(out, found))?;
    if retainers.is_none() {
        let total = overview.total_self_size.cast_signed();
        classes(out, "Detached DOM nodes", "class", &overview.detached, total)?;
    }
    let mut above: &[Hop] = &[];
    for leak in likely_leaks.iter().flatten() {
        likely_leak(out, leak, above)?;
        above = &leak.path.steps;
    }
    retainers.iter().try_for_each(|found| paths(out, found))
}

fn totals(out: &mut Output, overview: &Overview<'_>) -> io::Result<()> {
    let (total, wasm) = (overview.total_self_size, &overview.wasm);
    let (nodes, edges) =
        (plural(overview.node_count as u64, "node"), plural(overview.edge_count as u64, "edge"));
    write!(out, "heap: {} in {nodes}, with {edges}", bytes(total))?;
    if let Some(extra @ 1..) = overview.extra_native_bytes {
        write!(out, "; {} more is native and in no node", bytes(extra))?;
    }
    if wasm.objects == 0 {
        return writeln!(out);
    }
    let (part, mean) = (
        percent(share(wasm.self_size, total.cast_signed())),
        wasm.self_size as f64 / wasm.objects as f64,
    );
    writeln!(
        out,
        "\nwasm: {} ({part} of the heap) in {}, of {mean:.1}B on average",
        bytes(wasm.self_size),
        plural(wasm.objects, "object")
    )
}

fn classes(
    out: &mut Output,
    title: &str,
    name: &str,
    rows: &[Row<'_>],
    total: i64,
) -> io::Result<()> {
    let mut table = Table::numbers_then(&["count", "self", "self%", "retained", "retained%"], name);
    for row in rows {
        let size = |size: u64| [bytes(size), percent(share(size, total))];
        let sizes = [row.self_size, row.retained_size.unwrap_or(0)].into_iter().flat_map(size);
        table.row(
            [row.count.to_string()]
                .into_iter()
                .chain(sizes)
                .chain([row.name.to_owned()])
                .map(Cell::from),
        );
    }
    if rows.is_empty() { Ok(()) } else { table.write_titled(out, title) }
}

fn changes(out: &mut Output, changes: &Changes) -> io::Result<()> {
    let (sizes, counts) = (Scale::auto("bytes"), Scale::auto("count"));
    let signed = |scale: &Scale, value: i64| {
        Cell(scale.format_change(value.into()), Tone::of_change(value.into()))
    };
    let headings = ["added", "bytes", "removed", "bytes", "net", "net bytes"];
    let mut table =
        Table::numbers_then(&headings[if changes.same_process { 0 } else { 4 }..], "class");
    for class in &changes.classes {
        let by_id = [
            class.added.map(|n| counts.format(n)),
            class.added_size.map(bytes),
            class.removed.map(|n| counts.format(n)),
            class.removed_size.map(bytes),
        ];
        let net = [
            signed(&counts, class.count_delta),
            signed(&sizes, class.self_size_delta),
            class.name.as_str().into(),
        ];
        table.row(by_id.into_iter().flatten().map(Cell::from).chain(net));
    }
    let (size, nodes) = (
        sizes.format_change(changes.self_size_delta.into()),
        counts.format_change(changes.node_count_delta.into()),
    );
    let which = if changes.same_process { "" } else { ", whose objects have other ids" };
    table.write_titled(out, &format!("Since the base{which}: {size}, {nodes} nodes"))
}

fn paths(out: &mut Output, retainers: &Retainers) -> io::Result<()> {
    let (class, screen) = (escape::printable(&retainers.class), out.screen());
    let (objects, count) =
        (plural(retainers.count, "object"), plural(retainers.path_count as u64, "path"));
    let title =
        format!("Retainers of {class}: {objects} of {}, on {count}", bytes(retainers.self_size));
    writeln!(out, "\n{}", Tone::Strong.paint(&title, screen))?;
    for path in &retainers.paths {
        writeln!(out)?;
        steps(out, path, 0)?;
    }
    match retainers.path_count - retainers.paths.len() {
        0 => Ok(()),
        more => writeln!(out, "\nand {}; -n 0 shows all", plural(more as u64, "more path")),
    }
}

/// One leak often makes several classes grow, so the steps that it shares with the path `above` it
/// are not written again.
fn likely_leak(out: &mut Output, leak: &LikelyLeak, above: &[Hop]) -> io::Result<()> {
    let title = format!(
        "Likely leak in {}: {} of {}; this path holds the most",
        escape::printable(&leak.class),
        plural(leak.count, "new object"),
        bytes(leak.self_size)
    );
    let screen = out.screen();
    writeln!(out, "\n{}", Tone::Strong.paint(&title, screen))?;
    let same = leak.path.steps.iter().zip(above).take_while(|(one, other)| one == other).count();
    // The last of them stays, to show where the paths part.
    steps(out, &leak.path, if same > MAX_REPEATED_STEPS { same - 1 } else { 0 })
}

fn steps(out: &mut Output, path: &Path, as_above: usize) -> io::Result<()> {
    let (objects, size) = (plural(path.count, "object"), bytes(path.self_size));
    write!(out, "{objects} of {size}, such as @{}", path.example_id)?;
    match path.max_distance as usize {
        0 => write!(out, ", which the root does not reach")?,
        most if most > path.steps.len() => write!(out, "; up to {most} steps from the root")?,
        _ => {}
    }
    writeln!(out)?;
    if let Some(omitted) = path.omitted_steps {
        writeln!(out, "  ({} not shown)", plural(omitted as u64, "step"))?;
    }
    if as_above > 0 {
        writeln!(out, "  ({} as above)", plural(as_above as u64, "step"))?;
    }
    let screen = out.screen();
    for hop in &path.steps[as_above..] {
        let edge = if hop.edge.is_empty() { String::new() } else { format!("{} -> ", hop.edge) };
        let edge = escape::printable(&edge);
        write!(out, "  {}{}", Tone::Faint.paint(&edge, screen), escape::printable(&hop.class))?;
        if !hop.name.is_empty() {
            write!(out, " {}", escape::printable(&hop.name))?;
        }
        for steps in &hop.repeats {
            match steps {
                1 => write!(out, "  (this step repeats)")?,
                _ => write!(out, "  (the last {steps} steps repeat)")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
