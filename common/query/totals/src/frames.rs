//! Names frames. Frames with one name are one node: one row of a table, one box of a graph.

use std::borrow::Cow;

use profpipe_stream::{
    Function, FunctionId, IdMap, Line, Location, LocationId, Profile, SliceSet, typed_id,
};

const UNKNOWN: &str = "<unknown>";

typed_id!(
    /// The frames that share a name.
    pub NodeId
);

/// What a frame is named by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// The function's name, across files and binaries.
    Function,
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

/// A location's nodes. Nearly all have one, which is found without a second look-up.
#[derive(Clone, Copy)]
enum Nodes {
    One(NodeId),
    Inlined(GroupId),
}

/// Turns locations into nodes, once for each location.
pub struct Frames {
    granularity: Granularity,
    spell: fn(&str) -> Cow<'_, str>,
    empty_name: &'static str,
    /// Whether each name opens with its frame's address and object.
    has_addresses: bool,
    /// Whether a function's name is followed by its file and first line.
    has_definitions: bool,
    names: SliceSet<NodeId, u8>,
    inlining: IdMap<NodeId, Inlining>,
    locations: IdMap<LocationId, Nodes>,
    groups: SliceSet<GroupId, NodeId>,
    /// By function, unless lines matter. `None` is a function with no name.
    functions: IdMap<FunctionId, Option<NodeId>>,
    scratch: Vec<NodeId>,
}

impl Frames {
    /// Names frames as Go's pprof does.
    pub fn new(granularity: Granularity) -> Self {
        Self {
            granularity,
            spell: |name| Cow::Borrowed(name),
            empty_name: UNKNOWN,
            has_addresses: false,
            has_definitions: false,
            names: SliceSet::default(),
            inlining: IdMap::default(),
            locations: IdMap::default(),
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

    /// Tells functions of one name apart by where they begin, as in `parse app.js:12`.
    pub fn by_definition() -> Self {
        Self { has_definitions: true, ..Self::new(Granularity::Function) }
    }

    /// The nodes of a location, innermost first. There is at least one.
    #[inline(always)]
    pub fn of(&mut self, profile: &Profile, location: LocationId) -> &[NodeId] {
        if self.locations.get(location).is_none() {
            self.learn(profile, location);
        }
        match self.locations.get(location) {
            Some(Nodes::One(node)) => std::slice::from_ref(node),
            Some(&Nodes::Inlined(group)) => &self.groups[group],
            None => &[],
        }
    }

    /// Replaces `nodes` with those of a stack, root first.
    #[inline]
    pub fn root_first(&mut self, profile: &Profile, stack: &[LocationId], nodes: &mut Vec<NodeId>) {
        nodes.clear();
        for &location in stack.iter().rev() {
            match *self.of(profile, location) {
                [node] => nodes.push(node),
                ref inlined => nodes.extend(inlined.iter().rev()),
            }
        }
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
        &self.names[node]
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
        let address = self.has_addresses.then(|| address_text(profile, location)).flatten();
        self.scratch.clear();
        for (depth, line) in lines.iter().enumerate() {
            let node = match &address {
                Some(address) => Some(
                    self.node(format!("{address} {}", self.line_name(profile, line)).trim_end()),
                ),
                None => self.line_node(profile, line),
            };
            let node = node.unwrap_or_else(|| self.node(&self.nameless(profile, location)));
            self.scratch.push(node);
            let here = if depth + 1 < lines.len() { Inlining::Always } else { Inlining::Never };
            let so_far = self.inlining.get_or_insert_with(node, || here);
            if *so_far != here {
                *so_far = Inlining::Sometimes;
            }
        }
        let nodes = match self.scratch[..] {
            [] => Nodes::One(
                self.node(&address.map_or_else(|| self.nameless(profile, location), Cow::Owned)),
            ),
            [node] => Nodes::One(node),
            _ => Nodes::Inlined(self.groups.intern(&self.scratch)),
        };
        self.locations.insert(id, nodes);
    }

    fn line_node(&mut self, profile: &Profile, line: &Line) -> Option<NodeId> {
        if let Some(&node) = self.functions.get(line.function) {
            return node;
        }
        let name = self.line_name(profile, line);
        let node = (!name.is_empty()).then(|| self.node(&name));
        if self.granularity != Granularity::Line {
            self.functions.insert(line.function, node);
        }
        node
    }

    fn line_name<'p>(&self, profile: &'p Profile, line: &Line) -> Cow<'p, str> {
        let function = &profile[line.function];
        let (name, file) = (&profile[function.shown_name()], &profile[function.file]);
        let gap = if name.is_empty() { "" } else { " " };
        // The name of an anonymous function of JavaScript is its position already.
        let is_placed = || name.starts_with("(anonymous ") && name.contains(file);
        let shown = match self.has_definitions && !is_placed() {
            true => (Granularity::Line, function.start_line),
            false => (self.granularity, line.line),
        };
        match shown {
            (Granularity::File, _) => file.into(),
            (Granularity::Line, 0) if !file.is_empty() => format!("{name}{gap}{file}").into(),
            (Granularity::Line, number) if number != 0 => {
                format!("{name}{gap}{file}:{number}").into()
            }
            _ => name.into(),
        }
    }

    fn nameless<'p>(&self, profile: &'p Profile, location: &Location) -> Cow<'p, str> {
        match profile.object_of(location) {
            "" if matches!(location.lines[..], [line] if profile[line.function] == Function::default()) => {
                self.empty_name.into()
            }
            "" => UNKNOWN.into(),
            path if self.granularity == Granularity::Mapping => path.into(),
            path => format!("[{}]", path.rsplit('/').next().unwrap_or(path)).into(),
        }
    }
}

/// `libz.so.1+0x3a40` where the offset in the file is known, which is the same in every process.
/// Otherwise it is the address as it was recorded, with its object.
fn address_text(profile: &Profile, location: &Location) -> Option<String> {
    let address = Some(location.address).filter(|&address| address != 0)?;
    let object = profile.object_of(location).rsplit('/').next().unwrap_or("");
    Some(match location.mapping.map(|id| profile[id]) {
        _ if object.is_empty() => format!("{address:#x}"),
        Some(mapping) if (mapping.start..mapping.limit).contains(&address) => {
            format!("{object}+{:#x}", (address - mapping.start).wrapping_add(mapping.offset))
        }
        _ => format!("{address:#x} in {object}"),
    })
}
