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

use crate::{FuncIndex, Guest};

pub(crate) const START_EXPORT: &str = "profpipe:start";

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
    /// Nothing yet.
    pub fn new(guest: &'a Guest) -> Self {
        let (types, functions, tables, memories, globals, mut exports): (
            _,
            _,
            _,
            _,
            _,
            ExportSection,
        ) = Default::default();
        if let Some(start) = guest.start {
            exports.export(START_EXPORT, ExportKind::Func, start.index() as u32);
        }
        Self { guest, types, functions, tables, memories, globals, exports }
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
    /// When the module is damaged, as for every method.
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
        let (index, pages) = (
            self.guest.types.as_ref().memory_count() + self.memories.len(),
            bytes.div_ceil(1 << 16),
        );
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
        let mut originals: [Option<&[u8]>; 14] = [None; 14];
        for payload in Parser::new(0).parse_all(&self.guest.bytes) {
            if let Some((id, range)) = payload?.as_section() {
                originals[usize::from(id)] = Some(&self.guest.bytes[range]);
            }
        }
        let mut code = CodeSection::new();
        bodies.iter().for_each(|body| _ = code.raw(body));

        let mut module = self.guest.bytes[..8].to_vec();
        for id in ORDER {
            let original = originals[id as usize];
            let contents = match id {
                SectionId::Type => Some(joined(original, &self.types)?),
                SectionId::Function => Some(joined(original, &self.functions)?),
                SectionId::Table => Some(joined(original, &self.tables)?),
                SectionId::Memory => Some(joined(original, &self.memories)?),
                SectionId::Global => Some(joined(original, &self.globals)?),
                SectionId::Export => Some(joined(original, &self.exports)?),
                SectionId::Code => Some(joined(None, &code)?),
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
fn joined(original: Option<&[u8]>, added: &impl Encode) -> wasmparser::Result<Vec<u8>> {
    let mut encoded = Vec::new();
    added.encode(&mut encoded);
    let (mut old, mut new) =
        (BinaryReader::new(original.unwrap_or(&[0]), 0), BinaryReader::new(&encoded, 0));
    let _size = new.read_var_u32()?;
    let mut contents = Vec::new();
    (old.read_var_u32()? + new.read_var_u32()?).encode(&mut contents);
    for mut items in [old, new] {
        contents.extend_from_slice(items.read_bytes(items.bytes_remaining())?);
    }
    Ok(contents)
}
