//! The objects that the argument of `--retainers` names.

use profpipe_heapsnap::{Classes, Detached, Node, NodeKind, Snapshot};
use profpipe_io::{Error, Result};
use profpipe_stream::Id;

const MAX_SUGGESTIONS: usize = 5;

/// Whether a class is the one that the user named, who may leave out how V8 marks a wasm type.
fn is_named(name: &str, wanted: &str) -> bool {
    let bare = name
        .strip_suffix(" (wasm)")
        .or_else(|| Some(name.strip_prefix("wasm ")?.split_once(" / ")?.1));
    name == wanted
        || bare.is_some_and(|bare| bare == wanted || bare.strip_prefix('$') == Some(wanted))
}

fn no_such_class(classes: &Classes, wanted: &str) -> Error {
    let is_like =
        |name: &&str| name.to_lowercase().contains(&wanted.to_lowercase()) && *name != wanted;
    let like: Vec<&str> =
        classes.all().map(|(_, name)| name).filter(is_like).take(MAX_SUGGESTIONS).collect();
    Error::new(format!("no object has the class '{wanted}', and no function has that name")).remedy(
        match &like[..] {
            [] => "`heapsnap-stats -n 0` lists the classes".to_owned(),
            _ => format!("there are: {}", like.join(", ")),
        },
    )
}

/// The objects with the class, the id or the function name `wanted`. A class comes first, since its
/// constructor has its name too.
pub fn select(
    snapshot: &Snapshot,
    classes: &Classes,
    detached: Option<&Detached>,
    wanted: &str,
) -> Result<Vec<Node>> {
    let all = |test: &dyn Fn(Node) -> bool| {
        let nodes: Vec<Node> =
            snapshot.nodes().filter(|&node| snapshot.size(node) > 0 && test(node)).collect();
        Some(nodes).filter(|nodes| !nodes.is_empty())
    };
    let in_class = |wanted: &str| {
        let named: Vec<bool> = classes.all().map(|(_, name)| is_named(name, wanted)).collect();
        move |node: Node| {
            named[classes.of(node).index()]
                || classes.wasm_type(snapshot, node).is_some_and(|class| named[class.index()])
        }
    };
    if let Some(id) = wanted.strip_prefix('@').and_then(|id| id.parse::<u64>().ok()) {
        let node = snapshot.nodes().find(|&node| snapshot.id(node) == id);
        return node.map(|node| vec![node]).ok_or_else(|| {
            Error::new(format!("no object has the id {wanted}"))
                .remedy("an id holds only in snapshots of the process that it is from")
        });
    }
    let detached_nodes = || {
        let detached = detached?;
        if wanted == Detached::PREFIX.trim_end() {
            return all(&|node| detached.contains(node));
        }
        let is_in_class = in_class(wanted.strip_prefix(Detached::PREFIX)?);
        all(&|node| detached.contains(node) && is_in_class(node))
    };
    let functions = || {
        let name = wanted.strip_suffix("()").unwrap_or(wanted);
        all(&|node| snapshot.kind(node) == NodeKind::Closure && snapshot.name(node) == name)
    };
    let found = all(&in_class(wanted)).or_else(detached_nodes).or_else(functions);
    found.ok_or_else(|| no_such_class(classes, wanted))
}
