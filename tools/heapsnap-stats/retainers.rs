//! The shortest paths from the root to some objects, with equal paths grouped.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use profpipe_heapsnap::{Classes, EdgeKind, Node, NodeKind, Retention, Snapshot};
use profpipe_stream::Id;
use serde::Serialize;

use crate::shapes::{Repeats, Shape, Shapes, Step};

/// An object with more properties than this that lead to one class is taken for a dictionary.
const MAX_NAMED_PROPERTIES: u32 = 16;
/// Of a longer path, only the end is shown.
const MAX_SHOWN_STEPS: usize = 256;

#[derive(PartialEq, Eq, Serialize)]
pub struct Hop {
    pub edge: String,
    pub class: String,
    /// The name of a function.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Each number says that so many steps, which end with this one, may come several times.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<usize>,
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
    /// How many steps come before those, in a path that is too long to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted_steps: Option<usize>,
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

/// A shortest path from the root to every node that it reaches.
pub struct Search<'a> {
    snapshot: &'a Snapshot,
    classes: &'a Classes,
    /// In the order of the search, so a holder comes before what it holds.
    arrivals: Vec<Arrival>,
    reached: Vec<bool>,
}

/// The objects whose paths have the same steps.
struct Group {
    path: Path,
    /// Their shapes, which differ in their marks.
    shapes: HashSet<Shape>,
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

impl<'a> Search<'a> {
    /// Searches breadth first from the root.
    pub fn new(snapshot: &'a Snapshot, classes: &'a Classes, retention: &Retention) -> Self {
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
        Self { snapshot, classes, arrivals, reached }
    }

    /// The `limit` paths that hold the most bytes of `objects`, which the user knows as `name`.
    pub fn retainers(&self, name: &str, objects: &[Node], limit: usize) -> Retainers {
        let mut shapes = Shapes::new();
        let mut groups: HashMap<Shape, Group> = HashMap::default();
        for (node, shape, distance) in self.shapes_of(objects, &mut shapes) {
            let path = Path {
                count: 0,
                self_size: 0,
                min_distance: distance,
                max_distance: 0,
                example_id: self.snapshot.id(node),
                steps: Vec::new(),
                omitted_steps: None,
            };
            let empty = || Group { path, shapes: HashSet::default() };
            let group = groups.entry(shapes.unmarked(shape)).or_insert_with(empty);
            group.path.count += 1;
            group.path.self_size += self.snapshot.size(node);
            group.path.max_distance = distance;
            group.shapes.insert(shape);
        }
        let mut groups: Vec<(Shape, Group)> = groups.into_iter().collect();
        groups.sort_unstable_by_key(|(shape, Group { path, .. })| {
            (Reverse((path.self_size, path.count)), *shape)
        });
        let with_steps = |(shape, group): (Shape, Group)| group.into_path(shape, &shapes);
        Retainers {
            class: name.to_owned(),
            count: objects.len() as u64,
            self_size: groups.iter().map(|(_, group)| group.path.self_size).sum(),
            path_count: groups.len(),
            paths: groups.into_iter().take(limit).map(with_steps).collect(),
        }
    }

    /// Each object with the shape and the length of its path, the nearest first. Those that the
    /// root does not reach come last, with the root's shape.
    fn shapes_of(&self, objects: &[Node], shapes: &mut Shapes<'a>) -> Vec<(Node, Shape, u32)> {
        let mut is_wanted = vec![false; self.reached.len()];
        objects.iter().for_each(|node| is_wanted[node.index()] = true);
        let arrivals = || self.arrivals.iter().copied().enumerate().skip(1);

        let mut is_on_path = vec![false; self.arrivals.len()];
        let mut properties: HashMap<(u32, _), u32> = HashMap::default();
        for (at, Arrival { node, from, edge }) in arrivals().rev() {
            if is_on_path[at] || is_wanted[node.index()] {
                is_on_path[at] = true;
                is_on_path[from as usize] = true;
                if self.snapshot.edge_kind(edge as usize) == EdgeKind::Property {
                    *properties.entry((from, self.classes.of(node))).or_default() += 1;
                }
            }
        }

        let mut found = Vec::new();
        let mut places = vec![(Shape::default(), 0_u32); self.arrivals.len()];
        for (at, Arrival { node, from, edge }) in arrivals().filter(|&(at, _)| is_on_path[at]) {
            let edge = match edge_label(self.snapshot, edge as usize) {
                _ if from == 0 => ("", ""),
                (".", _) if properties[&(from, self.classes.of(node))] > MAX_NAMED_PROPERTIES => {
                    (".*", "")
                }
                label => label,
            };
            let (shape, distance) = places[from as usize];
            places[at] = (shapes.after(shape, self.step(edge, node)), distance + 1);
            if is_wanted[node.index()] {
                found.push((node, places[at].0, distance + 1));
            }
        }
        let has_no_path = |node: &&Node| !self.reached[node.index()] || **node == Node::default();
        found.extend(objects.iter().filter(has_no_path).map(|&node| (node, Shape::default(), 0)));
        found
    }

    fn step(&self, edge: (&'static str, &'a str), node: Node) -> Step<'a> {
        let Self { snapshot, classes, .. } = *self;
        let (kind, name) = (snapshot.kind(node), snapshot.name(node));
        // The names of the engine's own nodes say more than their classes.
        let class = if matches!(kind, NodeKind::Synthetic | NodeKind::Hidden) && !name.is_empty() {
            name
        } else {
            classes.name(classes.wasm_type(snapshot, node).unwrap_or(classes.of(node)))
        };
        // A context's name may end in its id.
        let class = class
            .rsplit_once(" @")
            .filter(|(_, id)| id.parse::<u64>().is_ok())
            .map_or(class, |(name, _)| name);
        Step { edge, class, function: if kind == NodeKind::Closure { name } else { "" } }
    }
}

impl Group {
    /// Fills in the steps of `unmarked`, with the marks of all the group's shapes.
    fn into_path(self, unmarked: Shape, shapes: &Shapes<'_>) -> Path {
        let mut steps: Vec<(Step<'_>, Repeats)> =
            shapes.backwards(unmarked).take(MAX_SHOWN_STEPS).collect();
        for &shape in &self.shapes {
            for ((_, all), (_, repeats)) in steps.iter_mut().zip(shapes.backwards(shape)) {
                *all = all.with(repeats);
            }
        }
        let hop = |(step, repeats): (Step<'_>, Repeats)| Hop {
            edge: format!("{}{}", step.edge.0, step.edge.1),
            class: step.class.to_owned(),
            name: step.function.to_owned(),
            repeats: repeats.lengths().collect(),
        };
        let omitted = shapes.backwards(unmarked).count() - steps.len();
        Path {
            steps: steps.into_iter().rev().map(hop).collect(),
            omitted_steps: (omitted > 0).then_some(omitted),
            ..self.path
        }
    }
}
