//! The sections, functions and data of a WebAssembly module or component.

use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use profpipe_convert::CallId;
use profpipe_io::{Error, Place, Result, warn};
use profpipe_symbols::{Module, ModuleLines, SourceFrame, name_outermost};
use wasmparser::{BinaryReaderError, KnownCustom, Name, Parser, Payload};

use crate::call_graph::{CallGraph, Holder};
use crate::sizes::{HEADERS, Sizes};

/// By id.
const MODULE_SECTIONS: [&str; 14] = [
    "custom",
    "type",
    "import",
    "function",
    "table",
    "memory",
    "global",
    "export",
    "start",
    "element",
    "code",
    "data",
    "data count",
    "tag",
];
const COMPONENT_SECTIONS: [&str; 13] = [
    "custom",
    "core module",
    "core instance",
    "core type",
    "component",
    "instance",
    "alias",
    "type",
    "canonical",
    "start",
    "import",
    "export",
    "value",
];

/// What stands between a function and its section.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callers {
    None,
    Dominators,
}

fn damage(error: &BinaryReaderError, start: usize) -> Error {
    Error::new(format!("the module is damaged or cut short: {}", error.message()))
        .at(Place::Byte((start + error.offset()) as u64))
}

pub fn measure(sizes: &mut Sizes<'_>, bytes: &[u8], path: &Path, callers: Callers) -> Result<()> {
    if Parser::is_component(bytes) {
        return measure_component(sizes, bytes, path, callers);
    }
    let file = ModuleFile { bytes, path, start: 0, qualifier: "" };
    file.measure(sizes, CallId::default(), callers)
}

/// The name of a section, and where its contents are.
fn section_of(payload: &Payload<'_>, names: &[&str]) -> Option<(String, Range<usize>)> {
    let (id, range) = payload.as_section()?;
    let name = match payload {
        Payload::CustomSection(section) => section.name(),
        _ => names.get(usize::from(id)).unwrap_or(&"unknown"),
    };
    Some((format!("{name} section"), range))
}

/// The sections of nested components count as those of the outermost.
fn measure_component(
    sizes: &mut Sizes<'_>,
    bytes: &[u8],
    path: &Path,
    callers: Callers,
) -> Result<()> {
    let (root, mut headers) = (CallId::default(), bytes.len());
    let mut modules: Vec<Range<usize>> = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        let payload = payload.map_err(|error| damage(&error, 0))?;
        let Some((name, range)) = section_of(&payload, &COMPONENT_SECTIONS) else { continue };
        if range.end > bytes.len() {
            return Err(
                Error::new("the component is cut short").at(Place::Byte(bytes.len() as u64))
            );
        }
        let is_in_module = modules.last().is_some_and(|module| {
            range.start <= module.end && !matches!(payload, Payload::ModuleSection { .. })
        });
        match payload {
            _ if is_in_module => continue,
            Payload::ComponentSection { .. } => continue,
            Payload::ModuleSection { .. } => modules.push(range.clone()),
            _ => sizes.add_part(root, &format!("component's {name}"), range.len() as u64)?,
        }
        headers = headers.saturating_sub(range.len());
    }
    for (number, range) in modules.into_iter().enumerate() {
        let name = format!("module {number}");
        let (parent, qualifier) = (sizes.part(root, &name)?, &format!("{name} "));
        let file = ModuleFile { start: range.start, bytes: &bytes[range], path, qualifier };
        file.measure(sizes, parent, callers)?;
    }
    sizes.add_part(root, HEADERS, headers as u64)
}

/// One core module.
struct ModuleFile<'a> {
    bytes: &'a [u8],
    path: &'a Path,
    /// Where it begins in its file.
    start: usize,
    /// What comes before the name of something that has only a number.
    qualifier: &'a str,
}

impl ModuleFile<'_> {
    fn measure(&self, sizes: &mut Sizes<'_>, parent: CallId, callers: Callers) -> Result<()> {
        let damaged = |error: BinaryReaderError| damage(&error, self.start);
        let (mut module, mut headers) = (Module::default(), self.bytes.len());
        let (mut code, mut data) = (None, None);
        let (mut segments, mut segment_names) = (Vec::new(), HashMap::default());
        let mut declared_functions = 0;
        for payload in Parser::new(0).parse_all(self.bytes) {
            let payload = payload.map_err(damaged)?;
            if let Some((name, range)) = section_of(&payload, &MODULE_SECTIONS) {
                let section = (sizes.part(parent, &name)?, range.len());
                headers = headers.saturating_sub(range.len());
                match &payload {
                    Payload::CodeSectionStart { .. } => code = Some(section),
                    Payload::DataSection(_) => data = Some(section),
                    _ => sizes.add(section.0, range.len() as u64)?,
                }
            }
            match &payload {
                Payload::FunctionSection(functions) => declared_functions = functions.count(),
                Payload::DataSection(all) => {
                    let lens = all.clone().into_iter().map(|it| Ok(it?.data.len()));
                    segments = lens.collect::<Result<_, _>>().map_err(damaged)?;
                }
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(parts) = section.as_known() else {
                        module.read_section(payload).map_err(damaged)?;
                        continue;
                    };
                    for part in parts.into_iter().map_while(Result::ok) {
                        if let Name::Data(map) = part {
                            let names = map.into_iter().map_while(Result::ok);
                            segment_names.extend(names.map(|it| (it.index as usize, it.name)));
                        }
                    }
                }
                Payload::UnknownSection { id, range, .. } => {
                    let error =
                        Error::new(format!("the module is damaged: no section has id {id}"));
                    return Err(error.at(Place::Byte((self.start + range.start) as u64)));
                }
                _ => {}
            }
            module.read_section(payload).map_err(damaged)?;
        }
        if declared_functions as usize != module.bodies.len() {
            return Err(Error::new("the module is damaged or cut short: its code is missing")
                .at(Place::Byte((self.start + self.bytes.len()) as u64)));
        }
        if let Some((section, len)) = code {
            self.add_functions(sizes, section, &module, callers)?;
            sizes
                .add(section, (len - module.bodies.iter().map(Range::len).sum::<usize>()) as u64)?;
        }
        if let Some((section, len)) = data {
            for (index, &bytes) in segments.iter().enumerate() {
                let numbered = || format!("{}data[{index}]", self.qualifier);
                let name = segment_names.get(&index).map_or_else(numbered, |&it| it.to_owned());
                sizes.add_part(section, &name, bytes as u64)?;
            }
            sizes.add(section, (len - segments.iter().sum::<usize>()) as u64)?;
        }
        sizes.add_part(parent, HEADERS, headers as u64)
    }

    fn add_functions(
        &self,
        sizes: &mut Sizes<'_>,
        section: CallId,
        module: &Module,
        callers: Callers,
    ) -> Result<()> {
        let lines = ModuleLines::load(module, self.bytes, self.path);
        if let Some(trouble) = lines.trouble() {
            warn(format!("{}: {trouble}", self.path.display()));
        }
        let frames_at = |index: usize, offset: usize| {
            let mut frames: Vec<SourceFrame> = lines.frames(module, offset);
            if frames.last().is_none_or(|outermost| outermost.name.is_empty()) {
                let index = (module.imports.len() + index) as u32;
                let numbered = || format!("{}wasm-function[{index}]", self.qualifier);
                let name = module.function_name(index).map_or_else(numbered, str::to_owned);
                name_outermost(&mut frames, &name);
            }
            frames
        };
        let add = |sizes: &mut Sizes<'_>, parent: CallId, index: usize| {
            let body = &module.bodies[index];
            sizes.add_function(
                parent,
                body.start as u64..body.end as u64,
                || {
                    lines
                        .frame_bounds(module, body.clone())
                        .into_iter()
                        .map(|it| it as u64)
                        .collect()
                },
                |offset| frames_at(index, offset as usize),
            )
        };
        if callers == Callers::None {
            return (0..module.bodies.len()).try_for_each(|index| add(sizes, section, index));
        }
        let graph = CallGraph::read(self.bytes).map_err(|error| damage(&error, self.start))?;
        let mut open: Vec<(usize, CallId)> = Vec::new();
        for (holder, subtree) in graph.dominators() {
            while open.pop_if(|(end, _)| *end <= subtree.start).is_some() {}
            let parent = open.last().map_or(section, |&(_, stack)| stack);
            let stack = match holder {
                Holder::Named(name) => sizes.part(parent, &name)?,
                Holder::Body(index) => {
                    add(sizes, parent, index)?;
                    sizes.frames(parent, &frames_at(index, module.bodies[index].start))?
                }
            };
            open.push((subtree.end, stack));
        }
        Ok(())
    }
}
