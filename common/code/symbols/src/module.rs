//! What the sections of a WebAssembly module say about its functions.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use wasmparser::{
    BinaryReader, ExternalKind, KnownCustom, Name, NameMap, Parser, Payload, TypeRef,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::SymbolMap;

/// The layout and the names of a module. Functions are known by their index, where imports come
/// first, and places by their offset in the file.
#[derive(Debug, Default)]
pub struct Module {
    /// The imported functions, as `module.name`.
    pub imports: Vec<String>,
    /// The code of each function that is not imported.
    pub bodies: Vec<Range<usize>>,
    /// The start of the code section, from which DWARF counts its addresses.
    pub code_start: usize,
    /// The start function.
    pub start: Option<u32>,
    /// By global index.
    pub global_names: BTreeMap<u32, String>,
    /// By type index.
    pub type_names: BTreeMap<u32, String>,
    /// Its `sourceMappingURL` section.
    pub source_map_url: Option<String>,
    /// The names under which functions are exported, where they have got better ones.
    pub replaced_names: BTreeMap<u32, String>,
    function_names: BTreeMap<u32, String>,
    export_names: BTreeMap<u32, String>,
    custom_sections: BTreeMap<String, Range<usize>>,
}

/// A module runs without its names, so a damaged section gives those before the damage.
fn names(map: NameMap<'_>) -> BTreeMap<u32, String> {
    map.into_iter()
        .map_while(Result::ok)
        .map(|entry| (entry.index, entry.name.to_owned()))
        .collect()
}

impl Module {
    /// Reads a binary module.
    ///
    /// # Errors
    /// When it cannot be read, or is something else.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let bytes = std::fs::read(path)?;
        if !bytes.starts_with(b"\0asm") {
            return Err(io::Error::other("not a WebAssembly module"));
        }
        Self::parse(&bytes).map_err(io::Error::other)
    }

    /// Reads the bytes of a module.
    ///
    /// # Errors
    /// When a section is damaged.
    pub fn parse(bytes: &[u8]) -> wasmparser::Result<Self> {
        let mut module = Self::default();
        Parser::new(0).parse_all(bytes).try_for_each(|payload| module.read_section(payload?))?;
        Ok(module)
    }

    /// Learns from the next section. A caller that also validates the module feeds them one by one.
    ///
    /// # Errors
    /// When the section is damaged.
    pub fn read_section(&mut self, payload: Payload<'_>) -> wasmparser::Result<()> {
        match payload {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    if matches!(import.ty, TypeRef::Func(_) | TypeRef::FuncExact(_)) {
                        self.imports.push(format!("{}.{}", import.module, import.name));
                    }
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports.into_iter().flatten() {
                    if export.kind == ExternalKind::Func {
                        self.export_names.entry(export.index).or_insert(export.name.to_owned());
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::CodeSectionStart { range, .. } => self.code_start = range.start,
            Payload::CodeSectionEntry(body) => self.bodies.push(body.range()),
            Payload::CustomSection(section) => {
                let (start, data) = (section.data_offset(), section.data());
                self.custom_sections.insert(section.name().to_owned(), start..start + data.len());
                if section.name() == "sourceMappingURL" {
                    let url = BinaryReader::new(data, 0).read_unlimited_string();
                    self.source_map_url = url.ok().map(str::to_owned);
                }
                let KnownCustom::Name(parts) = section.as_known() else { return Ok(()) };
                for part in parts.into_iter().map_while(Result::ok) {
                    match part {
                        Name::Function(map) => self.function_names = names(map),
                        Name::Type(map) => self.type_names = names(map),
                        Name::Global(map) => self.global_names = names(map),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A function's name from the name section, or else from its first export.
    pub fn function_name(&self, index: u32) -> Option<&str> {
        self.function_names.get(&index).or(self.export_names.get(&index)).map(String::as_str)
    }

    /// Replaces the name of each export for which `better` has one.
    pub fn rename_exports<'a>(&mut self, better: impl Fn(&str) -> Option<&'a str>) {
        for (&index, name) in &mut self.export_names {
            if let Some(better) = better(name) {
                self.replaced_names.insert(index, std::mem::replace(name, better.to_owned()));
            }
        }
    }

    /// How many functions it has, imported ones included.
    pub fn function_count(&self) -> usize {
        self.imports.len() + self.bodies.len()
    }

    /// Gives its functions the names of `map`, if that has as many.
    pub fn take_names(&mut self, map: &SymbolMap) -> bool {
        let fits = map.function_count() == self.function_count();
        if fits {
            self.function_names.clone_from(&map.names);
        }
        fits
    }

    /// What tells its code, which is in `bytes`, from that of other builds.
    pub fn code_id(&self, bytes: &[u8]) -> CodeId {
        let end = self.bodies.last().map_or(self.code_start, |body| body.end);
        let hash = xxh3_64_with_seed(&bytes[self.code_start..end], self.imports.len() as u64);
        CodeId { hash, code_start: self.code_start }
    }

    /// The index and the body of the function that has the byte at `offset` of the file.
    pub fn body_at(&self, offset: usize) -> Option<(u32, Range<usize>)> {
        let position = self.bodies.partition_point(|body| body.end <= offset);
        let body = self.bodies.get(position).filter(|body| body.contains(&offset))?;
        Some((u32::try_from(self.imports.len() + position).ok()?, body.clone()))
    }

    /// Whether the names of its functions were stripped.
    pub fn is_stripped(&self) -> bool {
        self.function_names.is_empty()
    }

    /// Where the contents of the custom section `name` are.
    pub fn custom_section(&self, name: &str) -> Option<Range<usize>> {
        self.custom_sections.get(name).cloned()
    }

    /// The body that holds the byte at `offset` of the file, and its function's name if the name
    /// section has one.
    pub fn function_at(&self, offset: u32) -> Option<(Range<u32>, Option<&str>)> {
        let (index, body) = self.body_at(offset as usize)?;
        let name = self.function_names.get(&index);
        Some((body.start as u32..body.end as u32, name.map(String::as_str)))
    }
}

/// The build id of a module in a profile. Stripping leaves the code as it is, but may move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeId {
    /// The hash of the code section.
    pub hash: u64,
    /// Where that section begins in the file.
    pub code_start: usize,
}

impl CodeId {
    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (hash, start) = text.strip_prefix("wasm-")?.split_once('-')?;
        Some(Self { hash: u64::from_str_radix(hash, 16).ok()?, code_start: start.parse().ok()? })
    }
}

impl std::fmt::Display for CodeId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "wasm-{:016x}-{}", self.hash, self.code_start)
    }
}

/// Where the core modules of a component are, in order. A module has only itself.
///
/// # Errors
/// When a section is damaged.
pub fn core_modules(bytes: &[u8]) -> wasmparser::Result<Vec<Range<usize>>> {
    if !Parser::is_component(bytes) {
        return Ok(Vec::from([Range { start: 0, end: bytes.len() }]));
    }
    let mut modules = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        if let Payload::ModuleSection { unchecked_range, .. } = payload? {
            // The parser goes on into the module, and so finds out if it is cut short.
            modules.push(unchecked_range);
        }
    }
    Ok(modules)
}
