//! The call graph as lists of calls by function, and its cycles.

use profpipe_stream::Id;

use crate::graph::{Call, Graph, NodeId};
use crate::names::{Activation, Names};

/// The position of a call in [`Shape::calls`], and of its costs.
pub type CallIndex = usize;

/// What is the same for all events.
pub struct Shape {
    pub calls: Vec<Call>,
    /// By node. A function's calls of itself are left out, since they add nothing to any total.
    pub outgoing: Vec<Vec<CallIndex>>,
    pub incoming: Vec<Vec<CallIndex>>,
    /// The outgoing calls that stay in a cycle, and the others.
    pub staying: Vec<Vec<CallIndex>>,
    pub leaving: Vec<Vec<CallIndex>>,
    /// By node, the rows of its own costs.
    pub lines: Vec<Vec<usize>>,
    pub activations: Vec<Activation>,
    /// The strongly connected components, callees before their callers. One with several members
    /// is a cycle.
    pub components: Vec<Vec<NodeId>>,
    /// By node, the position of its component.
    pub component_of: Vec<usize>,
}

impl Shape {
    pub fn of(graph: &Graph, names: &Names) -> Self {
        let count = graph.nodes.len();
        let calls = graph.resolved_calls();
        let [mut outgoing, mut incoming, mut lines] = [(); 3].map(|()| vec![Vec::new(); count]);
        for (index, call) in calls.iter().enumerate().filter(|(_, it)| it.site.node != it.callee) {
            outgoing[call.site.node.index()].push(index);
            incoming[call.callee.index()].push(index);
        }
        for (row, site) in graph.own.keys.iter().enumerate() {
            lines[site.node.index()].push(row);
        }
        let nodes = (0..count).map(NodeId::from_index);
        let activations = nodes.map(|node| graph.context(node, names).activation).collect();
        let (staying, leaving, components, component_of) = Default::default();
        let mut shape = Self {
            calls,
            outgoing,
            incoming,
            staying,
            leaving,
            lines,
            activations,
            components,
            component_of,
        };
        shape.find_components();
        let part = |calls: &Vec<CallIndex>| calls.iter().partition(|&&it| shape.is_in_cycle(it));
        (shape.staying, shape.leaving) = shape.outgoing.iter().map(part).unzip();
        shape
    }

    /// Whether the call goes from one member of a cycle to another.
    pub fn is_in_cycle(&self, call: CallIndex) -> bool {
        let Call { site, callee } = self.calls[call];
        self.component_of[site.node.index()] == self.component_of[callee.index()]
    }

    /// The nodes in the order in which a search from callees to callers leaves them.
    fn finishing_order(&self) -> Vec<usize> {
        let mut is_seen = vec![false; self.incoming.len()];
        let mut order: Vec<usize> = Vec::new();
        for start in 0..is_seen.len() {
            if std::mem::replace(&mut is_seen[start], true) {
                continue;
            }
            let mut stack = vec![(start, self.incoming[start].iter())];
            while let Some((node, calls)) = stack.last_mut() {
                match calls.next().map(|&call| self.calls[call].site.node.index()) {
                    Some(caller) if std::mem::replace(&mut is_seen[caller], true) => {}
                    Some(caller) => stack.push((caller, self.incoming[caller].iter())),
                    None => {
                        order.push(*node);
                        stack.pop();
                    }
                }
            }
        }
        order
    }

    /// This is Kosaraju's algorithm.
    fn find_components(&mut self) {
        const UNSET: usize = usize::MAX;
        self.component_of = vec![UNSET; self.outgoing.len()];
        for start in self.finishing_order().into_iter().rev() {
            if self.component_of[start] != UNSET {
                continue;
            }
            self.component_of[start] = self.components.len();
            let (mut members, mut visited) = (vec![NodeId::from_index(start)], 0);
            while let Some(&node) = members.get(visited) {
                visited += 1;
                for &call in &self.outgoing[node.index()] {
                    let callee = self.calls[call].callee;
                    if self.component_of[callee.index()] == UNSET {
                        self.component_of[callee.index()] = self.components.len();
                        members.push(callee);
                    }
                }
            }
            self.components.push(members);
        }
    }

    /// Takes out of `costs` what only goes round among recursive activations. Callgrind counts such
    /// cost once for each round, and the functions are on the stack already.
    pub fn cancel_recursion(&self, costs: &mut [u64]) {
        let count = self.outgoing.len();
        // By node, how many of its calls are known to lead to no cycle, and its depth on the path.
        let (mut tried, mut depths) = (vec![0_usize; count], vec![None::<usize>; count]);
        let is_recursive = |node: usize| self.activations[node] == Activation::Recursive;
        for start in (0..count).filter(|&node| is_recursive(node)) {
            let mut path: Vec<usize> = vec![start];
            depths[start] = Some(0);
            while let Some(&node) = path.last() {
                let Some(&call) = self.outgoing[node].get(tried[node]) else {
                    depths[node] = None;
                    path.pop();
                    continue;
                };
                let callee = self.calls[call].callee.index();
                let is_finished = tried[callee] == self.outgoing[callee].len();
                if costs[call] == 0 || is_finished || !is_recursive(callee) {
                    tried[node] += 1;
                } else if let Some(depth) = depths[callee] {
                    let cycle = path[depth..].iter().map(|&node| self.outgoing[node][tried[node]]);
                    let least = cycle.clone().map(|call| costs[call]).min().unwrap_or(0);
                    cycle.for_each(|call| costs[call] -= least);
                    path.drain(depth + 1..).for_each(|node| depths[node] = None);
                } else {
                    depths[callee] = Some(path.len());
                    path.push(callee);
                }
            }
        }
    }
}
