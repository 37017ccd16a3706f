//! The callers and callees of the functions that match a pattern.

use std::cmp::Reverse;

use foldhash::HashMap;
use profpipe_io::Result;
use profpipe_stream::Pattern;
use profpipe_stream::{IdMap, Overflow, Profile, Sample};
use profpipe_totals::{Frames, GrandTotal, Granularity, NodeId, Totals};
use serde::Serialize;

use crate::no_function_matches;

/// The calls from one function to another.
#[derive(Default)]
struct Edge {
    value: i128,
    /// The last sample that was counted, so that recursion counts once.
    serial: u64,
}

/// A caller or a callee.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Neighbour<'a> {
    /// Its name.
    pub name: &'a str,
    /// The sum of the samples that have this call on their stacks.
    pub value: i128,
}

/// A function with its callers and callees.
#[derive(Debug, Serialize)]
pub struct Function<'a> {
    /// Its name.
    pub name: &'a str,
    /// The samples whose leaf it is.
    pub flat: i128,
    /// The samples that hold it anywhere.
    pub cum: i128,
    /// Its callers, the costliest first.
    pub callers: Vec<Neighbour<'a>>,
    /// Its callees, the costliest first.
    pub callees: Vec<Neighbour<'a>>,
}

/// The part of the call graph that touches the matching functions.
pub struct CallGraph {
    pattern: Pattern,
    totals: Totals,
    matching: IdMap<NodeId, bool>,
    /// By caller and callee.
    edges: HashMap<(NodeId, NodeId), Edge>,
    stack: Vec<NodeId>,
    serial: u64,
}

impl CallGraph {
    /// An empty graph of `column`, around the functions that match `pattern`.
    pub fn new(pattern: Pattern, column: usize) -> Self {
        Self {
            pattern,
            totals: Totals::new(Frames::new(Granularity::Function), column),
            matching: IdMap::default(),
            edges: HashMap::default(),
            stack: Vec::new(),
            serial: 0,
        }
    }

    /// The sum of all samples.
    pub fn total(&self) -> GrandTotal {
        self.totals.total
    }

    /// Counts a sample. A function that calls itself is not its own neighbour.
    ///
    /// # Errors
    /// When the total overflows.
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<(), Overflow> {
        let value = self.totals.add(profile, sample)?.net();
        self.totals.frames.root_first(profile, &sample.stack, &mut self.stack);
        self.serial += 1;
        let mut matches = |node: NodeId| {
            self.matching.memo(node, || self.totals.frames.matches(node, &self.pattern))
        };
        for &[caller, callee] in self.stack.array_windows() {
            if caller != callee && (matches(caller) || matches(callee)) {
                let edge = self.edges.entry((caller, callee)).or_default();
                if edge.serial != self.serial {
                    edge.serial = self.serial;
                    edge.value += value;
                }
            }
        }
        Ok(())
    }

    /// The matching functions, the one with the largest flat value first.
    ///
    /// # Errors
    /// When no function with samples matches.
    pub fn functions(&self) -> Result<Vec<Function<'_>>> {
        let frames = &self.totals.frames;
        let mut functions: HashMap<NodeId, Function<'_>> = HashMap::default();
        for row in self.totals.rows().filter(|row| frames.matches(row.node, &self.pattern)) {
            let (name, flat, cum) = (frames.name(row.node), row.flat.net(), row.cum.net());
            let (callers, callees) = (Vec::new(), Vec::new());
            functions.insert(row.node, Function { name, flat, cum, callers, callees });
        }
        if functions.is_empty() {
            let names = frames.nodes().map(|node| frames.name(node));
            return Err(no_function_matches(&self.pattern, names));
        }
        let mut edges: Vec<_> = self.edges.iter().filter(|(_, edge)| edge.value != 0).collect();
        edges.sort_by_key(|&(&(caller, callee), edge)| {
            (Reverse(edge.value.abs()), frames.name_bytes(caller), frames.name_bytes(callee))
        });
        for (&(caller, callee), &Edge { value, .. }) in edges {
            if let Some(function) = functions.get_mut(&callee) {
                function.callers.push(Neighbour { name: frames.name(caller), value });
            }
            if let Some(function) = functions.get_mut(&caller) {
                function.callees.push(Neighbour { name: frames.name(callee), value });
            }
        }
        let mut functions: Vec<Function<'_>> = functions.into_values().collect();
        functions.sort_by_key(|function| {
            (Reverse(function.flat.abs()), Reverse(function.cum.abs()), function.name)
        });
        Ok(functions)
    }
}

#[cfg(test)]
mod tests {
    use super::{CallGraph, Neighbour};
    use crate::testing::profile_of;

    #[test]
    fn a_call_counts_once_in_a_recursive_stack() {
        let (profile, samples) = profile_of(&[("main;f;g;f;g", 3), ("main;f;f", 2), ("h;f", 1)]);
        let mut graph = CallGraph::new("^f$".parse().unwrap(), 0);
        samples.iter().for_each(|sample| graph.add(&profile, sample).unwrap());
        let f = graph.functions().unwrap().remove(0);
        let neighbour = |(name, value)| Neighbour { name, value };
        assert_eq!((f.flat, f.cum), (3, 6));
        assert_eq!(f.callers, [("main", 5), ("g", 3), ("h", 1)].map(neighbour));
        assert_eq!(f.callees, [("g", 3)].map(neighbour));
    }
}
