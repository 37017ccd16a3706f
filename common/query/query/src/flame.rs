//! The boxes of a flame graph, with their places.

use profpipe_classify::{Kind, Kinds};
use profpipe_stream::{IdMap, LocationId, Overflow, Profile, Sample};
use profpipe_totals::{Amount, Direction, Frames, NodeId, Siblings, Stacks, TreeShape};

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
    kinds: NodeKinds,
}

/// Whose code each node is, by the first frame that it was seen in.
#[derive(Default)]
pub struct NodeKinds {
    kinds: Kinds,
    kind_of: IdMap<NodeId, Kind>,
    known: IdMap<LocationId, ()>,
}

impl NodeKinds {
    /// Judges the nodes of `stack` that are new.
    #[inline]
    pub fn learn(&mut self, profile: &Profile, frames: &mut Frames, stack: &[LocationId]) {
        for &location in stack {
            self.known.memo(location, || {
                for (depth, &node) in frames.of(profile, location).iter().enumerate() {
                    self.kind_of.memo(node, || self.kinds.of(profile, location, depth));
                }
            });
        }
    }

    /// A node that is no frame's counts as the program's own.
    pub fn of(&self, node: NodeId) -> Kind {
        self.kind_of.get(node).copied().unwrap_or(Kind::Own)
    }
}

/// In a diff a stack is as wide as its larger side, so that what has vanished can be seen.
pub fn width(amount: Amount) -> u64 {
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
    /// No stacks yet, of `column`. `frames` names the boxes.
    pub fn new(frames: Frames, column: usize) -> Self {
        let mut stacks = Stacks::new(frames, column);
        let no_stack = [stacks.frames.node("[no stack]")];
        Self { stacks, no_stack, kinds: NodeKinds::default() }
    }

    /// Counts a sample.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<(), Overflow> {
        self.kinds.learn(profile, &mut self.stacks.frames, &sample.stack);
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

    /// That name without the place that tells it from its namesakes.
    pub fn plain_name(&self, node: NodeId) -> &str {
        self.stacks.frames.plain_name(node)
    }

    /// Whose code a box's function is.
    pub fn kind(&self, node: NodeId) -> Kind {
        self.kinds.of(node)
    }
}
