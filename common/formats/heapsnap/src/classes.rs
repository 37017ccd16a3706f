//! The class of each node, as DevTools names it, and the type of each WebAssembly object.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexSet;
use profpipe_io::{Error, Result};
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::Module;

use crate::{Dominators, Node, NodeKind, Snapshot};

const WASM_SUFFIX: &str = " (wasm)";

typed_id!(
    /// A class, or a WebAssembly type.
    pub Class
);

/// The names of a WebAssembly module's types by index, or none if no module is given.
///
/// # Errors
/// When it is no module, or names no types.
pub fn wasm_type_names(module: Option<&Path>) -> Result<BTreeMap<u32, String>> {
    let Some(path) = module else { return Ok(BTreeMap::new()) };
    let names =
        Module::open(path).map_err(|error| Error::from(error).in_file(path.display()))?.type_names;
    if names.is_empty() {
        return Err(Error::new("it has no names for its types")
            .in_file(path.display())
            .remedy("use a build that is not stripped"));
    }
    Ok(names)
}

/// The totals of a class. Members with no size do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClassTotals {
    /// How many.
    pub count: u64,
    /// Their own bytes.
    pub self_size: u64,
    /// The retained sizes of those that no other member dominates.
    pub retained_size: u64,
}

/// Classes for the nodes of one snapshot.
pub struct Classes {
    names: IndexSet<String, foldhash::fast::RandomState>,
    of_node: Vec<Class>,
    /// For each name that a WebAssembly object has, by string.
    wasm_types: Vec<Option<Class>>,
}

/// Turns the name of a DOM element, such as `<div id="a">`, into `<div>`.
fn without_attributes(name: &str) -> Cow<'_, str> {
    let tag = name.strip_prefix("Detached ").unwrap_or(name);
    match tag.find(' ').filter(|_| tag.starts_with('<')) {
        Some(space) => format!("{}>", &name[..name.len() - tag.len() + space]).into(),
        None => name.into(),
    }
}

/// `name`, with a `$typeN` in it replaced if the module names that type.
fn wasm_type<'a>(name: &'a str, type_names: &BTreeMap<u32, String>) -> Cow<'a, str> {
    let named = name.split_once("$type").and_then(|(before, rest)| {
        let index = rest.trim_end_matches(WASM_SUFFIX);
        Some(format!("{before}${}{}", type_names.get(&index.parse().ok()?)?, &rest[index.len()..]))
    });
    named.map_or(name.into(), Cow::Owned)
}

impl Classes {
    /// Classifies every node. `type_names` come from [`wasm_type_names`].
    pub fn new(snapshot: &Snapshot, type_names: &BTreeMap<u32, String>) -> Self {
        let mut names = IndexSet::default();
        let mut intern =
            |name: Cow<'_, str>| Class::from_index(names.insert_full(name.into_owned()).0);
        let by_type = |(name, kind): &(String, NodeKind)| match kind {
            NodeKind::Hidden => intern("(system)".into()),
            NodeKind::Code => intern("(compiled code)".into()),
            NodeKind::Closure => intern("Function".into()),
            NodeKind::Regexp => intern("RegExp".into()),
            _ => intern(format!("({name})").into()),
        };
        let by_type: Vec<Class> = snapshot.node_types.iter().map(by_type).collect();
        // The class of each name, by string, so that it is worked out once.
        let [mut objects, mut natives, mut wasm_types] =
            [(); 3].map(|()| vec![None; snapshot.string_count()]);
        let class = |node: Node| {
            let string = snapshot.nodes.names[node.index()] as usize;
            match snapshot.kind(node) {
                NodeKind::Object => {
                    *objects[string].get_or_insert_with(|| match snapshot.name(node) {
                        name if name.starts_with('$') && name.ends_with(WASM_SUFFIX) => {
                            *wasm_types[string].insert(intern(wasm_type(name, type_names)))
                        }
                        name => intern(without_attributes(name)),
                    })
                }
                NodeKind::Native => *natives[string]
                    .get_or_insert_with(|| intern(without_attributes(snapshot.name(node)))),
                NodeKind::WasmObject => {
                    wasm_types[string]
                        .get_or_insert_with(|| intern(wasm_type(snapshot.name(node), type_names)));
                    by_type[snapshot.type_index(node)]
                }
                _ => by_type[snapshot.type_index(node)],
            }
        };
        let of_node = snapshot.nodes().map(class).collect();
        Self { names, of_node, wasm_types }
    }

    /// Every class and type, with its name.
    pub fn all(&self) -> impl ExactSizeIterator<Item = (Class, &str)> {
        self.names.iter().enumerate().map(|(index, name)| (Class::from_index(index), name.as_str()))
    }

    /// The name of a class or type.
    pub fn name(&self, class: Class) -> &str {
        &self.names[class.index()]
    }

    /// A node's class.
    #[inline]
    pub fn of(&self, node: Node) -> Class {
        self.of_node[node.index()]
    }

    /// A node's type, if it is a WebAssembly struct or array. From Node 22 on, that is its class too.
    #[inline]
    pub fn wasm_type(&self, snapshot: &Snapshot, node: Node) -> Option<Class> {
        let is_object = matches!(snapshot.kind(node), NodeKind::Object | NodeKind::WasmObject);
        self.wasm_types[snapshot.nodes.names[node.index()] as usize].filter(|_| is_object)
    }

    /// Whether there is any WebAssembly object.
    pub fn has_wasm(&self) -> bool {
        self.wasm_types.iter().any(Option::is_some)
    }

    /// The totals of each of [`all`](Self::all), over the nodes that `group` puts in it.
    pub fn totals(
        &self,
        dominators: &Dominators,
        group: impl Fn(Node) -> Option<Class>,
    ) -> Vec<ClassTotals> {
        let mut totals = vec![ClassTotals::default(); self.names.len()];
        // For each class, where the subtree of its last outermost member ends.
        let mut counted_until = vec![0; self.names.len()];
        for (node, subtree) in dominators.preorder() {
            let size = dominators.size(subtree.start..subtree.start + 1);
            let Some(class) = group(node).filter(|_| size > 0) else { continue };
            let total = &mut totals[class.index()];
            total.count += 1;
            total.self_size += size;
            if subtree.start >= counted_until[class.index()] {
                counted_until[class.index()] = subtree.end;
                total.retained_size += dominators.size(subtree);
            }
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_lose_their_attributes() {
        for (name, class) in [
            (r#"<div id="a">"#, "<div>"),
            (r#"Detached <div id="a">"#, "Detached <div>"),
            ("<div>", "<div>"),
            ("system / Context", "system / Context"),
        ] {
            assert_eq!(without_attributes(name), class);
        }
    }

    #[test]
    fn numbered_wasm_types_take_their_names_from_the_module() {
        let names = BTreeMap::from([(3, "Point".to_owned())]);
        for (name, class) in [
            ("$type3 (wasm)", "$Point (wasm)"),
            ("wasm struct / $type3", "wasm struct / $Point"),
            ("$type4 (wasm)", "$type4 (wasm)"),
            ("$typeface (wasm)", "$typeface (wasm)"),
        ] {
            assert_eq!(wasm_type(name, &names), class);
        }
    }
}
