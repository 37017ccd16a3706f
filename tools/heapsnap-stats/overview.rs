//! The totals, and the tables of classes and WebAssembly types.

use std::cmp::Reverse;
use std::io::IsTerminal;

use profpipe_heapsnap::{ClassTotals, Classes, Detached, Dominators, Snapshot};
use profpipe_io::note;
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Row<'a> {
    pub name: &'a str,
    pub count: u64,
    pub self_size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained_size: Option<u64>,
}

#[derive(Serialize)]
pub struct Wasm<'a> {
    pub objects: u64,
    pub self_size: u64,
    /// All of them, largest first.
    pub types: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Unreachable {
    nodes: u64,
    self_size: u64,
}

#[derive(Serialize)]
pub struct Overview<'a> {
    pub node_count: usize,
    pub edge_count: usize,
    string_count: usize,
    pub total_self_size: u64,
    pub extra_native_bytes: Option<u64>,
    unreachable: Unreachable,
    pub detached_nodes_in_file: u64,
    /// The detached DOM nodes by class, those that retain most first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub detached: Vec<Row<'a>>,
    by_node_type: Vec<Row<'a>>,
    pub wasm: Wasm<'a>,
    pub top_classes_by_self_size: Vec<Row<'a>>,
    pub top_classes_by_count: Vec<Row<'a>>,
    pub top_classes_by_retained_size: Vec<Row<'a>>,
}

/// The `limit` rows with the largest `key`. Names break ties.
pub fn top<'a>(rows: &[Row<'a>], limit: usize, key: fn(&Row<'a>) -> u64) -> Vec<Row<'a>> {
    let mut rows: Vec<Row<'a>> = rows.iter().filter(|row| row.count > 0).copied().collect();
    rows.sort_unstable_by_key(|row| (Reverse(key(row)), row.name));
    rows.truncate(limit);
    rows
}

impl<'a> Overview<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        classes: &'a Classes,
        dominators: &Dominators,
        detached: Option<&Detached>,
        limit: usize,
    ) -> Self {
        let rows = |all_totals: Vec<ClassTotals>| -> Vec<Row<'a>> {
            let row = |((_, name), ClassTotals { count, self_size, retained_size })| Row {
                name,
                count,
                self_size,
                retained_size: Some(retained_size),
            };
            classes.all().zip(all_totals).map(row).collect()
        };
        let all = rows(classes.totals(dominators, |node| Some(classes.of(node))));
        let wasm = classes
            .has_wasm()
            .then(|| classes.totals(dominators, |node| classes.wasm_type(snapshot, node)));
        let types = top(&rows(wasm.unwrap_or_default()), usize::MAX, |row| row.self_size);
        let detached = detached.map(|detached| {
            classes.totals(dominators, |node| detached.contains(node).then(|| classes.of(node)))
        });
        let detached = rows(detached.unwrap_or_default());
        let mut by_type: Vec<Row<'a>> = snapshot
            .type_names()
            .map(|name| Row { name, count: 0, self_size: 0, retained_size: None })
            .collect();
        for node in snapshot.nodes() {
            let row = &mut by_type[snapshot.type_index(node)];
            row.count += 1;
            row.self_size += snapshot.size(node);
        }
        Self {
            node_count: snapshot.nodes().len(),
            edge_count: snapshot.edge_count(),
            string_count: snapshot.string_count(),
            total_self_size: snapshot.total_size,
            extra_native_bytes: snapshot.extra_native_bytes,
            unreachable: Unreachable {
                nodes: dominators.unreachable.0,
                self_size: dominators.unreachable.1,
            },
            detached_nodes_in_file: snapshot.detached_count(),
            detached: top(&detached, limit, |row| row.retained_size.unwrap_or(0)),
            by_node_type: top(&by_type, usize::MAX, |row| row.self_size),
            wasm: Wasm {
                objects: types.iter().map(|row| row.count).sum(),
                self_size: types.iter().map(|row| row.self_size).sum(),
                types,
            },
            top_classes_by_self_size: top(&all, limit, |row| row.self_size),
            top_classes_by_count: top(&all, limit, |row| row.count),
            top_classes_by_retained_size: top(&all, limit, |row| row.retained_size.unwrap_or(0)),
        }
    }

    /// Says how to get better names for WebAssembly types.
    pub fn hint(&self) {
        // Node has a little WebAssembly of its own, in the heap of any program.
        const LEAST_PERCENT: u64 = 1;
        if self.wasm.self_size < self.total_self_size / 100 * LEAST_PERCENT {
            return;
        }
        let any = |prefix: &str| {
            let is_numbered = |row: &Row<'_>| {
                row.name
                    .split_once(prefix)
                    .is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()))
            };
            self.wasm.types.iter().any(is_numbered)
        };
        if any("$canon") {
            note(
                "$canonN numbers belong to the process, so no module can name them; record a build that keeps its name section",
            );
        } else if any("$type") {
            note(
                "to name the $typeN types, give --wasm a build of the module that keeps its name section",
            );
        } else if self.wasm.types.iter().any(|row| row.name.contains("$_M0"))
            && std::io::stdout().is_terminal()
        {
            note("some names look mangled; put `demangle --text` after this in the pipeline");
        }
    }
}
