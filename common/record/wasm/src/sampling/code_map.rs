//! From an offset in wasmtime's machine code to a function and an instruction.

use std::cell::OnceCell;
use std::ops::Range;

use profpipe_stream::Id;

use super::CodeOffset;
use crate::compile::Code;
use crate::{Compiled, FuncIndex, ModuleId};

/// A place in a module, as it was compiled.
#[derive(Clone, Copy)]
pub struct Place {
    /// The module.
    pub module: ModuleId,
    /// The function in it.
    pub function: FuncIndex,
    /// The offset of the instruction in its module.
    pub offset: Option<usize>,
}

/// Leads from machine code back to the instructions of the modules.
pub struct CodeMap {
    compiled: Compiled,
    /// In order of address. Trampolines, and wasmtime's adapters between components, are in the gaps.
    functions: Vec<(Range<usize>, ModuleId, FuncIndex)>,
    /// Where the machine code of each instruction begins, and its offset in the file. It is large, so
    /// it is read at the first sample, when the guest is running already.
    instructions: OnceCell<Vec<(usize, Option<u32>)>>,
}

impl CodeMap {
    /// The map of all that was compiled.
    pub fn new(compiled: &Compiled) -> Self {
        let functions: Vec<wasmtime::ModuleFunction> = match &compiled.code {
            Code::Module(module) => module.functions().collect(),
            Code::Component(component) => component.functions().collect(),
        };
        let describe = |it: wasmtime::ModuleFunction| {
            let (module, function) = (it.module.as_u32() as usize, it.index.as_u32() as usize);
            (module < compiled.guests.len()).then(|| {
                (
                    it.offset..it.offset + it.len,
                    ModuleId::from_index(module),
                    FuncIndex::from_index(function),
                )
            })
        };
        let mut functions: Vec<_> = functions.into_iter().filter_map(describe).collect();
        functions.sort_by_key(|(code, ..)| code.start);
        Self { compiled: compiled.clone(), functions, instructions: OnceCell::new() }
    }

    /// The function that has this machine code.
    pub fn function_at(&self, CodeOffset(at): CodeOffset) -> Option<(ModuleId, FuncIndex)> {
        let before = self.functions.partition_point(|(code, ..)| code.start <= at as usize);
        let (code, module, function) = self.functions[..before].last()?;
        code.contains(&(at as usize)).then_some((*module, *function))
    }

    fn instructions(&self) -> &[(usize, Option<u32>)] {
        self.instructions.get_or_init(|| match &self.compiled.code {
            Code::Module(module) => module.address_map().into_iter().flatten().collect(),
            Code::Component(component) => component.address_map().into_iter().flatten().collect(),
        })
    }

    /// The machine code of the instruction at `in_file`, or else the start of its `function`.
    pub(super) fn offset_of(&self, function: Range<usize>, in_file: Option<usize>) -> CodeOffset {
        let all = self.instructions();
        let from_start = &all[all.partition_point(|&(start, _)| start < function.start)..];
        let mut inside = from_start.iter().take_while(|&&(start, _)| start < function.end);
        let found = inside.find(|(_, offset)| offset.map(|it| it as usize) == in_file);
        CodeOffset(found.map_or(function.start, |&(start, _)| start) as u32)
    }

    /// The place of machine code, unless it is a trampoline.
    pub fn place_of(&self, at: CodeOffset) -> Option<Place> {
        let (module, function) = self.function_at(at)?;
        let instructions = self.instructions();
        let before = instructions.partition_point(|&(start, _)| start <= at.0 as usize);
        let in_file = instructions[..before].last().and_then(|&(_, offset)| offset);
        let start = self.compiled.module_starts[module.index()];
        Some(Place {
            module,
            function,
            offset: in_file.and_then(|it| (it as usize).checked_sub(start)),
        })
    }
}
