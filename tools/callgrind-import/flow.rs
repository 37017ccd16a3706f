//! Turns the costs of calls into stacks, for one event.
//!
//! Costs are a flow: what enters a function through its callers leaves through its own lines and
//! its calls. The flow is followed from the roots down, in parcels that each remember their path.
//! Every line and every call gets exactly its cost, so flat and cum are the file's. The estimate is
//! only in which parcel takes which way out, and that is decided in proportion:
//!
//! ```text
//! a -> c 30    c itself 20        a;c 15    a;c;d 15
//! b -> c 10    c -> d   20        b;c  5    b;c;d  5
//! ```
//!
//! In a cycle, parcels go round until they leave. They take the calls inside the cycle first, and
//! enter a function's first activation only once, so that each function gets its cum if it can.

use std::collections::VecDeque;

use profpipe_stream::Id;

use crate::components::{CallIndex, Shape};
use crate::graph::NodeId;
use crate::names::Activation;
use crate::paths::{PathId, Paths, Step};
use crate::shares::{shrink_to, sum, transport};

/// A parcel is divided in proportion only into shares of at least the total over this.
const GRAINS: u64 = 5_000;
/// A parcel that has made this many calls in one cycle leaves it.
const CALLS_IN_CYCLE: usize = 400;

type Parcel = (PathId, u64);

/// A way out of a function or a cycle.
#[derive(Clone, Copy)]
enum Exit {
    /// The row of a line's own cost.
    Line(usize),
    Call(CallIndex),
}

/// A part of a line's own cost, with the path to its function.
pub struct Leaf {
    pub path: PathId,
    pub row: usize,
    pub cost: u64,
}

pub struct Flow<'a> {
    shape: &'a Shape,
    paths: &'a mut Paths,
    /// The costs of lines and of calls that no parcel has taken yet.
    own: Vec<u64>,
    calls: Vec<u64>,
    /// By node, the parcels that have arrived.
    waiting: Vec<Vec<Parcel>>,
    /// The memory for the ways out of one function.
    exits: Vec<((NodeId, Exit), u64)>,
    grain: u64,
    leaves: Vec<Leaf>,
}

/// Divides the own costs among paths. They must add up to no more than 64 bits hold. A negative
/// cost is taken as 0.
pub fn leaves(shape: &Shape, paths: &mut Paths, own: &[i64], calls: &[i64]) -> Vec<Leaf> {
    let unsigned = |costs: &[i64]| costs.iter().map(|&it| it.max(0).cast_unsigned()).collect();
    let (own, calls): (Vec<u64>, Vec<u64>) = (unsigned(own), unsigned(calls));
    let grain = (own.iter().sum::<u64>() / GRAINS).max(1);
    let waiting = vec![Vec::new(); shape.outgoing.len()];
    let mut flow =
        Flow { shape, paths, own, calls, waiting, exits: Vec::new(), grain, leaves: Vec::new() };
    shape.cancel_recursion(&mut flow.calls);
    for members in &shape.components {
        flow.balance(members);
    }
    for members in shape.components.iter().rev() {
        match members[..] {
            [node] => {
                let mut parcels = flow.take_waiting(node);
                flow.leave(&mut parcels, members);
            }
            _ => flow.go_round(members),
        }
    }
    flow.leaves
}

impl Flow<'_> {
    fn exits(&self, node: NodeId) -> impl Iterator<Item = (Exit, u64)> {
        let lines =
            self.shape.lines[node.index()].iter().map(|&row| (Exit::Line(row), self.own[row]));
        let calls = self.shape.leaving[node.index()]
            .iter()
            .map(|&call| (Exit::Call(call), self.calls[call]));
        lines.chain(calls).filter(|&(_, cost)| cost > 0)
    }

    /// Makes what enters a component equal to what leaves it. Calls that claim more than their
    /// callee has are cut down, and cost that no call accounts for begins at a root.
    fn balance(&mut self, members: &[NodeId]) {
        let shape = self.shape;
        let leaving: u64 = members.iter().flat_map(|&node| self.exits(node)).map(|it| it.1).sum();
        let incoming = members.iter().flat_map(|node| &shape.incoming[node.index()]).copied();
        let entries: Vec<CallIndex> = incoming.filter(|&call| !shape.is_in_cycle(call)).collect();
        let mut entering: Vec<u64> = entries.iter().map(|&call| self.calls[call]).collect();
        shrink_to(&mut entering, leaving);
        entries.iter().zip(&entering).for_each(|(&call, &cost)| self.calls[call] = cost);

        let cost_of = |costs: &[u64], rows: &[usize]| sum(rows.iter().map(|&row| costs[row]));
        let unaccounted = members.iter().map(|node| node.index()).map(|node| {
            let out = cost_of(&self.own, &shape.lines[node])
                + cost_of(&self.calls, &shape.outgoing[node]);
            out.saturating_sub(cost_of(&self.calls, &shape.incoming[node])).min(leaving.into())
                as u64
        });
        let mut roots: Vec<u64> = unaccounted.collect();
        shrink_to(&mut roots, leaving - entering.iter().sum::<u64>());
        for (&node, cost) in members.iter().zip(roots).filter(|&(_, cost)| cost > 0) {
            self.waiting[node.index()]
                .push((self.paths.extend(self.shape, Step::Root, node), cost));
        }
    }

    /// The parcels at a function, one for each path, and the largest first.
    fn take_waiting(&mut self, node: NodeId) -> Vec<Parcel> {
        let mut parcels = std::mem::take(&mut self.waiting[node.index()]);
        parcels.sort_unstable();
        parcels.dedup_by(|later, first| {
            let is_same_path = later.0 == first.0;
            if is_same_path {
                first.1 += later.1;
            }
            is_same_path
        });
        parcels.sort_unstable_by_key(|&(path, cost)| (std::cmp::Reverse(cost), path));
        parcels
    }

    fn make_call(&mut self, path: PathId, call: CallIndex, cost: u64) {
        let callee = self.shape.calls[call].callee;
        self.calls[call] -= cost;
        self.waiting[callee.index()]
            .push((self.paths.extend(self.shape, Step::Call(path, call), callee), cost));
    }

    /// Sends parcels through the exits of `members`, as far as those have cost left.
    fn leave(&mut self, parcels: &mut [Parcel], members: &[NodeId]) {
        if parcels.is_empty() {
            return;
        }
        let mut exits = std::mem::take(&mut self.exits);
        exits.clear();
        for &node in members {
            self.exits(node).for_each(|(exit, cost)| exits.push(((node, exit), cost)));
        }
        let allows = |_: PathId, _: (NodeId, Exit)| true;
        transport(parcels, &mut exits, self.grain, allows, |path, (node, exit), cost| {
            let path = self.bridge(path, node);
            match exit {
                Exit::Call(call) => self.make_call(path, call, cost),
                Exit::Line(row) => {
                    self.own[row] -= cost;
                    self.leaves.push(Leaf { path, row, cost });
                }
            }
        });
        self.exits = exits;
    }

    /// Continues `path` to `node`, which is in the cycle that it ends in.
    #[inline]
    fn bridge(&mut self, path: PathId, node: NodeId) -> PathId {
        let last = self.paths.last_node(path);
        if last == node {
            return path;
        }
        let mut calls = self.shape.outgoing[last.index()].iter();
        let direct = calls.find(|&&call| self.shape.calls[call].callee == node);
        self.paths.extend(
            self.shape,
            direct.map_or(Step::Gap(path), |&call| Step::Call(path, call)),
            node,
        )
    }

    /// Whether a parcel may go on to `callee` without leaving its cycle.
    fn may_enter(&self, path: PathId, callee: NodeId) -> bool {
        let in_cycle = self.paths.in_cycle(path);
        let is_repeated = || {
            self.shape.activations[callee.index()] == Activation::First
                && self.paths.nodes(path).take(in_cycle.len as usize).any(|node| node == callee)
        };
        (in_cycle.len as usize) < CALLS_IN_CYCLE && !(in_cycle.may_have(callee) && is_repeated())
    }

    fn go_round(&mut self, members: &[NodeId]) {
        let shape = self.shape;
        let mut queue: VecDeque<NodeId> = members.iter().copied().collect();
        let mut stranded: Vec<Parcel> = Vec::new();
        while let Some(node) = queue.pop_front() {
            let mut parcels = self.take_waiting(node);
            if parcels.is_empty() {
                continue;
            }
            let calls = shape.staying[node.index()].iter().map(|&call| (call, self.calls[call]));
            let mut calls: Vec<(CallIndex, u64)> = calls.filter(|&(_, cost)| cost > 0).collect();
            let mut moves: Vec<(PathId, CallIndex, u64)> = Vec::new();
            transport(
                &mut parcels,
                &mut calls,
                self.grain,
                |path, call| self.may_enter(path, shape.calls[call].callee),
                |path, call, cost| moves.push((path, call, cost)),
            );
            for (path, call, cost) in moves {
                let callee = shape.calls[call].callee;
                if self.waiting[callee.index()].is_empty() {
                    queue.push_back(callee);
                }
                self.make_call(path, call, cost);
            }
            parcels.retain(|&(_, cost)| cost > 0);
            self.leave(&mut parcels, &[node]);
            stranded.extend(parcels.into_iter().filter(|&(_, cost)| cost > 0));
        }
        self.leave(&mut stranded, members);
    }
}
