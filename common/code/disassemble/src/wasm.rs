//! WebAssembly.

use std::path::Path;

use profpipe_demangle::{Demangler, shorten};
use profpipe_symbols::{CodeId, Module, ModuleLines, core_modules};

use crate::{Code, Flow, Instruction, NOT_FOUND, OTHER_BUILD};

struct Wasm {
    module: Module,
    lines: ModuleLines,
    /// Each line of the module's text that is of its code, with its offset.
    text: Vec<(usize, String)>,
    /// Where the code began in the recorded file. Stripping may have moved it.
    recorded_start: usize,
}

pub fn open(path: &Path, id: CodeId) -> Result<Box<dyn Code>, String> {
    let file = Some(path)
        .filter(|it| it.is_file())
        .and_then(|it| std::fs::read(it).ok())
        .ok_or(NOT_FOUND)?;
    let same_build = |range| {
        let bytes: &[u8] = file.get(range)?;
        Module::parse(bytes)
            .ok()
            .filter(|it| it.code_id(bytes).hash == id.hash)
            .map(|it| (it, bytes))
    };
    let (module, bytes) = core_modules(&file)
        .unwrap_or_default()
        .into_iter()
        .find_map(same_build)
        .ok_or(OTHER_BUILD)?;
    let mut storage = String::new();
    let printed = wasmprinter::Config::new()
        .offsets_and_lines(bytes, &mut storage)
        .map_err(|it| it.to_string())?;
    let in_code = |(offset, line): (Option<usize>, &str)| {
        Some((offset.filter(|&it| module.body_at(it).is_some())?, line.trim().to_owned()))
    };
    let text = printed.filter_map(in_code).collect();
    let lines = ModuleLines::load(&module, bytes, path);
    Ok(Box::new(Wasm { module, lines, text, recorded_start: id.code_start }))
}

/// A line of the text format, with a readable name for what it calls.
fn readable(line: &str) -> String {
    let callee = line
        .split_once("call $")
        .and_then(|(head, name)| Some((head, Demangler::default().name(name)?)));
    match callee {
        Some((head, name)) => format!("{head}call {}", shorten(&name)),
        None if line == ")" => "end".to_owned(),
        None if line.starts_with("(func") => "(func)".to_owned(),
        None => line.to_owned(),
    }
}

impl Code for Wasm {
    fn address_of(&self, offset: u64) -> Option<u64> {
        Some(offset)
    }

    fn function_at(&self, address: u64) -> Option<Vec<Instruction>> {
        let shift = self.module.code_start.wrapping_sub(self.recorded_start);
        let (_, body) = self.module.body_at((address as usize).wrapping_add(shift))?;
        let place = |offset: usize| self.text.partition_point(|it| it.0 < offset);
        let lines = &self.text[place(body.start)..place(body.end)];
        let ends = lines.iter().skip(1).map(|it| it.0).chain([body.end]);
        let describe = |((start, line), end): (&(usize, String), usize)| Instruction {
            addresses: start.wrapping_sub(shift) as u64..end.wrapping_sub(shift) as u64,
            text: readable(line),
            flow: Flow::Other,
            frames: self.lines.frames(&self.module, *start),
        };
        Some(lines.iter().zip(ends).map(describe).filter(|it| !it.addresses.is_empty()).collect())
    }
}
