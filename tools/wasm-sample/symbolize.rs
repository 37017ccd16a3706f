//! Turns offsets in wasmtime's machine code into locations in the module.

use std::ops::Range;

use foldhash::HashMap;
use profpipe_stream::{Id, LocationId, Profile};
use profpipe_wasm::{FuncIndex, Guest, Symbols};
use wasmparser::{BinaryReader, Operator, OperatorsReader};

use crate::ring::CodeOffset;

pub struct Symbolizer<'a> {
    guest: &'a Guest,
    symbols: Symbols<'a>,
    /// In order of address. Trampolines are in the gaps.
    functions: Vec<(Range<usize>, FuncIndex)>,
    /// Where the machine code of each instruction begins, and its offset in the module.
    instructions: Vec<(usize, Option<u32>)>,
    locations: HashMap<CodeOffset, Option<LocationId>>,
    /// The leaf for time outside the guest's code, by the innermost guest frame.
    runtime_leaves: HashMap<Option<CodeOffset>, LocationId>,
}

impl<'a> Symbolizer<'a> {
    pub fn new(guest: &'a Guest, module: &wasmtime::Module) -> Self {
        let code_range = |f: wasmtime::ModuleFunction| {
            (f.offset..f.offset + f.len, FuncIndex::from_index(f.index.as_u32() as usize))
        };
        let mut functions: Vec<(Range<usize>, FuncIndex)> =
            module.functions().map(code_range).collect();
        functions.sort_by_key(|(code, _)| code.start);
        let instructions = module.address_map().into_iter().flatten().collect();
        let (locations, runtime_leaves) = Default::default();
        Self {
            guest,
            symbols: Symbols::new(guest),
            functions,
            instructions,
            locations,
            runtime_leaves,
        }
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
        let location = match self.lookup(frame) {
            Some((function, offset)) => Some(self.symbols.location(profile, function, offset)),
            None if frame == CodeOffset::TRUNCATED => Some(profile.frame("(deeper frames)", "", 0)),
            None => None,
        };
        self.locations.insert(frame, location);
        location
    }

    fn runtime_leaf(&mut self, profile: &mut Profile, frames: &[CodeOffset]) -> LocationId {
        let caller = frames.iter().copied().find(|&frame| self.lookup(frame).is_some());
        if let Some(&leaf) = self.runtime_leaves.get(&caller) {
            return leaf;
        }
        let leaf = profile.frame(&self.runtime_leaf_name(caller), "", 0);
        self.runtime_leaves.insert(caller, leaf);
        leaf
    }

    /// The function that has this machine code, and its instruction's offset in the module.
    fn lookup(&self, CodeOffset(at): CodeOffset) -> Option<(FuncIndex, Option<usize>)> {
        let at = at as usize;
        let functions_before = self.functions.partition_point(|(code, _)| code.start <= at);
        let (code, function) = self.functions[..functions_before].last()?;
        if !code.contains(&at) {
            return None;
        }
        let instructions_before = self.instructions.partition_point(|&(start, _)| start <= at);
        let offset =
            self.instructions[..instructions_before].last().and_then(|&(_, offset)| offset);
        Some((*function, offset.map(|offset| offset as usize)))
    }

    /// Names what the runtime is doing, after the guest's instruction that called it.
    fn runtime_leaf_name(&self, caller: Option<CodeOffset>) -> String {
        let instruction = caller.and_then(|caller| self.lookup(caller)?.1).and_then(|offset| {
            OperatorsReader::new(BinaryReader::new(self.guest.bytes.get(offset..)?, offset))
                .read()
                .ok()
        });
        let name = match instruction {
            Some(Operator::Call { function_index }) => {
                let import = self.guest.import(FuncIndex::from_index(function_index as usize));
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
