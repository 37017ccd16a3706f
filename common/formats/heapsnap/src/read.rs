//! Reads the arrays into columns as they stream by, and checks every index.

use std::fmt::Display;
use std::path::Path;

use profpipe_io::{Error, Format, Result, open_all};
use profpipe_json::Json;
use profpipe_stream::{Id, limits};

use crate::meta::Meta;
use crate::traces::RawTraces;
use crate::{Node, Snapshot};

/// `detachedness` of a node that is in its document, and of one that no longer is.
const ATTACHED: u64 = 1;
const DETACHED: u64 = 2;

#[derive(Clone, Copy)]
enum Array {
    Nodes,
    Edges,
}

/// Where an array's numbers come from.
enum Source<'a> {
    Text(&'a mut Json),
    /// They came before the fields were known, as when a tool has sorted the keys.
    Buffered(Vec<u64>),
}

/// The error for one value of a row.
#[cold]
fn bad(array: Array, row: usize, width: usize, field: usize, what: impl Display) -> Error {
    let (array, noun) = match array {
        Array::Nodes => ("nodes", "node"),
        Array::Edges => ("edges", "edge"),
    };
    Error::new(format!("{array}[{}], in {noun} {row}: {what}", row * width + field))
}

/// Calls `each` with the index and the `width` numbers of every row.
fn for_each_row(
    source: Source<'_>,
    name: &str,
    (width, declared): (usize, Option<i64>),
    mut each: impl FnMut(usize, &[u64]) -> Result<()>,
) -> Result<()> {
    let mut count = 0;
    let mut take = move |numbers: &[u64]| {
        if count + numbers.len() / width > limits::HEAP_ROWS {
            return Err(Error::new(format!(
                "it has more {name} than the limit of {}",
                limits::HEAP_ROWS
            )));
        }
        if let Some(declared) =
            declared.filter(|&declared| (count + numbers.len() / width) as i64 > declared)
        {
            return Err(Error::new(format!(
                "`{name}` has more than the {declared} that `snapshot` counts"
            )));
        }
        for row in numbers.chunks_exact(width) {
            each(count, row)?;
            count += 1;
        }
        match numbers.len() % width {
            0 => Ok(()),
            rest => Err(Error::new(format!(
                "`{name}` has {} numbers, which is no multiple of its {width} fields",
                count * width + rest
            ))),
        }
    };
    match source {
        Source::Text(json) => json.naturals(name, width, take),
        Source::Buffered(numbers) => take(&numbers),
    }
}

impl Snapshot {
    /// Reads the one snapshot of a file, or of standard input.
    ///
    /// # Errors
    /// Fails if the input is unreadable, cut short, or not a valid heap snapshot.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let mut only = None;
        let inputs = open_all(path.into_iter().map(Path::to_owned).collect());
        profpipe_json::each_document(inputs, Format::HeapSnapshot, |json| {
            if only.is_some() {
                return Err(json.error("there is more after the snapshot"));
            }
            Self::read(json).map(|snapshot| only = Some(snapshot))
        })?;
        only.ok_or_else(|| Error::new("there is no input"))
    }

    /// Reads the next value of `json`.
    ///
    /// # Errors
    /// Fails if the input is unreadable, cut short, or not a valid heap snapshot.
    pub fn read(json: &mut Json) -> Result<Self> {
        let mut snapshot = Self { file: json.name().to_owned(), ..Self::default() };
        let (mut meta, mut traces) = (None::<Meta>, RawTraces::default());
        let mut buffered: Vec<(Array, Vec<u64>)> = Vec::new();
        json.object()?;
        while let Some(key) = json.key()? {
            let (array, name) = match key {
                b"nodes" => (Array::Nodes, "nodes"),
                b"edges" => (Array::Edges, "edges"),
                _ => {
                    match key {
                        b"snapshot" if meta.is_none() => meta = Some(Meta::read(json)?),
                        b"strings" => json.each(|json| {
                            json.string().map(|string| snapshot.strings.push(string))
                        })?,
                        b"trace_function_infos" => traces.functions = json.list(Json::integer)?,
                        b"trace_tree" => traces.read_tree(json)?,
                        _ => json.skip()?,
                    }
                    continue;
                }
            };
            match &meta {
                Some(meta) => snapshot.decode(meta, array, Source::Text(json))?,
                None => {
                    let mut all: Vec<u64> = Vec::new();
                    json.naturals(name, 1, |numbers| {
                        all.extend_from_slice(numbers);
                        Ok(())
                    })?;
                    buffered.push((array, all));
                }
            }
        }
        let meta =
            meta.ok_or_else(|| Error::new("it has no `snapshot`, so it is no heap snapshot"))?;
        for (array, numbers) in buffered {
            snapshot.decode(&meta, array, Source::Buffered(numbers))?;
        }
        snapshot.check(&meta)?;
        snapshot.traces = traces.decode(&meta, &snapshot.strings)?;
        snapshot.extra_native_bytes = meta.extra_native_bytes;
        snapshot.has_own_ids = meta.has_own_ids;
        Ok(snapshot)
    }

    fn decode(&mut self, meta: &Meta, array: Array, source: Source<'_>) -> Result<()> {
        match array {
            Array::Nodes if self.nodes.ids.is_empty() => self.decode_nodes(meta, source),
            Array::Edges if self.edges.kinds.is_empty() => self.decode_edges(meta, source),
            _ => Err(Error::new("it has `nodes` or `edges` twice")),
        }
    }

    fn decode_nodes(&mut self, meta: &Meta, source: Source<'_>) -> Result<()> {
        let [kind, name, id, size, edges] =
            meta.nodes.require(["type", "name", "id", "self_size", "edge_count"])?;
        let (trace, detachedness) =
            (meta.nodes.find("trace_node_id"), meta.nodes.find("detachedness"));
        self.node_types = meta.node_types();
        let (width, types, nodes) =
            (meta.nodes.len(), self.node_types.len() as u64, &mut self.nodes);
        let (mut edge_end, mut total) = (0_u64, 0_u64);
        for_each_row(source, "nodes", (width, meta.node_count), |index, row| {
            let bad = |field: usize, what: &str| {
                bad(Array::Nodes, index, width, field, format!("{} {what}", row[field]))
            };
            edge_end += row[edges];
            total += row[size];
            if row[kind] >= types {
                return Err(bad(kind, "is none of the node types"));
            } else if edge_end > limits::HEAP_ROWS as u64 {
                return Err(bad(edges, "is an edge_count that takes the edges past their limit"));
            } else if total > i64::MAX as u64 {
                return Err(bad(size, "is a self_size that takes the total past 63 bits"));
            }
            nodes.types.push(row[kind] as u8);
            nodes
                .names
                .push(row[name].try_into().map_err(|_| bad(name, "is past the last string"))?);
            nodes.ids.push(row[id]);
            nodes.sizes.push(row[size]);
            nodes.edge_ends.push(edge_end as u32);
            if let Some(trace) = trace.filter(|&trace| row[trace] != 0) {
                nodes.trace_ids.resize(index, 0);
                nodes
                    .trace_ids
                    .push(row[trace].try_into().map_err(|_| bad(trace, "is no trace_node_id"))?);
            }
            match detachedness.map(|field| row[field]) {
                Some(ATTACHED) => nodes.attached.push(Node::from_index(index)),
                Some(DETACHED) => nodes.detached.push(Node::from_index(index)),
                _ => {}
            }
            Ok(())
        })?;
        self.total_size = total;
        Ok(())
    }

    fn decode_edges(&mut self, meta: &Meta, source: Source<'_>) -> Result<()> {
        let [kind, name, target] = meta.edges.require(["type", "name_or_index", "to_node"])?;
        meta.nodes.require(["type"])?;
        let (width, node_width, kinds, edges) =
            (meta.edges.len(), meta.nodes.len() as u64, meta.edge_kinds(), &mut self.edges);
        for_each_row(source, "edges", (width, meta.edge_count), |index, row| {
            let bad = |field: usize, what: &str| {
                bad(Array::Edges, index, width, field, format!("{} {what}", row[field]))
            };
            let kind = *kinds
                .get(row[kind] as usize)
                .ok_or_else(|| bad(kind, "is none of the edge types"))?;
            // V8's nodes have 6 or 7 fields, and dividing by a constant is much quicker.
            let node = match node_width {
                6 => row[target] / 6,
                7 => row[target] / 7,
                _ => row[target] / node_width,
            };
            if node * node_width != row[target] || node >= limits::HEAP_ROWS as u64 {
                return Err(bad(target, "is a to_node at which no node begins"));
            }
            edges.kinds.push(kind);
            edges.names.push(row[name].try_into().unwrap_or(u32::MAX));
            edges.targets.push(Node::from_index(node as usize));
            Ok(())
        })
    }

    fn check(&self, meta: &Meta) -> Result<()> {
        let (nodes, edges, strings) = (self.nodes.ids.len(), self.edge_count(), self.strings.len());
        for (name, declared, found) in
            [("node", meta.node_count, nodes), ("edge", meta.edge_count, edges)]
        {
            if let Some(declared) = declared.filter(|&declared| declared != found as i64) {
                return Err(Error::new(format!(
                    "`{name}s` has {found} {name}s, and `snapshot.{name}_count` says {declared}"
                )));
            }
        }
        let claimed = *self
            .nodes
            .edge_ends
            .last()
            .ok_or_else(|| Error::new("`nodes` is empty, so there is no root"))?;
        if claimed as usize != edges {
            return Err(Error::new(format!(
                "the edge_count fields of `nodes` add up to {claimed}, and `edges` has {edges} edges"
            )));
        }
        let in_nodes = |row: usize, what: String| {
            bad(Array::Nodes, row, meta.nodes.len(), meta.nodes.find("name").unwrap_or(0), what)
        };
        let in_edges = |row: usize, field: &str, what: String| {
            bad(Array::Edges, row, meta.edges.len(), meta.edges.find(field).unwrap_or(0), what)
        };
        let no_string =
            |name: u32| format!("the name {name} is past the last of {strings} `strings`");
        if let Some(row) = self.nodes.names.iter().position(|&name| name as usize >= strings) {
            return Err(in_nodes(row, no_string(self.nodes.names[row])));
        }
        if let Some(row) = self.edges.targets.iter().position(|target| target.index() >= nodes) {
            let offset = self.target(row).index() * meta.nodes.len();
            return Err(in_edges(
                row,
                "to_node",
                format!("the to_node {offset} is past the last of {nodes} nodes"),
            ));
        }
        let mut named = self.edges.names.iter().zip(&self.edges.kinds);
        match named.position(|(&name, kind)| name as usize >= strings && !kind.is_numbered()) {
            Some(row) => Err(in_edges(row, "name_or_index", no_string(self.edges.names[row]))),
            None => Ok(()),
        }
    }
}
