//! The dominator tree, by Lengauer and Tarjan's algorithm with path compression, without recursion.
//!
//! Inside this module a node is its number in depth-first order, so the root is 0.

use profpipe_stream::Id;

use crate::retention::Bits;
use crate::{Node, Retention, Snapshot};

const NONE: u32 = u32::MAX;

/// The dominator tree in preorder: a node's subtree is the range from its place to its end.
pub struct Dominators {
    nodes: Vec<Node>,
    ends: Vec<u32>,
    /// The sum of the sizes before each place, and then of all.
    sizes_before: Vec<u64>,
    /// The nodes that the root does not reach, and their bytes.
    pub unreachable: (u64, u64),
}

/// A depth-first search, which notes all that the algorithm needs from the edges.
struct Search<'a> {
    snapshot: &'a Snapshot,
    retention: &'a Retention,
    numbers: Vec<u32>,
    nodes: Vec<Node>,
    parents: Vec<u32>,
    /// At first, the earliest node with an edge to each.
    semis: Vec<u32>,
    /// The edges that lead to an earlier node, as (from, to).
    later: Vec<(u32, u32)>,
}

impl Search<'_> {
    #[inline]
    fn number(&mut self, node: Node, parent: u32) -> u32 {
        let number = self.nodes.len() as u32;
        self.numbers[node.index()] = number;
        self.nodes.push(node);
        self.parents.push(parent);
        self.semis.push(parent);
        number
    }

    #[inline]
    fn note_edge(&mut self, from: u32, to: u32) {
        if from > to {
            self.later.push((from, to));
        } else {
            self.semis[to as usize] = from.min(self.semis[to as usize]);
        }
    }

    /// Hangs `start` from the root, with all that it reaches.
    fn explore(&mut self, start: Node) {
        let edges = |node: Node| self.snapshot.edges(node);
        let mut path = vec![(self.number(start, 0), edges(start))];
        while let Some((from, rest)) = path.last_mut() {
            let (from, Some(edge)) = (*from, rest.find(|&edge| self.retention.retains(edge)))
            else {
                path.pop();
                continue;
            };
            let target = self.snapshot.target(edge);
            match self.numbers[target.index()] {
                NONE => path.push((self.number(target, from), self.snapshot.edges(target))),
                to => self.note_edge(from, to),
            }
        }
    }

    /// Nodes that nothing retains hang from the root with all that they reach. Any still left, which
    /// are in cycles, hang from it singly.
    fn adopt_the_rest(&mut self) {
        let (snapshot, retention) = (self.snapshot, self.retention);
        let targets = |node: Node| {
            snapshot
                .edges(node)
                .filter(|&edge| retention.retains(edge))
                .map(|edge| snapshot.target(edge))
        };
        let mut rest: Vec<Node> =
            snapshot.nodes().filter(|node| self.numbers[node.index()] == NONE).collect();
        let mut is_retained = Bits::new(snapshot.nodes().len());
        rest.iter()
            .flat_map(|&node| targets(node))
            .for_each(|target| _ = is_retained.set(target.index()));
        rest.iter()
            .filter(|node| !is_retained.get(node.index()))
            .for_each(|&node| self.explore(node));
        rest.retain(|node| self.numbers[node.index()] == NONE);
        rest.iter().for_each(|&node| _ = self.number(node, 0));
        for node in rest {
            targets(node).for_each(|target| {
                self.note_edge(self.numbers[node.index()], self.numbers[target.index()])
            });
        }
    }
}

/// A node of the forest of those that are done.
#[derive(Clone, Copy)]
struct Link {
    ancestor: u32,
    /// The node with the least semidominator on the way to `ancestor`, and that semidominator.
    best: u32,
    least: u32,
}

/// The best of the way from `node` to the root of its tree. Nodes above `current` are done.
#[inline]
fn evaluate(links: &mut [Link], path: &mut Vec<u32>, mut node: u32, current: u32) -> Link {
    while links[node as usize].ancestor > current {
        path.push(node);
        node = links[node as usize].ancestor;
    }
    let mut above = links[node as usize];
    while let Some(node) = path.pop() {
        let link = &mut links[node as usize];
        *link = if above.least < link.least {
            above
        } else {
            Link { ancestor: above.ancestor, ..*link }
        };
        above = *link;
    }
    above
}

/// The sources of `edges`, sorted by target, and where those of each of `count` targets begin.
fn by_target(edges: Vec<(u32, u32)>, count: usize) -> (Vec<u32>, Vec<u32>) {
    let (mut sources, mut starts) = (vec![0; edges.len()], vec![0_u32; count + 1]);
    edges.iter().for_each(|&(_, to)| starts[to as usize] += 1);
    (1..=count).for_each(|node| starts[node] += starts[node - 1]);
    for (from, to) in edges {
        starts[to as usize] -= 1;
        sources[starts[to as usize] as usize] = from;
    }
    (sources, starts)
}

/// The immediate dominator of each node.
fn immediate(Search { parents, mut semis, later, numbers, .. }: Search<'_>) -> Vec<u32> {
    let (sources, starts) = by_target(later, semis.len());
    let mut links: Vec<Link> =
        parents.into_iter().map(|ancestor| Link { ancestor, best: 0, least: 0 }).collect();
    // A node's bucket is emptied before it joins another, so one array holds all the lists.
    let (mut buckets, mut path) = (numbers, Vec::new());
    buckets.fill(NONE);
    let mut dominators = vec![0; links.len()];
    for node in (1..links.len() as u32).rev() {
        let at = node as usize;
        let mut waiting = buckets[at];
        while waiting != NONE {
            let Link { best, least, .. } = evaluate(&mut links, &mut path, waiting, node);
            dominators[waiting as usize] = if least < node { best } else { node };
            waiting = buckets[waiting as usize];
        }
        let sources = &sources[starts[at] as usize..starts[at + 1] as usize];
        let through = |&from: &u32| evaluate(&mut links, &mut path, from, node).least;
        let semi = sources.iter().map(through).fold(semis[at], u32::min);
        (semis[at], links[at].best, links[at].least) = (semi, node, semi);
        if semi == links[at].ancestor || semi == 0 {
            dominators[at] = semi;
        } else {
            buckets[at] = std::mem::replace(&mut buckets[semi as usize], node);
        }
    }
    for node in 1..dominators.len() {
        if dominators[node] != semis[node] {
            dominators[node] = dominators[dominators[node] as usize];
        }
    }
    dominators
}

impl Dominators {
    /// Computes the tree.
    pub fn new(snapshot: &Snapshot, retention: &Retention) -> Self {
        let count = snapshot.nodes().len();
        let (nodes, parents, semis, later) = Default::default();
        let mut search = Search {
            snapshot,
            retention,
            numbers: vec![NONE; count],
            nodes,
            parents,
            semis,
            later,
        };
        search.explore(Node::default());
        let reached = search.nodes.len();
        search.adopt_the_rest();
        let by_number = std::mem::take(&mut search.nodes);
        let unreachable = (
            (count - reached) as u64,
            by_number[reached..].iter().map(|&node| snapshot.size(node)).sum(),
        );
        let dominators = immediate(search);

        // A dominator has a lower number, so subtrees are counted backward and placed forward.
        let mut spans = vec![1_u32; count];
        (1..count).rev().for_each(|node| spans[dominators[node] as usize] += spans[node]);
        let (mut nodes, mut ends) = (vec![Node::default(); count], vec![count as u32; count]);
        spans[0] = 1;
        for node in 1..count {
            // From here on, a node's span is the place for its next child.
            let (place, span) = (spans[dominators[node] as usize], spans[node]);
            (spans[dominators[node] as usize], spans[node]) = (place + span, place + 1);
            (nodes[place as usize], ends[place as usize]) = (by_number[node], place + span);
        }
        drop((spans, dominators, by_number));
        let running = nodes
            .iter()
            .scan(0, |sum, &node| Some(std::mem::replace(sum, *sum + snapshot.size(node))));
        let sizes_before = running.chain([snapshot.total_size]).collect();
        Self { nodes, ends, sizes_before, unreachable }
    }

    /// Every node in preorder, with the places of its subtree.
    pub fn preorder(&self) -> impl Iterator<Item = (Node, std::ops::Range<usize>)> {
        self.nodes
            .iter()
            .zip(&self.ends)
            .enumerate()
            .map(|(place, (&node, &end))| (node, place..end as usize))
    }

    /// The bytes of the nodes at some places. For a subtree, that is its retained size.
    #[inline]
    pub fn size(&self, places: std::ops::Range<usize>) -> u64 {
        self.sizes_before[places.end] - self.sizes_before[places.start]
    }
}
