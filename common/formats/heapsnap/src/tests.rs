//! Retained sizes of small graphs, worked out by hand.

use std::io::Cursor;

use profpipe_io::{Arrival, Input};
use profpipe_json::Json;
use profpipe_stream::Id;

use crate::{Retention, Snapshot};

/// The types of edge, as they are listed in the snapshot below.
const STRONG: usize = 0;
const WEAK: usize = 1;
const SHORTCUT: usize = 2;

/// Edges are `(from, type, to)`. Node `n` has the size `10^n`, so each digit of a sum is one node.
fn snapshot(count: usize, edges: &[(usize, usize, usize)]) -> Snapshot {
    const NODE_FIELDS: usize = 5;
    let mut node_rows = Vec::new();
    let mut edge_rows = Vec::new();
    for node in 0..count {
        let own_edges = edges.iter().filter(|&&(from, ..)| from == node);
        node_rows.extend([0, 0, node, 10_usize.pow(node as u32), own_edges.clone().count()]);
        edge_rows.extend(own_edges.flat_map(|&(_, kind, to)| [kind, 0, to * NODE_FIELDS]));
    }
    let text = format!(
        r#"{{"snapshot": {{"meta": {{
            "node_fields": ["type", "name", "id", "self_size", "edge_count"],
            "node_types": [["object"]],
            "edge_fields": ["type", "name_or_index", "to_node"],
            "edge_types": [["property", "weak", "shortcut"]]
        }}}}, "nodes": {node_rows:?}, "edges": {edge_rows:?}, "strings": [""]}}"#
    );
    let bytes = Box::new(Cursor::new(text));
    let input = Input { name: "test".to_owned(), arrival: Arrival::Stored, bytes };
    Snapshot::read(&mut Json::new(input.verbatim_text().unwrap())).unwrap()
}

#[test]
fn a_node_retains_what_only_it_keeps_alive() {
    for (what, edges, retained, unreachable) in [
        ("a chain", &[(0, STRONG, 1), (1, STRONG, 2), (2, STRONG, 3)][..], [1110, 1100, 1000], 0),
        (
            "a diamond",
            &[(0, STRONG, 1), (0, STRONG, 2), (1, STRONG, 3), (2, STRONG, 3)],
            [10, 100, 1000],
            0,
        ),
        (
            "a cycle",
            &[(0, STRONG, 1), (1, STRONG, 2), (2, STRONG, 3), (3, STRONG, 1)],
            [1110, 1100, 1000],
            0,
        ),
        (
            "a second way in",
            &[(0, STRONG, 1), (1, STRONG, 2), (0, STRONG, 3), (3, STRONG, 2)],
            [10, 100, 1000],
            0,
        ),
        (
            "a weak edge",
            &[(0, STRONG, 1), (0, STRONG, 2), (1, WEAK, 3), (2, STRONG, 3)],
            [10, 1100, 1000],
            0,
        ),
        (
            "an inner shortcut",
            &[(0, STRONG, 1), (0, STRONG, 2), (1, SHORTCUT, 3), (2, STRONG, 3)],
            [10, 1100, 1000],
            0,
        ),
        (
            "the engine's edge to the program's object",
            &[(0, SHORTCUT, 1), (0, STRONG, 2), (1, STRONG, 3), (2, STRONG, 3)],
            [1010, 100, 1000],
            0,
        ),
        ("an unreachable chain", &[(0, STRONG, 1), (2, STRONG, 3)], [10, 1100, 1000], 1100),
        (
            "an unreachable cycle",
            &[(0, STRONG, 1), (2, STRONG, 3), (3, STRONG, 2)],
            [10, 100, 1000],
            1100,
        ),
    ] {
        let snapshot = snapshot(4, edges);
        let dominators = Retention::new(&snapshot).dominators(&snapshot);
        let mut sizes = [0; 4];
        for (node, subtree) in dominators.preorder() {
            sizes[node.index()] = dominators.size(subtree);
        }
        let [root, others @ ..] = sizes;
        assert_eq!(
            (root, others, dominators.unreachable.1),
            (1111, retained, unreachable),
            "{what}"
        );
    }
}
