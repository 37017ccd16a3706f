//! Has inferno draw the picture, and then gives each frame our numbers, and in a diff our colour.
//!
//! inferno knows only plain counts, and draws a diff at the new side's widths, where what has
//! vanished has none.

use inferno::flamegraph::{self, Direction, Options};
use profpipe_analysis::Amount;
use profpipe_analysis::units::{Scale, share};
use profpipe_cli::Summary;
use profpipe_io::{Error, Result, escape};

use crate::layout::{GUARD, Layout, SEMICOLON};

/// The width of a character, as a share of the font size.
const CHARACTER_WIDTH: f64 = 0.62;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Orientation {
    Flame,
    Icicle,
}

pub struct Look {
    pub title: Option<String>,
    pub orientation: Orientation,
    pub width: Option<u32>,
}

pub fn draw(
    layout: &Layout,
    header: &profpipe_stream::Header,
    summary: &Summary,
    look: Look,
) -> Result<String> {
    let (direction, kind) = match look.orientation {
        Orientation::Flame => (Direction::Straight, "Flame Graph"),
        Orientation::Icicle => (Direction::Inverted, "Icicle Graph"),
    };
    let legend = if summary.is_diff() { "; red grew, blue shrank" } else { "" };
    let mut options = Options::default();
    options.title = escape::printable(look.title.as_deref().unwrap_or(kind)).into_owned();
    let gaps: String =
        header.incomplete_reasons().map(|reason| format!("; incomplete: {reason}")).collect();
    options.subtitle = Some(escape::printable(&(summary.headline() + legend + &gaps)).into_owned());
    options.direction = direction;
    options.image_width = look.width.map(|width| width as usize);
    options.deterministic = true;
    options.font_width = CHARACTER_WIDTH;
    options.min_width = 0.0;
    // As a chart, the lines are drawn in the reverse of the order given, and not sorted.
    options.flame_chart = true;
    let mut bytes = Vec::new();
    flamegraph::from_lines(
        &mut options,
        layout.lines.iter().rev().map(String::as_str),
        &mut bytes,
    )?;

    // Names are escaped by now, so these tags are all inferno's own.
    let drawn = String::from_utf8_lossy(&bytes);
    let mut parts = drawn.split("<g><title>");
    let mut svg = parts.next().unwrap_or_default().to_owned();
    let scale = Scale::auto(&summary.unit);
    for frame in parts {
        let unexpected = || Error::new("internal error: inferno drew a frame in an unknown form");
        svg += &rewrite_frame(frame, layout, summary, &scale).ok_or_else(unexpected)?;
    }
    Ok(svg.replace(GUARD, "").replace(SEMICOLON, ";") + "\n")
}

/// Rewrites `name (12 samples, 3.00%)</title><rect ... fill="..." fg:x="0" fg:w="12"/>...`.
fn rewrite_frame(frame: &str, layout: &Layout, summary: &Summary, scale: &Scale) -> Option<String> {
    let (title, rest) = frame.split_once("</title>")?;
    let attribute =
        |name: &str| Some(rest.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0);
    let amount =
        layout.amount(attribute("fg:x")?.parse().ok()?, attribute("fg:w")?.parse().ok()?)?;
    let name = title.rsplit_once(" (")?.0;
    // The viewer's script takes the name to end at the last parenthesis that opens.
    let numbers = describe(amount, summary, scale)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let numbers = numbers.replace('(', "[").replace(')', "]");
    let rest = if summary.is_diff() {
        rest.replacen(attribute("fill")?, &colour(amount), 1)
    } else {
        rest.to_owned()
    };
    Some(format!("<g><title>{name} ({})</title>{rest}", escape::printable(&numbers)))
}

fn describe(amount: Amount, summary: &Summary, scale: &Scale) -> String {
    let counted = if matches!(scale, Scale::Plain(suffix) if suffix.is_empty()) {
        format!(" {}", summary.sample_type)
    } else {
        String::new()
    };
    let new = scale.format(amount.new) + &counted;
    if !summary.is_diff() {
        return format!("{new}, {:.2}%", share(amount.new, summary.whole));
    }
    let relative = match amount {
        Amount { base: 0, .. } => "new".to_owned(),
        Amount { new: 0, .. } => "gone".to_owned(),
        Amount { base, .. } => format!("{:+.2}%", amount.net() as f64 * 100.0 / base as f64),
    };
    format!(
        "{} → {new}, {}, {relative}",
        scale.format(amount.base),
        scale.format_change(amount.net())
    )
}

/// From white for no change to full red for what is new, or full blue for what is gone.
fn colour(amount: Amount) -> String {
    /// The range of the other two channels.
    const PALEST: f64 = 250.0;
    const DEEPEST: f64 = 100.0;
    let strength = (amount.net().abs() as f64 / amount.base.max(amount.new) as f64).sqrt();
    let pale = (PALEST - (PALEST - DEEPEST) * strength).round();
    match amount.net() {
        0 => format!("rgb({PALEST},{PALEST},{PALEST})"),
        1.. => format!("rgb(255,{pale},{pale})"),
        _ => format!("rgb({pale},{pale},255)"),
    }
}
