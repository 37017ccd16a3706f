//! `--tree`: the call tree.

use std::io::Write;

use profpipe_cli::{self as cli, Cell, Layout, Rendering, Summary, Table, Tone};
use profpipe_io::{Output, Result, Screen, escape};
use profpipe_query::{Profiles, hint_mangled, no_function_matches};
use profpipe_stream::IdMap;
use profpipe_stream::Pattern;
use profpipe_stream::units::{Scale, percent, share};
use profpipe_totals::{
    Amount, Branch, Direction, Frames, Granularity, NodeId, Siblings, Stacks, TreeShape,
};
use serde::Serialize;

/// Past this depth the indentation stops growing, and the depth is given as a number.
const INDENTED_LEVELS: usize = 100;

pub struct TreeView {
    pub pattern: Option<Pattern>,
    pub direction: Direction,
    pub min_percent: f64,
    pub max_depth: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    depth: usize,
    flat: i128,
    cum: i128,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    tree: &'a [Row<'a>],
}

/// The stacks, cut so that the tree starts at the pattern: its outermost match going down, and its
/// innermost going up.
fn starting_at_matches<'a>(
    stacks: &'a Stacks,
    view: &TreeView,
) -> Result<Vec<(&'a [NodeId], Amount)>> {
    let Some(pattern) = &view.pattern else { return Ok(stacks.iter().collect()) };
    let frames = &stacks.frames;
    let mut matching: IdMap<NodeId, bool> = IdMap::default();
    let mut matches = |&node: &NodeId| matching.memo(node, || pattern.is_match(frames.name(node)));
    let cut = |(stack, amount): (&'a [NodeId], Amount)| match view.direction {
        Direction::TopDown => Some((&stack[stack.iter().position(&mut matches)?..], amount)),
        Direction::BottomUp => Some((&stack[..=stack.iter().rposition(&mut matches)?], amount)),
    };
    let rows: Vec<(&[NodeId], Amount)> = stacks.iter().filter_map(cut).collect();
    if rows.is_empty() {
        return Err(no_function_matches(pattern, frames.nodes().map(|node| frames.name(node))));
    }
    Ok(rows)
}

pub fn report(
    profiles: Profiles,
    column: usize,
    view: &TreeView,
    rendering: Rendering,
    out: &mut Output,
) -> Result<profpipe_stream::Header> {
    let mut stacks = Stacks::new(Frames::new(Granularity::Function), column);
    let profile = profiles.for_each(|profile, sample| stacks.add(profile, sample))?;
    let summary = Summary::new(&profile.header, column, stacks.total);
    cli::note_of_runs(&profile.header);

    let mut rows = starting_at_matches(&stacks, view)?;
    let width = |amount: Amount| amount.net().unsigned_abs() as u64;
    let selected: u64 = rows.iter().map(|&(_, amount)| width(amount)).sum();
    let min_width = (selected as f64 * view.min_percent / 100.0).ceil() as u64;
    let TreeView { direction, max_depth, .. } = *view;
    let shape =
        TreeShape { direction, siblings: Siblings::WidestFirst, width, min_width, max_depth };
    // Going up, no stack ends on a branch in the sense of a function's own cost.
    let flat = |branch: &Branch| match direction {
        Direction::TopDown => branch.own.net(),
        Direction::BottomUp if branch.depth == 0 && view.pattern.is_none() => branch.cum.net(),
        Direction::BottomUp => 0,
    };
    let row = |b: &Branch| Row {
        name: stacks.frames.name(b.node),
        depth: b.depth,
        flat: flat(b),
        cum: b.cum.net(),
    };
    let tree: Vec<Row<'_>> = shape.build(&stacks.frames, &mut rows).iter().map(row).collect();
    hint_mangled(tree.iter().map(|row| row.name));
    if rendering == Rendering::Json {
        cli::write_json_report(out, &profile.header, &Json { summary: &summary, tree: &tree })?;
        return Ok(profile.header);
    }

    let scale = Scale::auto(&summary.unit);
    let titles = if direction == Direction::TopDown {
        &["cum", "cum%", "flat"][..]
    } else {
        &["cum", "cum%"]
    };
    let mut table = Table::numbers_then(titles, "name");
    for Row { name, depth, flat, cum } in tree {
        let level = if depth > INDENTED_LEVELS { format!("[{depth}] ") } else { String::new() };
        let name = format!("{}{level}{name}", "  ".repeat(depth.min(INDENTED_LEVELS)));
        let cells = [
            summary.cell(&scale, cum),
            Cell(percent(share(cum, summary.whole)), Tone::Faint),
            summary.cell(&scale, flat),
        ];
        table.row(cells.into_iter().take(titles.len()).chain([name.into()]));
    }
    let hidden = if min_width > 1 {
        format!("; without branches under {}%", view.min_percent)
    } else {
        String::new()
    };
    writeln!(out, "{}{hidden}", escape::printable(&summary.headline()))?;
    // A cut name would hide the deep end of the tree, so long lines wrap instead.
    let layout = Layout::Text(out.screen().map(Screen::unbounded));
    table.write(out, layout)?;
    Ok(profile.header)
}
