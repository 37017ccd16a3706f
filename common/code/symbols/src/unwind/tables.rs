//! All that a binary says about its frames: `.eh_frame`, `.debug_frame`, and Go's table.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, LittleEndian, UnwindSection};

use super::eh_frame::{Entry, Reader, rule_in, vendor};
use super::machine::Call;
use super::{EhFrame, Machine, Rule, Saved, Scratch, aarch64, x86_64};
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

/// Whom a call calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// The function at this address.
    At(LinkAddress),
    /// The call goes through a pointer or a PLT stub.
    Unknown,
}

/// The unwind tables of one binary. Several threads may use them at once.
pub struct UnwindTables {
    binary: Binary,
    machine: Option<Machine>,
    eh_frame: Option<(u64, SharedBytes)>,
    eh_frame_hdr: Option<(u64, SharedBytes)>,
    /// Static programs often have no `.eh_frame_hdr`.
    own_index: OnceLock<Index>,
    debug_frame: OnceLock<Option<(SharedBytes, Index)>>,
    go: Option<GoTable>,
    loader_start: Range<u64>,
}

fn outermost() -> Rule {
    Rule { return_address: None, ..Rule::with_frame_size(0) }
}

/// The code in which a process begins, if `binary` is glibc's dynamic loader, which defines versions
/// of symbols and needs none. That code runs the constructors of libraries, and has no unwind tables.
fn loader_start(binary: &Binary) -> Range<u64> {
    const BYTES: u64 = 64;
    let is_loader =
        binary.section(".gnu.version_d").is_some() && binary.section(".gnu.version_r").is_none();
    let entry = if is_loader { object::Object::entry(&binary.parsed()) } else { 0 };
    if entry == 0 { 0..0 } else { entry..entry.saturating_add(BYTES) }
}

impl UnwindTables {
    /// Finds the tables. They are parsed when they are needed.
    pub fn load(binary: &Binary) -> Self {
        Self {
            binary: binary.clone(),
            machine: Machine::of(binary),
            eh_frame: binary.section(".eh_frame"),
            eh_frame_hdr: binary.section(".eh_frame_hdr"),
            own_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
            go: GoTable::load(binary),
            loader_start: loader_start(binary),
        }
    }

    /// The binary that they describe.
    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    fn in_eh_frame(&self, address: u64) -> Option<(EhFrame<'_>, Entry<'_>)> {
        let (start, frames) = self.eh_frame.as_ref()?;
        let index = self.eh_frame_hdr.as_ref().map(|(start, index)| (*start, &index[..]));
        let tables = EhFrame::new(
            self.machine.unwrap_or(Machine::X86_64),
            (*start, frames),
            index.unwrap_or_default(),
        );
        let entry = match index {
            Some(_) => tables.entry(address)?,
            None => (self.own_index.get_or_init(|| Index::of(&tables.section, &tables.bases)))
                .entry(&tables.section, &tables.bases, address)?,
        };
        Some((tables, entry))
    }

    fn rule_in_debug_frame(
        &self,
        machine: Machine,
        address: u64,
        scratch: &mut Scratch,
    ) -> Option<Rule> {
        let bases = BaseAddresses::default();
        let load = || {
            let (_, bytes) = self.binary.section(".debug_frame")?;
            let index = Index::of(&DebugFrame::new(&bytes, LittleEndian), &bases);
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(load).as_ref()?;
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(vendor(machine));
        rule_in(
            machine,
            &section,
            &bases,
            &index.entry(&section, &bases, address)?,
            address,
            scratch,
        )
    }

    /// The rule for the instruction at `address`, if the binary is for a [`Machine`] and has one.
    pub fn rule(&self, LinkAddress(address): LinkAddress, scratch: &mut Scratch) -> Option<Rule> {
        let machine = self.machine?;
        // The address of a caller is one less than where it goes on.
        let at_return = self.binary.bytes_at(address.checked_next_multiple_of(4)?);
        if let Some(rule) =
            at_return.filter(|_| machine == Machine::Aarch64).and_then(aarch64::signal_rule)
        {
            return Some(rule);
        }
        if let Some(frame) = self.go.as_ref().and_then(|go| go.stack_frame(address)) {
            return Some(match frame {
                GoFrame::Outermost => outermost(),
                GoFrame::Size(size) => machine.go_rule(size.try_into().ok()?),
                GoFrame::SwitchesStacks => Rule::by_frame_pointer(),
            });
        }
        match self.in_eh_frame(address) {
            Some((tables, entry)) => {
                rule_in(machine, &tables.section, &tables.bases, &entry, address, scratch)
            }
            None if self.loader_start.contains(&address) => Some(outermost()),
            None => self.rule_in_debug_frame(machine, address, scratch),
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
        // On aarch64, nothing need be under the frame pointer.
        self.machine.filter(|&machine| machine == Machine::X86_64)?;
        let pushed = self.rule(address, scratch)?.saved.iter().map(depth).max().unwrap_or(0);
        let function = self.function_range(address)?;
        let before =
            self.binary.bytes_at(function.start)?.get(..(address.0 - function.start) as usize)?;
        Some(pushed + x86_64::reserved_bytes(before))
    }

    /// Whom the instruction before `address` calls, if it is a call.
    pub fn callee_before(&self, LinkAddress(address): LinkAddress) -> Option<Callee> {
        let machine = self.machine?;
        let Call::Direct(distance) = machine.call_before(&self.binary, address)? else {
            return Some(Callee::Unknown);
        };
        let target = address.wrapping_add_signed(distance);
        let is_stub = machine.is_stub(self.binary.bytes_at(target).unwrap_or_default());
        Some(if is_stub { Callee::Unknown } else { Callee::At(LinkAddress(target)) })
    }

    /// The addresses of the function that holds `address`.
    pub fn function_range(&self, LinkAddress(address): LinkAddress) -> Option<Range<u64>> {
        self.in_eh_frame(address).map(|(_, entry)| entry.initial_address()..entry.end_address())
    }
}
