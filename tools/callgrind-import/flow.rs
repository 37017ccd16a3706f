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
    let mut flow = Flow { shape, paths, own, calls, waiting, grain, leaves: Vec::new() };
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
    fn exits(&self, members: &[NodeId]) -> Vec<(Exit, u64)> {
        let mut exits: Vec<(Exit, u64)> = Vec::new();
        for node in members.iter().map(|node| node.index()) {
            exits
                .extend(self.shape.lines[node].iter().map(|&row| (Exit::Line(row), self.own[row])));
            let calls = self.shape.outgoing[node].iter().filter(|&&it| !self.shape.is_in_cycle(it));
            exits.extend(calls.map(|&call| (Exit::Call(call), self.calls[call])));
        }
        exits.retain(|&(_, cost)| cost > 0);
        exits
    }

    /// Makes what enters a component equal to what leaves it. Calls that claim more than their
    /// callee has are cut down, and cost that no call accounts for begins at a root.
    fn balance(&mut self, members: &[NodeId]) {
        let shape = self.shape;
        let leaving: u64 = self.exits(members).iter().map(|&(_, cost)| cost).sum();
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
            self.waiting[node.index()].push((self.paths.extend(Step::Root, node), cost));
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
            .push((self.paths.extend(Step::Call(path, call), callee), cost));
    }

    /// Sends parcels through the exits of `members`, as far as those have cost left.
    fn leave(&mut self, parcels: &mut [Parcel], members: &[NodeId]) {
        let mut exits: Vec<((NodeId, Exit), u64)> = Vec::new();
        for &node in members {
            exits.extend(self.exits(&[node]).into_iter().map(|(exit, cost)| ((node, exit), cost)));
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
        self.paths.extend(direct.map_or(Step::Gap(path), |&call| Step::Call(path, call)), node)
    }

    /// Whether a parcel may go on to `callee` without leaving its cycle.
    fn may_enter(&self, path: PathId, callee: NodeId) -> bool {
        let component_of = |node: NodeId| self.shape.component_of[node.index()];
        let is_first = self.shape.activations[callee.index()] == Activation::First;
        let nodes = self.paths.steps(path).map(|(_, node)| node);
        let mut in_cycle = nodes.take_while(|&node| component_of(node) == component_of(callee));
        let mut made = 0;
        in_cycle.all(|node| {
            made += 1;
            made < CALLS_IN_CYCLE && !(is_first && node == callee)
        })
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
            let calls = shape.outgoing[node.index()].iter().map(|&call| (call, self.calls[call]));
            let mut calls: Vec<(CallIndex, u64)> =
                calls.filter(|&(call, cost)| cost > 0 && shape.is_in_cycle(call)).collect();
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
