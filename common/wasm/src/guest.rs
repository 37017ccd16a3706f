//! A module, and what its sections say about its functions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use profpipe_io::{Error, Format, Launch, Place, Result};
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::Module;
use wasmparser::types::Types;
use wasmparser::{
    BinaryReader, FunctionBody, Parser, Payload, ValidPayload, Validator, WasmFeatures,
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
    pub(crate) sections: Module,
}

impl Guest {
    /// Reads a module. Its functions' code is checked later, when it is compiled.
    ///
    /// # Errors
    /// When it is missing, or is no module.
    pub fn load(path: &Path) -> Result<Self> {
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
        let mut sections = Module::default();
        let mut payloads = Parser::new(0).parse_all(&bytes);
        let types = loop {
            let payload = payloads.next().unwrap_or(Ok(Payload::End(bytes.len())))?;
            if let ValidPayload::End(types) = validator.payload(&payload)? {
                break types;
            }
            sections.read_section(payload)?;
        };
        drop(payloads);
        Ok(Self {
            path: path.to_owned(),
            bytes,
            types,
            type_names: sections.type_names.clone().into_iter().collect(),
            global_names: sections.global_names.clone().into_iter().collect(),
            start: sections.start.map(|index| FuncIndex::from_index(index as usize)),
            sections,
        })
    }

    /// The functions that have code.
    pub fn defined(&self) -> impl Iterator<Item = FuncIndex> + use<> {
        (self.sections.imports.len()..self.sections.imports.len() + self.sections.bodies.len())
            .map(FuncIndex::from_index)
    }

    /// `module.name`, if the function is imported.
    pub fn import(&self, function: FuncIndex) -> Option<&str> {
        self.sections.imports.get(function.index()).map(String::as_str)
    }

    /// The code of a function that is not imported.
    pub fn body(&self, function: FuncIndex) -> FunctionBody<'_> {
        let range = self.sections.bodies[function.index() - self.sections.imports.len()].clone();
        FunctionBody::new(BinaryReader::new(&self.bytes[range.clone()], range.start))
    }

    /// A function's name from the name section, or else from an export.
    pub fn name(&self, function: FuncIndex) -> Option<&str> {
        self.sections.function_name(function.index() as u32)
    }

    /// A function's name, or else its number as engines write it.
    pub fn label(&self, function: FuncIndex) -> String {
        self.name(function)
            .map_or_else(|| format!("wasm-function[{}]", function.index()), str::to_owned)
    }

    /// Whether the names of its functions were stripped.
    pub fn is_stripped(&self) -> bool {
        self.sections.is_stripped()
    }

    pub(crate) fn custom_section(&self, name: &str) -> Option<&[u8]> {
        self.sections.custom_section(name).map(|range| &self.bytes[range])
    }
}

fn binary(bytes: Vec<u8>) -> Result<Vec<u8>> {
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
