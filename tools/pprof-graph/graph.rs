//! Chooses the functions and calls that are worth drawing, by the rules of Go's pprof.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use profpipe_totals::{NodeId, Stacks};

#[derive(Clone, Copy)]
pub struct Pruning {
    pub nodes: usize,
    pub node_share: f64,
    pub edge_share: f64,
}

/// A sum in which each stack counts once, even if it is recursive.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub value: i128,
    last_stack: usize,
}

impl Weight {
    /// Stacks are numbered from 1. It returns whether this one is new.
    fn add(&mut self, stack: usize, value: i128) -> bool {
        let is_new = std::mem::replace(&mut self.last_stack, stack) != stack;
        self.value += if is_new { value } else { 0 };
        is_new
    }
}

#[derive(Default)]
pub struct Node {
    pub flat: i128,
    pub cum: Weight,
}

#[derive(Default)]
pub struct Edge {
    pub weight: Weight,
    /// Whether it passes over functions that are not shown.
    pub is_indirect: bool,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: IndexMap<NodeId, Node, foldhash::fast::RandomState>,
    /// By caller and callee.
    pub edges: IndexMap<(NodeId, NodeId), Edge, foldhash::fast::RandomState>,
}

/// How evenly some weights and a node's `own` are spread, in bits.
fn entropy(weights: &[i128], own: i128) -> f64 {
    let total = own + weights.iter().filter(|&&it| it > 0).sum::<i128>();
    let parts =
        weights.iter().copied().chain((own > 0).then_some(own)).filter(|&it| it != 0 && total != 0);
    parts.map(|part| part.abs() as f64 / total as f64).map(|share| -share * share.log2()).sum()
}

impl Graph {
    fn of(stacks: &Stacks, is_kept: impl Fn(NodeId) -> bool) -> Self {
        let mut graph = Self::default();
        for (number, (stack, amount)) in (1..).zip(stacks.iter()).filter(|it| it.1.1.net() != 0) {
            let kept = stack.iter().copied().enumerate().filter(|it| is_kept(it.1));
            let mut caller: Option<(usize, NodeId)> = None;
            for (depth, node) in kept {
                let entry = graph.nodes.entry(node).or_default();
                entry.cum.add(number, amount.net());
                entry.flat += if depth + 1 == stack.len() { amount.net() } else { 0 };
                if let Some((above, caller)) =
                    caller.replace((depth, node)).filter(|it| it.1 != node)
                {
                    let edge = graph.edges.entry((caller, node)).or_default();
                    edge.is_indirect |= edge.weight.add(number, amount.net()) && above + 1 < depth;
                }
            }
        }
        graph.nodes.retain(|_, it| it.flat != 0 || it.cum.value != 0);
        graph
    }

    /// Puts first the nodes at which much of the cost divides, or comes together.
    fn sort(&mut self, stacks: &Stacks) {
        let mut weights: HashMap<NodeId, [Vec<i128>; 2]> = HashMap::default();
        for (&(caller, callee), edge) in &self.edges {
            weights.entry(callee).or_default()[0].push(edge.weight.value);
            weights.entry(caller).or_default()[1].push(edge.weight.value);
        }
        self.nodes.sort_by_cached_key(|&id, node| {
            let [callers, callees] = weights.remove(&id).unwrap_or_default();
            let spread = |weights: &[i128], own: i128| {
                if weights.is_empty() { 1.0 } else { entropy(weights, own) }
            };
            let score = (spread(&callers, 0) + spread(&callees, node.flat)) * node.cum.value as f64;
            (Reverse((score as i128 + node.flat).abs()), stacks.frames.name(id))
        });
    }

    /// Whether `caller` reaches `callee` by other edges than the one between them.
    fn has_other_way(
        &self,
        callers: &HashMap<NodeId, Vec<NodeId>>,
        (caller, callee): (NodeId, NodeId),
    ) -> bool {
        let (mut seen, mut waiting) = (HashSet::from_iter([callee]), vec![callee]);
        while let Some(node) = waiting.pop() {
            let others = callers.get(&node).into_iter().flatten().copied();
            let others = others.filter(|&it| {
                (it, node) != (caller, callee) && self.edges.contains_key(&(it, node))
            });
            waiting.extend(others.filter(|&it| seen.insert(it)));
        }
        seen.contains(&caller)
    }

    /// Drops the indirect edges that say nothing new, unless they are heavier than a direct one.
    fn drop_redundant_edges(&mut self) {
        let mut callers: HashMap<NodeId, Vec<NodeId>> = HashMap::default();
        self.edges
            .keys()
            .for_each(|&(caller, callee)| callers.entry(callee).or_default().push(caller));
        for callee in Vec::from_iter(self.nodes.keys().rev().copied()) {
            for &caller in callers.get(&callee).into_iter().flatten().rev() {
                if !self.edges[&(caller, callee)].is_indirect {
                    break;
                }
                if self.has_other_way(&callers, (caller, callee)) {
                    self.edges.shift_remove(&(caller, callee));
                }
            }
        }
    }

    /// The graph to draw, and the number of functions before pruning.
    pub fn pruned(stacks: &Stacks, pruning: Pruning) -> (Self, usize) {
        let whole = Self::of(stacks, |_| true);
        let total: i128 = whole.nodes.values().map(|it| it.flat).sum();
        let [least_node, least_edge] =
            [pruning.node_share, pruning.edge_share].map(|it| ((total as f64 * it) as i128).abs());
        let is_large = |node: &Node| node.cum.value.abs() >= least_node;
        let all = whole.nodes.len();
        let mut graph = match whole.nodes.values().all(is_large) {
            true => whole,
            false => Self::of(stacks, |id| whole.nodes.get(&id).is_some_and(is_large)),
        };
        graph.sort(stacks);
        if graph.nodes.len() > pruning.nodes {
            graph = Self::of(stacks, |id| {
                graph.nodes.get_index_of(&id).is_some_and(|rank| rank < pruning.nodes)
            });
            graph.sort(stacks);
        }
        let Self { nodes, edges } = &mut graph;
        edges.retain(|(caller, callee), it| {
            it.weight.value.abs() >= least_edge.max(1)
                && nodes.contains_key(caller)
                && nodes.contains_key(callee)
        });
        let name = |id: NodeId| stacks.frames.name(id);
        edges.sort_by_cached_key(|&(caller, callee), it| {
            (Reverse(it.weight.value.abs()), name(caller), name(callee))
        });
        graph.drop_redundant_edges();
        (graph, all)
    }
}
