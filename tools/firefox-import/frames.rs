//! The stack table as a call tree.

use foldhash::HashMap;
use profpipe_convert::{CallId, CallTree, redact_urls};
use profpipe_io::{Error, Result};
use profpipe_stream::{Function, Line, Location, LocationId, Mapping, Profile};
use profpipe_symbols::intern_lines;

use crate::sidecar::Sidecar;
use crate::tables::{Column, View};

/// Past this many, inlined calls become frames of their own.
const MAX_INLINE_DEPTH: usize = 256;

pub struct Stacks {
    pub tree: CallTree,
    /// By row of the stack table.
    pub nodes: Vec<CallId>,
}

impl Stacks {
    pub fn new(view: View<'_>, sidecar: &Sidecar, profile: &mut Profile) -> Result<Self> {
        let mut stacks = Self { tree: CallTree::new(0), nodes: Vec::new() };
        let mut locations: HashMap<usize, LocationId> = HashMap::default();
        for row in 0..view.column(Column::StackFrame).len() {
            let prefix = match view.optional(Column::StackPrefixOffset, row) {
                Some(0) => None,
                Some(offset) => Some(row.wrapping_sub(offset)),
                None => view.optional(Column::StackPrefix, row),
            };
            let bad_prefix = || {
                Error::new(format!("row {row} of `stackTable` has a prefix that is no earlier row"))
            };
            let mut caller = prefix.map_or(Ok(CallId::default()), |prefix| {
                stacks.nodes.get(prefix).copied().ok_or_else(bad_prefix)
            })?;
            let frame = view.required(Column::StackFrame, row)?;
            let mut location = match locations.get(&frame) {
                Some(&known) => known,
                None => {
                    let location = locate(view, frame, sidecar, profile)?;
                    *locations.entry(frame).or_insert(location)
                }
            };
            // An inlined call is a row of its own here, and part of its caller's location in pprof.
            if view.optional(Column::FrameInlineDepth, frame).is_some_and(|depth| depth > 0)
                && let Some((outer_caller, outer)) = stacks.tree.call(caller)
                && (1..MAX_INLINE_DEPTH).contains(&profile[outer].lines.len())
            {
                let lines =
                    profile[location].lines.iter().chain(&profile[outer].lines).copied().collect();
                location = profile.location(Location { lines, ..profile[outer].clone() });
                caller = outer_caller;
            }
            stacks.nodes.push(stacks.tree.push(caller, location)?);
        }
        Ok(stacks)
    }
}

/// Interns the location of a row of the frame table.
fn locate(
    view: View<'_>,
    frame: usize,
    sidecar: &Sidecar,
    profile: &mut Profile,
) -> Result<LocationId> {
    let function = view.required(Column::FrameFunction, frame)?;
    let name = view.string(view.required(Column::FunctionName, function)?)?;
    let number = |column: Column, row: usize| view.optional(column, row).unwrap_or(0) as i64;
    let by_resource = || {
        view.optional(Column::ResourceLibrary, view.optional(Column::FunctionResource, function)?)
    };
    let library = view
        .optional(Column::FrameLibrary, frame)
        .or_else(by_resource)
        .and_then(|index| view.library(index));
    let address = view.optional(Column::FrameAddress, frame);

    let mut location = Location::default();
    if let Some(library) = library {
        let path = if library.path.is_empty() { &library.name } else { &library.path };
        let mapping =
            Mapping::image(profile.string(&redact_urls(path)), profile.string(&library.code_id));
        location.mapping = Some(profile.mapping(mapping));
        // With no path, as from wasmtime, the address is in compiled code that no file holds.
        location.address = address.filter(|_| !library.path.is_empty()).unwrap_or(0) as u64;
    }
    let is_address =
        name.strip_prefix("0x").is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok());
    if let Some((library, address)) = library.zip(address).filter(|_| is_address) {
        let frames =
            sidecar.object(library).and_then(|object| sidecar.frames(object, address as i64));
        location.lines = intern_lines(profile, &frames.unwrap_or_default());
        location.address = address as u64;
    } else {
        let by_source =
            || view.optional(Column::SourceFile, view.optional(Column::FunctionSource, function)?);
        let file = view.optional(Column::FunctionFile, function).or_else(by_source);
        let file = file.map_or(Ok(""), |index| view.string(index))?;
        let [name, file] = [name, file].map(|text| profile.string(&redact_urls(text)));
        let [start_line, start_column] =
            [Column::FunctionLine, Column::FunctionPosition].map(|it| number(it, function));
        let function = Function { name, file, start_line, start_column, ..Function::default() };
        let function = profile.function(function);
        let (line, column) =
            (number(Column::FrameLine, frame), number(Column::FramePosition, frame));
        location.lines.push(Line {
            function,
            line: if line > 0 { line } else { start_line },
            column,
        });
    }
    Ok(profile.location(location))
}
