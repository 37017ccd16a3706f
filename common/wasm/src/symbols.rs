//! Names a place in a module: the function from its name section, and the file, line and inlined
//! frames from its DWARF or its source map.

use profpipe_io::note;
use profpipe_stream::{Location, LocationId, Mapping, Profile, Symbolized};
use profpipe_symbols::{Dwarf, SourceMap, intern_lines, name_outermost};

use crate::{FuncIndex, Guest};

/// The debug information of a module.
pub struct Symbols<'a> {
    guest: &'a Guest,
    dwarf: Option<Dwarf>,
    source_map: Option<SourceMap>,
}

impl<'a> Symbols<'a> {
    /// How to get a module with names.
    pub const KEEP_NAMES: &'static str =
        "keep the name section: moon build --no-strip, no -s or --strip-all, and wasm-opt -g";

    /// Loads it, and tells the user what is missing.
    pub fn new(guest: &'a Guest) -> Self {
        let path = guest.path.display();
        if guest.is_stripped() {
            note(format!(
                "{path}: it is stripped, so functions are numbered; {}",
                Self::KEEP_NAMES
            ));
        }
        let source_map = guest.sections.source_map_url.as_deref().and_then(|url| {
            let failed = |why: &String| {
                note(format!("{path}: no lines from its source map {url:.80}: {why}"))
            };
            SourceMap::load(url, &guest.path).inspect_err(failed).ok()
        });
        Self {
            guest,
            dwarf: Dwarf::load(|name| guest.custom_section(name).map(Into::into)),
            source_map,
        }
    }

    /// The location of the instruction at `offset` in the module's file, or of the function's
    /// beginning.
    pub fn location(
        &self,
        profile: &mut Profile,
        function: FuncIndex,
        offset: Option<usize>,
    ) -> LocationId {
        let body = self.guest.body(function).range();
        let offset = offset.filter(|offset| body.contains(offset)).unwrap_or(body.start);
        let address = (offset - self.guest.sections.code_start) as u64;
        let mut frames = self.dwarf.as_ref().map(|dwarf| dwarf.frames(address)).unwrap_or_default();
        if let Some(map) = self.source_map.as_ref().filter(|_| frames.is_empty()) {
            frames.extend(map.in_wasm(offset as u32, body.start as u32..body.end as u32));
        }
        match self.guest.name(function) {
            Some(name) => name_outermost(&mut frames, name),
            None if frames.last().is_some_and(|frame| !frame.name.is_empty()) => {}
            None => name_outermost(&mut frames, &self.guest.label(function)),
        }
        let file = profile.string(&self.guest.path.to_string_lossy());
        let symbolized = Symbolized { functions: true, ..Symbolized::default() };
        let mapping = Mapping {
            limit: self.guest.bytes.len() as u64,
            file,
            symbolized,
            ..Mapping::default()
        };
        let (mapping, lines) = (Some(profile.mapping(mapping)), intern_lines(profile, &frames));
        profile.location(Location { mapping, address: offset as u64, lines, ..Location::default() })
    }
}
