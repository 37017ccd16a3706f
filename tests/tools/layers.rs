//! The crates keep to the layers that CONTRIBUTING.md shows.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::support::ROOT;

/// The folders of `common/`, from the lowest layer up.
const LAYERS: [&str; 6] = ["core", "code", "formats", "query", "record", "cli"];
/// Crates that parse flags or draw on a terminal.
const OF_THE_COMMAND_LINE: [&str; 4] = ["clap", "clap_complete", "crossterm", "ratatui"];

struct Crate {
    /// Its folder in `common/`.
    layer: String,
    uses: Vec<String>,
    is_published: bool,
}

fn crates_in_common() -> BTreeMap<String, Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--no-deps", "--offline"]).current_dir(ROOT);
    let metadata: Value = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
    let common = format!("{}/common/", metadata["workspace_root"].as_str().unwrap());
    let name = |it: &Value| it["name"].as_str().unwrap().to_owned();
    let in_common = |package: &Value| {
        let path = package["manifest_path"].as_str().unwrap().strip_prefix(&common)?;
        let found = Crate {
            layer: path.split('/').next().unwrap().to_owned(),
            uses: package["dependencies"].as_array().unwrap().iter().map(name).collect(),
            is_published: package["publish"].is_null(),
        };
        Some((name(package), found))
    };
    metadata["packages"].as_array().unwrap().iter().filter_map(in_common).collect()
}

/// Cargo itself refuses a cycle among neighbours.
fn may_use(user: &str, used: &str) -> bool {
    let height = |layer: &str| LAYERS.iter().position(|&it| it == layer).expect("a known layer");
    match (user, used) {
        (_, "spans") => user == "spans",
        ("spans", _) => used == "core",
        _ => height(used) <= height(user),
    }
}

fn forbidden_edges(crates: &BTreeMap<String, Crate>) -> Vec<String> {
    let mut edges = Vec::new();
    for (name, user) in crates {
        let is_forbidden = |used: &&String| match crates.get(*used) {
            Some(used) => !may_use(&user.layer, &used.layer),
            None => user.layer != "cli" && OF_THE_COMMAND_LINE.contains(&used.as_str()),
        };
        edges.extend(user.uses.iter().filter(is_forbidden).map(|used| format!("{name} -> {used}")));
    }
    edges
}

#[test]
fn no_crate_uses_a_layer_above_its_own() {
    assert_eq!(forbidden_edges(&crates_in_common()), [""; 0]);
}

#[test]
fn an_upward_edge_is_refused() {
    let mut crates = crates_in_common();
    crates.get_mut("profpipe-json").unwrap().uses.push("profpipe-query".to_owned());
    crates.get_mut("profpipe-wasm").unwrap().uses.push("clap".to_owned());
    assert_eq!(
        forbidden_edges(&crates),
        ["profpipe-json -> profpipe-query", "profpipe-wasm -> clap"]
    );
}

#[test]
fn only_spans_is_for_users() {
    let published = crates_in_common().into_iter().filter(|(_, it)| it.is_published);
    assert_eq!(
        published.map(|(name, _)| name).collect::<Vec<_>>(),
        ["profpipe-spans", "profpipe-spans-macros"]
    );
}

#[test]
fn the_map_names_every_crate_in_its_layer() {
    let map = std::fs::read_to_string(format!("{ROOT}/CONTRIBUTING.md")).unwrap();
    for (name, found) in crates_in_common() {
        let row = map.lines().find(|row| row.starts_with(&format!("| `common/{}", found.layer)));
        let name = name.strip_prefix("profpipe-").unwrap();
        let is_named = name == found.layer || row.unwrap().contains(&format!("`{name}`"));
        assert!(row.is_some() && is_named, "CONTRIBUTING.md does not list {name}");
    }
}
