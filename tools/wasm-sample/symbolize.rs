//! Turns offsets in wasmtime's machine code into locations in the module.

use foldhash::HashMap;
use profpipe_io::cut_stacks::DEEPER_FRAMES;
use profpipe_stream::{Id, LocationId, Profile};
use profpipe_wasm::sampling::{CodeMap, CodeOffset, Place};
use profpipe_wasm::{Compiled, Executable, FuncIndex, Guest, Symbols};
use wasmparser::{BinaryReader, Operator, OperatorsReader};

pub struct Symbolizer {
    guests: &'static [Guest],
    symbols: Vec<Symbols<'static>>,
    code: CodeMap,
    locations: HashMap<CodeOffset, Option<LocationId>>,
    /// The leaf for time outside the guest's code, by the innermost guest frame.
    runtime_leaves: HashMap<Option<CodeOffset>, LocationId>,
}

impl Symbolizer {
    pub fn new(executable: &Executable, compiled: &Compiled) -> Self {
        let (locations, runtime_leaves) = Default::default();
        let (guests, symbols) = (executable.modules, executable.symbols());
        Self { guests, symbols, code: CodeMap::new(compiled), locations, runtime_leaves }
    }

    /// Appends the locations of `frames`. Trampolines have none, so their time is their caller's.
    pub fn append_stack(
        &mut self,
        profile: &mut Profile,
        frames: &[CodeOffset],
        stack: &mut Vec<LocationId>,
    ) {
        if frames.first() == Some(&CodeOffset::RUNTIME) {
            stack.push(self.runtime_leaf(profile, frames));
        }
        stack.extend(frames.iter().filter_map(|&frame| self.location(profile, frame)));
        if stack.is_empty() {
            stack.push(profile.frame("(runtime)", "", 0));
        }
    }

    fn location(&mut self, profile: &mut Profile, frame: CodeOffset) -> Option<LocationId> {
        if let Some(&location) = self.locations.get(&frame) {
            return location;
        }
        let location = match self.code.place_of(frame) {
            Some(Place { module, function, offset }) => {
                Some(self.symbols[module.index()].location(profile, function, offset))
            }
            None if frame == CodeOffset::TRUNCATED => Some(profile.frame(DEEPER_FRAMES, "", 0)),
            None => None,
        };
        self.locations.insert(frame, location);
        location
    }

    fn runtime_leaf(&mut self, profile: &mut Profile, frames: &[CodeOffset]) -> LocationId {
        let caller = frames.iter().copied().find(|&frame| self.code.function_at(frame).is_some());
        if let Some(&leaf) = self.runtime_leaves.get(&caller) {
            return leaf;
        }
        let leaf = profile.frame(&self.runtime_leaf_name(caller), "", 0);
        self.runtime_leaves.insert(caller, leaf);
        leaf
    }

    /// Names what the runtime is doing, after the guest's instruction that called it.
    fn runtime_leaf_name(&self, caller: Option<CodeOffset>) -> String {
        let Some(Place { module, offset: Some(offset), .. }) =
            caller.and_then(|it| self.code.place_of(it))
        else {
            return "(runtime)".to_owned();
        };
        let guest = &self.guests[module.index()];
        let code = guest.bytes.get(offset..).unwrap_or_default();
        let instruction = OperatorsReader::new(BinaryReader::new(code, offset)).read().ok();
        let name = match instruction {
            Some(Operator::Call { function_index }) => {
                let import = guest.import(FuncIndex::from_index(function_index as usize));
                return import
                    .map_or("(runtime)".to_owned(), |import| format!("(import {import})"));
            }
            Some(
                Operator::StructNew { .. }
                | Operator::StructNewDefault { .. }
                | Operator::ArrayNew { .. }
                | Operator::ArrayNewDefault { .. }
                | Operator::ArrayNewFixed { .. }
                | Operator::ArrayNewData { .. }
                | Operator::ArrayNewElem { .. },
            ) => return "(garbage collector)".to_owned(),
            // A component reaches its imports through a table.
            Some(Operator::CallIndirect { .. }) if self.guests.len() > 1 => {
                return "(import)".to_owned();
            }
            Some(other) => format!("{other:?}"),
            None => return "(runtime)".to_owned(),
        };
        format!("(runtime {})", mnemonic(&name))
    }
}

/// Turns an operator's debug form, such as `MemoryCopy { .. }`, into `memory.copy`.
fn mnemonic(debug_form: &str) -> String {
    let mut text = String::new();
    for letter in debug_form.chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !text.is_empty() {
            text.push('.');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text
}
