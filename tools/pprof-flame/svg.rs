//! Writes the boxes as SVG. The picture is whole without its script, which adds zoom and search.
//!
//! The default picture is not drawn with inferno, whose script cuts labels without regard to names at each zoom, and
//! which knows neither units nor a diff's vanished stacks. A box has inferno's form, though:
//! `<g><title>name (numbers)</title><rect fg:x=".." fg:w=".."/><text>label</text></g>`.

use std::cmp::Reverse;
use std::fmt::Write;

use profpipe_cli::Summary;
use profpipe_cli::flame::{Colour, LEGEND, colour_of_change, colour_of_kind, label, paler};
use profpipe_demangle::{name_parts, shorten};
use profpipe_io::{escape, warn};
use profpipe_query::flame::{Flame, FlameBox};
use profpipe_stream::Pattern;
use profpipe_stream::units::{percent, share};

/// Sizes in pixels. `viewer.js` reads the first two from the picture.
const CHARACTER_WIDTH: f64 = 7.3;
const LABEL_INSET: f64 = 3.0;
const ROW_HEIGHT: usize = 17;
const ABOVE_BOXES: usize = 76;
const BELOW_BOXES: usize = 28;
/// Labels are first cut for a window of this width.
const USUAL_WIDTH: u32 = 1200;
/// A browser is slow beyond this.
const MAX_BYTES: usize = 12 << 20;
/// What a box takes besides its name.
const BYTES_PER_BOX: usize = 300;

const STYLE: &str = "text{font:12px monospace;fill:#111}#title{font:bold 17px sans-serif}.aside{font-family:sans-serif;fill:#444}\
    #frames g,.button{cursor:pointer}#frames g:hover rect{stroke:#111}#frames rect{height:16px;stroke:#fff;stroke-width:.3}.hit rect{fill:#5ad65a}\
    .outer{opacity:.55}.hidden{display:none}.button rect{fill:#eee;stroke:#888;rx:4px}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Orientation {
    Flame,
    Icicle,
}

pub struct Look {
    pub title: Option<String>,
    pub orientation: Orientation,
    pub width: Option<u32>,
    pub highlight: Option<Pattern>,
}

impl Look {
    pub fn title(&self) -> &str {
        let kind =
            if self.orientation == Orientation::Flame { "Flame Graph" } else { "Icicle Graph" };
        self.title.as_deref().unwrap_or(kind)
    }
}

/// Text for an element or an attribute.
fn xml(text: &str) -> String {
    let text = escape::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn rgb([red, green, blue]: Colour) -> String {
    format!("rgb({red},{green},{blue})")
}

/// Leaves out the narrowest boxes that a browser could not take, and returns the width of the widest.
fn drop_narrowest(flame: &Flame, boxes: &mut Vec<FlameBox>) -> Option<u64> {
    // A box comes after its parent in this order.
    let rank = |it: &FlameBox| (Reverse(it.width), it.depth);
    let mut sizes: Vec<_> =
        boxes.iter().map(|it| (rank(it), BYTES_PER_BOX + 2 * flame.name(it.node).len())).collect();
    sizes.sort_unstable();
    let mut bytes = 0;
    let &(first_dropped, _) = sizes.iter().find(|(_, size)| {
        bytes += size;
        bytes > MAX_BYTES
    })?;
    boxes.retain(|it| rank(it) < first_dropped);
    Some(first_dropped.0.0)
}

/// The share of the width that is in or above a function that matches.
fn matched_share(flame: &Flame, boxes: &[FlameBox], whole: u64, pattern: &Pattern) -> f64 {
    let (mut matched, mut end) = (0, 0);
    for found in boxes.iter().filter(|it| flame.stacks.frames.matches(it.node, pattern)) {
        if found.x >= end {
            (matched, end) = (matched + found.width, found.x + found.width);
        }
    }
    matched as f64 * 100.0 / whole as f64
}

fn write_legend(svg: &mut String, entries: &[(&str, Colour)]) {
    let mut x = 10.0;
    for &(word, colour) in entries {
        let _ = write!(
            svg,
            r#"<rect x="{x}" y="52" width="14" height="14" fill="{}"/><text class="aside" x="{}" y="63">{word}</text>"#,
            rgb(colour),
            x + 18.0
        );
        x += (36.0 + word.len() as f64 * 7.5).round();
    }
}

pub fn draw(
    flame: &Flame,
    root: FlameBox,
    mut boxes: Vec<FlameBox>,
    (summary, mut remarks): (&Summary, Vec<String>),
    look: &Look,
) -> String {
    if let Some(widest) = drop_narrowest(flame, &mut boxes) {
        let widest = percent(share(widest, root.width.cast_signed()));
        remarks.push(format!(
            "frames of up to {widest} are left out, since a browser could not show so many"
        ));
        warn(format!(
            "{}; choose a part with pprof-filter --focus, or use demangle --short",
            remarks[remarks.len() - 1]
        ));
    }
    let shows_changes = summary.is_diff() || flame.has_negatives();
    let rows = boxes.iter().map(|it| it.depth + 2).max().unwrap_or(1);
    let height = ABOVE_BOXES + rows * ROW_HEIGHT + BELOW_BOXES;
    let subtitle = [summary.headline()].into_iter().chain(remarks).collect::<Vec<_>>().join("; ");
    let matched = look
        .highlight
        .as_ref()
        .map(|it| format!("Matched: {:.1}%", matched_share(flame, &boxes, root.width, it)));

    let mut svg = format!(
        r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" xmlns:fg="http://github.com/jonhoo/inferno" width="{width}" height="{height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>
<g id="bar"><rect width="100%" height="72" fill="#fff"/><text id="title" x="10" y="22">{title}</text><text id="subtitle" class="aside" x="10" y="42">{subtitle}</text>
<svg x="100%" overflow="visible"><g id="search" class="button" fg:pattern="{pattern}"><rect x="-136" y="6" width="126" height="22"/><text x="-128" y="21">Search (Ctrl-F)</text></g>
<g id="unzoom" class="button hidden"><rect x="-270" y="6" width="130" height="22"/><text x="-262" y="21">Reset zoom (Esc)</text></g>
<text id="matched" x="-10" y="63" text-anchor="end">{matched}</text></svg>
"##,
        width = look.width.map_or("100%".to_owned(), |width| width.to_string()),
        title = xml(look.title()),
        subtitle = xml(&subtitle),
        pattern = xml(look.highlight.as_ref().map_or("", Pattern::as_str)),
        matched = matched.unwrap_or_default(),
    );
    let kinds = LEGEND.map(|(word, kind)| (word, colour_of_kind(kind)));
    if shows_changes {
        write_legend(&mut svg, &[("grew", [255, 100, 100]), ("shrank", [100, 100, 255])]);
    } else {
        write_legend(
            &mut svg,
            &[&kinds[..], &[("inlined (any paler colour)", paler(kinds[0].1))]].concat(),
        );
    }

    let _ = writeln!(
        svg,
        r#"</g><text id="details" x="10" y="{details}"></text>
<svg id="frames" x="0.5%" width="99%" fg:character="{CHARACTER_WIDTH}" fg:inset="{LABEL_INSET}">"#,
        details = height - 10,
    );
    let pixels = f64::from(look.width.unwrap_or(USUAL_WIDTH)) * 0.99;
    for (row, it) in [(0, &root)].into_iter().chain(boxes.iter().map(|it| (it.depth + 1, it))) {
        let name = if row == 0 { "all" } else { flame.name(it.node) };
        let fill = rgb(match row {
            _ if shows_changes => colour_of_change(it.amount),
            0 => [225; 3],
            _ => profpipe_cli::flame::colour_of_function(flame, it.node),
        });
        let y = ABOVE_BOXES
            + ROW_HEIGHT
                * if look.orientation == Orientation::Flame { rows - 1 - row } else { row };
        let [left, width] = [it.x, it.width].map(|value| value as f64 * 100.0 / root.width as f64);
        let room = ((width / 100.0 * pixels - 2.0 * LABEL_INSET) / CHARACTER_WIDTH) as usize;
        let is_hit = row > 0
            && look
                .highlight
                .as_ref()
                .is_some_and(|pattern| flame.stacks.frames.matches(it.node, pattern));
        // The script takes the name to end at the last parenthesis that opens.
        let numbers = summary.describe(it.amount).replace('(', "[").replace(')', "]");
        // A place would crowd the name out of a narrow box, so only the title has it.
        let plain_name = if row == 0 { name } else { flame.plain_name(it.node) };
        let parts: Vec<String> = name_parts(&shorten(plain_name)).into_iter().map(xml).collect();
        let _ = writeln!(
            svg,
            r#"<g{class}><title>{name} ({numbers})</title><rect x="{left:.4}%" y="{y}" width="{width:.4}%" height="16" fill="{fill}" fg:x="{x}" fg:w="{w}" fg:parts="{parts}"/><text x="{left:.4}%" dx="{LABEL_INSET}" y="{baseline}">{label}</text></g>"#,
            class = if is_hit { r#" class="hit""# } else { "" },
            name = xml(name),
            numbers = xml(&numbers),
            x = it.x,
            w = it.width,
            parts = parts.join("&#9;"),
            baseline = y + 12,
            label = xml(&label(plain_name, if room < 3 { 0 } else { room })),
        );
    }
    svg + "</svg>\n<script><![CDATA[\n" + include_str!("viewer.js") + "]]></script>\n</svg>\n"
}
