//! The `snapshot` object, which says what the numbers of the arrays are.

use profpipe_io::{Error, Result};
use profpipe_json::{Json, Kind};

use crate::{EdgeKind, NodeKind};

/// A node's type is stored in one byte.
const MAX_TYPES: usize = 256;

/// The fields of one array's rows.
#[derive(Default)]
pub(crate) struct Fields {
    key: &'static str,
    names: Vec<String>,
    /// For each field, the names of its values if it is an enumeration.
    values: Vec<Vec<String>>,
}

impl Fields {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|field| field == name)
    }

    pub fn require<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        match names.iter().find(|name| self.find(name).is_none()) {
            Some(name) => {
                Err(Error::new(format!("`snapshot.meta.{}` has no field '{name}'", self.key)))
            }
            None => Ok(names.map(|name| self.find(name).unwrap_or_default())),
        }
    }

    /// The names of the types: the list at the position of the field `type`, or else the first
    /// list.
    fn types(&self) -> &[String] {
        let in_place = self.find("type").and_then(|field| self.values.get(field));
        let listed = in_place.into_iter().chain(&self.values).find(|names| !names.is_empty());
        listed.map_or(&[], |names| &names[..names.len().min(MAX_TYPES)])
    }
}

#[derive(Default)]
pub(crate) struct Meta {
    pub nodes: Fields,
    pub edges: Fields,
    pub trace_functions: Fields,
    pub trace_nodes: Fields,
    pub node_count: Option<i64>,
    pub edge_count: Option<i64>,
    pub extra_native_bytes: Option<u64>,
    pub has_own_ids: bool,
}

impl Meta {
    pub fn read(json: &mut Json) -> Result<Self> {
        let mut meta = Self::default();
        meta.nodes.key = "node_fields";
        meta.edges.key = "edge_fields";
        meta.trace_functions.key = "trace_function_info_fields";
        meta.trace_nodes.key = "trace_node_fields";
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"meta" => meta.read_fields(json)?,
                b"node_count" => meta.node_count = Some(json.integer()?),
                b"edge_count" => meta.edge_count = Some(json.integer()?),
                b"own_ids" => json.skip().map(|()| meta.has_own_ids = true)?,
                b"extra_native_bytes" => {
                    meta.extra_native_bytes = json.integer_or(-1)?.try_into().ok()
                }
                _ => json.skip()?,
            }
        }
        Ok(meta)
    }

    fn read_fields(&mut self, json: &mut Json) -> Result<()> {
        let values = |json: &mut Json| {
            if json.is_or_skip(Kind::Array)? { json.list(Json::text) } else { Ok(Vec::new()) }
        };
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"node_fields" => self.nodes.names = json.list(Json::text)?,
                b"node_types" => self.nodes.values = json.list(values)?,
                b"edge_fields" => self.edges.names = json.list(Json::text)?,
                b"edge_types" => self.edges.values = json.list(values)?,
                b"trace_function_info_fields" => {
                    self.trace_functions.names = json.list(Json::text)?
                }
                b"trace_node_fields" => self.trace_nodes.names = json.list(Json::text)?,
                _ => json.skip()?,
            }
        }
        Ok(())
    }

    pub fn node_types(&self) -> Vec<(String, NodeKind)> {
        let kind = |name: &str| match name {
            "object" => NodeKind::Object,
            "native" => NodeKind::Native,
            "hidden" => NodeKind::Hidden,
            "code" => NodeKind::Code,
            "closure" => NodeKind::Closure,
            "regexp" => NodeKind::Regexp,
            "synthetic" => NodeKind::Synthetic,
            "wasm object" => NodeKind::WasmObject,
            _ => NodeKind::Other,
        };
        self.nodes.types().iter().map(|name| (name.clone(), kind(name))).collect()
    }

    pub fn edge_kinds(&self) -> Vec<EdgeKind> {
        let kind = |name: &String| match name.as_str() {
            "element" => EdgeKind::Element,
            "hidden" => EdgeKind::Hidden,
            "property" => EdgeKind::Property,
            "context" => EdgeKind::Context,
            "internal" => EdgeKind::Internal,
            "shortcut" => EdgeKind::Shortcut,
            "weak" => EdgeKind::Weak,
            _ => EdgeKind::Other,
        };
        self.edges.types().iter().map(kind).collect()
    }
}
