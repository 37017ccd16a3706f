//! The file that a recorder runs: a module, or a component with its core modules.

use std::path::Path;

use profpipe_io::{Error, Launch, Result, warn};
use profpipe_process::WasmProgram;
use profpipe_stream::{Id, typed_id};
use profpipe_symbols::SymbolMap;
use profpipe_symbols::core_modules;
use wasm_encoder::{ComponentSectionId, Encode};
use wasmparser::{ExternalKind, Parser, Payload, TypeRef};

use crate::compile::cannot_run;
use crate::component::is_run_interface;
use crate::guest::to_binary;
use crate::{Guest, Language, Symbols, moonbit};

const MAX_LISTED_EXPORTS: usize = 20;
const NEEDS_GLUE: &str = "a module that needs its JavaScript runs under that: use v8-record app.js, or --node of wasm-alloc and wasm-calls";

typed_id!(
    /// A core module of a recording. In a component, they are numbered in the order of the file.
    pub ModuleId
);

/// What kind of file it is.
pub enum Form {
    /// One core module.
    Module,
    /// A component, with all its bytes.
    Component(Vec<u8>),
}

/// A file that has been read, and has what it takes to be run.
pub struct Executable {
    /// What kind it is.
    pub form: Form,
    /// By [`ModuleId`]. Threads of the recording may use them until the process ends.
    pub modules: &'static [Guest],
}

impl Executable {
    /// Reads it, and checks its exports and imports, which is much faster than to compile it.
    ///
    /// # Errors
    /// When it is missing or damaged, or cannot be run as `flags` say.
    pub fn load(wasm: &WasmProgram) -> Result<Self> {
        let symbol_map = wasm.symbol_map.as_deref().map(SymbolMap::open).transpose()?;
        let (form, mut modules) =
            read(&wasm.module).map_err(|error| error.in_file(wasm.module.display()))?;
        if let (Some(map), Some(path)) = (&symbol_map, &wasm.symbol_map)
            && !modules.iter_mut().any(|guest| guest.sections.take_names(map))
        {
            return Err(wrong_symbol_map(path));
        }
        let checked = match &form {
            Form::Module => check_module(&modules[0], wasm),
            Form::Component(bytes) => check_component(bytes, wasm),
        };
        checked
            .map_err(Guest::invalid)
            .flatten()
            .map_err(|error| error.in_file(wasm.module.display()))?;
        Ok(Self { form, modules: modules.leak() })
    }

    /// The symbols of each module. The user is told only what the largest one lacks, since the
    /// others of a component are mostly generated glue.
    pub fn symbols(&self) -> Vec<Symbols<'static>> {
        let largest = self.modules.iter().map(|guest| guest.bytes.len()).max();
        let load = |guest: &'static Guest| {
            if Some(guest.bytes.len()) == largest {
                Symbols::new(guest)
            } else {
                Symbols::quiet(guest)
            }
        };
        self.modules.iter().map(load).collect()
    }

    /// The whole file, with each module that has one replaced by its rewritten form.
    pub(crate) fn with_modules(
        &self,
        rewritten: &[Option<Vec<u8>>],
    ) -> wasmparser::Result<Vec<u8>> {
        let bytes_of = |index: usize| {
            rewritten.get(index).and_then(Option::as_ref).unwrap_or(&self.modules[index].bytes)
        };
        let Form::Component(bytes) = &self.form else { return Ok(bytes_of(0).clone()) };
        // The components that have begun and not ended, as far as they are written.
        let mut open: Vec<Vec<u8>> = Vec::new();
        let (mut next_module, mut is_in_module) = (0, false);
        for payload in Parser::new(0).parse_all(bytes) {
            let payload = payload?;
            let finished;
            let (id, contents) = match &payload {
                _ if is_in_module => {
                    is_in_module = !matches!(payload, Payload::End(_));
                    continue;
                }
                Payload::Version { range, .. } => {
                    open.push(bytes[range.clone()].to_vec());
                    continue;
                }
                Payload::ComponentSection { .. } => continue,
                Payload::ModuleSection { .. } => {
                    (next_module, is_in_module) = (next_module + 1, true);
                    (ComponentSectionId::CoreModule.into(), &bytes_of(next_module - 1)[..])
                }
                Payload::End(_) if open.len() == 1 => break,
                Payload::End(_) => {
                    finished = open.pop().unwrap_or_default();
                    (ComponentSectionId::Component.into(), &finished[..])
                }
                other => match other.as_section() {
                    Some((id, range)) => (id, &bytes[range]),
                    None => continue,
                },
            };
            if let Some(component) = open.last_mut() {
                component.push(id);
                contents.encode(component);
            }
        }
        Ok(open.pop().unwrap_or_default())
    }
}

impl ModuleId {
    /// The module that wasmtime has compiled. It numbers them as we do, and puts its own last.
    pub(crate) fn of(module: &wasmtime::Module) -> Option<Self> {
        module
            .functions()
            .next()
            .map(|function| Self::from_index(function.module.as_u32() as usize))
    }
}

pub(crate) fn wrong_symbol_map(path: &Path) -> Error {
    Error::new("no module has as many functions as this symbol map")
        .in_file(path.display())
        .remedy("use the map of the same build")
}

fn read(path: &Path) -> Result<(Form, Vec<Guest>)> {
    let bytes = to_binary(std::fs::read(path).map_err(Error::of_launch)?)?;
    if !Parser::is_component(&bytes) {
        return Ok((Form::Module, vec![Guest::parse(path, bytes).map_err(Guest::invalid)?]));
    }
    let modules = core_modules(&bytes).and_then(|ranges| {
        ranges.into_iter().map(|range| Guest::parse(path, bytes[range].to_vec())).collect()
    });
    Ok((Form::Component(bytes), modules.map_err(Guest::invalid)?))
}

fn check_module(guest: &Guest, wasm: &WasmProgram) -> wasmparser::Result<Result<()>> {
    let (mut functions, mut unsupplied) = (Vec::new(), None);
    for payload in Parser::new(0).parse_all(&guest.bytes) {
        match payload? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    let import = import?;
                    let is_supplied = matches!(
                        import.ty,
                        TypeRef::Func(_) | TypeRef::FuncExact(_) | TypeRef::Tag(_)
                    ) || (import.module, import.name) == moonbit::BYTES_MEMORY;
                    unsupplied = unsupplied
                        .or((!is_supplied).then(|| format!("{}.{}", import.module, import.name)));
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let export = export?;
                    functions.extend((export.kind == ExternalKind::Func).then_some(export.name));
                }
            }
            Payload::CodeSectionStart { .. } => break,
            _ => {}
        }
    }
    if let Some(import) = unsupplied {
        let error = cannot_run(
            wasm,
            format!("it imports {import:.80}, which is no function and is not supplied"),
        );
        let is_moonbit = guest.language() == Language::MoonBit || import.starts_with("_.");
        return Ok(Err(error.remedy(if is_moonbit {
            "a build with JavaScript's strings runs under v8-record"
        } else {
            NEEDS_GLUE
        })));
    }
    let entry = wasm.invoke.as_deref().unwrap_or("_start");
    if !functions.contains(&entry) {
        let is_glue = |import: &String| {
            ["wbg.", "__wbindgen", "./", "a.", "env.emscripten_"]
                .iter()
                .any(|it| import.starts_with(it))
        };
        let remedy = if wasm.invoke.is_none() && guest.sections.imports.iter().any(is_glue) {
            NEEDS_GLUE.to_owned()
        } else {
            format!(
                "choose one with --invoke; it has: {}",
                functions[..functions.len().min(MAX_LISTED_EXPORTS)].join(", ")
            )
        };
        return Ok(Err(cannot_run(wasm, format!("it exports no function {entry}")).remedy(remedy)));
    }
    if let Some(advice) =
        guest.sections.imports.iter().find_map(|import| moonbit::unsupplied_package(import))
    {
        warn(format!("{}: {advice}", wasm.module.display()));
    }
    Ok(Ok(()))
}

fn check_component(bytes: &[u8], wasm: &WasmProgram) -> wasmparser::Result<Result<()>> {
    if wasm.invoke.is_some() {
        let error = Error::new("--invoke calls the exports of a module, and this is a component");
        return Ok(Err(error.launch(Launch::Impossible)));
    }
    let (mut exports, mut depth) = (Vec::new(), 0);
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            _ => {}
        }
    }
    if exports.iter().any(|name| is_run_interface(name)) {
        return Ok(Ok(()));
    }
    let exports = exports[..exports.len().min(MAX_LISTED_EXPORTS)].join(", ");
    let error = cannot_run(
        wasm,
        "this component is no WASI 0.2 command, since it does not export wasi:cli/run".to_owned(),
    );
    Ok(Err(error.remedy(format!("it exports: {exports}"))))
}
