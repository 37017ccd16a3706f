//! The likely leaks: for the classes that grew most, the path that holds most of the new objects.

use foldhash::HashMap;
use profpipe_heapsnap::{Classes, Node, Retention, Snapshot};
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

/// As [`find`] for each class of `names`, where ids do not tell which objects are new: the path that
/// holds the most more than the same path does `before`.
pub fn find_by_paths(
    (snapshot, classes, search): (&Snapshot, &Classes, &Search<'_>),
    (before, classes_before): (&Snapshot, &Classes),
    names: &[&str],
) -> Vec<LikelyLeak> {
    let all_paths = |snapshot: &Snapshot, classes: &Classes, search: &Search<'_>, name: &str| {
        let class = classes.all().find(|&(_, other)| other == name).map(|(class, _)| class);
        let is_wanted = |&node: &Node| Some(classes.of(node)) == class && snapshot.size(node) > 0;
        search.retainers(name, &snapshot.nodes().filter(is_wanted).collect::<Vec<_>>(), usize::MAX)
    };
    let route = |path: &Path| -> Vec<[String; 2]> {
        path.steps.iter().map(|hop| [hop.edge.clone(), hop.class.clone()]).collect()
    };
    let search_before = Search::new(before, classes_before, &Retention::new(before));
    let leak = |name: &&str| {
        let old = all_paths(before, classes_before, &search_before, name);
        let new = all_paths(snapshot, classes, search, name);
        let known: HashMap<_, &Path> = old.paths.iter().map(|path| (route(path), path)).collect();
        let growth = |path: Path| {
            let (count, size) =
                known.get(&route(&path)).map_or((0, 0), |it| (it.count, it.self_size));
            Some(Path {
                count: path.count.checked_sub(count)?,
                self_size: path.self_size.checked_sub(size)?,
                ..path
            })
        };
        let grown = new
            .paths
            .into_iter()
            .filter_map(growth)
            .filter(|it| it.count > 0 && !it.steps.is_empty());
        let path = grown.rev().max_by_key(|path| path.self_size)?;
        let (count, self_size) =
            (new.count.saturating_sub(old.count), new.self_size.saturating_sub(old.self_size));
        Some(LikelyLeak {
            class: new.class,
            count: count.max(path.count),
            self_size: self_size.max(path.self_size),
            path,
        })
    };
    names.iter().filter_map(leak).collect()
}
