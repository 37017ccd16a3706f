//! Names a place in a module: the function from its name section, and the file, line and inlined
//! frames from its DWARF or its source map.

use profpipe_io::{note, warn_of_mark};
use profpipe_stream::{Header, Location, LocationId, Mapping, Profile, StackFlaw, Symbolized};
use profpipe_symbols::{ModuleLines, SourceFrame, intern_lines, name_outermost};

use crate::{FuncIndex, Guest, Language};

/// The debug information of a module.
pub struct Symbols<'a> {
    pub(crate) guest: &'a Guest,
    lines: ModuleLines,
    build_id: String,
}

impl Guest {
    /// Marks a profile of it, if its language leaves callers off the stack.
    pub fn mark_cut_stacks(&self, header: &mut Header) {
        if self.language() == Language::Go {
            warn_of_mark(format!(
                "{}: Go resumes a goroutine in its innermost function, so after each yield or collection its callers are missing: \
                 flat values are right, and cum values are too low",
                self.path.display()
            ));
            header.mark_stacks(StackFlaw::Cut);
        }
    }
}

impl<'a> Symbols<'a> {
    /// Loads it, and tells the user what is missing.
    pub fn new(guest: &'a Guest) -> Self {
        let (symbols, path) = (Self::quiet(guest), guest.path.display());
        if guest.is_stripped() {
            let advice = guest.language().how_to_keep_names();
            note(format!(
                "{path}: it is stripped, so functions are numbered; {advice}; or name them later with pprof-symbolize --binary"
            ));
        }
        symbols.lines.trouble().into_iter().for_each(|trouble| note(format!("{path}: {trouble}")));
        symbols
    }

    pub(crate) fn quiet(guest: &'a Guest) -> Self {
        Self {
            guest,
            lines: ModuleLines::load(&guest.sections, &guest.bytes, &guest.path),
            build_id: guest.sections.code_id(&guest.bytes).to_string(),
        }
    }

    /// The offset itself if it is in the function, or else the function's beginning.
    fn offset_in(&self, function: FuncIndex, offset: Option<usize>) -> usize {
        let body = self.guest.body(function).range();
        offset.filter(|offset| body.contains(offset)).unwrap_or(body.start)
    }

    /// What runs at `offset` in the module's file, innermost inlined function first.
    pub fn frames(&self, function: FuncIndex, offset: Option<usize>) -> Vec<SourceFrame> {
        let mut frames = self.lines.frames(&self.guest.sections, self.offset_in(function, offset));
        if frames.last().is_none_or(|frame| frame.name.is_empty()) {
            name_outermost(&mut frames, &self.guest.label(function));
        }
        frames
    }

    /// The location of the instruction at `offset` in the module's file, or of the function's
    /// beginning.
    pub fn location(
        &self,
        profile: &mut Profile,
        function: FuncIndex,
        offset: Option<usize>,
    ) -> LocationId {
        let mapping = Mapping {
            limit: self.guest.bytes.len() as u64,
            file: profile.string(&self.guest.path.to_string_lossy()),
            build_id: profile.string(&self.build_id),
            symbolized: Symbolized { functions: true, ..Symbolized::default() },
            ..Mapping::default()
        };
        let (mapping, lines) =
            (Some(profile.mapping(mapping)), intern_lines(profile, &self.frames(function, offset)));
        let address = self.offset_in(function, offset) as u64;
        profile.location(Location { mapping, address, lines, ..Location::default() })
    }
}

impl Guest {
    /// The name of a function that `is_wanted` and is inlined into one that is not, and the name of
    /// that one. It takes DWARF to know.
    pub fn find_inlined(&self, is_wanted: impl Fn(&str) -> bool) -> Option<(String, String)> {
        /// Inlined code that matters is longer than this many bytes.
        const STEP: usize = 8;
        let symbols = Some(Symbols::quiet(self)).filter(|symbols| symbols.lines.has_dwarf())?;
        self.defined().filter(|&function| !is_wanted(&self.label(function))).find_map(|function| {
            let offsets = self.body(function).range().step_by(STEP);
            let mut frames =
                offsets.flat_map(|offset| symbols.lines.frames(&self.sections, offset));
            Some((frames.find(|frame| is_wanted(&frame.name))?.name, self.label(function)))
        })
    }
}
