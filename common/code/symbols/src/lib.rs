//! From code addresses to functions, files and lines, and from a stack to its callers.

mod address;
mod binary;
mod debuginfod;
mod declaration;
mod dwarf;
mod elf_symbols;
mod go;
mod heads;
mod inflated;
mod locator;
mod mach_o;
mod mapped_file;
mod module;
mod module_lines;
mod plt;
mod shared_bytes;
mod source_map;
mod symbol_map;
mod symbol_table;
mod units;
mod unnamed;
pub mod unwind;

pub use binary::Binary;
pub use declaration::Declaration;
pub use dwarf::Dwarf;
pub use elf_symbols::ElfSymbols;
pub use module::Module;
pub use source_map::{Original, SourceMap};
pub use unnamed::{Unnamed, UnnamedFrames, Unusable};
pub use {
    address::{FileOffset, LinkAddress, Role},
    binary::{hex, same_build_id},
    elf_symbols::is_signal_trampoline,
    locator::Locator,
    module::{CodeId, core_modules},
    module_lines::ModuleLines,
    symbol_map::SymbolMap,
    symbol_table::Symbol,
};

use std::sync::Arc;

use profpipe_stream::{Function, Line, Lines, Profile};

/// A position in a function. An empty text or a 0 is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceFrame {
    /// The function, mangled if its compiler mangles.
    pub name: String,
    /// The source file.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// Where the function is defined, which tells it from others of its name.
    pub declaration: Option<Arc<Declaration>>,
}

impl SourceFrame {
    /// `function`, with this frame's file and the place of its definition.
    pub fn place(&self, profile: &mut Profile, function: Function) -> Function {
        let function = Function { file: profile.string(&self.file), ..function };
        self.declaration.as_ref().map_or(function, |it| Function {
            start_file: profile.string(&it.file),
            start_line: it.line.into(),
            ..function
        })
    }
}

/// Gives the outermost of `frames` the name that a symbol table has for it, adding one if there
/// is none. Profiles then name a function the same with and without debug information.
pub fn name_outermost(frames: &mut Vec<SourceFrame>, name: &str) {
    if frames.is_empty() {
        frames.push(SourceFrame::default());
    }
    if let Some(outermost) = frames.last_mut() {
        name.clone_into(&mut outermost.name);
    }
}

/// Interns `frames`, innermost first, as the lines of a location.
pub fn intern_lines(profile: &mut Profile, frames: &[SourceFrame]) -> Lines {
    let line = |frame: &SourceFrame| {
        let named = Function { name: profile.string(&frame.name), ..Function::default() };
        let function = frame.place(profile, named);
        Line::new(profile.function(function), frame.line.into())
    };
    frames.iter().map(line).collect()
}
