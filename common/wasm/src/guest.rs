//! A module, and what its sections say about its functions.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use profpipe_cli::{self as cli, Error, Format, Launch, Place};
use profpipe_stream::{Id, typed_id};
use wasmparser::types::Types;
use wasmparser::{
    BinaryReader, ExternalKind, FunctionBody, KnownCustom, Name, NameMap, Parser, Payload, TypeRef,
    ValidPayload, Validator, WasmFeatures,
};

typed_id!(
    /// A function's index in its module, where imports come first.
    pub FuncIndex
);

/// A module that has been read.
pub struct Guest {
    /// Where it is.
    pub path: PathBuf,
    /// Its binary form.
    pub bytes: Vec<u8>,
    /// The types of everything in it.
    pub types: Types,
    /// The names of its types, by index.
    pub type_names: HashMap<u32, String>,
    /// The names of its globals, by index.
    pub global_names: HashMap<u32, String>,
    /// Its start function.
    pub start: Option<FuncIndex>,
    /// The imported functions, as `module.name`.
    imports: Vec<String>,
    bodies: Vec<Range<usize>>,
    names: HashMap<u32, String>,
    exports: HashMap<u32, String>,
    custom: HashMap<String, Range<usize>>,
    code_start: usize,
}

/// Names are only names, so a damaged section gives those before the damage.
fn collect(names: NameMap<'_>) -> HashMap<u32, String> {
    names
        .into_iter()
        .map_while(Result::ok)
        .map(|entry| (entry.index, entry.name.to_owned()))
        .collect()
}

impl Guest {
    /// Reads a module. Its functions' code is checked later, when it is compiled.
    ///
    /// # Errors
    /// When it is missing, or is no module.
    pub fn load(path: &Path) -> cli::Result<Self> {
        let read = || {
            let bytes = std::fs::read(path).map_err(Error::of_launch)?;
            Self::parse(path, binary(bytes)?).map_err(Self::invalid)
        };
        read().map_err(|error: Error| error.in_file(path.display()))
    }

    /// The error for a module that is not valid.
    pub fn invalid(error: wasmparser::BinaryReaderError) -> Error {
        let what = format!("not a valid module: {}", error.message());
        Error::new(what).at(Place::Byte(error.offset() as u64)).launch(Launch::Impossible)
    }

    fn parse(path: &Path, bytes: Vec<u8>) -> wasmparser::Result<Self> {
        let mut validator = Validator::new_with_features(WasmFeatures::all());
        let (mut imports, mut bodies, mut start, mut code_start) =
            (Vec::new(), Vec::new(), None, 0);
        let (mut names, mut type_names, mut global_names) = Default::default();
        let (mut exports, mut custom) = (HashMap::new(), HashMap::new());
        let mut payloads = Parser::new(0).parse_all(&bytes);
        let types = loop {
            let payload = payloads.next().unwrap_or(Ok(Payload::End(bytes.len())))?;
            if let ValidPayload::End(types) = validator.payload(&payload)? {
                break types;
            }
            match payload {
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let import = import?;
                        let is_function =
                            matches!(import.ty, TypeRef::Func(_) | TypeRef::FuncExact(_));
                        imports.extend(
                            is_function.then(|| format!("{}.{}", import.module, import.name)),
                        );
                    }
                }
                Payload::ExportSection(section) => {
                    for export in
                        section.into_iter().flatten().filter(|e| e.kind == ExternalKind::Func)
                    {
                        exports.entry(export.index).or_insert_with(|| export.name.to_owned());
                    }
                }
                Payload::StartSection { func, .. } => {
                    start = Some(FuncIndex::from_index(func as usize))
                }
                Payload::CodeSectionStart { range, .. } => code_start = range.start,
                Payload::CodeSectionEntry(body) => bodies.push(body.range()),
                Payload::CustomSection(section) => {
                    let at = section.data_offset();
                    custom.insert(section.name().to_owned(), at..at + section.data().len());
                    let KnownCustom::Name(parts) = section.as_known() else { continue };
                    for part in parts.into_iter().map_while(Result::ok) {
                        match part {
                            Name::Function(map) => names = collect(map),
                            Name::Type(map) => type_names = collect(map),
                            Name::Global(map) => global_names = collect(map),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        };
        drop(payloads);
        let path = path.to_owned();
        Ok(Self {
            path,
            bytes,
            types,
            type_names,
            global_names,
            start,
            imports,
            bodies,
            names,
            exports,
            custom,
            code_start,
        })
    }

    /// The functions that have code.
    pub fn defined(&self) -> impl Iterator<Item = FuncIndex> + use<> {
        (self.imports.len()..self.imports.len() + self.bodies.len()).map(FuncIndex::from_index)
    }

    /// `module.name`, if the function is imported.
    pub fn import(&self, function: FuncIndex) -> Option<&str> {
        self.imports.get(function.index()).map(String::as_str)
    }

    /// The code of a function that is not imported.
    pub fn body(&self, function: FuncIndex) -> FunctionBody<'_> {
        let range = self.bodies[function.index() - self.imports.len()].clone();
        FunctionBody::new(BinaryReader::new(&self.bytes[range.clone()], range.start))
    }

    /// A function's name from the name section, or else from an export.
    pub fn name(&self, function: FuncIndex) -> Option<&str> {
        let index = function.index() as u32;
        self.names.get(&index).or(self.exports.get(&index)).map(String::as_str)
    }

    /// A function's name, or else its number as engines write it.
    pub fn label(&self, function: FuncIndex) -> String {
        self.name(function)
            .map_or_else(|| format!("wasm-function[{}]", function.index()), str::to_owned)
    }

    /// Whether the names of its functions were stripped.
    pub fn is_stripped(&self) -> bool {
        self.names.is_empty()
    }

    pub(crate) fn custom_section(&self, name: &str) -> Option<&[u8]> {
        self.custom.get(name).map(|range| &self.bytes[range.clone()])
    }

    /// DWARF counts addresses from here.
    pub(crate) fn code_start(&self) -> usize {
        self.code_start
    }
}

fn binary(bytes: Vec<u8>) -> cli::Result<Vec<u8>> {
    let error = match &bytes[..] {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Error::new("this is a component, not a module")
            .remedy("build for WASI preview 1 (wasip1)"),
        [0, b'a', b's', b'm', ..] => return Ok(bytes),
        text if matches!(text.trim_ascii_start(), [b'(' | b';', ..]) => {
            match wat::parse_bytes(text) {
                Ok(binary) => return Ok(binary.into_owned()),
                Err(error) => Error::new(
                    error.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" "),
                ),
            }
        }
        other => Format::certain(other)
            .map_or(Error::new("this is not a WebAssembly module"), Format::misplaced),
    };
    Err(error.launch(Launch::Impossible))
}
