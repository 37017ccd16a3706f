//! The shortest paths from the root to a class's objects, with equal paths grouped.

use std::cmp::Reverse;

use foldhash::HashMap;
use profpipe_heapsnap::{Classes, EdgeKind, Node, NodeKind, Retention, Snapshot};
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, typed_id};
use serde::Serialize;

/// An object with more properties than this that lead to one class is taken for a dictionary.
const MAX_NAMED_PROPERTIES: u32 = 16;
/// How far back a path is searched for the step that it repeats.
const MAX_LOOP_STEPS: usize = 32;
/// Of a longer path, only the end is shown.
const MAX_SHOWN_STEPS: usize = 256;
const MAX_SUGGESTIONS: usize = 5;

typed_id!(
    /// A path with its repeats left out. The default is the root's.
    Shape
);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Step<'a> {
    /// The edge's name, with what goes before it.
    edge: (&'static str, &'a str),
    class: &'a str,
}

#[derive(Serialize)]
pub struct Hop {
    pub edge: String,
    pub class: String,
}

#[derive(Serialize)]
pub struct Path {
    pub count: u64,
    pub self_size: u64,
    /// The least and the most edges from the root. They exceed the number of steps if steps repeat.
    pub min_distance: u32,
    pub max_distance: u32,
    /// The id of one of the objects, by which DevTools finds it.
    pub example_id: u64,
    /// From the root. Empty for objects that it does not reach.
    pub steps: Vec<Hop>,
}

#[derive(Serialize)]
pub struct Retainers {
    pub class: String,
    pub count: u64,
    pub self_size: u64,
    pub path_count: usize,
    pub paths: Vec<Path>,
}

/// How a breadth-first search came to a node.
#[derive(Clone, Copy)]
struct Arrival {
    node: Node,
    /// The index of the holder's arrival.
    from: u32,
    edge: u32,
}

/// Searches breadth first from the root. Returns the arrivals in order, and which nodes it reached.
fn search(snapshot: &Snapshot, retention: &Retention) -> (Vec<Arrival>, Vec<bool>) {
    let mut arrivals = vec![Arrival { node: Node::default(), from: 0, edge: 0 }];
    let mut reached = vec![false; snapshot.nodes().len()];
    reached[0] = true;
    let mut from = 0;
    while let Some(&Arrival { node, .. }) = arrivals.get(from) {
        for edge in snapshot.edges(node).filter(|&edge| retention.retains(edge)) {
            let node = snapshot.target(edge);
            if !reached[node.index()] {
                reached[node.index()] = true;
                arrivals.push(Arrival { node, from: from as u32, edge: edge as u32 });
            }
        }
        from += 1;
    }
    (arrivals, reached)
}

/// A name without what differs between the entries of one container.
fn edge_label(snapshot: &Snapshot, edge: usize) -> (&'static str, &str) {
    let name = snapshot.edge_name(edge).unwrap_or("0");
    let name = name
        .split_once(" / ")
        .filter(|(index, _)| index.parse::<u64>().is_ok())
        .map_or(name, |(_, rest)| rest);
    match snapshot.edge_kind(edge) {
        _ if name.parse::<u64>().is_ok() => ("[]", ""),
        EdgeKind::Property => (".", name),
        EdgeKind::Context => ("variable ", name),
        EdgeKind::Internal if name.contains(" pair in WeakMap ") => ("WeakMap value", ""),
        EdgeKind::Shortcut => ("", ""),
        _ => ("internal ", name),
    }
}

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
    Error::new(format!("no object has the class '{wanted}'")).remedy(match &like[..] {
        [] => "`heapsnap-stats -n 0` lists the classes".to_owned(),
        _ => format!("there are: {}", like.join(", ")),
    })
}

#[derive(Default)]
struct Shapes<'a> {
    steps: Vec<(Shape, Step<'a>)>,
    known: HashMap<(Shape, Step<'a>), Shape>,
}

impl<'a> Shapes<'a> {
    /// `shape`, and those before it.
    fn back_from(&self, shape: Shape) -> impl Iterator<Item = Shape> {
        let earlier = |shape: &Shape| Some(self.steps[shape.index()].0);
        std::iter::successors(Some(shape), earlier).take_while(|&shape| shape != Shape::default())
    }

    /// The shape of a path that goes on by `step`. If the path has taken that step before, from the
    /// same class, it returns to the shape that it had then. So `head.next.next` has the shape of
    /// `head.next`, and all the links of a list or a tree fall into a few groups.
    fn after(&mut self, shape: Shape, step: Step<'a>) -> Shape {
        if let Some(&known) = self.known.get(&(shape, step)) {
            return known;
        }
        let class_of = |shape: Shape| self.steps[shape.index()].1.class;
        let is_repeated = |earlier: &Shape| {
            let (before, taken) = self.steps[earlier.index()];
            taken == step && class_of(before) == class_of(shape)
        };
        let repeated = self.back_from(shape).take(MAX_LOOP_STEPS).find(is_repeated);
        let next = repeated.unwrap_or_else(|| {
            self.steps.push((shape, step));
            Shape::from_index(self.steps.len() - 1)
        });
        *self.known.entry((shape, step)).or_insert(next)
    }

    fn hops(&self, shape: Shape) -> Vec<Hop> {
        let hop = |shape: Shape| {
            let Step { edge: (mark, name), class } = self.steps[shape.index()].1;
            Hop { edge: format!("{mark}{name}"), class: class.to_owned() }
        };
        let mut hops: Vec<Hop> = self.back_from(shape).take(MAX_SHOWN_STEPS).map(hop).collect();
        hops.reverse();
        hops
    }
}

impl Retainers {
    pub fn new(
        snapshot: &Snapshot,
        classes: &Classes,
        retention: &Retention,
        wanted: &str,
        limit: usize,
    ) -> Result<Self> {
        let named: Vec<bool> = classes.all().map(|(_, name)| is_named(name, wanted)).collect();
        let type_or_class =
            |node: Node| classes.wasm_type(snapshot, node).unwrap_or(classes.of(node));
        let is_wanted = |node: Node| {
            snapshot.size(node) > 0
                && (named[classes.of(node).index()] || named[type_or_class(node).index()])
        };
        let (arrivals, reached) = search(snapshot, retention);

        let mut is_on_path = vec![false; arrivals.len()];
        let mut properties: HashMap<(u32, _), u32> = HashMap::default();
        for (at, &Arrival { node, from, edge }) in arrivals.iter().enumerate().skip(1).rev() {
            if is_on_path[at] || is_wanted(node) {
                is_on_path[at] = true;
                is_on_path[from as usize] = true;
                if snapshot.edge_kind(edge as usize) == EdgeKind::Property {
                    *properties.entry((from, classes.of(node))).or_default() += 1;
                }
            }
        }

        let mut groups: HashMap<Shape, Path> = HashMap::default();
        let mut count = |shape: Shape, node: Node, distance: u32| {
            let first = || Path {
                count: 0,
                self_size: 0,
                min_distance: distance,
                max_distance: 0,
                example_id: snapshot.id(node),
                steps: Vec::new(),
            };
            let path = groups.entry(shape).or_insert_with(first);
            path.count += 1;
            path.self_size += snapshot.size(node);
            path.max_distance = distance;
        };
        let mut shapes = Shapes { steps: vec![Default::default()], ..Shapes::default() };
        let mut places = vec![(Shape::default(), 0_u32); arrivals.len()];
        for (at, &Arrival { node, from, edge }) in
            arrivals.iter().enumerate().skip(1).filter(|&(at, _)| is_on_path[at])
        {
            let edge = match edge_label(snapshot, edge as usize) {
                _ if from == 0 => ("", ""),
                (".", _) if properties[&(from, classes.of(node))] > MAX_NAMED_PROPERTIES => {
                    (".*", "")
                }
                label => label,
            };
            // The names of the engine's own nodes say more than their classes.
            let is_engines = matches!(snapshot.kind(node), NodeKind::Synthetic | NodeKind::Hidden)
                && !snapshot.name(node).is_empty();
            let class =
                if is_engines { snapshot.name(node) } else { classes.name(type_or_class(node)) };
            // A context's name may end in its id.
            let class = class
                .rsplit_once(" @")
                .filter(|(_, id)| id.parse::<u64>().is_ok())
                .map_or(class, |(name, _)| name);
            let (shape, distance) = places[from as usize];
            places[at] = (shapes.after(shape, Step { edge, class }), distance + 1);
            if is_wanted(node) {
                count(places[at].0, node, distance + 1);
            }
        }
        snapshot
            .nodes()
            .filter(|&node| !reached[node.index()] && is_wanted(node))
            .for_each(|node| count(Shape::default(), node, 0));

        let mut groups: Vec<(Shape, Path)> = groups.into_iter().collect();
        if groups.is_empty() {
            return Err(no_such_class(classes, wanted));
        }
        groups
            .sort_unstable_by_key(|(shape, path)| (Reverse((path.self_size, path.count)), *shape));
        Ok(Self {
            class: wanted.to_owned(),
            count: groups.iter().map(|(_, path)| path.count).sum(),
            self_size: groups.iter().map(|(_, path)| path.self_size).sum(),
            path_count: groups.len(),
            paths: groups
                .into_iter()
                .take(limit)
                .map(|(shape, path)| Path { steps: shapes.hops(shape), ..path })
                .collect(),
        })
    }
}
