//! What a WebAssembly module says about itself, for tools that do not run it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;

use wasmparser::{BinaryReader, KnownCustom, Name, NameMap, Parser, Payload, TypeRef};

/// The layout and the names of a module.
#[derive(Debug, Default)]
pub struct Module {
    imported_functions: u32,
    bodies: Vec<Range<u32>>,
    function_names: BTreeMap<u32, String>,
    /// By type index.
    pub type_names: BTreeMap<u32, String>,
    /// Its `sourceMappingURL` section.
    pub source_map_url: Option<String>,
}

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

    fn parse(bytes: &[u8]) -> wasmparser::Result<Self> {
        let mut module = Self::default();
        for payload in Parser::new(0).parse_all(bytes) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        module.imported_functions +=
                            u32::from(matches!(import?.ty, TypeRef::Func(_)));
                    }
                }
                Payload::CodeSectionEntry(body) => {
                    module.bodies.push(body.range().start as u32..body.range().end as u32);
                }
                Payload::CustomSection(section) if section.name() == "sourceMappingURL" => {
                    let url = BinaryReader::new(section.data(), 0).read_unlimited_string();
                    module.source_map_url = url.ok().map(str::to_owned);
                }
                Payload::CustomSection(section) => {
                    let KnownCustom::Name(parts) = section.as_known() else { continue };
                    for part in parts.into_iter().map_while(Result::ok) {
                        match part {
                            Name::Function(map) => module.function_names = names(map),
                            Name::Type(map) => module.type_names = names(map),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(module)
    }

    /// The body that holds the byte at `offset` of the file, and its function's name if it has one.
    pub fn function_at(&self, offset: u32) -> Option<(Range<u32>, Option<&str>)> {
        let index = self.bodies.partition_point(|body| body.end <= offset);
        let body = self.bodies.get(index).filter(|body| body.contains(&offset))?;
        let name = self.function_names.get(&self.imported_functions.saturating_add(index as u32));
        Some((body.clone(), name.map(String::as_str)))
    }
}
