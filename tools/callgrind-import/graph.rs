//! What one part of a file holds: functions, the own cost of their lines, and the cost of their calls.

use std::hash::Hash;

use foldhash::HashMap;
use indexmap::IndexSet;
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, typed_id};

use crate::names::{Context, NameId, Names};

type Set<T> = IndexSet<T, foldhash::fast::RandomState>;

typed_id!(
    /// A function, in one context if the file tells contexts apart.
    pub NodeId
);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Node {
    pub object: NameId,
    pub file: NameId,
    pub name: NameId,
}

/// A source line of a function. Inlined code has another file than the function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub node: NodeId,
    pub file: NameId,
    pub line: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Call {
    pub site: Site,
    pub callee: NodeId,
}

/// A cost for each event, for each key.
pub struct Costs<K> {
    pub keys: Set<K>,
    /// Indexed by event, and then by key.
    pub columns: Vec<Vec<i64>>,
}

impl<K> Default for Costs<K> {
    fn default() -> Self {
        Self { keys: Set::default(), columns: Vec::new() }
    }
}

impl<K: Hash + Eq> Costs<K> {
    pub fn add(&mut self, key: K, costs: &[i64]) -> Result<()> {
        let (row, _) = self.keys.insert_full(key);
        self.columns.resize_with(costs.len(), Vec::new);
        for (column, &cost) in self.columns.iter_mut().zip(costs) {
            match column.get_mut(row) {
                Some(sum) => *sum = sum.checked_add(cost).ok_or_else(overflow)?,
                None => column.push(cost),
            }
        }
        Ok(())
    }

    pub fn of_event(&self, event: usize) -> &[i64] {
        self.columns.get(event).map_or(&[], Vec::as_slice)
    }
}

pub fn overflow() -> Error {
    Error::new("the costs overflow 64 bits")
}

/// The program that wrote the file.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Creator {
    Callgrind,
    /// It gives its command and not its own name, and ends with `summary:`.
    Cachegrind,
    /// It writes `summary:` when the script has ended.
    Xdebug,
    Other,
    #[default]
    Unnamed,
}

impl Creator {
    /// Whether a part always ends with its exact totals.
    pub fn writes_totals(self) -> bool {
        matches!(self, Self::Callgrind | Self::Cachegrind)
    }
}

/// What the lines before a part's costs say. A later part keeps what it does not say again.
#[derive(Clone, Default)]
pub struct Description {
    pub creator: Creator,
    pub events: Vec<String>,
    pub command: String,
    pub pid: String,
    pub thread: String,
}

#[derive(Default)]
pub struct Graph {
    pub description: Description,
    pub nodes: Set<Node>,
    pub own: Costs<Site>,
    /// The costs include all that the callee calls in turn.
    pub calls: Costs<Call>,
    /// Whether the part has the line with which its creator ends one.
    pub has_end: bool,
}

impl Graph {
    pub fn node(&mut self, node: Node) -> NodeId {
        NodeId::from_index(self.nodes.insert_full(node).0)
    }

    pub fn context<'a>(&self, node: NodeId, names: &'a Names) -> Context<'a> {
        let name = names.bytes(self.nodes[node.index()].name);
        match self.description.creator {
            Creator::Callgrind => Context::of_valgrind(name),
            Creator::Cachegrind | Creator::Xdebug | Creator::Other | Creator::Unnamed => {
                Context::plain(name)
            }
        }
    }

    /// The calls, in the order of their costs. Some writers give a callee the wrong file or none, so
    /// a callee without costs stands for the one function of its name that has some.
    pub fn resolved_calls(&self) -> Vec<Call> {
        let mut has_costs = vec![false; self.nodes.len()];
        for site in self.own.keys.iter().chain(self.calls.keys.iter().map(|call| &call.site)) {
            has_costs[site.node.index()] = true;
        }
        let mut by_name: HashMap<NameId, Option<NodeId>> = HashMap::default();
        for (index, node) in self.nodes.iter().enumerate().filter(|&(index, _)| has_costs[index]) {
            let only = Some(NodeId::from_index(index));
            by_name.entry(node.name).and_modify(|several| *several = None).or_insert(only);
        }
        let resolve = |&call: &Call| {
            let named = by_name.get(&self.nodes[call.callee.index()].name).copied().flatten();
            Call { callee: named.unwrap_or(call.callee), ..call }
        };
        self.calls.keys.iter().map(resolve).collect()
    }
}
