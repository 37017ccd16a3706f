//! Folds the repetitions in paths, so that all the links of a list fall into one group.
//!
//! Steps are folded only where the same ones come twice in a row, and the place is marked:
//!
//! ```text
//! .head .next .next .next .value             .head .next* .value
//! .root .kids [] .kids [] .name              .root (.kids [])* .name
//! .f context .bus ._events context .big      stays as it is
//! ```
//!
//! So a path can always be had from its shape, by going back at the marks.

use foldhash::HashMap;
use profpipe_stream::{Id, typed_id};

/// The most steps that are seen to repeat together.
const MAX_REPEAT_STEPS: usize = u32::BITS as usize;

typed_id!(
    /// A path with its repetitions folded. The default is the root's.
    pub Shape
);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Step<'a> {
    /// The edge's name, with what goes before it.
    pub edge: (&'static str, &'a str),
    pub class: &'a str,
    /// The name of a function, or empty.
    pub function: &'a str,
}

/// The marks at one step. Bit `n - 1` says that the `n` steps which end here repeat.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Repeats(u32);

impl Repeats {
    fn of(steps: usize) -> Self {
        Self(1 << (steps - 1))
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The number of steps in each repetition, in ascending order.
    pub fn lengths(self) -> impl Iterator<Item = usize> {
        (1..=MAX_REPEAT_STEPS).filter(move |&steps| self.0 & Self::of(steps).0 != 0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Link<'a> {
    before: Shape,
    step: Step<'a>,
    repeats: Repeats,
}

pub struct Shapes<'a> {
    /// By shape: its last step, and the shape that has the same steps and no marks.
    links: Vec<(Link<'a>, Shape)>,
    interned: HashMap<Link<'a>, Shape>,
    /// The results of [`Self::after`].
    known: HashMap<(Shape, Step<'a>), Shape>,
}

impl<'a> Shapes<'a> {
    pub fn new() -> Self {
        let (root, interned, known) = Default::default();
        Self { links: vec![root], interned, known }
    }

    /// The shape with the same steps and no marks.
    pub fn unmarked(&self, shape: Shape) -> Shape {
        self.links[shape.index()].1
    }

    /// The steps of `shape` with their marks, from the last to the first.
    pub fn backwards(&self, shape: Shape) -> impl Iterator<Item = (Step<'a>, Repeats)> {
        self.links_backwards(shape).map(|link| (link.step, link.repeats))
    }

    fn links_backwards(&self, shape: Shape) -> impl Iterator<Item = Link<'a>> {
        let link = |shape: Shape| (shape != Shape::default()).then(|| self.links[shape.index()].0);
        std::iter::successors(link(shape), move |later| link(later.before))
    }

    fn intern(&mut self, link: Link<'a>) -> Shape {
        if let Some(&shape) = self.interned.get(&link) {
            return shape;
        }
        let plain =
            Link { before: self.unmarked(link.before), repeats: Repeats::default(), ..link };
        let unmarked = (plain != link).then(|| self.intern(plain));
        let shape = Shape::from_index(self.links.len());
        self.links.push((link, unmarked.unwrap_or(shape)));
        self.interned.insert(link, shape);
        shape
    }

    /// The shape of a path that has `shape` and goes on by `step`.
    pub fn after(&mut self, shape: Shape, step: Step<'a>) -> Shape {
        if let Some(&known) = self.known.get(&(shape, step)) {
            return known;
        }
        let last = Link { before: shape, step, repeats: Repeats::default() };
        let tail: Vec<Link<'a>> = [last]
            .into_iter()
            .chain(self.links_backwards(shape))
            .take(2 * MAX_REPEAT_STEPS)
            .collect();
        let next = match (1..=tail.len() / 2).find(|&len| comes_twice(&tail, len)) {
            Some(len) => self.fold(&tail[len..2 * len], &tail[..len]),
            None => self.intern(last),
        };
        self.known.insert((shape, step), next);
        next
    }

    /// The shape that ends in `first`, with the marks of `second` too, and one for the two of them.
    /// Both list their steps backwards.
    fn fold(&mut self, first: &[Link<'a>], second: &[Link<'a>]) -> Shape {
        let mut shape = first[first.len() - 1].before;
        for (index, (one, other)) in first.iter().zip(second).enumerate().rev() {
            let whole = if index == 0 { Repeats::of(first.len()) } else { Repeats::default() };
            let repeats = one.repeats.with(other.repeats).with(whole);
            shape = self.intern(Link { before: shape, step: one.step, repeats });
        }
        shape
    }
}

/// Whether a path, listed backwards, ends in the same `len` steps twice. The second time must have
/// no mark that goes back into the first, since that would have no place once they are folded.
fn comes_twice(tail: &[Link<'_>], len: usize) -> bool {
    (0..len).all(|index| tail[index].step == tail[len + index].step)
        && (0..len).all(|index| tail[index].repeats.lengths().all(|steps| index + steps <= len))
}
