//! The boxes of a flame graph, with their places, labels and colours.

use profpipe_classify::{Kind, Kinds};
use profpipe_demangle::{name_parts, shorten};
use profpipe_io::escape;
use profpipe_stream::{IdMap, LocationId, Overflow, Profile, Sample};
use profpipe_totals::{
    Amount, Direction, Frames, Granularity, Inlining, NodeId, Siblings, Stacks, TreeShape,
};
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

/// One box.
#[derive(Clone, Copy, Debug)]
pub struct FlameBox {
    /// Its function.
    pub node: NodeId,
    /// The boxes before it, on the way from the root.
    pub depth: usize,
    /// The widths of all to its left.
    pub x: u64,
    /// The room that its stacks take.
    pub width: u64,
    /// The sum of its stacks. The negative ones of a plain profile count as its base.
    pub amount: Amount,
}

/// Adds up the stacks of one column.
pub struct Flame {
    /// The sums, and the names of the nodes.
    pub stacks: Stacks,
    no_stack: [NodeId; 1],
    kinds: Kinds,
    kind_of: IdMap<NodeId, Kind>,
    known: IdMap<LocationId, ()>,
}

/// In a diff a stack is as wide as its larger side, so that what has vanished can be seen.
fn width(amount: Amount) -> u64 {
    amount.base.max(amount.new).unsigned_abs()
}

/// Moves a negative side to the other one, which keeps the change the same.
fn without_negatives(Amount { base, new }: Amount) -> Amount {
    Amount {
        base: base.max(0).saturating_sub(new.min(0)),
        new: new.max(0).saturating_sub(base.min(0)),
    }
}

impl Flame {
    /// No stacks yet, of `column`.
    pub fn new(column: usize) -> Self {
        let mut stacks =
            Stacks::new(Frames::new(Granularity::Function).spelled(escape::printable), column);
        let no_stack = [stacks.frames.node("[no stack]")];
        Self {
            stacks,
            no_stack,
            kinds: Kinds::default(),
            kind_of: IdMap::default(),
            known: IdMap::default(),
        }
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<(), Overflow> {
        for &location in &sample.stack {
            if self.known.get(location).is_none() {
                self.known.insert(location, ());
                for (depth, &node) in self.stacks.frames.of(profile, location).iter().enumerate() {
                    self.kind_of.memo(node, || self.kinds.of(profile, location, depth));
                }
            }
        }
        self.stacks.add(profile, sample)
    }

    /// Whether some stack has a negative sum, so that it is drawn as a diff is.
    pub fn has_negatives(&self) -> bool {
        self.stacks.iter().any(|(_, amount)| amount.base < 0 || amount.new < 0)
    }

    /// The root and the boxes in depth-first order, of the stacks that begin with `path`. Boxes with
    /// less than `min_share` of the root's width are left out.
    pub fn boxes(
        &self,
        direction: Direction,
        path: &[NodeId],
        min_share: f64,
    ) -> (FlameBox, Vec<FlameBox>) {
        let is_on_path = |stack: &[NodeId]| match direction {
            Direction::TopDown => stack.starts_with(path),
            Direction::BottomUp => stack.iter().rev().take(path.len()).eq(path),
        };
        let mut rows: Vec<(&[NodeId], Amount)> = (self.stacks.iter())
            .map(|(stack, amount)| {
                (if stack.is_empty() { &self.no_stack } else { stack }, without_negatives(amount))
            })
            .filter(|(stack, _)| is_on_path(stack))
            .collect();
        let mut root = FlameBox {
            node: self.no_stack[0],
            depth: 0,
            x: 0,
            width: 0,
            amount: Amount::default(),
        };
        for &(_, amount) in &rows {
            root.width = root.width.saturating_add(width(amount));
            root.amount = Amount {
                base: root.amount.base.saturating_add(amount.base),
                new: root.amount.new.saturating_add(amount.new),
            };
        }
        let min_width = (root.width as f64 * min_share).ceil() as u64;
        let shape = TreeShape {
            direction,
            siblings: Siblings::ByName,
            width,
            min_width,
            max_depth: usize::MAX,
        };
        // Where the next box at each depth begins.
        let mut next_x = vec![0];
        let place = |branch: profpipe_totals::Branch| {
            next_x.truncate(branch.depth + 1);
            let x = next_x[branch.depth];
            next_x[branch.depth] += branch.width;
            next_x.push(x);
            FlameBox {
                node: branch.node,
                depth: branch.depth,
                x,
                width: branch.width,
                amount: branch.cum,
            }
        };
        (root, shape.build(&self.stacks.frames, &mut rows).into_iter().map(place).collect())
    }

    /// The name of a box's function.
    pub fn name(&self, node: NodeId) -> &str {
        self.stacks.frames.name(node)
    }

    /// The colour of a function's kind, in a shade of its own so that neighbours differ.
    pub fn colour(&self, node: NodeId) -> Colour {
        /// The shades of a kind are this far apart at most.
        const SPREAD: u8 = 28;
        let kind = self.kind_of.get(node).copied().unwrap_or(Kind::Own);
        let shade = (name_hash(self.name(node)) % u32::from(SPREAD)) as u8;
        let colour = colour_of_kind(kind).map(|channel| channel.saturating_sub(shade));
        if self.stacks.frames.inlining(node) == Inlining::Always { paler(colour) } else { colour }
    }
}

/// A number that depends on the name alone.
pub fn name_hash(name: &str) -> u32 {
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
