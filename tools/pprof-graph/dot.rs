//! Writes a graph in Graphviz's language.

use std::fmt::Write;

use profpipe_cli::Summary;
use profpipe_demangle::shorten;
use profpipe_io::{escape, plural};
use profpipe_stream::units::{Scale, percent, share};
use profpipe_totals::Frames;

use crate::graph::Graph;

/// A name is broken into lines of about this many characters.
const LINE_CHARACTERS: usize = 28;

/// Text inside quotes. Graphviz reads entities there too.
fn quoted(text: &str) -> String {
    escape::printable(text).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// The start of a name, since Graphviz refuses a text of 16 kB.
fn capped(name: &str) -> &str {
    &name[..name.floor_char_boundary(1000)]
}

/// Graphviz takes backslashes out of a tooltip twice.
fn tooltip(name: &str) -> String {
    quoted(capped(name)).replace(r"\\", r"\\\\")
}

fn wrapped(name: &str) -> String {
    let mut lines = vec![String::new()];
    for part in profpipe_demangle::name_parts(capped(&shorten(name))) {
        match lines.last_mut() {
            Some(line) if line.is_empty() || line.len() + part.len() <= LINE_CHARACTERS => {
                *line += part
            }
            _ => lines.push(part.to_owned()),
        }
    }
    lines.iter().map(|line| quoted(line)).collect::<Vec<String>>().join(r"\n")
}

/// The colours of a line and of a filling, from grey to red as `part` grows, or to blue as it falls.
fn colours(part: f64) -> [String; 2] {
    let (strength, full) = (
        part.abs().min(1.0).sqrt(),
        if part < 0.0 { [30.0, 80.0, 220.0] } else { [200.0, 30.0, 0.0] },
    );
    let mix = |from: f64, reach: f64| {
        let [red, green, blue] = full.map(|to| (from + (to - from) * strength * reach) as u8);
        format!("#{red:02x}{green:02x}{blue:02x}")
    };
    [mix(150.0, 1.0), mix(246.0, 0.3)]
}

pub fn write(
    graph: &Graph,
    all: usize,
    frames: &Frames,
    summary: &Summary,
    marks: Vec<String>,
) -> String {
    let scale = Scale::auto(&summary.unit);
    let value = |value: i128| summary.cell(&scale, value).0;
    let with_share = |it: i128| format!("{} ({})", value(it), percent(share(it, summary.whole)));
    let largest = |values: &mut dyn Iterator<Item = i128>| {
        values.map(i128::abs).max().unwrap_or(1).max(1) as f64
    };
    let most_flat = largest(&mut graph.nodes.values().map(|it| it.flat));
    let most_cum = largest(&mut graph.nodes.values().map(|it| it.cum.value));

    let shown: i128 = graph.nodes.values().map(|it| it.flat).sum();
    let coverage = format!(
        "{} of {}, with a flat value of {}",
        graph.nodes.len(),
        plural(all as u64, "function"),
        with_share(shown)
    );
    let key = summary.is_diff().then(|| "red has grown, and blue has shrunk".to_owned());
    let heading = [summary.headline(), coverage].into_iter().chain(key).chain(marks);
    let heading: String = heading.map(|line| quoted(&line) + r"\l").collect();
    let mut dot = format!(
        "digraph profile {{\ngraph [label=\"{heading}\" labelloc=t labeljust=l fontname=sans]\n\
         node [shape=box style=filled fontname=sans]\nedge [fontname=sans fontsize=10]\n"
    );
    for (number, (&id, node)) in (1..).zip(&graph.nodes) {
        let (flat, cum) = (node.flat, node.cum.value);
        let [line, fill] = colours(cum as f64 / most_cum);
        let figures = if flat == cum {
            with_share(flat)
        } else {
            format!(r"{}\nof {}", with_share(flat), with_share(cum))
        };
        let _ = writeln!(
            dot,
            r#"N{number} [label="{}\n{}" tooltip="{} ({})" fontsize={:.0} color="{line}" fillcolor="{fill}"]"#,
            wrapped(frames.plain_name(id)),
            figures.split(r"\n").map(quoted).collect::<Vec<String>>().join(r"\n"),
            tooltip(frames.name(id)),
            quoted(&value(cum)),
            9.0 + 15.0 * (flat.abs() as f64 / most_flat).sqrt(),
        );
    }
    for (&(caller, callee), edge) in &graph.edges {
        let [from, to] = [caller, callee].map(|it| graph.nodes.get_index_of(&it).unwrap_or(0) + 1);
        let (part, weight) =
            (edge.weight.value as f64 / most_cum, quoted(&value(edge.weight.value)));
        let (arrow, style) = if edge.is_indirect { ("...", "dotted") } else { ("->", "solid") };
        let _ = writeln!(
            dot,
            r#"N{from} -> N{to} [label=" {weight}" tooltip="{} {arrow} {} ({weight})" weight={:.0} penwidth={:.1} color="{}" style={style}]"#,
            tooltip(frames.name(caller)),
            tooltip(frames.name(callee)),
            1.0 + 99.0 * part.abs().min(1.0),
            1.0 + 5.0 * part.abs().min(1.0),
            colours(part)[0],
        );
    }
    dot + "}\n"
}
