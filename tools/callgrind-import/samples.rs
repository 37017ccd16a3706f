//! Writes the stacks of a part as samples.

use foldhash::HashMap;
use profpipe_convert::{Import, redact_urls};
use profpipe_io::{Result, warn_incomplete};
use profpipe_stream::{
    Function, Header, Id, Label, Line, Location, LocationId, Mapping, Profile, Sample, StackFlaw,
    Symbolized, ValueType, keys, lossy,
};

use crate::accuracy::Accuracy;
use crate::components::Shape;
use crate::flow;
use crate::graph::{Creator, Description, Graph, NodeId, Site, overflow};
use crate::names::{NameId, Names};
use crate::paths::{PathId, Paths, Step};
use crate::shares::sum;

/// The frame that stands for calls in a cycle that are not known.
const GAP: &str = "(recursion)";

struct Part<'a> {
    graph: &'a Graph,
    names: &'a Names,
    shape: Shape,
    paths: Paths,
    locations: HashMap<Site, LocationId>,
    by_call: Vec<Option<LocationId>>,
}

impl Part<'_> {
    fn location(&mut self, profile: &mut Profile, site: Site) -> LocationId {
        let (graph, names) = (self.graph, self.names);
        let known =
            |name: NameId| lossy(Some(names.bytes(name)).filter(|&it| it != b"???").unwrap_or(b""));
        *self.locations.entry(site).or_insert_with(|| {
            let name = lossy(graph.context(site.node, names).function);
            let object = known(graph.nodes[site.node.index()].object);
            let mapping = (!object.is_empty()).then(|| {
                let symbolized = Symbolized { functions: true, ..Symbolized::default() };
                let file = profile.string(&object);
                profile.mapping(Mapping { file, symbolized, ..Mapping::default() })
            });
            let mut location = Location { mapping, ..Location::default() };
            // Valgrind names a function with no symbol by its address, which differs between builds.
            match name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
                Some(address) if mapping.is_some() => location.address = address,
                _ => {
                    let home = known(graph.nodes[site.node.index()].file);
                    let [name, file, start_file] =
                        [name, known(site.file), home].map(|it| profile.string(&redact_urls(&it)));
                    let function = Function { name, file, start_file, ..Function::default() };
                    let function = profile.function(function);
                    location.lines.push(Line::new(function, site.line.into()));
                }
            }
            profile.location(location)
        })
    }

    /// Adds the frames that the last step of `path` puts above its function, the outermost first.
    fn push_step(&mut self, profile: &mut Profile, path: PathId, callers: &mut Vec<LocationId>) {
        match self.paths.last_step(path) {
            Step::Call(_, call) => {
                let known = self.by_call[call];
                let location =
                    known.unwrap_or_else(|| self.location(profile, self.shape.calls[call].site));
                callers.push(*self.by_call[call].insert(location));
            }
            Step::Gap(before) => {
                let node = self.paths.last_node(before);
                let site = Site { node, file: self.graph.nodes[node.index()].file, line: 0 };
                callers.extend([self.location(profile, site), profile.frame(GAP, "", 0)]);
            }
            Step::Root => {
                let names = self.graph.context(self.paths.last_node(path), self.names).callers;
                callers.extend(names.iter().rev().map(|name| profile.frame(&lossy(name), "", 0)));
            }
        }
    }
}

fn header_of(description: &Description) -> Header {
    let mut header =
        Header::new(description.events.iter().map(|name| ValueType::new(name, "count")));
    header.default_sample_type.clone_from(&description.events[0]);
    header
        .comments
        .extend(Some(redact_urls(&description.command).into_owned()).filter(|it| !it.is_empty()));
    header
}

pub fn write(
    graph: &Graph,
    names: &Names,
    import: &mut Import,
    accuracy: &mut Accuracy,
) -> Result<()> {
    let description = &graph.description;
    import.begin(header_of(description))?;
    let header = &mut import.profile.header;
    if description.creator == Creator::Xdebug && !graph.has_end {
        warn_incomplete(header, "Xdebug's file has no summary: PHP was killed, or still runs");
    }
    let mut nodes = (0..graph.nodes.len()).map(NodeId::from_index);
    let has_contexts = nodes.any(|node| !graph.context(node, names).callers.is_empty());
    accuracy.has_contexts |= has_contexts;
    let lacks_calls = graph.calls.keys.is_empty() && graph.nodes.len() > 1 && !has_contexts;
    if description.creator == Creator::Cachegrind && graph.calls.keys.is_empty() || lacks_calls {
        header.mark_stacks(StackFlaw::Absent);
    }
    let shape = Shape::of(graph, names);
    let by_call = vec![None; shape.calls.len()];
    let (paths, locations) = Default::default();
    let mut part = Part { graph, names, shape, paths, locations, by_call };

    // Each is a path, a line's row, an event and a cost.
    let mut costs: Vec<(PathId, u32, u32, i64)> = Vec::new();
    for event in 0..description.events.len() {
        let own = graph.own.of_event(event);
        i64::try_from(sum(own.iter().map(|cost| cost.unsigned_abs()))).map_err(|_| overflow())?;
        let leaves = flow::leaves(&part.shape, &mut part.paths, own, graph.calls.of_event(event));
        if event == 0 {
            accuracy.count_estimated(&part.shape, own, graph.calls.of_event(0));
            if description.creator == Creator::Callgrind {
                accuracy.check_cycles(graph, names, &part.shape, &part.paths, &leaves);
            }
        }
        costs.extend(
            leaves.iter().map(|it| (it.path, it.row as u32, event as u32, it.cost.cast_signed())),
        );
        // Memory that a function has given back is not divided among its callers.
        for (row, &cost) in own.iter().enumerate().filter(|&(_, &cost)| cost < 0) {
            let path = part.paths.extend(&part.shape, Step::Root, graph.own.keys[row].node);
            costs.push((path, row as u32, event as u32, cost));
        }
    }
    let order = part.paths.depth_first();
    let mut places = vec![0; order.len()];
    order.iter().zip(0_u32..).for_each(|((path, _), place)| places[path.index()] = place);
    let mut costs: Vec<(u64, u32, i64)> = (costs.into_iter())
        .map(|(path, row, event, cost)| {
            (u64::from(places[path.index()]) << 32 | u64::from(row), event, cost)
        })
        .collect();
    costs.sort_unstable_by_key(|it| it.0);

    let mut sample = Sample::default();
    for (key, text) in [(keys::PID, &description.pid), (keys::TID, &description.thread)] {
        if !text.is_empty() {
            sample.labels.push(Label::text(key, import.profile.string(text)));
        }
    }
    // The frames above the current path's function, and how many of them each of its steps ends with.
    let (mut callers, mut ends): (Vec<LocationId>, Vec<usize>) = Default::default();
    let (mut lines, mut by_row) = (
        costs.chunk_by(|one, other| one.0 == other.0).peekable(),
        vec![None; graph.own.keys.len()],
    );
    for ((path, depth), place) in order.into_iter().zip(0_u64..) {
        ends.truncate(depth as usize);
        callers.truncate(ends.last().copied().unwrap_or(0));
        part.push_step(&mut import.profile, path, &mut callers);
        ends.push(callers.len());
        while let Some(of_line) = lines.next_if(|it| it[0].0 >> 32 == place) {
            let row = of_line[0].0 as u32 as usize;
            let leaf = by_row[row]
                .get_or_insert_with(|| part.location(&mut import.profile, graph.own.keys[row]));
            sample.stack.clear();
            sample.stack.push(*leaf);
            sample.stack.extend(callers.iter().rev());
            sample.values.clear();
            sample.values.resize(description.events.len(), 0);
            of_line.iter().for_each(|&(_, event, cost)| sample.values[event as usize] += cost);
            import.sample(&sample)?;
        }
    }
    Ok(())
}
