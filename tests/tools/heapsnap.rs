//! `heapsnap-stats` and `heapsnap-import`, on graphs whose answers are known.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::heap_graph::Graph;
use crate::support::{Rows, Scratch, property_config, rows, says};

/// A snapshot with its fields in an order of their own. Node 0 is the root, and `nodes` follow: a
/// class, an id and a size. An edge is a source, a target and a name, which is `weak` for a weak one.
fn snapshot(nodes: &[(&str, u64, u64)], edges: &[(usize, usize, &str)]) -> Value {
    let (mut strings, mut node_rows, mut edge_rows) = (Vec::new(), Vec::new(), Vec::new());
    let mut edges = edges.to_vec();
    edges.sort_by_key(|edge| edge.0);
    for (index, &(name, id, size)) in [("", 1, 0)].iter().chain(nodes).enumerate() {
        let count = edges.partition_point(|edge| edge.0 <= index)
            - edges.partition_point(|edge| edge.0 < index);
        node_rows.extend([u64::from(index == 0), size, count as u64, id, strings.len() as u64]);
        strings.push(name);
    }
    for (_, to, name) in edges {
        edge_rows.extend([usize::from(name == "weak"), to * 5, strings.len()]);
        strings.push(name);
    }
    // The keys come out sorted, so the arrays are before their description.
    json!({"nodes": node_rows, "edges": edge_rows, "strings": strings, "snapshot": {"meta": {
        "node_fields": ["type", "self_size", "edge_count", "id", "name"], "node_types": [["object", "synthetic"], "number"],
        "edge_fields": ["type", "to_node", "name_or_index"], "edge_types": [["property", "weak"], "node"]}}})
}

fn by_class(report: &Value) -> Rows {
    let row = |row: &Value| {
        (
            row["name"].as_str().unwrap().to_owned(),
            (row["self_size"].as_i64().unwrap(), row["retained_size"].as_i64().unwrap()),
        )
    };
    report["top_classes_by_retained_size"].as_array().unwrap().iter().map(row).collect()
}

proptest! {
    #![proptest_config(property_config(96))]

    /// By definition, a node retains what the root no longer reaches without it.
    #[test]
    fn retained_sizes_are_what_removal_frees(
        nodes in vec((0..6_usize, 1..1_u64 << 40, any::<usize>()), 1..40),
        extra in vec((any::<usize>(), any::<usize>(), 0..5), 0..40),
    ) {
        let (names, count) = (["A", "B", "C", "D", "E", "F"], nodes.len() + 1);
        let mut edges: Vec<_> = extra.iter().map(|&(from, to, kind)| (from % count, to % count, if kind == 0 { "weak" } else { "p" })).collect();
        edges.extend(nodes.iter().enumerate().map(|(index, node)| (index - node.2 % (index + 1).min(3), index + 1, "p")));
        let reached_without = |gone: usize| {
            let (mut seen, mut waiting) = (vec![false; count], vec![0]);
            while let Some(node) = waiting.pop() {
                if node != gone && !std::mem::replace(&mut seen[node], true) {
                    waiting.extend(edges.iter().filter(|edge| edge.0 == node && edge.2 != "weak").map(|edge| edge.1));
                }
            }
            seen
        };
        let mut expected = Rows::new();
        for (class, name) in names.iter().enumerate() {
            let members: Vec<usize> = (1..count).filter(|&node| nodes[node - 1].0 == class).collect();
            let reached: Vec<Vec<bool>> = members.iter().map(|&member| reached_without(member)).collect();
            let size = |node: usize| nodes[node - 1].1 as i64;
            let retained = (1..count).filter(|&node| reached.iter().any(|seen| !seen[node])).map(size).sum();
            expected.extend((retained > 0).then(|| (name.to_string(), (members.iter().copied().map(size).sum(), retained))));
        }
        let listed: Vec<_> = nodes.iter().zip(2..).map(|(node, id)| (names[node.0], id, node.1)).collect();
        let s = Scratch::with(&[("h", &snapshot(&listed, &edges).to_string())]);
        prop_assert_eq!(&by_class(&s.json("heapsnap-stats --json h")), &expected);
        prop_assert_eq!(&s.top("gzip -c h | heapsnap-import | pprof-top"), &expected);
    }

    /// The trees are deep and have few names, so that many steps look alike.
    #[test]
    fn folded_paths_are_paths_of_the_graph(links in vec((0..2_usize, 0..3_usize, 0..8_usize), 1..120)) {
        let nodes: Vec<_> = links.iter().zip(2..).map(|(link, id)| (["A", "B"][link.0 * (link.2 % 2)], id, 8)).collect();
        let edge = |(index, link): (usize, &(usize, usize, usize))| (index.saturating_sub(link.2 / 6), index + 1, ["x", "y", "z"][link.1]);
        let heap = snapshot(&nodes, &links.iter().enumerate().map(edge).collect::<Vec<_>>());
        let s = Scratch::with(&[("h", &heap.to_string())]);
        let report = s.json(&format!("heapsnap-stats --json -n 0 --retainers {} h", nodes[0].0));
        let (graph, mut count) = (Graph::new(&heap), 0);
        for path in report["retainers"]["paths"].as_array().unwrap() {
            prop_assert!(graph.has_path(path), "{}", path);
            count += path["count"].as_u64().unwrap() as usize;
        }
        prop_assert_eq!(count, nodes.iter().filter(|node| node.0 == nodes[0].0).count());
    }
}

#[test]
fn a_long_chain_makes_short_stacks_and_few_paths() {
    let count = 200_000;
    let nodes: Vec<_> =
        (0..count).map(|link| (["Link", "Box"][link % 2], link as u64 + 2, 8)).collect();
    let edges: Vec<_> = (0..count).map(|link| (link, link + 1, "next")).collect();
    let s = Scratch::with(&[("h", &snapshot(&nodes, &edges).to_string())]);
    assert_eq!(
        s.ok("heapsnap-import h | folded-export"),
        "Link 8\nLink;Box 800000\nLink;Box;Link 799992\n"
    );
    let paths = &s.json("heapsnap-stats --json --retainers Box h")["retainers"]["paths"];
    let (first, to_box) =
        (json!({"edge": "", "class": "Link"}), json!({"edge": ".next", "class": "Box"}));
    let repeated = json!({"edge": ".next", "class": "Link", "repeats": [2]});
    assert_eq!(
        *paths,
        json!([
            {"count": 99_999, "self_size": 799_992, "min_distance": 4, "max_distance": 200_000, "example_id": 5, "steps": [first, to_box, repeated, to_box]},
            {"count": 1, "self_size": 8, "min_distance": 2, "max_distance": 2, "example_id": 3, "steps": [first, to_box]},
        ])
    );
    s.fails(
        "heapsnap-stats --retainers box h",
        &["no object has the class 'box'", "there are: Box"],
    );
}

#[test]
fn what_the_root_does_not_reach_hangs_from_it() {
    let nodes = [("Lost", 2, 1), ("Child", 3, 2), ("Ring", 4, 4), ("Other", 5, 8)];
    let s = Scratch::with(&[(
        "h",
        &snapshot(&nodes, &[(0, 1, "weak"), (1, 2, "p"), (3, 4, "p"), (4, 3, "p")]).to_string(),
    )]);
    let report = s.json("heapsnap-stats --json h");
    assert_eq!(
        by_class(&report),
        rows(&[("Lost", 1, 3), ("Child", 2, 2), ("Ring", 4, 4), ("Other", 8, 8)])
    );
    assert_eq!(report["unreachable"], json!({"nodes": 4, "self_size": 15}));
}

#[test]
fn ids_tell_replaced_objects_and_other_processes() {
    let heap = |nodes: &[(&str, u64, u64)]| snapshot(nodes, &[]).to_string();
    let s = Scratch::with(&[
        ("before", &heap(&[("Kept", 3, 8), ("Churn", 5, 16)])),
        ("after", &heap(&[("Kept", 3, 8), ("Churn", 7, 16), ("Leak", 9, 32)])),
        ("other", &heap(&[("Churn", 3, 16), ("Kept", 5, 24)])),
    ]);
    let diff = &s.json("heapsnap-stats --json --base before after")["diff_from_before"];
    assert_eq!(
        diff["top_added"],
        json!([{"name": "Leak", "count": 1, "self_size": 32}, {"name": "Churn", "count": 1, "self_size": 16}])
    );
    assert_eq!(diff["top_removed"], json!([{"name": "Churn", "count": 1, "self_size": 16}]));
    says(&s.succeeds("heapsnap-stats --base after before").stderr, &["--base takes the earlier"]);
    let ran = s.succeeds("heapsnap-stats --base before other");
    says(&ran.stderr, &["different processes"]);
    assert!(ran.stdout.contains("+16B  Kept") && !ran.stdout.contains("added"), "{}", ran.stdout);
}

#[test]
fn a_bad_number_is_named_with_its_place() {
    let good = snapshot(&[("A", 3, 8)], &[(0, 1, "a")]);
    for (pointer, value, words) in [
        ("/nodes/5", json!(2), "nodes[5], in node 1: 2 is none of the node types"),
        ("/nodes/9", json!(3), "nodes[9], in node 1: the name 3 is past"),
        ("/nodes/7", json!(1), "add up to 2, and `edges` has 1"),
        ("/nodes/6", json!(-8), "a number from 0 at nodes[6]"),
        ("/nodes", json!([0, 0, 0]), "`nodes` has 3 numbers"),
        ("/edges/0", json!(2), "edges[0], in edge 0: 2 is none of the edge types"),
        ("/edges/1", json!(6), "edges[1], in edge 0: 6 is a to_node at which no node begins"),
        ("/edges/1", json!(10), "edges[1], in edge 0: the to_node 10 is past"),
        ("/edges/2", json!(1_u64 << 32), "edges[2], in edge 0: the name"),
        (
            "/snapshot/meta/node_fields/3",
            json!("ident"),
            "`snapshot.meta.node_fields` has no field 'id'",
        ),
    ] {
        let mut bad = good.clone();
        *bad.pointer_mut(pointer).unwrap() = value;
        Scratch::with(&[("h", &bad.to_string())]).fails("heapsnap-stats h", &["h: ", words]);
    }
    let s = Scratch::with(&[
        ("h", &good.to_string()),
        ("more", &good.to_string().replace("{\"meta\"", "{\"node_count\":4000000000,\"meta\"")),
    ]);
    s.fails("heapsnap-import more | pprof-top", &["`snapshot.node_count` says 4000000000"]);
    s.fails("heapsnap-import --allocation-stacks h | pprof-top", &["--track-heap-objects"]);
}

#[test]
fn a_step_that_comes_again_later_is_no_loop() {
    let nodes = [("App", 3, 8), ("Scope", 5, 8), ("Bus", 7, 8), ("Scope", 9, 8), ("Leak", 11, 8)];
    let edges = [(0, 1, "app"), (1, 2, "scope"), (2, 3, "bus"), (3, 4, "scope"), (4, 5, "big")];
    let s = Scratch::with(&[("h", &snapshot(&nodes, &edges).to_string())]);
    let path = "  App\n  .scope -> Scope\n  .bus -> Bus\n  .scope -> Scope\n  .big -> Leak\n";
    says(&s.ok("heapsnap-stats --retainers Leak h"), &[path]);
    says(&s.ok("heapsnap-stats --retainers @11 h"), &[path]);
    s.fails("heapsnap-stats --retainers @12 h", &["no object has the id @12"]);
}

#[test]
fn the_likely_leak_is_the_path_of_the_new_objects() {
    let mut nodes =
        vec![("App", 3, 8), ("Old", 5, 8), ("New", 7, 8), ("Item", 9, 100), ("Item", 11, 100)];
    let mut edges = vec![(0, 1, "app"), (1, 2, "old"), (1, 3, "new"), (2, 4, "0"), (2, 5, "1")];
    let before = snapshot(&nodes, &edges).to_string();
    nodes.push(("Item", 13, 100));
    edges.push((3, 6, "0"));
    let s = Scratch::with(&[("before", &before), ("after", &snapshot(&nodes, &edges).to_string())]);
    let path = "  App\n  .new -> New\n  [] -> Item\n";
    says(&s.ok("heapsnap-stats --base before after"), &["Likely leak in Item: 1 new object", path]);
    says(
        &s.ok("heapsnap-stats --base before --retainers Item --new after"),
        &["1 object of 100B, on 1 path", path],
    );
    says(
        &s.ok("heapsnap-stats --base before --retainers Item after"),
        &["3 objects of 300B, on 2 paths"],
    );
}

#[test]
fn several_snapshots_need_a_flag_and_urls_lose_their_queries() {
    let of_size = |size: u64| snapshot(&[("Window / https://host/?t=1", 3, size)], &[(0, 1, "w")]);
    let s = Scratch::with(&[("a", &of_size(10).to_string()), ("b", &of_size(30).to_string())]);
    s.fails("heapsnap-import a b > p", &["--last", "--sum"]);
    for (flag, bytes) in [("--last", 30), ("--sum", 40)] {
        let found = s.top(&format!("heapsnap-import {flag} a b | pprof-top"));
        assert_eq!(found, rows(&[("Window / https://host/", bytes, bytes)]));
    }
}
