//! Functions that share a name and not a definition. Each is a node, and only they get a place
//! after their names.

use foldhash::{HashMap, HashSet};
use profpipe_stream::IdMap;

use crate::definition::Detail;
use crate::{Definition, NodeId};

/// A definition of which a part is unknown is looked for among this many functions of its name.
const MOST_GUESSES: usize = 64;

/// A function, and the first node with its name.
pub(crate) struct Placed {
    pub first: NodeId,
    pub definition: Definition,
}

/// The functions of a name that has several.
#[derive(Default)]
struct Group {
    members: Vec<NodeId>,
    by_definition: HashMap<Definition, NodeId>,
    lines: HashSet<(String, i64, String)>,
    detail: Detail,
}

#[derive(Default)]
pub(crate) struct Namesakes {
    pub placed: IdMap<NodeId, Placed>,
    /// The names that are shown in place of the plain ones.
    pub labels: IdMap<NodeId, String>,
    groups: HashMap<NodeId, Group>,
}

impl Namesakes {
    /// The node of the function `name` with this `definition`. `first` is the node of that name, and
    /// `add_node` makes another from its number among the namesakes.
    pub fn node(
        &mut self,
        name: &str,
        first: NodeId,
        definition: Definition,
        add_node: impl FnOnce(usize) -> NodeId,
    ) -> NodeId {
        let group = self.groups.get(&first);
        if let Some(&node) = group.and_then(|it| it.by_definition.get(&definition)) {
            return node;
        }
        let members = group.map_or(std::slice::from_ref(&first), |it| &it.members);
        let fits = |node: &&NodeId| {
            self.placed.get(**node).is_none_or(|it| it.definition.may_be(&definition))
        };
        let node = members
            .iter()
            .take(MOST_GUESSES)
            .find(fits)
            .copied()
            .unwrap_or_else(|| add_node(members.len()));
        let is_new = self.placed.get(node).is_none();
        let placed = self
            .placed
            .get_or_insert_with(node, || Placed { first, definition: Definition::default() });
        placed.definition.learn_from(&definition);
        if node != first && !self.groups.contains_key(&first) {
            self.join(name, first, first);
        }
        if node != first && is_new {
            self.join(name, first, node);
        }
        if let Some(group) = self.groups.get_mut(&first) {
            group.by_definition.insert(definition, node);
            let detail = group.detail;
            self.relabel(name, node, detail);
        }
        node
    }

    fn relabel(&mut self, name: &str, node: NodeId, detail: Detail) {
        if let Some(placed) = self.placed.get(node) {
            self.labels.insert(node, placed.definition.label(name, detail));
        }
    }

    /// Adds `node` to the group of its name, whose labels may then need more detail.
    fn join(&mut self, name: &str, first: NodeId, node: NodeId) {
        let (Some(ours), Some(firsts)) = (self.placed.get(node), self.placed.get(first)) else {
            return;
        };
        let (group, Definition { file, line, module, .. }) =
            (self.groups.entry(first).or_default(), &ours.definition);
        let detail = Detail {
            column: !group.lines.insert((file.clone(), *line, module.clone()))
                || group.detail.column,
            module: *module != firsts.definition.module || group.detail.module,
        };
        group.members.push(node);
        let stale = if detail == group.detail { vec![node] } else { group.members.clone() };
        group.detail = detail;
        stale.into_iter().for_each(|member| self.relabel(name, member, detail));
    }
}
