//! All that a binary says about its frames: `.eh_frame`, `.debug_frame`, and Go's table.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, LittleEndian, UnwindSection};
use object::{Architecture, Object};

use super::eh_frame::{Entry, Reader, rule_in};
use super::{EhFrame, Rule, Saved, Scratch, x86_64};
use crate::go::{GoFrame, GoTable};
use crate::shared_bytes::SharedBytes;
use crate::{Binary, LinkAddress};

/// The functions of a section that has no index of its own, each with its entry's offset.
struct Index(Vec<(Range<u64>, usize)>);

impl Index {
    fn of<'a, Section: UnwindSection<Reader<'a>>>(
        section: &Section,
        bases: &BaseAddresses,
    ) -> Self {
        let mut functions = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(Section::cie_from_offset)
            {
                functions.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        functions.sort_unstable_by_key(|(range, offset)| (range.start, *offset));
        Self(functions)
    }

    fn entry<'a, Section: UnwindSection<Reader<'a>>>(
        &self,
        section: &Section,
        bases: &BaseAddresses,
        address: u64,
    ) -> Option<Entry<'a>> {
        let before = &self.0[..self.0.partition_point(|(range, _)| range.start <= address)];
        let (_, offset) = before.last().filter(|(range, _)| range.contains(&address))?;
        section.fde_from_offset(bases, (*offset).into(), Section::cie_from_offset).ok()
    }
}

/// The unwind tables of one binary. Several threads may use them at once.
pub struct UnwindTables {
    binary: Binary,
    is_x86_64: bool,
    eh_frame: Option<(u64, SharedBytes)>,
    eh_frame_hdr: Option<(u64, SharedBytes)>,
    /// Static programs often have no `.eh_frame_hdr`.
    own_index: OnceLock<Index>,
    debug_frame: OnceLock<Option<(SharedBytes, Index)>>,
    go: Option<GoTable>,
}

impl UnwindTables {
    /// Finds the tables. They are parsed when they are needed.
    pub fn load(binary: &Binary) -> Self {
        Self {
            binary: binary.clone(),
            is_x86_64: binary.parsed().architecture() == Architecture::X86_64,
            eh_frame: binary.section(".eh_frame"),
            eh_frame_hdr: binary.section(".eh_frame_hdr"),
            own_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
            go: GoTable::load(binary),
        }
    }

    /// The binary that they describe.
    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    fn in_eh_frame(&self, address: u64) -> Option<(EhFrame<'_>, Entry<'_>)> {
        let (start, frames) = self.eh_frame.as_ref()?;
        let index = self.eh_frame_hdr.as_ref().map(|(start, index)| (*start, &index[..]));
        let tables = EhFrame::new((*start, frames), index.unwrap_or_default());
        let entry = match index {
            Some(_) => tables.entry(address)?,
            None => (self.own_index.get_or_init(|| Index::of(&tables.section, &tables.bases)))
                .entry(&tables.section, &tables.bases, address)?,
        };
        Some((tables, entry))
    }

    fn rule_in_debug_frame(&self, address: u64, scratch: &mut Scratch) -> Option<Rule> {
        let bases = BaseAddresses::default();
        let load = || {
            let (_, bytes) = self.binary.section(".debug_frame")?;
            let index = Index::of(&DebugFrame::new(&bytes, LittleEndian), &bases);
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(load).as_ref()?;
        let section = DebugFrame::new(bytes, LittleEndian);
        rule_in(&section, &bases, &index.entry(&section, &bases, address)?, address, scratch)
    }

    /// The rule for the instruction at `address`, if the binary is for x86-64 and has one.
    pub fn rule(&self, LinkAddress(address): LinkAddress, scratch: &mut Scratch) -> Option<Rule> {
        if !self.is_x86_64 {
            return None;
        }
        if let Some(frame) = self.go.as_ref().and_then(|go| go.stack_frame(address)) {
            return Some(match frame {
                GoFrame::Outermost => Rule { return_address: None, ..Rule::with_frame_size(0) },
                GoFrame::Size(0) => Rule::with_frame_size(0),
                GoFrame::Size(size) => {
                    Rule::with_frame_size(size.try_into().ok()?).saving_frame_pointer()
                }
                GoFrame::SwitchesStacks => Rule::by_frame_pointer(),
            });
        }
        match self.in_eh_frame(address) {
            Some((tables, entry)) => {
                rule_in(&tables.section, &tables.bases, &entry, address, scratch)
            }
            None => self.rule_in_debug_frame(address, scratch),
        }
    }

    /// How many bytes the function at `address` keeps under its frame pointer, not counting what it
    /// allocates later: the registers that it has pushed, and the room for its variables.
    pub fn least_frame_size(&self, address: LinkAddress, scratch: &mut Scratch) -> Option<u64> {
        /// The return address and the caller's frame pointer are above the frame pointer.
        const ABOVE: u64 = 16;
        let depth = |(_, place): &(_, Saved)| match place {
            Saved::AtCfa(offset) => u64::from(offset.unsigned_abs()).saturating_sub(ABOVE),
            _ => 0,
        };
        let pushed = self.rule(address, scratch)?.saved.iter().map(depth).max().unwrap_or(0);
        let function = self.function_range(address)?;
        let before =
            self.binary.bytes_at(function.start)?.get(..(address.0 - function.start) as usize)?;
        Some(pushed + x86_64::reserved_bytes(before))
    }

    /// Whether the instruction before `address` is a call.
    pub fn follows_call(&self, LinkAddress(address): LinkAddress) -> bool {
        let code = address
            .checked_sub(x86_64::LONGEST_CALL as u64)
            .and_then(|at| self.binary.bytes_at(at));
        code.and_then(<[u8]>::first_chunk).is_some_and(x86_64::ends_in_call)
    }

    /// The addresses of the function that holds `address`.
    pub fn function_range(&self, LinkAddress(address): LinkAddress) -> Option<Range<u64>> {
        self.in_eh_frame(address).map(|(_, entry)| entry.initial_address()..entry.end_address())
    }
}
