//! Names frames. The frames of one function are one node: one row of a table, one box of a graph.

use std::borrow::Cow;

use profpipe_stream::{
    Function, FunctionId, IdMap, Line, Location, LocationId, Pattern, Profile, SliceSet, StringId,
    typed_id,
};

use crate::Definition;
use crate::names::{self, UNKNOWN};
use crate::namesakes::Namesakes;

typed_id!(
    /// The frames that a report adds up.
    pub NodeId
);

/// What a frame is named by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// The function. Those that share a name have their places after it.
    Function,
    /// The function, and always its place, as in `parse app.js:12`.
    Definition,
    /// The function's name, across files and binaries, as in Go's pprof.
    Name,
    /// The function, file and line.
    Line,
    /// The source file.
    File,
    /// The object that holds the code.
    Mapping,
}

/// How a node's frames were called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlining {
    /// None was inlined.
    Never,
    /// Some were.
    Sometimes,
    /// All were.
    Always,
}

typed_id!(GroupId);

/// Turns locations into nodes, once for each location.
pub struct Frames {
    granularity: Granularity,
    spell: fn(&str) -> Cow<'_, str>,
    empty_name: &'static str,
    /// Whether each name opens with its frame's address and object.
    has_addresses: bool,
    namesakes: Namesakes,
    names: SliceSet<NodeId, u8>,
    inlining: IdMap<NodeId, Inlining>,
    /// The locations with one node, as nearly all are, and those with inlined functions.
    plain: IdMap<LocationId, NodeId>,
    inlined: IdMap<LocationId, GroupId>,
    groups: SliceSet<GroupId, NodeId>,
    /// By function, for the object in which it was last seen. `None` is a function with no name.
    functions: IdMap<FunctionId, (StringId, Option<NodeId>)>,
    scratch: Vec<NodeId>,
}

impl Frames {
    /// No nodes yet.
    pub fn new(granularity: Granularity) -> Self {
        Self {
            granularity,
            spell: |name| Cow::Borrowed(name),
            empty_name: UNKNOWN,
            has_addresses: false,
            namesakes: Namesakes::default(),
            names: SliceSet::default(),
            inlining: IdMap::default(),
            plain: IdMap::default(),
            inlined: IdMap::default(),
            groups: SliceSet::default(),
            functions: IdMap::default(),
            scratch: Vec::new(),
        }
    }

    /// Passes each name through `spell` first, so that names which an output format cannot tell
    /// apart are one node.
    #[must_use]
    pub fn spelled(self, spell: fn(&str) -> Cow<'_, str>) -> Self {
        Self { spell, ..self }
    }

    /// Leaves a frame that has a function with no name, file or object without a name, as it was
    /// in the text that it came from.
    #[must_use]
    pub fn keeping_empty_names(self) -> Self {
        Self { empty_name: "", ..self }
    }

    /// Makes a node of each instruction, named as in `app+0x1154 mix app.c:7`.
    pub fn by_address() -> Self {
        Self { has_addresses: true, ..Self::new(Granularity::Line) }
    }

    /// The nodes of a location, innermost first. There is at least one.
    #[inline(always)]
    pub fn of(&mut self, profile: &Profile, location: LocationId) -> &[NodeId] {
        if self.plain.get(location).is_none() && self.inlined.get(location).is_none() {
            self.learn(profile, location);
        }
        match self.plain.get(location) {
            Some(node) => std::slice::from_ref(node),
            None => self.inlined.get(location).map_or(&[], |&group| &self.groups[group]),
        }
    }

    /// Replaces `nodes` with those of a stack, leaf first.
    #[inline]
    pub fn leaf_first(&mut self, profile: &Profile, stack: &[LocationId], nodes: &mut Vec<NodeId>) {
        nodes.clear();
        for &location in stack {
            match self.plain.get(location) {
                Some(&node) => nodes.push(node),
                None => nodes.extend_from_slice(self.of(profile, location)),
            }
        }
    }

    /// Replaces `nodes` with those of a stack, root first.
    #[inline]
    pub fn root_first(&mut self, profile: &Profile, stack: &[LocationId], nodes: &mut Vec<NodeId>) {
        self.leaf_first(profile, stack, nodes);
        nodes.reverse();
    }

    /// The node with this name, which need not be a frame's.
    pub fn node(&mut self, name: &str) -> NodeId {
        self.names.intern((self.spell)(name).as_bytes())
    }

    /// A node's name.
    pub fn name(&self, node: NodeId) -> &str {
        str::from_utf8(self.name_bytes(node)).expect("names are interned from text")
    }

    /// A node's name, for loops that only copy or compare it.
    #[inline]
    pub fn name_bytes(&self, node: NodeId) -> &[u8] {
        self.namesakes.labels.get(node).map_or_else(|| &self.names[node], String::as_bytes)
    }

    /// A node's name without the place that tells it from its namesakes.
    pub fn plain_name(&self, node: NodeId) -> &str {
        let first = self.namesakes.placed.get(node).map_or(node, |it| it.first);
        str::from_utf8(&self.names[first]).expect("names are interned from text")
    }

    /// Whether `pattern` finds a match in a node's plain name, or spells out its row. That is the
    /// same before and after a namesake has turned up.
    pub fn matches(&self, node: NodeId, pattern: &Pattern) -> bool {
        let (name, placed) = (self.plain_name(node), self.namesakes.placed.get(node));
        pattern.is_match(name)
            || pattern.literal() == name
            || placed.is_some_and(|it| it.definition.is_labelled(name, pattern.literal()))
    }

    /// Whether a node's frames were inlined.
    pub fn inlining(&self, node: NodeId) -> Inlining {
        self.inlining.get(node).copied().unwrap_or(Inlining::Never)
    }

    /// Every node so far.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        self.names.keys()
    }

    #[cold]
    fn learn(&mut self, profile: &Profile, id: LocationId) {
        let location = &profile[id];
        let lines =
            if self.granularity == Granularity::Mapping { &[] } else { &location.lines[..] };
        let address = self.has_addresses.then(|| names::of_address(profile, location)).flatten();
        self.scratch.clear();
        for (depth, line) in lines.iter().enumerate() {
            let node = match &address {
                Some(address) => Some(
                    self.node(
                        format!(
                            "{address} {}",
                            names::of_line(profile, &profile[line.function], line.line)
                        )
                        .trim_end(),
                    ),
                ),
                None => self.line_node(profile, location, line),
            };
            let node = node.unwrap_or_else(|| self.node(&self.nameless(profile, location)));
            self.scratch.push(node);
            let here = if depth + 1 < lines.len() { Inlining::Always } else { Inlining::Never };
            let so_far = self.inlining.get_or_insert_with(node, || here);
            if *so_far != here {
                *so_far = Inlining::Sometimes;
            }
        }
        match self.scratch[..] {
            [] => {
                let name = address.map_or_else(|| self.nameless(profile, location), Cow::Owned);
                let node = self.node(&name);
                self.plain.insert(id, node);
            }
            [node] => self.plain.insert(id, node),
            _ => self.inlined.insert(id, self.groups.intern(&self.scratch)),
        }
    }

    fn line_node(&mut self, profile: &Profile, location: &Location, line: &Line) -> Option<NodeId> {
        let object = location.mapping.map_or(StringId::EMPTY, |it| profile[it].file);
        if let Some(&(_, node)) = self.functions.get(line.function).filter(|it| it.0 == object) {
            return node;
        }
        let function = &profile[line.function];
        let name = match self.granularity {
            Granularity::File => profile[function.file].into(),
            Granularity::Line => names::of_line(profile, function, line.line),
            _ => profile[function.shown_name()].into(),
        };
        let mut node = (!name.is_empty()).then(|| self.node(&name));
        if let (Some(first), Granularity::Function | Granularity::Definition) =
            (node, self.granularity)
        {
            let name = (self.spell)(&name);
            let mut definition = Definition::in_report(profile, location, function);
            definition.file = (self.spell)(&definition.file).into_owned();
            let add_node =
                |number: usize| self.names.intern(format!("{name}\0{number}").as_bytes());
            let found = self.namesakes.node(&name, first, definition, add_node);
            if self.granularity == Granularity::Definition {
                self.namesakes.labels.get_or_insert_with(found, || {
                    names::of_definition(profile, function).into_owned()
                });
            }
            node = Some(found);
        }
        if self.granularity != Granularity::Line {
            self.functions.insert(line.function, (object, node));
        }
        node
    }

    fn nameless<'p>(&self, profile: &'p Profile, location: &Location) -> Cow<'p, str> {
        let is_blank =
            matches!(location.lines[..], [line] if profile[line.function] == Function::default());
        match profile.object_of(location) {
            "" if is_blank => self.empty_name.into(),
            path if self.granularity == Granularity::Mapping && !path.is_empty() => path.into(),
            path => names::of_object(path),
        }
    }
}
