//! The tree that every format's bytes are added to.

use std::ops::Range;
use std::path::Path;

use profpipe_convert::{CallId, CallTree};
use profpipe_io::Result;
use profpipe_stream::{Lines, Location, Mapping, MappingId, Profile, Symbolized};
use profpipe_symbols::{SourceFrame, intern_lines};

/// The bytes that say where the others are.
pub const HEADERS: &str = "(headers)";
/// The bytes that only align what follows.
pub const PADDING: &str = "(padding)";

/// How finely the bytes of a function are divided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Functions,
    Lines,
}

/// The bytes of one file.
pub struct Sizes<'a> {
    pub profile: &'a mut Profile,
    pub detail: Detail,
    mapping: MappingId,
    tree: CallTree,
}

impl<'a> Sizes<'a> {
    pub fn new(profile: &'a mut Profile, path: &Path, detail: Detail) -> Self {
        let file = profile.string(&path.to_string_lossy());
        let symbolized = Symbolized { functions: true, ..Symbolized::default() };
        let mapping = profile.mapping(Mapping { file, symbolized, ..Mapping::default() });
        Self { profile, detail, mapping, tree: CallTree::new(1) }
    }

    /// Gives the frames that follow the build id of their file.
    pub fn identify(&mut self, build_id: &str) {
        let build_id = self.profile.string(build_id);
        self.mapping = self.profile.mapping(Mapping { build_id, ..self.profile[self.mapping] });
    }

    /// The stack of `lines`, innermost first, under `parent`.
    pub fn at(&mut self, parent: CallId, lines: Lines) -> Result<CallId> {
        let location = Location { mapping: Some(self.mapping), lines, ..Location::default() };
        self.tree.callee(parent, self.profile.location(location))
    }

    /// The stack of `frames`, innermost first, under `parent`.
    pub fn frames(&mut self, parent: CallId, frames: &[SourceFrame]) -> Result<CallId> {
        let lines = intern_lines(self.profile, frames);
        self.at(parent, lines)
    }

    /// The stack of a part that has only a name, under `parent`.
    pub fn part(&mut self, parent: CallId, name: &str) -> Result<CallId> {
        self.frames(parent, &[SourceFrame { name: name.to_owned(), ..SourceFrame::default() }])
    }

    pub fn add(&mut self, stack: CallId, bytes: u64) -> Result<()> {
        self.tree.add(stack, 0, bytes.cast_signed())
    }

    pub fn add_part(&mut self, parent: CallId, name: &str, bytes: u64) -> Result<()> {
        let stack = self.part(parent, name)?;
        self.add(stack, bytes)
    }

    /// Adds a function. `frames_at` may change at each of `bounds`, and ends in the function itself.
    pub fn add_function(
        &mut self,
        parent: CallId,
        code: Range<u64>,
        bounds: impl FnOnce() -> Vec<u64>,
        frames_at: impl Fn(u64) -> Vec<SourceFrame>,
    ) -> Result<()> {
        let mut bounds = if self.detail == Detail::Lines { bounds() } else { Vec::new() };
        bounds.extend([code.start, code.end]);
        bounds.sort_unstable();
        bounds.dedup();
        for piece in bounds.windows(2) {
            let frames = frames_at(piece[0]);
            let inlined = if self.detail == Detail::Lines { 0 } else { frames.len() - 1 };
            let stack = self.frames(parent, &frames[inlined..])?;
            self.add(stack, piece[1] - piece[0])?;
        }
        Ok(())
    }

    pub fn into_tree(self) -> CallTree {
        self.tree
    }
}
