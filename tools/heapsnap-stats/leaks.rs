//! The likely leaks: for the classes that grew most, the path that holds most of the new objects.

use profpipe_heapsnap::{Classes, Node, Snapshot};
use serde::Serialize;

use crate::changes::{Census, Changes};
use crate::retainers::{Path, Search};

const MAX_CLASSES: usize = 3;
/// These grow in any program that warms up.
const ENGINE_CLASSES: [&str; 4] = ["(compiled code)", "(system)", "(object shape)", "(synthetic)"];

#[derive(Serialize)]
pub struct LikelyLeak {
    pub class: String,
    /// The class's new objects, on all paths.
    pub count: u64,
    pub self_size: u64,
    pub path: Path,
}

/// The classes to look at, with the one that grew most first.
pub fn suspects(changes: &Changes) -> Vec<&str> {
    let grown = changes.grown.iter().map(String::as_str);
    grown.filter(|name| !ENGINE_CLASSES.contains(name)).take(MAX_CLASSES).collect()
}

/// The likely leak in the class `name`, unless the root reaches none of its new objects.
pub fn find(
    snapshot: &Snapshot,
    classes: &Classes,
    search: &Search<'_>,
    before: &Census,
    name: &str,
) -> Option<LikelyLeak> {
    let (class, _) = classes.all().find(|&(_, other)| other == name)?;
    let is_new = |&node: &Node| {
        classes.of(node) == class && snapshot.size(node) > 0 && !before.has(snapshot.id(node))
    };
    let objects: Vec<Node> = snapshot.nodes().filter(is_new).collect();
    // One of the two may be the group that the root does not reach.
    let found = search.retainers(name, &objects, 2);
    let path = found.paths.into_iter().find(|path| !path.steps.is_empty())?;
    Some(LikelyLeak { class: found.class, count: found.count, self_size: found.self_size, path })
}
