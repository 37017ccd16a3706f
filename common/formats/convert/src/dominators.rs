//! The dominator tree, by Lengauer and Tarjan's algorithm with path compression, without recursion.
//!
//! Inside this module a node is its number in depth-first order, so the root is 0.

use profpipe_stream::Id;

const NONE: u32 = u32::MAX;

/// Things that keep each other alive. The first node is the root.
pub trait Graph {
    /// One of the things.
    type Node: Id + Default;

    /// How many nodes there are.
    fn node_count(&self) -> usize;
    /// The nodes that `node` keeps alive.
    fn targets(&self, node: Self::Node) -> impl Iterator<Item = Self::Node>;
    /// The bytes of `node` itself.
    fn size(&self, node: Self::Node) -> u64;
}

/// The dominator tree in preorder: a node's subtree is the range from its place to its end.
pub struct Dominators<Node> {
    nodes: Vec<Node>,
    ends: Vec<u32>,
    /// The sum of the sizes before each place, and then of all.
    sizes_before: Vec<u64>,
    /// The nodes that the root does not reach, and their bytes.
    pub unreachable: (u64, u64),
}

/// A depth-first search, which notes all that the algorithm needs from the edges.
struct Search<'a, G: Graph> {
    graph: &'a G,
    numbers: Vec<u32>,
    nodes: Vec<G::Node>,
    parents: Vec<u32>,
    /// The semidominator of each node. The search sets it to the earliest node with an edge to it.
    semis: Vec<u32>,
    /// The edges that lead to an earlier node, as (from, to).
    edges_to_earlier: Vec<(u32, u32)>,
}

impl<G: Graph> Search<'_, G> {
    #[inline]
    fn number(&mut self, node: G::Node, parent: u32) -> u32 {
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
            self.edges_to_earlier.push((from, to));
        } else {
            self.semis[to as usize] = from.min(self.semis[to as usize]);
        }
    }

    /// Makes `start` a child of the root, and numbers all the new nodes that it reaches.
    fn explore(&mut self, start: G::Node) {
        let graph = self.graph;
        let mut path = vec![(self.number(start, 0), graph.targets(start))];
        while let Some((from, rest)) = path.last_mut() {
            let (from, Some(target)) = (*from, rest.next()) else {
                path.pop();
                continue;
            };
            match self.numbers[target.index()] {
                NONE => path.push((self.number(target, from), graph.targets(target))),
                to => self.note_edge(from, to),
            }
        }
    }

    /// Makes each node that nothing retains a child of the root, and searches from it. The nodes
    /// that remain are in cycles or below them, and each becomes a child of the root.
    fn add_unreachable(&mut self) {
        let (graph, count) = (self.graph, self.numbers.len());
        let unnumbered = (0..count).filter(|&index| self.numbers[index] == NONE);
        let mut rest: Vec<G::Node> = unnumbered.map(Id::from_index).collect();
        let mut is_retained = vec![false; count];
        for target in rest.iter().flat_map(|&node| graph.targets(node)) {
            is_retained[target.index()] = true;
        }
        for &node in rest.iter().filter(|node| !is_retained[node.index()]) {
            self.explore(node);
        }
        rest.retain(|node| self.numbers[node.index()] == NONE);
        for &node in &rest {
            self.number(node, 0);
        }
        for node in rest {
            for target in graph.targets(node) {
                self.note_edge(self.numbers[node.index()], self.numbers[target.index()]);
            }
        }
    }
}

/// A processed node, in the link-eval forest of the algorithm.
#[derive(Clone, Copy)]
struct Link {
    ancestor: u32,
    /// The node with the least semidominator on the way to `ancestor`, and that semidominator.
    min_node: u32,
    min_semi: u32,
}

/// The algorithm's EVAL: finds the least semidominator on the path from `node` to the root of its
/// tree, and compresses that path. The nodes with numbers above `current` have been processed.
#[inline]
fn evaluate(links: &mut [Link], path: &mut Vec<u32>, mut node: u32, current: u32) -> Link {
    while links[node as usize].ancestor > current {
        path.push(node);
        node = links[node as usize].ancestor;
    }
    let mut above = links[node as usize];
    while let Some(node) = path.pop() {
        let link = &mut links[node as usize];
        *link = if above.min_semi < link.min_semi {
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
fn immediate_dominators(
    Search { parents, mut semis, edges_to_earlier, numbers, .. }: Search<'_, impl Graph>,
) -> Vec<u32> {
    let (sources, starts) = by_target(edges_to_earlier, semis.len());
    let mut links: Vec<Link> =
        parents.into_iter().map(|ancestor| Link { ancestor, min_node: 0, min_semi: 0 }).collect();
    // A node's bucket is emptied before it joins another, so one array holds all the lists.
    let (mut buckets, mut path) = (numbers, Vec::new());
    buckets.fill(NONE);
    let mut dominators = vec![0; links.len()];
    for node in (1..links.len() as u32).rev() {
        let at = node as usize;
        let mut waiting = buckets[at];
        while waiting != NONE {
            let Link { min_node, min_semi, .. } = evaluate(&mut links, &mut path, waiting, node);
            dominators[waiting as usize] = if min_semi < node { min_node } else { node };
            waiting = buckets[waiting as usize];
        }
        let sources = &sources[starts[at] as usize..starts[at + 1] as usize];
        let through = |&from: &u32| evaluate(&mut links, &mut path, from, node).min_semi;
        let semi = sources.iter().map(through).fold(semis[at], u32::min);
        semis[at] = semi;
        links[at].min_node = node;
        links[at].min_semi = semi;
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

impl<Node: Id + Default> Dominators<Node> {
    /// Computes the tree.
    pub fn new(graph: &impl Graph<Node = Node>) -> Self {
        let count = graph.node_count();
        let mut search = Search {
            graph,
            numbers: vec![NONE; count],
            nodes: Vec::new(),
            parents: Vec::new(),
            semis: Vec::new(),
            edges_to_earlier: Vec::new(),
        };
        search.explore(Node::default());
        let reached = search.nodes.len();
        search.add_unreachable();
        let by_number = std::mem::take(&mut search.nodes);
        let unreachable = (
            (count - reached) as u64,
            by_number[reached..].iter().map(|&node| graph.size(node)).sum(),
        );
        let dominators = immediate_dominators(search);

        // A dominator has a lower number than its children, so one backward pass counts subtrees.
        let mut subtree_lens = vec![1_u32; count];
        for node in (1..count).rev() {
            subtree_lens[dominators[node] as usize] += subtree_lens[node];
        }
        // A forward pass then lays them out. To save memory it reuses that array: once a node is
        // placed, its entry is the place for its next child.
        let mut next_child = subtree_lens;
        let mut nodes = vec![Node::default(); count];
        let mut ends = vec![count as u32; count];
        next_child[0] = 1;
        for node in 1..count {
            let subtree_len = next_child[node];
            let place = next_child[dominators[node] as usize];
            next_child[dominators[node] as usize] = place + subtree_len;
            next_child[node] = place + 1;
            nodes[place as usize] = by_number[node];
            ends[place as usize] = place + subtree_len;
        }
        drop((next_child, dominators, by_number));

        let mut sizes_before = Vec::with_capacity(count + 1);
        let mut sum = 0;
        for &node in &nodes {
            sizes_before.push(sum);
            sum += graph.size(node);
        }
        sizes_before.push(sum);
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
