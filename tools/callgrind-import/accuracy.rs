//! Measures how much of the stacks is estimated, and marks the profile.

use foldhash::HashMap;
use profpipe_stream::{Header, Id, SliceSet, StackFlaw, lossy, typed_id};

use crate::components::{CallIndex, Shape};
use crate::flow::Leaf;
use crate::graph::{Graph, NodeId};
use crate::names::{Activation, Names};
use crate::paths::Paths;
use crate::shares::sum;

typed_id!(FunctionName);

/// Recorded callers settle all but the deepest stacks, and a smaller share than this is not marked.
const LEAST_PERCENT_WITH_CONTEXTS: f64 = 1.0;

/// How far the stacks of the first event can be trusted.
#[derive(Default)]
pub struct Accuracy {
    /// Whether `--separate-callers` has put callers in the names.
    pub has_contexts: bool,
    total: u128,
    /// The cost whose stacks the file does not settle.
    estimated: u128,
    /// By function in a cycle, how far its cum is from that of the file.
    cum_errors: HashMap<String, i128>,
}

impl Accuracy {
    pub fn report(&self, header: &mut Header) {
        let percent = |cost: u128| 100.0 * cost as f64 / self.total.max(1) as f64;
        let event = header.sample_types.first().map_or(String::new(), |it| it.name.clone());
        let least = if self.has_contexts { LEAST_PERCENT_WITH_CONTEXTS } else { 0.0 };
        if percent(self.estimated) > least {
            let message = format!(
                "the file has calls and not stacks, so for {:.1}% of {event} the callers' callers are estimated",
                percent(self.estimated)
            );
            header.mark_stacks(StackFlaw::Estimated);
            header.comments.push(message);
        }
        let errors = self.cum_errors.iter().map(|(name, error)| (error.unsigned_abs(), name));
        if let Some((error, name)) = errors.max().filter(|&(error, _)| percent(error) >= 0.05) {
            let message = format!(
                "cum is estimated for functions that call each other; that of {name} is furthest \
                 from the file's, by {:.1}% of all {event}",
                percent(error)
            );
            header.mark_stacks(StackFlaw::Estimated);
            header.comments.push(message);
        }
    }

    /// A function's stacks are settled if it has one chain of callers. If it calls nothing, so are
    /// those through each caller that has one chain.
    pub fn count_estimated(&mut self, shape: &Shape, own: &[i64], calls: &[i64]) {
        let mut has_one_chain = vec![false; shape.incoming.len()];
        let caller_of = |call: &CallIndex| shape.calls[*call].site.node.index();
        for node in shape.components.iter().rev().flatten().map(|node| node.index()) {
            let incoming = &shape.incoming[node];
            let unsettled = incoming.iter().filter(|call| !has_one_chain[caller_of(call)]);
            let through_those = sum(unsettled.map(|&call| calls[call].unsigned_abs()));
            let first = incoming.first().map(caller_of);
            has_one_chain[node] = first.is_none_or(|first| has_one_chain[first])
                && incoming.iter().all(|call| Some(caller_of(call)) == first);
            let cost = sum(shape.lines[node].iter().map(|&row| own[row].unsigned_abs()));
            self.total += cost;
            if !has_one_chain[node] {
                let is_leaf = shape.outgoing[node].is_empty();
                self.estimated += if is_leaf { cost.min(through_those) } else { cost };
            }
        }
    }

    /// The first activations of a function never nest, so their costs add up to its true cum.
    pub fn check_cycles(
        &mut self,
        graph: &Graph,
        names: &Names,
        shape: &Shape,
        paths: &Paths,
        leaves: &[Leaf],
    ) {
        let mut functions: SliceSet<FunctionName, u8> = SliceSet::default();
        let nodes = (0..graph.nodes.len()).map(NodeId::from_index);
        let function_of: Vec<usize> = nodes
            .map(|node| functions.intern(graph.context(node, names).function).index())
            .collect();
        let (mut errors, mut last_leaf) = (vec![0_i128; functions.len()], vec![0; functions.len()]);
        for (number, leaf) in (1_usize..).zip(leaves) {
            for function in paths.nodes(leaf.path).map(|node| function_of[node.index()]) {
                if std::mem::replace(&mut last_leaf[function], number) != number {
                    errors[function] += i128::from(leaf.cost);
                }
            }
        }
        let own = graph.own.keys.iter().zip(graph.own.of_event(0));
        let calls = shape.calls.iter().map(|call| &call.site).zip(graph.calls.of_event(0));
        for (site, &cost) in own.chain(calls) {
            if shape.activations[site.node.index()] == Activation::First {
                errors[function_of[site.node.index()]] -= i128::from(cost);
            }
        }
        // A function may come back through a shared callee, as its marked activation shows.
        let is_recursive = |members: &&Vec<NodeId>| {
            members.len() > 1 || shape.activations[members[0].index()] == Activation::Recursive
        };
        for node in shape.components.iter().filter(is_recursive).flatten() {
            let function = function_of[node.index()];
            let name = lossy(&functions[FunctionName::from_index(function)]).into_owned();
            *self.cum_errors.entry(name).or_default() += std::mem::take(&mut errors[function]);
        }
    }
}
