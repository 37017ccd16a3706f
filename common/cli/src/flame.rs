//! The colours and labels of a flame graph's boxes, in a picture and on a terminal.

use profpipe_classify::Kind;
use profpipe_demangle::{name_parts, shorten};
use profpipe_query::flame::{Flame, width};
use profpipe_totals::{Amount, Inlining, NodeId};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Red, green and blue.
pub type Colour = [u8; 3];

/// What the colours mean, with a kind of each.
pub const LEGEND: [(&str, Kind); 4] = [
    ("program", Kind::Own),
    ("library", Kind::Library),
    ("kernel", Kind::Kernel),
    ("memory management", Kind::Memory),
];

/// The colour of a function's kind, in a shade of its own so that neighbours differ.
pub fn colour_of_function(flame: &Flame, node: NodeId) -> Colour {
    /// The shades of a kind are this far apart at most.
    const SPREAD: u8 = 28;
    let shade = (name_hash(flame.name(node)) % u32::from(SPREAD)) as u8;
    let colour = colour_of_kind(flame.kind(node)).map(|channel| channel.saturating_sub(shade));
    if flame.stacks.frames.inlining(node) == Inlining::Always { paler(colour) } else { colour }
}

/// A number that depends on the name alone.
fn name_hash(name: &str) -> u32 {
    name.bytes()
        .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
        >> 8
}

/// The hues stay apart for the common kinds of colour blindness.
pub fn colour_of_kind(kind: Kind) -> Colour {
    match kind {
        Kind::Own => [255, 180, 70],
        Kind::Library | Kind::Standard => [125, 195, 245],
        Kind::Kernel => [175, 175, 175],
        Kind::Memory => [235, 140, 195],
    }
}

/// The colour of a function that is always inlined.
pub fn paler(colour: Colour) -> Colour {
    colour.map(|channel| channel.midpoint(u8::MAX))
}

/// From white for no change to full red for what is new, or full blue for what is gone.
pub fn colour_of_change(amount: Amount) -> Colour {
    /// The range of the other two channels.
    const PALEST: f64 = 250.0;
    const DEEPEST: f64 = 100.0;
    let strength = (amount.net().abs() as f64 / width(amount) as f64).sqrt();
    let pale = (PALEST - (PALEST - DEEPEST) * strength).round() as u8;
    match amount.net() {
        0 => [PALEST as u8; 3],
        1.. => [255, pale, pale],
        _ => [pale, pale, 255],
    }
}

/// A name in at most `room` columns. It loses its arguments, then its outer scopes, and only then
/// the end of the function's own name.
pub fn label(name: &str, room: usize) -> String {
    if name.width() <= room {
        return name.to_owned();
    }
    let short = shorten(name);
    let parts = name_parts(&short);
    let mut tails = (0..parts.len()).map(|skipped| parts[skipped..].concat());
    tails.find(|tail| tail.width() <= room).unwrap_or_else(|| {
        let mut used = 1;
        let fits = |c: &char| {
            used += c.width().unwrap_or(0);
            used <= room
        };
        parts[parts.len() - 1].chars().take_while(fits).chain((room > 0).then_some('…')).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::label;

    #[test]
    fn a_label_keeps_the_functions_own_name() {
        let name = "void app::Parser::parse<int>(char const*)";
        for (room, expected) in [
            (41, name),
            (40, "app::Parser::parse"),
            (14, "Parser::parse"),
            (5, "parse"),
            (4, "par…"),
            (0, ""),
        ] {
            assert_eq!(label(name, room), expected);
        }
    }
}
