//! Adds to a module without renumbering anything in it.
//!
//! All that is new goes at the end of its index space, so untouched code is copied as bytes. For
//! the same reason a rewritten module gets no new imports: it calls the host through a table of
//! its own, which the host fills in. Its start function becomes an export, which the host calls
//! once it has done that.

use profpipe_stream::Id;
use wasm_encoder::{
    CodeSection, ConstExpr, Encode, ExportKind, ExportSection, FunctionSection, GlobalSection,
    GlobalType, MemorySection, MemoryType, RefType, SectionId, TableSection, TableType,
    TypeSection, ValType,
};
use wasmparser::{BinaryReader, Parser, Payload};

use crate::linear_memory::MEMORY_EXPORT;
use crate::{FuncIndex, Guest};

pub(crate) const START_EXPORT: &str = "profpipe:start";

const PAGE_BYTES: u64 = 64 << 10;
/// The magic number and the version.
const HEADER_BYTES: usize = 8;
/// The ids in [`ORDER`], and 0 for custom sections.
const SECTION_IDS: usize = ORDER.len() + 1;

/// The sections in the order in which a module has them.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [
        Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
        Code, Data,
    ]
};

/// What is added to a module. Each method returns the index of the new item.
pub struct Additions<'a> {
    guest: &'a Guest,
    types: TypeSection,
    functions: FunctionSection,
    tables: TableSection,
    memories: MemorySection,
    globals: GlobalSection,
    exports: ExportSection,
}

impl<'a> Additions<'a> {
    /// Starts with no additions.
    pub fn new(guest: &'a Guest) -> Self {
        let mut exports = ExportSection::new();
        if let Some(start) = guest.start {
            exports.export(START_EXPORT, ExportKind::Func, start.index() as u32);
        }
        Self {
            guest,
            types: TypeSection::new(),
            functions: FunctionSection::new(),
            tables: TableSection::new(),
            memories: MemorySection::new(),
            globals: GlobalSection::new(),
            exports,
        }
    }

    /// A function type.
    pub fn signature(&mut self, params: &[ValType], results: &[ValType]) -> u32 {
        self.types.ty().function(params.iter().copied(), results.iter().copied());
        self.guest.types.as_ref().core_type_count_in_module() + self.types.len() - 1
    }

    /// A function of this type. Its body must be given to [`finish`](Self::finish).
    pub fn function(&mut self, signature: u32) -> u32 {
        self.functions.function(signature);
        self.guest.types.as_ref().function_count() + self.functions.len() - 1
    }

    /// The type index of each function that has code.
    ///
    /// # Errors
    /// Fails if the module is damaged, as does [`finish`](Self::finish).
    pub fn signatures(&self) -> wasmparser::Result<Vec<(FuncIndex, u32)>> {
        for payload in Parser::new(0).parse_all(&self.guest.bytes) {
            if let Payload::FunctionSection(section) = payload? {
                return self
                    .guest
                    .defined()
                    .zip(section)
                    .map(|(function, ty)| Ok((function, ty?)))
                    .collect();
            }
        }
        Ok(Vec::new())
    }

    /// An exported table of `len` functions.
    pub fn table(&mut self, name: &str, len: u64) -> u32 {
        let index = self.guest.types.as_ref().table_count() + self.tables.len();
        let element_type = RefType::FUNCREF;
        self.tables.table(TableType {
            element_type,
            table64: false,
            minimum: len,
            maximum: Some(len),
            shared: false,
        });
        self.exports.export(name, ExportKind::Table, index);
        index
    }

    /// An exported memory that holds `bytes`, and never grows or moves.
    pub fn memory(&mut self, name: &str, bytes: u64) -> u32 {
        let index = self.guest.types.as_ref().memory_count() + self.memories.len();
        let pages = bytes.div_ceil(PAGE_BYTES);
        self.memories.memory(MemoryType {
            minimum: pages,
            maximum: Some(pages),
            memory64: false,
            shared: false,
            page_size_log2: None,
        });
        self.exports.export(name, ExportKind::Memory, index);
        index
    }

    /// A memory that starts empty, and that the added code grows.
    pub fn growing_memory(&mut self) -> u32 {
        self.memories.memory(MemoryType {
            minimum: 0,
            maximum: None,
            memory64: false,
            shared: false,
            page_size_log2: None,
        });
        self.guest.types.as_ref().memory_count() + self.memories.len() - 1
    }

    /// Exports the module's own memories, so that the host can tell how far they grow.
    pub fn export_memories(&mut self) {
        for index in 0..self.guest.types.as_ref().memory_count() {
            self.exports.export(&format!("{MEMORY_EXPORT}{index}"), ExportKind::Memory, index);
        }
    }

    /// Exports a function.
    pub fn export_function(&mut self, name: &str, function: u32) {
        self.exports.export(name, ExportKind::Func, function);
    }

    /// An exported variable of type `i32` or `i64`, which starts at 0.
    pub fn global(&mut self, name: &str, val_type: ValType) -> u32 {
        let index = self.guest.types.as_ref().global_count() + self.globals.len();
        let zero = if val_type == ValType::I64 {
            ConstExpr::i64_const(0)
        } else {
            ConstExpr::i32_const(0)
        };
        self.globals.global(GlobalType { val_type, mutable: true, shared: false }, &zero);
        self.exports.export(name, ExportKind::Global, index);
        index
    }

    /// The new module, given the bodies of all functions, old and then new. Custom sections are
    /// left out, since their offsets no longer hold. Also returns where each body begins.
    pub fn finish(self, bodies: &[Vec<u8>]) -> wasmparser::Result<(Vec<u8>, Vec<usize>)> {
        let mut originals: [Option<&[u8]>; SECTION_IDS] = [None; _];
        for payload in Parser::new(0).parse_all(&self.guest.bytes) {
            if let Some((id, range)) = payload?.as_section() {
                originals[usize::from(id)] = Some(&self.guest.bytes[range]);
            }
        }
        let mut code = CodeSection::new();
        for body in bodies {
            code.raw(body);
        }

        let mut module = self.guest.bytes[..HEADER_BYTES].to_vec();
        for id in ORDER {
            let original = originals[id as usize];
            let contents = match id {
                SectionId::Type => Some(concatenate(original, &self.types)?),
                SectionId::Function => Some(concatenate(original, &self.functions)?),
                SectionId::Table => Some(concatenate(original, &self.tables)?),
                SectionId::Memory => Some(concatenate(original, &self.memories)?),
                SectionId::Global => Some(concatenate(original, &self.globals)?),
                SectionId::Export => Some(concatenate(original, &self.exports)?),
                SectionId::Code => Some(concatenate(None, &code)?),
                SectionId::Start => None,
                _ => original.map(<[u8]>::to_vec),
            };
            if let Some(contents) = contents {
                module.push(id as u8);
                contents.as_slice().encode(&mut module);
            }
        }
        let mut starts = Vec::new();
        for payload in Parser::new(0).parse_all(&module) {
            if let Payload::CodeSectionEntry(body) = payload? {
                starts.push(body.range().start);
            }
        }
        Ok((module, starts))
    }
}

/// The contents of a section that has the items of `original` and then those of `added`.
fn concatenate(original: Option<&[u8]>, added: &impl Encode) -> wasmparser::Result<Vec<u8>> {
    let mut encoded = Vec::new();
    added.encode(&mut encoded);
    // A section's contents are a count and the items. The encoder also puts their size in front.
    const NO_ITEMS: &[u8] = &[0];
    let mut old = BinaryReader::new(original.unwrap_or(NO_ITEMS), 0);
    let mut new = BinaryReader::new(&encoded, 0);
    let _size = new.read_var_u32()?;
    let mut contents = Vec::new();
    (old.read_var_u32()? + new.read_var_u32()?).encode(&mut contents);
    for mut items in [old, new] {
        contents.extend_from_slice(items.read_bytes(items.bytes_remaining())?);
    }
    Ok(contents)
}
