//! Real heap snapshots, against figures that agree with DevTools.

use serde_json::{Value, json};

use crate::support::heap_graph::Graph;
use crate::support::{Scratch, data, files_in, says};

fn named<'a>(rows: &'a Value, name: &Value) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["name"] == *name).unwrap_or(&Value::Null)
}

fn expected(name: &str) -> (String, Value) {
    let stem = format!("{}/heapsnapshot/{name}", data().display());
    (
        format!("{stem}.heapsnapshot.gz"),
        serde_json::from_slice(&std::fs::read(format!("{stem}.expected.json")).unwrap()).unwrap(),
    )
}

#[test]
fn every_expected_file_is_matched() {
    let (s, files) = (Scratch::new(), files_in(data().join("heapsnapshot")));
    let names: Vec<&str> = files
        .iter()
        .filter_map(|file| file.rsplit('/').next()?.strip_suffix(".expected.json"))
        .collect();
    assert!(names.len() >= 9);
    for name in names {
        let (file, expected) = expected(name);
        let (ours, all) = (
            s.json(&format!("heapsnap-stats --json {file}")),
            s.json(&format!("heapsnap-stats --json -n 0 {file}")),
        );
        // The page's source keeps 25 `<div>`s. The other snapshots are Node's.
        match ours.get("detached") {
            Some(rows) => assert_eq!(named(rows, &json!("<div>"))["count"], 25, "{name}"),
            None => assert!(name.starts_with("node"), "{name}"),
        }
        for (key, value) in ours.as_object().unwrap().iter().filter(|(key, _)| *key != "detached") {
            assert_eq!(*value, expected[key], "{name}: {key}");
        }
        let profile = s.top(&format!("heapsnap-import {file} | pprof-top"));
        for known in ["known_classes", "top_classes_by_retained_size"]
            .iter()
            .flat_map(|key| expected[key].as_array().unwrap())
        {
            let row = named(&all["top_classes_by_count"], &known["name"]);
            let figures = |row: &Value| {
                ["count", "self_size", "retained_size"].map(|key| row[key].as_i64().unwrap_or(0))
            };
            assert_eq!(figures(row), figures(known), "{name}: {known}");
            let [_, flat, cum] = figures(known);
            assert_eq!(
                profile.get(known["name"].as_str().unwrap()).unwrap_or(&(0, 0)),
                &(flat, cum),
                "{name}: {known}"
            );
        }
    }
}

#[test]
fn the_leak_is_found_by_id() {
    let (s, (before, _), (after, expected)) =
        (Scratch::new(), expected("node26-leak-before"), expected("node26-leak-after"));
    let expected = &expected["diff_from_before"];
    let ours =
        &s.json(&format!("heapsnap-stats --json --base {before} {after}"))["diff_from_before"];
    for key in ["self_size_delta", "node_count_delta", "top_added", "top_removed"] {
        assert_eq!(ours[key], expected[key], "{key}");
    }
    let report =
        s.json(&format!("heapsnap-stats --json -n 0 --retainers Leaked --base {before} {after}"));
    for known in expected["known"].as_array().unwrap() {
        let row = named(&report["diff_from_before"]["classes"], &known["name"]);
        for key in ["added", "added_size", "removed", "removed_size"] {
            assert_eq!(row[key].as_i64().unwrap_or(0), known[key], "{known}");
        }
    }
    assert_eq!(report["retainers"]["paths"][0]["count"], 2510);
    says(&report["retainers"]["paths"][0].to_string(), &[".app", ".leaked"]);
    let (stranger, _) = self::expected("node26-shapes-named");
    says(
        &s.succeeds(&format!("heapsnap-stats --base {stranger} {after}")).stderr,
        &["different processes"],
    );
}

#[test]
fn allocation_stacks_give_live_and_dead_objects() {
    let (s, (file, expected)) = (Scratch::new(), expected("node22-traces"));
    let traces = &expected["traces"];
    s.ok(&format!("heapsnap-import --allocation-stacks {file} -o p"));
    for (column, key) in [
        ("alloc_objects", "allocated_count"),
        ("alloc_space", "allocated_size"),
        ("inuse_objects", "live_nodes_with_trace"),
        ("inuse_space", "live_size_with_trace"),
    ] {
        assert_eq!(
            s.json(&format!("pprof-top --json --sample-type {column} p"))["total"],
            traces[key],
            "{key}"
        );
    }
    for known in traces["known"].as_array().unwrap() {
        let stacks =
            s.ok(&format!("pprof-filter --tag-focus type={} p | folded-export", known["class"]));
        let name = |depth: usize| known["stack_leaf_first"][depth].as_str().unwrap();
        says(&stacks, &[&format!(";{};{} {}\n", name(1), name(0), known["live_size"])]);
    }
}

#[test]
fn a_module_names_numbered_types_only() {
    let (s, module) =
        (Scratch::new(), format!("{}/heapsnapshot/programs/shapes-named.wasm", data().display()));
    let ours = s.json(&format!(
        "heapsnap-stats --json --wasm {module} {}",
        expected("node22-shapes-stripped").0
    ));
    let named_by_v8 = expected("node26-shapes-named").1;
    for row in named_by_v8["wasm"]["types"].as_array().unwrap() {
        assert_eq!(named(&ours["wasm"]["types"], &row["name"])["self_size"], row["self_size"]);
    }
    let ran = s.succeeds(&format!(
        "heapsnap-stats --wasm {module} {}",
        expected("node26-shapes-stripped").0
    ));
    says(&ran.stdout, &["$canon20 (wasm)"]);
    says(&ran.stderr, &["name section"]);
}

#[test]
fn a_moonbit_programs_live_objects_are_found() {
    let s = Scratch::new();
    s.ok("v8-record --heap-snapshot heap -o p $FIXTURES/moonbit/alloc.wasm-gc.release.wasm");
    let report: Value = serde_json::from_str(&s.ok("heapsnap-stats --json heap")).unwrap();
    let with = |part: &str| {
        report["wasm"]["types"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"].as_str().unwrap().contains(part))
    };
    assert_eq!(with("Link").unwrap()["count"], 1000, "{}", report["wasm"]);
    let blocks = with("bytes").unwrap();
    assert!(
        blocks["count"] == 10 && (40_960..41_300).contains(&blocks["self_size"].as_i64().unwrap()),
        "{blocks}"
    );
    assert!(with("Point").is_none());
}

/// Checks the paths to the objects of the most common classes in `file`, and returns their number.
fn check_paths(s: &Scratch, file: &str) -> usize {
    let graph = Graph::new(&s.json(&format!("gzip -dcf {file}")));
    let mut checked = 0;
    for class in
        s.json(&format!("heapsnap-stats --json {file}"))["top_classes_by_count"].as_array().unwrap()
    {
        s.write("class", class["name"].as_str().unwrap());
        let report =
            s.json(&format!("heapsnap-stats --json -n 300 --retainers \"$(cat class)\" {file}"));
        let paths = report["retainers"]["paths"].as_array().unwrap();
        for path in paths.iter().filter(|path| path["max_distance"] != 0) {
            assert!(graph.has_path(path), "{file}: {path}");
            checked += 1;
        }
    }
    checked
}

#[test]
fn every_printed_path_is_a_path_of_the_graph() {
    let (s, files) = (Scratch::new(), files_in(data().join("heapsnapshot")));
    let snapshots = files.iter().filter(|file| file.ends_with(".heapsnapshot.gz"));
    let checked: usize = snapshots.map(|file| check_paths(&s, file)).sum();
    println!("{checked} paths");
    assert!(checked > 10_000, "{checked}");
}

#[test]
fn a_forgotten_listener_in_an_express_server_is_the_likely_leak() {
    let s = Scratch::new();
    s.ok("node $FIXTURES/programs/express.js");
    let pair = "--base before.heapsnapshot after.heapsnapshot";
    let leak = s.json(&format!("heapsnap-stats --json {pair}"))["likely_leaks"][0].take();
    says(&leak["path"].to_string(), &["settings", "._events", ".change", "refresh"]);
    assert!(leak["path"]["count"].as_i64() >= Some(490), "{leak}");
    says(&s.ok(&format!("heapsnap-stats {pair}")), &["[] -> Function refresh", "steps as above"]);
    let listeners = s.json(&format!("heapsnap-stats --json --retainers refresh --new {pair}"));
    assert_eq!(listeners["retainers"]["count"], 500);
    assert!(check_paths(&s, "after.heapsnapshot") > 1000);
}

#[test]
fn detached_nodes_are_those_that_chromium_lists() {
    let s = Scratch::new();
    let theirs = s.json("node $TESTS/peers/detached.cjs page");
    assert_eq!(theirs, json!({"<ul>": 40, "<li>": 200}));
    let ours = s.json("heapsnap-stats --json page")["detached"].take();
    for name in ["<ul>", "<li>"] {
        assert_eq!(named(&ours, &name.into())["count"], theirs[name], "{ours}");
    }
    says(&s.ok("heapsnap-stats page"), &["Detached DOM nodes"]);
    says(&s.ok("heapsnap-stats --retainers 'Detached <ul>' page"), &["40 objects", ".closedMenus"]);
}
