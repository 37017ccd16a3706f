//! The source positions of a WebAssembly module's code, from its DWARF or its source map.

use std::ops::Range;
use std::path::Path;

use crate::{Dwarf, Module, SourceFrame, SourceMap, name_outermost};

/// The debug information of a module.
pub struct ModuleLines {
    dwarf: Option<Dwarf>,
    source_map: Result<Option<SourceMap>, String>,
}

impl ModuleLines {
    /// Loads that of `module`, which was read from the `bytes` at `path`.
    pub fn load(module: &Module, bytes: &[u8], path: &Path) -> Self {
        let load_map = |url: &str| {
            SourceMap::load(url, path)
                .map_err(|why| format!("no lines from its source map {url:.80}: {why}"))
        };
        Self {
            dwarf: Dwarf::load(path, |name| {
                module.custom_section(name).map(|range| bytes[range].into())
            }),
            source_map: module.source_map_url.as_deref().map(load_map).transpose(),
        }
    }

    /// Whether the module has DWARF.
    pub fn has_dwarf(&self) -> bool {
        self.dwarf.is_some()
    }

    /// Why the source map that the module names is not used.
    pub fn trouble(&self) -> Option<&str> {
        self.source_map.as_ref().err().map(String::as_str)
    }

    /// The offsets in `body` at which [`frames`](Self::frames) may change, in no order.
    pub fn frame_bounds(&self, module: &Module, body: Range<usize>) -> Vec<usize> {
        let address = |offset: usize| (offset - module.code_start) as u64;
        let rows =
            self.dwarf.iter().flat_map(|it| it.row_bounds(address(body.start)..address(body.end)));
        let mut bounds: Vec<usize> = rows.map(|it| it as usize + module.code_start).collect();
        if let Ok(Some(map)) = &self.source_map {
            let column = |offset: usize| (1, offset as u32 + 1);
            let entries = map.positions(column(body.start)..column(body.end));
            bounds.extend(entries.map(|(_, column)| column as usize - 1));
        }
        bounds
    }

    /// What is at `offset` of the file, innermost inlined function first. The start of a body stands
    /// for the whole function, so nothing is inlined there. A name that is not known is empty.
    pub fn frames(&self, module: &Module, offset: usize) -> Vec<SourceFrame> {
        let Some((index, body)) = module.body_at(offset) else { return Vec::new() };
        let address = (offset - module.code_start) as u64;
        let mut frames = self.dwarf.as_ref().map(|dwarf| dwarf.frames(address)).unwrap_or_default();
        if offset == body.start {
            frames.drain(..frames.len().saturating_sub(1));
        }
        if let (Ok(Some(map)), true) = (&self.source_map, frames.is_empty()) {
            let (range, name) = (body.start as u32..body.end as u32, module.function_name(index));
            frames.extend(map.in_wasm(offset as u32, range, name));
        }
        if let Some(name) = module.function_name(index) {
            name_outermost(&mut frames, name);
        }
        frames
    }
}
