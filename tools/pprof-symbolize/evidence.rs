//! Works out which link-time address a profile's address stands for, and only from evidence.
//!
//! A mapping with addresses says so outright. perf's text often has none, and its versions differ in
//! what they print. Then there are three kinds of evidence:
//!
//! - **The frame's name.** `55c5dcb8d154 hot+0x1b` is at the symbol `hot` plus 0x1b. That also shows
//!   where the process had loaded the object, which places its frames that have no name.
//! - **The binary.** Nothing is loaded at 0x1154, so in a library that is a file offset.
//! - **The other frames.** In a large program with fixed addresses, 0x401120 could be either. perf
//!   prints all frames alike, so a library's frame at 7efc1c3be24a shows that it is an address.

use std::collections::BTreeSet;

use profpipe_stream::Mapping;
use profpipe_symbols::{ElfSymbols, FileOffset, LinkAddress, Symbol, Unnamed};

use crate::names::{agrees, identifier, is_same_function};

/// From here on, an address is too large to be a file offset or a link-time address.
pub const FIRST_RUN_TIME_ADDRESS: u64 = 1 << 30;
/// An object is loaded at whole pages, so these bits are the same in all kinds of its addresses.
const WITHIN_PAGE: u64 = 0xfff;

/// What the addresses of a text are, where they are small enough to be either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    FileOffsets,
    Addresses,
}

/// The name that a frame has already, with its `+offset` if that was printed.
#[derive(Clone, Copy)]
pub struct KnownName<'a> {
    pub name: &'a str,
    pub offset: Option<u64>,
}

/// An object, and what its frames have shown so far.
pub struct ObjectEvidence {
    pub symbols: ElfSymbols,
    /// What processes have added to its link-time addresses.
    load_biases: BTreeSet<u64>,
    convention: Option<Convention>,
}

impl ObjectEvidence {
    pub fn new(symbols: ElfSymbols) -> Self {
        Self { symbols, load_biases: BTreeSet::new(), convention: None }
    }

    /// Grows with each thing that is learned, after which an unplaced frame is worth another try.
    pub fn lessons(&self) -> usize {
        self.load_biases.len() + usize::from(self.convention.is_some())
    }

    /// Whether the function at `address` is the one that `known` names.
    fn confirms(&self, address: LinkAddress, known: KnownName<'_>) -> bool {
        let symbol = self.symbols.symbol_at(address);
        let offset = symbol.map(|symbol| address.0 - symbol.range().start);
        // The same offset leaves little room for chance, so the spelling may differ more.
        let fits =
            if offset.is_some() && offset == known.offset { agrees } else { is_same_function };
        if offset.zip(known.offset).is_some_and(|(actual, printed)| actual != printed) {
            return false;
        }
        symbol.into_iter().flat_map(Symbol::aliases).any(|alias| fits(known.name, alias))
            || self.symbols.debug_name(address).is_some_and(|name| fits(known.name, &name))
    }

    /// Places an address whose mapping has addresses.
    pub fn place_in(
        &self,
        mapping: Mapping,
        address: u64,
        known: Option<KnownName<'_>>,
    ) -> Result<LinkAddress, Unnamed> {
        let binary = self.symbols.binary();
        let offset = FileOffset(address.wrapping_sub(mapping.start).wrapping_add(mapping.offset));
        // samply misjudges the base of a binary whose segments share a page, and gives offsets.
        let from_base = LinkAddress(address.wrapping_add(binary.image_base()));
        let from_base = Some(from_base).filter(|&at| mapping.is_image() && binary.is_code(at));
        let placed = from_base.or_else(|| binary.code_address(offset)).ok_or(Unnamed::OtherCode)?;
        if known.is_some_and(|known| !self.confirms(placed, known)) {
            return Err(Unnamed::OtherCode);
        }
        Ok(placed)
    }

    /// The code that `address` could be, each with the convention that it would show.
    fn candidates(&self, address: u64) -> Vec<(LinkAddress, Convention)> {
        let binary = self.symbols.binary();
        let as_offset =
            binary.code_address(FileOffset(address)).map(|at| (at, Convention::FileOffsets));
        let mut candidates: Vec<_> = as_offset.into_iter().collect();
        if binary.is_code(LinkAddress(address)) {
            candidates.push((LinkAddress(address), Convention::Addresses));
        }
        for code in binary.code_ranges().filter(|code| !code.is_empty() && code.start <= address) {
            let biases =
                self.load_biases.range(address.saturating_sub(code.end - 1)..=address - code.start);
            candidates
                .extend(biases.map(|bias| (LinkAddress(address - bias), Convention::Addresses)));
        }
        candidates
    }

    /// Places a frame that has a name, and learns from it.
    pub fn place_named(
        &mut self,
        address: u64,
        known: KnownName<'_>,
    ) -> Result<LinkAddress, Unnamed> {
        let mut candidates = self.candidates(address);
        candidates.retain(|&(at, _)| self.confirms(at, known));
        match candidates[..] {
            [(at, convention)] => {
                self.convention = self
                    .convention
                    .or(Some(convention).filter(|_| address < FIRST_RUN_TIME_ADDRESS));
                Ok(at)
            }
            [(first, _), ref others @ ..] if others.iter().all(|&(at, _)| at == first) => Ok(first),
            [] if self.symbols.binary().is_relocatable() && address >= FIRST_RUN_TIME_ADDRESS => {
                let at = self.search(address, known)?;
                self.load_biases.extend(address.checked_sub(at.0));
                Ok(at)
            }
            [] => Err(Unnamed::OtherCode),
            _ => Err(Unnamed::AmbiguousAddress),
        }
    }

    /// Finds the one place in a function of that name that is at the same place in its page.
    fn search(&self, address: u64, known: KnownName<'_>) -> Result<LinkAddress, Unnamed> {
        let identifier = identifier(known.name);
        let mut places = self.symbols.symbols().flat_map(|symbol| {
            let code = symbol.range();
            let in_page = address.wrapping_sub(code.start) & WITHIN_PAGE;
            let offset = known.offset.unwrap_or(in_page);
            let is_it = offset & WITHIN_PAGE == in_page
                && offset < code.end - code.start
                && symbol.aliases().any(|alias| {
                    // Mangling abbreviates the standard library's classes, and so their constructors.
                    (alias.contains(identifier) || alias.starts_with("_ZNS"))
                        && is_same_function(known.name, alias)
                });
            // Without an offset, a long function has such a place in each of its pages.
            let count = if !is_it {
                0
            } else if known.offset.is_some() {
                1
            } else {
                2
            };
            (code.start.saturating_add(offset)..code.end)
                .step_by(WITHIN_PAGE as usize + 1)
                .take(count)
        });
        match (places.next(), places.next()) {
            (Some(only), None) => Ok(LinkAddress(only)),
            (None, _) => Err(Unnamed::OtherCode),
            _ => Err(Unnamed::AmbiguousAddress),
        }
    }

    /// Places a frame that has no name. `elsewhere` is what the frames of other objects have shown.
    pub fn place_unnamed(
        &self,
        address: u64,
        elsewhere: Option<Convention>,
    ) -> Result<LinkAddress, Unnamed> {
        let is_relocatable = self.symbols.binary().is_relocatable();
        let mut candidates = self.candidates(address);
        candidates.dedup_by_key(|&mut (at, _)| at);
        if candidates.len() > 1 && address < FIRST_RUN_TIME_ADDRESS {
            let default = if is_relocatable { Some(Convention::FileOffsets) } else { None };
            let convention = self.convention.or(elsewhere).or(default);
            candidates.retain(|&(_, its)| Some(its) == convention);
        }
        match candidates[..] {
            [(only, _)] => Ok(only),
            _ => Err(Unnamed::AmbiguousAddress),
        }
    }
}
