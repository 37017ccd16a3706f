//! `--tree`: the call tree.

use profpipe_cli::{Cell, Layout, Reading, Rendering, Summary, Table, Tone, hint_mangled};
use profpipe_io::{Result, Screen};
use profpipe_query::no_function_matches;
use profpipe_stream::units::{Scale, percent, share};
use profpipe_stream::{IdMap, Pattern};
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
    let mut matches = |&node: &NodeId| matching.memo(node, || frames.matches(node, pattern));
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

pub fn report(reading: Reading, view: &TreeView, rendering: Rendering) -> Result<()> {
    let column = reading.column;
    let mut stacks = Stacks::new(Frames::new(Granularity::Function), column);
    let (profile, page) =
        reading.weighted_samples(|profile, sample| stacks.add(profile, sample))?;
    let summary = Summary::of_means(&profile.header, column, stacks.total);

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
    let mut tree: Vec<Row<'_>> = shape.build(&stacks.frames, &mut rows).iter().map(row).collect();
    hint_mangled(tree.iter().map(|row| row.name));
    if rendering == Rendering::Json {
        for row in &mut tree {
            (row.flat, row.cum) = (summary.mean(row.flat), summary.mean(row.cum));
        }
        return page.json(&Json { summary: &summary, tree: &tree });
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
    // A cut name would hide the deep end of the tree, so long lines wrap instead.
    let layout = Layout::Text(page.screen().map(Screen::unbounded));
    page.text(layout, vec![summary.headline() + &hidden], |out| table.write(out, layout))
}
