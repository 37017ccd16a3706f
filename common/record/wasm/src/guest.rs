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
    /// Fails if the file is missing, or is not a module.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = std::fs::read(path).map_err(Error::of_launch)?;
            let bytes = to_binary(bytes)?;
            if Parser::is_component(&bytes) {
                return Err(
                    Error::new("this is a component, not a module").launch(Launch::Impossible)
                );
            }
            Self::parse(path, bytes).map_err(Self::invalid)
        };
        read().map_err(|error: Error| error.in_file(path.display()))
    }

    /// The error for a module that is not valid.
    pub fn invalid(error: wasmparser::BinaryReaderError) -> Error {
        let what = format!("not a valid module: {}", error.message());
        Error::new(what).at(Place::Byte(error.offset() as u64)).launch(Launch::Impossible)
    }

    pub(crate) fn parse(path: &Path, bytes: Vec<u8>) -> wasmparser::Result<Self> {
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

    /// The type of a function.
    pub fn signature(&self, function: FuncIndex) -> &wasmparser::FuncType {
        self.types[self.types.as_ref().core_function_at(function.index() as u32)].unwrap_func()
    }

    pub(crate) fn custom_section(&self, name: &str) -> Option<&[u8]> {
        self.sections.custom_section(name).map(|range| &self.bytes[range])
    }
}

/// Returns a module or a component in binary form, assembling it first if it is text.
pub(crate) fn to_binary(bytes: Vec<u8>) -> Result<Vec<u8>> {
    let error = match &bytes[..] {
        [0, b'a', b's', b'm', ..] => return Ok(bytes),
        text if matches!(text.trim_ascii_start(), [b'(' | b';', ..]) => {
            match wat::parse_bytes(text) {
                Ok(binary) => return Ok(binary.into_owned()),
                Err(error) => Error::new(
                    error.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" "),
                ),
            }
        }
        other => Format::certain(other).map_or_else(
            || Error::new("this is not a WebAssembly module").remedy("for a script that loads one, use v8-record, or --node of wasm-alloc and wasm-calls"),
            Format::misplaced,
        ),
    };
    Err(error.launch(Launch::Impossible))
}

#[cfg(test)]
mod tests {
    use wasm_encoder::ValType;

    use super::*;
    use crate::{Additions, Edit};

    fn guest(text: &str) -> Guest {
        Guest::parse(Path::new("test"), wat::parse_str(text).unwrap()).unwrap()
    }

    #[test]
    fn what_is_not_a_module_is_named() {
        for (bytes, words) in [
            (&b"(module (oops))"[..], "expected valid module field"),
            (b"hello", "not a WebAssembly module"),
        ] {
            let message = to_binary(bytes.to_vec()).unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn direct_tail_and_indirect_calls_all_reach_a_target() {
        let guest = guest(
            "(module (table 1 funcref)
                (func $target) (func $direct call $target) (func $tail return_call $direct)
                (func $indirect i32.const 0 call_indirect) (func $other call $other))",
        );
        let reaching = guest.reaching(guest.defined().take(1), |_| false).unwrap();
        let reaches = guest.defined().filter(|&function| reaching.get(function).is_some());
        let names: Vec<String> = reaches.map(|function| guest.label(function)).collect();
        assert_eq!(names, ["target", "direct", "tail", "indirect"]);
    }

    #[test]
    fn additions_come_after_all_that_the_module_has() {
        let full = r#"(module (import "a" "b" (func)) (memory 1) (table 1 funcref)
            (global i32 (i32.const 0)) (func (param i32) (local i64 i64)))"#;
        for (text, indexes) in [("(module (func))", [0, 0, 0, 0]), (full, [1, 1, 1, 3])] {
            let guest = guest(text);
            let mut additions = Additions::new(&guest);
            let global = additions.global("g", ValType::I32);
            let function = guest.defined().next().unwrap();
            let (mut edit, [local]) = Edit::new(&guest, function, [ValType::I32]).unwrap();
            edit.code().global_get(global).local_set(local);
            assert_eq!([global, additions.memory("m", 1), additions.table("t", 1), local], indexes);
            let (module, _) = additions.finish(&[edit.finish()]).unwrap();
            Validator::new_with_features(WasmFeatures::all()).validate_all(&module).unwrap();
        }
    }
}
