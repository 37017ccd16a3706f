//! The functions in symbol tables, by address.

use std::ops::Range;

use object::elf;
use object::read::elf::{ElfFile, FileHeader, SectionHeader, Sym};

use crate::shared_bytes::SharedBytes;
use crate::{Binary, LinkAddress, mach_o, plt};

/// A function may have entry points inside it. This many are looked past to find it.
const NESTED_SYMBOLS: usize = 8;

/// Names stay in their string tables, since few of them are ever asked for.
#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    /// 0 is unknown.
    size: u32,
    name: u32,
    /// For a local symbol, the name of the file symbol before it; 0 is none.
    file: u32,
    strings: u8,
    is_local: bool,
}

/// One function with all its names.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    /// The entries that start at its address.
    entries: &'a [Entry],
    table: &'a SymbolTable,
}

#[derive(Default)]
pub(crate) struct SymbolTable {
    /// In order of address.
    entries: Vec<Entry>,
    strings: Vec<SharedBytes>,
}

impl<'a> Symbol<'a> {
    /// Its link-time addresses.
    pub fn range(self) -> Range<u64> {
        let size = self.entries.iter().map(|entry| entry.size).max().unwrap_or(0).max(1);
        self.entries[0].start..self.entries[0].start.saturating_add(size.into())
    }

    /// A name without its version: `memcpy`, not `memcpy@@GLIBC_2.14`.
    fn name_of(self, entry: &Entry) -> &'a str {
        let strings = &self.table.strings[usize::from(entry.strings)];
        let name = strings.text_at(entry.name as usize).unwrap_or("");
        if name.ends_with("@plt") { name } else { name.split('@').next().unwrap_or(name) }
    }

    /// The source file of a static function, if the table has it.
    pub fn source_file(self) -> Option<&'a str> {
        let [entry @ Entry { file: 1.., .. }] = self.entries else { return None };
        self.table.strings[usize::from(entry.strings)].text_at(entry.file as usize)
    }

    /// All its names.
    pub fn aliases(self) -> impl Iterator<Item = &'a str> {
        self.entries.iter().map(move |entry| self.name_of(entry))
    }

    /// The name that a programmer would write: `malloc`, not `__libc_malloc`.
    pub fn name(self) -> &'a str {
        let rank = |entry: &Entry| {
            let name = self.name_of(entry);
            (name.is_empty(), entry.size == 0, entry.is_local, name.len(), name)
        };
        self.entries.iter().map(rank).min().map_or("", |(.., name)| name)
    }
}

impl SymbolTable {
    /// The functions of `binary` and of the files that hold the symbols stripped from it.
    pub fn load(binary: &Binary, debug_files: &[&Binary]) -> Self {
        let mut table = Self::default();
        // Code of unknown size ends at the latest where its section does.
        let mut section_ends: Vec<u64> = Vec::new();
        let mut is_complete = false;
        for file in [binary].iter().chain(debug_files) {
            is_complete |= match file.parsed() {
                object::File::Elf32(elf) => table.add_file(file, &elf, &mut section_ends),
                object::File::Elf64(elf) => table.add_file(file, &elf, &mut section_ends),
                object::File::MachO64(it) => table.add_mach_o(file, &it).is_some(),
                _ => false,
            };
        }
        table.entries.sort_unstable_by_key(|entry| entry.start);
        table.add_stubs(binary);
        table.settle_sizes(&section_ends, is_complete);
        table
    }

    /// Adds a file's functions, and says whether it has a full symbol table.
    fn add_file<Elf: FileHeader>(
        &mut self,
        binary: &Binary,
        file: &ElfFile<'_, Elf>,
        section_ends: &mut Vec<u64>,
    ) -> bool {
        let (endian, sections) = (file.endian(), file.elf_section_table());
        let is_code = |section: &Elf::SectionHeader| {
            section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0
        };
        section_ends.extend(sections.iter().filter(|section| is_code(section)).map(|section| {
            section.sh_addr(endian).into().saturating_add(section.sh_size(endian).into())
        }));
        // On 32-bit Arm, the lowest bit of a function's address says that it is Thumb code.
        let mask = if file.elf_header().e_machine(endian) == elf::EM_ARM { !1 } else { !0 };
        for symbols in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
            let strings = sections.section(symbols.string_section()).ok();
            let strings = strings.and_then(|section| section.file_range(endian));
            let Some(strings) = strings.and_then(|(start, len)| binary.bytes.part(start, len))
            else {
                continue;
            };
            let mut source_file = 0;
            for (index, symbol) in symbols.enumerate() {
                if symbol.st_type() == elf::STT_FILE {
                    source_file = symbol.st_name(endian);
                }
                let is_function = match symbol.st_type() {
                    elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                    // Assembly often gives no type. `$x` and `.L1` are marks, not functions.
                    elf::STT_NOTYPE => strings
                        .get(symbol.st_name(endian) as usize)
                        .is_some_and(|first| !b"$.\0".contains(first)),
                    _ => false,
                };
                let section = symbols.symbol_section(endian, symbol, index).ok().flatten();
                if is_function && section.is_some_and(|at| sections.section(at).is_ok_and(is_code))
                {
                    self.entries.push(Entry {
                        start: symbol.st_value(endian).into() & mask,
                        size: symbol.st_size(endian).into().try_into().unwrap_or(u32::MAX),
                        name: symbol.st_name(endian),
                        file: if symbol.st_bind() == elf::STB_LOCAL { source_file } else { 0 },
                        strings: self.strings.len() as u8,
                        is_local: symbol.st_bind() == elf::STB_LOCAL,
                    });
                }
            }
            self.strings.push(strings);
        }
        !file.elf_symbol_table().is_empty()
    }

    /// Its symbols have no sizes, so each reaches to the next function. That leaves no size to settle.
    fn add_mach_o(&mut self, binary: &Binary, file: &mach_o::File<'_>) -> Option<()> {
        let ((start, len), functions) = mach_o::functions(file)?;
        let strings = self.strings.len() as u8;
        self.strings.push(binary.bytes.part(start, len)?);
        let mut ends = mach_o::boundaries(file);
        ends.extend(functions.iter().map(|function| function.start));
        ends.sort_unstable();
        for mach_o::Function { start, name, is_local } in functions {
            let end = ends.get(ends.partition_point(|&end| end <= start))?;
            let size = (end - start).try_into().ok()?;
            self.entries.push(Entry { start, size, name, file: 0, strings, is_local });
        }
        Some(())
    }

    fn add_stubs(&mut self, binary: &Binary) {
        let mut names: Vec<u8> = Vec::new();
        let mut stubs: Vec<Entry> = Vec::new();
        for stub in plt::stubs(binary) {
            let target = match &stub.target {
                plt::Target::Named(name) => Some(name.as_str()),
                plt::Target::Resolver(address) => self.at(*address).map(Symbol::name),
            };
            let Some(target) = target else { continue };
            let (name, strings) = (names.len() as u32, self.strings.len() as u8);
            stubs.push(Entry {
                start: stub.start,
                size: stub.size,
                name,
                file: 0,
                strings,
                is_local: false,
            });
            names.extend(target.bytes().chain(*b"@plt\0"));
        }
        self.strings.push(names.into());
        self.entries.extend(stubs);
        self.entries.sort_by_key(|entry| entry.start);
    }

    /// Drops the labels inside functions, and lets a function of unknown size reach to the next.
    /// That takes a full table: between two exported functions there may be any number of others.
    fn settle_sizes(&mut self, section_ends: &[u64], is_complete: bool) {
        let mut enclosing = 0..0;
        self.entries.retain(|entry| {
            let end = entry.start.saturating_add(entry.size.into());
            if entry.size > 0 && end > enclosing.end {
                enclosing = entry.start..end;
            }
            entry.size > 0 || entry.start == enclosing.start || entry.start >= enclosing.end
        });
        let mut next_start = u64::MAX;
        for aliases in self.entries.chunk_by_mut(|a, b| a.start == b.start).rev() {
            let start = aliases[0].start;
            if is_complete && aliases.iter().all(|entry| entry.size == 0) {
                let section_end = section_ends.iter().filter(|&&end| end >= start).min();
                let size = next_start.min(section_end.copied().unwrap_or(start)) - start;
                aliases.iter_mut().for_each(|entry| entry.size = size.try_into().unwrap_or(0));
            }
            next_start = start;
        }
    }

    fn group<'a>(
        &'a self,
        entries: &'a [Entry],
    ) -> impl DoubleEndedIterator<Item = Symbol<'a>> + 'a {
        entries.chunk_by(|a, b| a.start == b.start).map(|entries| Symbol { entries, table: self })
    }

    /// Every function, in order of address.
    pub fn all(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.group(&self.entries)
    }

    /// The function that holds `address`.
    pub fn at(&self, LinkAddress(address): LinkAddress) -> Option<Symbol<'_>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let mut nearest = self.group(before).rev().take(NESTED_SYMBOLS);
        nearest.find(|symbol| symbol.range().contains(&address))
    }
}
