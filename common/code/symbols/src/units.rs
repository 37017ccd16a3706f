//! Finds the compilation unit of an address, and parses no other.
//!
//! addr2line reads the abbreviations and the list of files of every unit before its first answer,
//! which for the C library is 50 ms. So where `.debug_aranges` names one unit for an address, and that
//! unit refers to no other, addr2line is shown that unit alone.

use std::cell::OnceCell;
use std::ops::Range;

use addr2line::Context;
use foldhash::{HashMap, HashSet};
use gimli::{DebugInfoOffset, Dwarf, Reader, Section, UnitHeader, constants};

struct Span {
    addresses: Range<u64>,
    /// The greatest end of this span and of all before it.
    reach: u64,
    unit: DebugInfoOffset,
}

pub(crate) struct Units<R: Reader<Offset = usize>> {
    sections: Dwarf<R>,
    /// In order of their starts.
    spans: Vec<Span>,
    /// `None` for a unit that cannot stand alone.
    single: HashMap<DebugInfoOffset, gimli::Result<Option<Context<R>>>>,
    all: OnceCell<gimli::Result<Context<R>>>,
    /// Whether the spans have all the code.
    is_listed: OnceCell<bool>,
}

fn copy_of<R: Reader + Copy>(sections: &Dwarf<R>) -> Dwarf<R> {
    Dwarf { sup: sections.sup.clone(), abbreviations_cache: Default::default(), ..*sections }
}

fn spans_of<R: Reader<Offset = usize>>(sections: &Dwarf<R>) -> gimli::Result<Vec<Span>> {
    let (mut spans, mut headers) = (Vec::new(), sections.debug_aranges.headers());
    while let Some(header) = headers.next()? {
        let (unit, mut entries) = (header.debug_info_offset(), header.entries());
        while let Some(entry) = entries.next()? {
            let gimli::Range { begin, end } = entry.range();
            spans.push(Span { addresses: begin..end, reach: end, unit });
        }
    }
    spans.sort_unstable_by_key(|it| it.addresses.start);
    (1..spans.len()).for_each(|at| spans[at].reach = spans[at].reach.max(spans[at - 1].reach));
    Ok(spans)
}

fn has_code<R: Reader>(sections: &Dwarf<R>, header: UnitHeader<R>) -> gimli::Result<bool> {
    let unit = sections.unit(header)?;
    let has_rows =
        |it: gimli::IncompleteLineProgram<R>| it.rows().next_row().map(|it| it.is_some());
    Ok(sections.unit_ranges(&unit)?.next()?.is_some()
        || unit.line_program.map_or(Ok(false), has_rows)?)
}

fn context_of_one<R: Reader<Offset = usize> + Copy>(
    sections: &Dwarf<R>,
    unit: DebugInfoOffset,
) -> gimli::Result<Option<Context<R>>> {
    const BETWEEN_UNITS: [constants::DwForm; 2] =
        [constants::DW_FORM_ref_addr, constants::DW_FORM_indirect];
    let header = sections.debug_info.header_from_offset(unit)?;
    // addr2line would pass over a damaged unit in silence.
    let abbreviations = sections.unit(header)?.abbreviations;
    let mut attributes =
        (1..).map_while(|code| abbreviations.get(code)).flat_map(|it| it.attributes());
    if abbreviations.get(1).is_none() || attributes.any(|it| BETWEEN_UNITS.contains(&it.form())) {
        return Ok(None);
    }
    let [mut bytes, mut nothing] = [*sections.debug_info.reader(); 2];
    bytes.skip(unit.0)?;
    bytes.truncate(header.length_including_self())?;
    nothing.empty();
    let one =
        Dwarf { debug_info: bytes.into(), debug_aranges: nothing.into(), ..copy_of(sections) };
    Context::from_dwarf(one).map(Some)
}

impl<R: Reader<Offset = usize> + Copy> Units<R> {
    pub fn new(sections: Dwarf<R>) -> gimli::Result<Self> {
        let mut headers = sections.units();
        while headers.next()?.is_some() {}
        // Units that dwz has shared are all needed.
        let spans = spans_of(&sections).ok().filter(|_| sections.sup.is_none()).unwrap_or_default();
        let (single, all, is_listed) = Default::default();
        let units = Self { sections, spans, single, all, is_listed };
        if units.spans.is_empty() {
            units.all()?;
        }
        Ok(units)
    }

    /// What knows all addresses.
    pub fn all(&self) -> gimli::Result<&Context<R>> {
        let all = self.all.get_or_init(|| Context::from_dwarf(copy_of(&self.sections)));
        all.as_ref().map_err(|error| *error)
    }

    fn is_listed(&self) -> bool {
        *self.is_listed.get_or_init(|| {
            let listed: HashSet<DebugInfoOffset> = self.spans.iter().map(|it| it.unit).collect();
            let mut headers = self.sections.units();
            std::iter::from_fn(|| headers.next().ok().flatten())
                .filter(|it| it.debug_info_offset().is_none_or(|it| !listed.contains(&it)))
                .all(|header| has_code(&self.sections, header) == Ok(false))
        })
    }

    /// What knows `address`, if anything may.
    pub fn at(&mut self, address: u64) -> gimli::Result<Option<&Context<R>>> {
        if self.all.get().is_some_and(Result::is_ok) {
            return self.all().map(Some);
        }
        let before = &self.spans[..self.spans.partition_point(|it| it.addresses.start <= address)];
        let near = before.iter().rev().take_while(|it| it.reach > address);
        let mut units = near.filter(|it| it.addresses.contains(&address)).map(|it| it.unit);
        let Some(unit) = units.next() else {
            return if self.is_listed() { Ok(None) } else { self.all().map(Some) };
        };
        if units.any(|other| other != unit) {
            return self.all().map(Some);
        }
        self.single.entry(unit).or_insert_with(|| context_of_one(&self.sections, unit));
        match &self.single[&unit] {
            Ok(None) => self.all().map(Some),
            Ok(Some(alone)) => Ok(Some(alone)),
            Err(damage) => Err(*damage),
        }
    }
}
