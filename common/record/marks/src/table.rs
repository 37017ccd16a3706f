//! Numbers the lists of open spans. It takes no lock and allocates nothing, so processes can share it.
//!
//! A list is a node, with its innermost name and the list around that. A name is in a list once: when
//! it is opened again, it moves to the inner end. So recursion cannot fill the table.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

/// The environment variable that tells a native program of its recorder.
pub const VARIABLE: &str = "PROFPIPE_SPANS";
/// The number of a list has so many bits.
pub const BITS: u32 = 17;
/// A longer name is cut.
pub const NAME_BYTES: usize = 1024;
const NODES: usize = 1 << BITS;
/// At most half of them are used.
const STEPS: usize = 4 * NODES;
const TEXT_BYTES: usize = 8 << 20;
const DEEPEST: u32 = 128;

/// The spans that are open on a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct OpenSpans(pub u32);

impl OpenSpans {
    /// No span is open.
    pub const NONE: Self = Self(0);
    /// A library of spans is doing its own work, whose allocations do not count.
    pub const PAUSED: Self = Self(u32::MAX);
    /// In a request, it stands for those that are open.
    pub const CURRENT: Self = Self(u32::MAX - 1);
}

#[repr(C)]
struct Node {
    outer: AtomicU32,
    depth: AtomicU32,
    name_start: AtomicU32,
    name_len: AtomicU32,
    name_hash: AtomicU64,
}

/// It begins as zeros.
#[repr(C)]
pub struct SpanTable {
    node_count: AtomicU32,
    step_count: AtomicU32,
    text_len: AtomicU32,
    refusals: AtomicU32,
    /// Each has the hash of a list and a name, and in its low bits the list that they make.
    steps: [AtomicU64; STEPS],
    nodes: [Node; NODES],
    text: [AtomicU8; TEXT_BYTES],
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

fn hash_of(name: &[u8]) -> u64 {
    let word = |bytes: &[u8]| bytes.iter().fold(1, |word: u64, &byte| word << 8 | u64::from(byte));
    name.chunks(7).map(word).fold(0x243f_6a88_85a3_08d3, mix)
}

/// Takes `count` of `capacity` places, and returns the first.
fn reserve(used: &AtomicU32, count: usize, capacity: usize) -> Option<u32> {
    let grow = |used: u32| (used as usize + count <= capacity).then_some(used + count as u32);
    used.fetch_update(Relaxed, Relaxed, grow).ok()
}

impl SpanTable {
    fn node(&self, spans: OpenSpans) -> Option<&Node> {
        self.nodes.get((spans.0 as usize).checked_sub(1)?)
    }

    /// Whether some span was left out for lack of room.
    pub fn was_full(&self) -> bool {
        self.refusals.load(Relaxed) > 0
    }

    /// The names in a list, from the innermost.
    pub fn names(&self, spans: OpenSpans) -> impl Iterator<Item = &[AtomicU8]> {
        let outer = |node: &&Node| self.node(OpenSpans(node.outer.load(Relaxed)));
        let nodes = core::iter::successors(self.node(spans), outer).take(DEEPEST as usize);
        nodes.filter_map(|node| {
            let rest = self.text.get(node.name_start.load(Relaxed) as usize..)?;
            rest.get(..node.name_len.load(Relaxed) as usize)
        })
    }

    /// What `profpipe_mark_v1` makes of its arguments, on a thread whose spans are `current`.
    #[inline]
    pub fn mark(&self, current: OpenSpans, spans: OpenSpans, name: Option<&[u8]>) -> OpenSpans {
        let spans = if spans == OpenSpans::CURRENT { current } else { spans };
        name.filter(|_| spans != OpenSpans::PAUSED).map_or(spans, |name| self.open(spans, name))
    }

    /// The list of `outer`, with `name` inside. If there is no room for that, it is `outer`.
    #[inline]
    pub fn open(&self, outer: OpenSpans, name: &[u8]) -> OpenSpans {
        let name = &name[..name.len().min(NAME_BYTES)];
        let store = || {
            let start = reserve(&self.text_len, name.len(), TEXT_BYTES)?;
            let places = self.text.iter().skip(start as usize);
            places.zip(name).for_each(|(place, &byte)| place.store(byte, Relaxed));
            Some((start, name.len() as u32))
        };
        self.step(outer, hash_of(name), &store).unwrap_or_else(|| {
            self.refusals.store(1, Relaxed);
            outer
        })
    }

    /// `text` gives the start and the length of the name, if a node needs it.
    fn step(
        &self,
        outer: OpenSpans,
        name: u64,
        text: &dyn Fn() -> Option<(u32, u32)>,
    ) -> Option<OpenSpans> {
        let key = mix(name, u64::from(outer.0) << 32 | 1) >> BITS;
        let mut made: Option<OpenSpans> = None;
        for position in key as usize.. {
            let step = &self.steps[position % STEPS];
            match step.load(Acquire) {
                0 => {
                    let spans = made.or_else(|| self.make(outer, name, text))?;
                    made = Some(spans);
                    if reserve(&self.step_count, 1, STEPS / 2).is_none()
                        || step
                            .compare_exchange(0, key << BITS | u64::from(spans.0), Release, Relaxed)
                            .is_ok()
                    {
                        break;
                    }
                }
                known if known >> BITS == key => {
                    return Some(OpenSpans(known as u32 % NODES as u32));
                }
                _ => {}
            }
        }
        made
    }

    #[cold]
    fn make(
        &self,
        outer: OpenSpans,
        name: u64,
        text: &dyn Fn() -> Option<(u32, u32)>,
    ) -> Option<OpenSpans> {
        let rest = self.without(outer, name)?;
        if rest != outer {
            return self.step(rest, name, text);
        }
        let depth = self.node(outer).map_or(0, |node| node.depth.load(Relaxed)) + 1;
        let index = (depth <= DEEPEST).then(|| reserve(&self.node_count, 1, NODES - 1))??;
        let ((start, len), node) = (text()?, self.nodes.get(index as usize)?);
        node.outer.store(outer.0, Relaxed);
        node.depth.store(depth, Relaxed);
        node.name_start.store(start, Relaxed);
        node.name_len.store(len, Relaxed);
        node.name_hash.store(name, Relaxed);
        Some(OpenSpans(index + 1))
    }

    fn without(&self, spans: OpenSpans, name: u64) -> Option<OpenSpans> {
        let Some(node) = self.node(spans) else { return Some(spans) };
        let (outer, own) = (OpenSpans(node.outer.load(Relaxed)), node.name_hash.load(Relaxed));
        let text = || Some((node.name_start.load(Relaxed), node.name_len.load(Relaxed)));
        match if own == name { None } else { Some(self.without(outer, name)?) } {
            None => Some(outer),
            Some(rest) if rest == outer => Some(spans),
            Some(rest) => self.step(rest, own, &text),
        }
    }
}
