//! The flame graph as inferno draws it, in the palettes of flamegraph.pl.

use inferno::flamegraph::color::{Color, Palette, PaletteMap};
use inferno::flamegraph::{self, Direction, Options};
use profpipe_cli::Summary;
use profpipe_io::{Error, Result};
use profpipe_query::flame::Flame;
use profpipe_totals::NodeId;

use crate::svg::{Look, Orientation};

/// inferno's colour for what a search has found.
const FOUND: Color = Color { r: 230, g: 0, b: 230 };
/// A deep graph would open on the sky above it.
const SHOW_ROOTS: &str = "<script>addEventListener('load', () => scrollTo(0, 1e9))</script></svg>";

/// A name as a frame of folded text, where `;` parts the frames and a last number is a count.
fn frame(name: &str) -> String {
    name.replace(';', "\u{37e}")
        .replace(' ', "\u{a0}")
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub struct Shape {
    pub is_reversed: bool,
    pub min_percent: f64,
}

pub fn draw(
    flame: &Flame,
    palette: Palette,
    shape: &Shape,
    (summary, marks): (&Summary, Vec<String>),
    look: &Look,
) -> Result<String> {
    let frames = &flame.stacks.frames;
    let line = |(stack, amount): (&[NodeId], profpipe_totals::Amount)| {
        let names: Vec<String> = stack.iter().map(|&node| frame(flame.name(node))).collect();
        let names = if names.is_empty() { frame("[no stack]") } else { names.join(";") };
        format!("{names} {}", amount.net())
    };
    let lines: Vec<String> = flame.stacks.iter().map(line).collect();
    let mut colours = PaletteMap::default();
    for node in frames
        .nodes()
        .filter(|&node| look.highlight.as_ref().is_some_and(|it| frames.matches(node, it)))
    {
        colours.insert(frame(flame.name(node)), FOUND);
    }
    let mut options = Options::default();
    (options.colors, options.hash, options.palette_map) = (palette, true, Some(&mut colours));
    (options.reverse_stack_order, options.min_width) = (shape.is_reversed, shape.min_percent);
    options.direction = if look.orientation == Orientation::Flame {
        Direction::Straight
    } else {
        Direction::Inverted
    };
    options.title = profpipe_io::escape::printable(look.title()).into_owned();
    let subtitle =
        [summary.headline()].into_iter().chain(marks).collect::<Vec<String>>().join("; ");
    options.subtitle = Some(profpipe_io::escape::printable(&subtitle).into_owned());
    let unit = if summary.unit == "count" { &summary.sample_type } else { &summary.unit };
    options.count_name = profpipe_io::escape::printable(unit).into_owned();
    options.image_width = look.width.map(|it| it as usize);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
        .map_err(Error::new)?;
    let svg = String::from_utf8_lossy(&svg).replace('\u{37e}', ";").replace('\u{a0}', " ");
    Ok(match svg.trim_end().strip_suffix("</svg>") {
        Some(open) if look.orientation == Orientation::Flame => format!("{open}{SHOW_ROOTS}\n"),
        _ => svg,
    })
}
