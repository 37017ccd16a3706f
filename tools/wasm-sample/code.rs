//! From offsets in the machine code to locations in the module.

use std::ops::Range;

use foldhash::HashMap;
use profpipe_stream::{Id, LocationId, Profile};
use profpipe_wasm::{FuncIndex, Guest, Symbols};
use wasmparser::{BinaryReader, Operator, OperatorsReader};

use crate::ring::CodeOffset;

pub struct Code<'a> {
    guest: &'a Guest,
    symbols: Symbols<'a>,
    /// In order of address. Trampolines are in the gaps.
    functions: Vec<(Range<usize>, FuncIndex)>,
    /// Where the machine code of each instruction begins, and its offset in the module.
    instructions: Vec<(usize, Option<u32>)>,
    locations: HashMap<CodeOffset, Option<LocationId>>,
    /// What the runtime does for each caller.
    services: HashMap<Option<CodeOffset>, LocationId>,
}

impl<'a> Code<'a> {
    pub fn new(guest: &'a Guest, module: &wasmtime::Module) -> Self {
        let place = |f: wasmtime::ModuleFunction| {
            (f.offset..f.offset + f.len, FuncIndex::from_index(f.index.as_u32() as usize))
        };
        let mut functions: Vec<(Range<usize>, FuncIndex)> = module.functions().map(place).collect();
        functions.sort_by_key(|(code, _)| code.start);
        let instructions = module.address_map().into_iter().flatten().collect();
        let (locations, services) = Default::default();
        Self { guest, symbols: Symbols::new(guest), functions, instructions, locations, services }
    }

    /// Appends the locations of `frames`. Trampolines have none, so their time is their caller's.
    pub fn stack(
        &mut self,
        profile: &mut Profile,
        frames: &[CodeOffset],
        stack: &mut Vec<LocationId>,
    ) {
        if frames.first() == Some(&CodeOffset::RUNTIME) {
            let caller = frames.iter().copied().find(|&frame| self.place(frame).is_some());
            let known = self.services.get(&caller).copied();
            let service = known.unwrap_or_else(|| profile.frame(&self.service(caller), "", 0));
            stack.push(*self.services.entry(caller).or_insert(service));
        }
        for &frame in frames {
            let location =
                self.locations.get(&frame).copied().unwrap_or_else(|| match self.place(frame) {
                    Some((function, offset)) => {
                        Some(self.symbols.location(profile, function, offset))
                    }
                    None => (frame == CodeOffset::DEEPER)
                        .then(|| profile.frame("(deeper frames)", "", 0)),
                });
            stack.extend(*self.locations.entry(frame).or_insert(location));
        }
        if stack.is_empty() {
            stack.push(profile.frame("(runtime)", "", 0));
        }
    }

    fn place(&self, CodeOffset(at): CodeOffset) -> Option<(FuncIndex, Option<usize>)> {
        let at = at as usize;
        let (code, function) = self.functions
            [..self.functions.partition_point(|(code, _)| code.start <= at)]
            .last()?;
        let instruction = self.instructions
            [..self.instructions.partition_point(|&(start, _)| start <= at)]
            .last();
        code.contains(&at)
            .then(|| (*function, instruction.and_then(|&(_, offset)| Some(offset? as usize))))
    }

    /// The instruction that the guest is at tells what the runtime is doing for it.
    fn service(&self, caller: Option<CodeOffset>) -> String {
        let instruction = caller.and_then(|caller| self.place(caller)?.1).and_then(|offset| {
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
        // `MemoryCopy { .. }` is spelled `memory.copy`.
        let words = name.chars().take_while(char::is_ascii_alphanumeric).enumerate();
        let dotted = words.flat_map(|(at, c)| {
            [(at > 0 && c.is_ascii_uppercase()).then_some('.'), Some(c.to_ascii_lowercase())]
        });
        format!("(runtime {})", dotted.flatten().collect::<String>())
    }
}
