//! The one way from an address in a native object to its functions, files and lines.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use profpipe_classify::placeholder_name;

use crate::go::GoTable;
use crate::locator::mini_debug_info;
use crate::symbol_table::{Symbol, SymbolTable};
use crate::unwind::UnwindTables;
use crate::{
    Binary, Declaration, Dwarf, FileOffset, LinkAddress, Locator, SourceFrame, Unnamed,
    name_outermost,
};

/// Whether `name` is the code to which signal handlers return. The frame above it was interrupted.
pub fn is_signal_trampoline(name: &str) -> bool {
    matches!(name, "__restore_rt" | "__kernel_rt_sigreturn")
        || name.starts_with("runtime.sigreturn")
}

/// Names the addresses of one binary. Several threads may use it at once.
pub struct ElfSymbols {
    binary: Binary,
    table: SymbolTable,
    dwarf: Option<Dwarf>,
    go: Option<GoTable>,
    unwind: OnceLock<UnwindTables>,
}

impl ElfSymbols {
    /// Loads the symbols and DWARF of `binary`, or of its debug file under one of `roots`.
    pub fn load(binary: &Binary, roots: &[PathBuf]) -> Self {
        Self::find(binary, &Locator::new(roots))
    }

    /// Loads the symbols and DWARF of `binary`, or of the debug file that `locator` finds.
    pub fn find(binary: &Binary, locator: &Locator) -> Self {
        let go = GoTable::load(binary);
        let debug = (!binary.has_dwarf()).then(|| locator.debug_file(binary)).flatten();
        Self::from_parts(binary, debug.as_ref(), go, locator)
    }

    /// Loads the symbols and DWARF of `binary` and of `debug`, which is the same build.
    pub fn with_debug_file(binary: &Binary, debug: &Binary, locator: &Locator) -> Self {
        Self::from_parts(binary, Some(debug), GoTable::load(binary), locator)
    }

    fn from_parts(
        binary: &Binary,
        debug: Option<&Binary>,
        go: Option<GoTable>,
        locator: &Locator,
    ) -> Self {
        let mini = debug.is_none().then(|| mini_debug_info(binary)).flatten();
        let debug_files: Vec<&Binary> = debug.into_iter().chain(&mini).collect();
        // Go's own table says all that its DWARF does, and needs no inflating. Only C code that is
        // linked into a Go program needs the DWARF.
        let needs_dwarf = go.as_ref().is_none_or(|go| !go.is_whole_program(binary));
        let dwarf = (debug.into_iter().chain([binary]))
            .find(|file| needs_dwarf && file.has_dwarf())
            .and_then(|file| Dwarf::of_elf(binary, file, locator));
        let table = SymbolTable::load(binary, &debug_files);
        Self { binary: binary.clone(), table, dwarf, go, unwind: OnceLock::new() }
    }

    /// The binary whose addresses these are.
    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    /// As [`frames`](Self::frames), for a place in the file.
    pub fn frames_at(&self, offset: FileOffset) -> Result<Vec<SourceFrame>, Unnamed> {
        self.frames(self.binary.code_address(offset).ok_or(Unnamed::NoMapping)?)
    }

    /// What runs at `address`, innermost inlined function first, or why that is not known.
    pub fn frames(&self, LinkAddress(address): LinkAddress) -> Result<Vec<SourceFrame>, Unnamed> {
        // Two kinds of return go to the very start of a function, which no call precedes.
        let next = address.saturating_add(1);
        let is_start = self.starts_signal_trampoline(next) || self.is_padding_before_go(address);
        let address = if is_start { next } else { address };
        let mut frames = self.debug_frames(address);
        let symbol = self.symbol_at(LinkAddress(address));
        // Only C lets two functions have one symbol. Any other has copies in several files.
        if let Some(symbol) = symbol
            .filter(|it| self.dwarf.is_none() && frames.is_empty() && !it.name().starts_with('_'))
        {
            let declaration =
                symbol.source_file().map(|it| Declaration { file: it.to_owned(), line: 0 }.into());
            frames.push(SourceFrame { declaration, ..SourceFrame::default() });
        }
        match symbol.map(Symbol::name) {
            Some(name) if !name.is_empty() => name_outermost(&mut frames, name),
            _ if frames.last().is_some_and(|outermost| !outermost.name.is_empty()) => {}
            _ => return Err(Unnamed::Stripped),
        }
        Ok(frames)
    }

    /// The function of the symbol tables that holds `address`.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<Symbol<'_>> {
        self.table.at(address)
    }

    /// Every function of the symbol tables.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.table.all()
    }

    /// The name that the debug information has for the real function at `address`. It need not be
    /// a symbol's.
    pub fn debug_name(&self, LinkAddress(address): LinkAddress) -> Option<String> {
        Some(self.debug_frames(address).pop()?.name)
    }

    /// Go starts a function anew if it has preempted it in its prologue.
    fn is_padding_before_go(&self, address: u64) -> bool {
        let next = self.go.as_ref().and_then(|go| go.name_starting_at(address.saturating_add(1)));
        next.is_some() && matches!(self.binary.bytes_at(address), Some([0 | 0xcc, ..]))
    }

    /// A stripped Go program has the trampoline's name in Go's own table only.
    fn starts_signal_trampoline(&self, address: u64) -> bool {
        match self.symbol_at(LinkAddress(address)) {
            Some(it) => it.range().start == address && it.aliases().any(is_signal_trampoline),
            None => (self.go.as_ref())
                .and_then(|go| go.name_starting_at(address))
                .is_some_and(is_signal_trampoline),
        }
    }

    fn debug_frames(&self, address: u64) -> Vec<SourceFrame> {
        let in_go = self.go.as_ref().and_then(|go| go.frames(address));
        in_go.or_else(|| Some(self.dwarf.as_ref()?.frames(address))).unwrap_or_default()
    }

    /// The addresses in `range` at which [`frames`](Self::frames) may change, in no order.
    pub fn frame_bounds(&self, range: Range<u64>) -> Vec<u64> {
        self.dwarf.as_ref().map(|dwarf| dwarf.row_bounds(range)).unwrap_or_default()
    }

    /// The function that holds `address`, by the tables that stripping leaves.
    pub fn function_range(&self, address: LinkAddress) -> Option<Range<u64>> {
        let unwind = || self.unwind.get_or_init(|| UnwindTables::load(&self.binary));
        let in_go = self.go.as_ref().and_then(|go| go.function_range(address.0));
        in_go.or_else(|| unwind().function_range(address))
    }

    /// A frame for code that has no symbol, named after the `object` that was recorded and the start
    /// of its function, which the unwind tables know even in a stripped binary.
    pub fn unnamed_function(&self, object: &str, address: LinkAddress) -> Option<SourceFrame> {
        let range = self.function_range(address)?;
        Some(SourceFrame { name: placeholder_name(object, range.start), ..SourceFrame::default() })
    }
}
