//! The sections, functions and data of an ELF or Mach-O file.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;

use object::read::elf::{ElfFile, FileHeader};
use object::read::macho::{FatArch, MachHeader, MachOFatFile32, MachOFatFile64, MachOFile64};
use object::{
    FileKind, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind,
    SymbolKind,
};
use profpipe_classify::placeholder_name;
use profpipe_convert::CallId;
use profpipe_io::{Error, Place, Result};
use profpipe_symbols::{Binary, ElfSymbols, LinkAddress, SourceFrame, name_outermost};

use crate::sizes::{HEADERS, PADDING, Sizes};

/// Bytes outside of all sections that are no padding, such as a signature or an appended archive.
const OUTSIDE: &str = "(outside of sections)";
/// No compiler aligns a function to more than this.
const MOST_ALIGNMENT: u64 = 64;

pub fn is_binary(bytes: &[u8]) -> bool {
    use FileKind::{MachOFat32, MachOFat64};
    let magics: [&[u8]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe"];
    magics.iter().any(|magic| bytes.starts_with(magic))
        || matches!(FileKind::parse(bytes), Ok(MachOFat32 | MachOFat64))
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(format!("the binary is damaged or cut short: {why}"))
}

/// A part of a file.
enum Region<'a> {
    Named(String),
    Section(object::Section<'a, 'a>),
    /// One program of a universal file.
    Program(String),
}

pub fn measure(sizes: &mut Sizes<'_>, bytes: &[u8], path: &Path) -> Result<()> {
    fn programs<Arch: FatArch>(all: &[Arch]) -> Vec<(Range<u64>, Region<'static>)> {
        let program = |arch: &Arch| {
            let name = format!("{:?}", arch.architecture()).to_lowercase();
            (range_of(arch.file_range()), Region::Program(name))
        };
        let header = (size_of::<object::macho::FatHeader>() + size_of_val(all)) as u64;
        all.iter().map(program).chain([(0..header, Region::Named(HEADERS.to_owned()))]).collect()
    }
    let (root, file) = (CallId::default(), File { bytes, path });
    let regions = match FileKind::parse(bytes).map_err(damaged)? {
        FileKind::MachOFat32 => programs(MachOFatFile32::parse(bytes).map_err(damaged)?.arches()),
        FileKind::MachOFat64 => programs(MachOFatFile64::parse(bytes).map_err(damaged)?.arches()),
        _ => return file.add_program(sizes, root),
    };
    file.add_regions(sizes, root, regions, None)
}

fn range_of((start, len): (u64, u64)) -> Range<u64> {
    start..start.saturating_add(len)
}

fn elf_headers<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> Vec<(Range<u64>, String)> {
    let (header, endian) = (file.elf_header(), file.endian());
    let section_bytes = file.elf_section_table().len() * size_of::<Elf::SectionHeader>();
    let tables = [
        (0, size_of::<Elf>()),
        (header.e_phoff(endian).into(), size_of_val(file.elf_program_headers())),
        (header.e_shoff(endian).into(), section_bytes),
    ];
    tables.map(|(start, len)| (range_of((start, len as u64)), HEADERS.to_owned())).into()
}

/// The headers, and the segment without sections that holds the symbols and the signature.
fn mach_o_headers(file: &MachOFile64<'_>) -> Vec<(Range<u64>, String)> {
    let header = file.macho_header();
    let len = size_of_val(header) as u64 + u64::from(header.sizeofcmds(file.endian()));
    let link_edit = file.segments().filter(|it| it.name() == Ok(Some("__LINKEDIT")));
    let link_edit = link_edit.map(|it| (range_of(it.file_range()), "__LINKEDIT".to_owned()));
    link_edit.chain([(0..len, HEADERS.to_owned())]).collect()
}

/// A program, and what names its bytes.
struct Program<'a> {
    file: &'a object::File<'a>,
    /// An object file has none, since its sections have no addresses yet.
    symbols: Option<ElfSymbols>,
    name: String,
}

#[derive(Clone, Copy)]
struct File<'a> {
    bytes: &'a [u8],
    path: &'a Path,
}

impl File<'_> {
    fn add_program(self, sizes: &mut Sizes<'_>, parent: CallId) -> Result<()> {
        let file = object::File::parse(self.bytes).map_err(damaged)?;
        let headers = match &file {
            object::File::Elf32(file) => elf_headers(file),
            object::File::Elf64(file) => elf_headers(file),
            object::File::MachO64(file) => mach_o_headers(file),
            _ => return Err(Error::new("it is a Mach-O file of 32 bits, and only 64 are read")),
        };
        let symbols = if file.kind() == ObjectKind::Relocatable {
            None
        } else {
            let binary = Binary::from_bytes(self.path, self.bytes.to_vec()).map_err(damaged)?;
            sizes.identify(&binary.build_id);
            Some(ElfSymbols::load(&binary, &[]))
        };
        if let Some(end) = file
            .segments()
            .map(|it| range_of(it.file_range()))
            .filter(|it| !it.is_empty())
            .map(|it| it.end)
            .max()
        {
            self.check_end(end, "a segment")?;
        }
        let sections = file
            .sections()
            .filter_map(|it| Some((range_of(it.file_range()?), Region::Section(it))));
        let headers = headers.into_iter().map(|(range, name)| (range, Region::Named(name)));
        let program = Program { file: &file, symbols, name: self.path.display().to_string() };
        self.add_regions(sizes, parent, headers.chain(sections).collect(), Some(&program))
    }

    fn check_end(self, end: u64, what: &str) -> Result<()> {
        let len = self.bytes.len() as u64;
        if end > len {
            let error = damaged(format!("{what} reaches to byte {end}"));
            return Err(error.at(Place::Byte(len)));
        }
        Ok(())
    }

    /// Each byte goes to the first region that has it.
    fn add_regions(
        self,
        sizes: &mut Sizes<'_>,
        parent: CallId,
        mut regions: Vec<(Range<u64>, Region<'_>)>,
        program: Option<&Program<'_>>,
    ) -> Result<()> {
        regions.retain(|(range, _)| !range.is_empty());
        regions.sort_by_key(|(range, _)| range.start);
        let mut done = 0;
        for (range, region) in regions {
            self.check_end(range.end, "a section")?;
            self.add_gap(sizes, parent, done..range.start.max(done))?;
            let fresh = range.start.max(done)..range.end.max(done);
            let bytes = &self.bytes[fresh.start as usize..fresh.end as usize];
            done = fresh.end;
            match (region, program) {
                (Region::Section(section), Some(program)) => {
                    let stack = sizes.part(parent, &section_name(&section))?;
                    let start = section.address().saturating_add(fresh.start - range.start);
                    program.add_section(sizes, stack, &section, start, bytes)?;
                }
                (Region::Program(name), _) => {
                    let stack = sizes.part(parent, &name)?;
                    File { bytes, ..self }.add_program(sizes, stack)?;
                }
                (Region::Named(name), _) => sizes.add_part(parent, &name, bytes.len() as u64)?,
                (Region::Section(_), None) => unreachable!("only a program has sections"),
            }
        }
        self.add_gap(sizes, parent, done..self.bytes.len() as u64)
    }

    fn add_gap(self, sizes: &mut Sizes<'_>, parent: CallId, gap: Range<u64>) -> Result<()> {
        let bytes = &self.bytes[gap.start as usize..gap.end as usize];
        // A linker fills with zeros, or between code with an instruction that traps.
        let is_filler = bytes.iter().all(|byte| [0, 0xcc, 0xd4].contains(byte));
        sizes.add_part(parent, if is_filler { PADDING } else { OUTSIDE }, bytes.len() as u64)
    }
}

fn section_name(section: &object::Section<'_, '_>) -> String {
    let name = String::from_utf8_lossy(section.name_bytes().unwrap_or_default());
    match section.segment_name() {
        Ok(Some(segment)) => format!("{segment},{name}"),
        _ if name.is_empty() => format!("section {}", section.index()),
        _ => name.into_owned(),
    }
}

impl Program<'_> {
    /// The symbols of a section by address, the largest and the best known first. Those of Mach-O
    /// have no sizes, and reach to the next.
    fn symbols_in(&self, section: &object::Section<'_, '_>) -> Vec<(Range<u64>, &str)> {
        let is_mach_o = self.file.format() == object::BinaryFormat::MachO;
        let end = section.address().saturating_add(section.size());
        let mut found: Vec<(Range<u64>, &str)> = Vec::new();
        if let Some(symbols) = self.symbols.as_ref().filter(|_| section.kind() == SectionKind::Text)
        {
            found.extend(symbols.symbols().map(|it| (it.range(), it.name())));
        } else {
            let all = self.file.symbols().chain(self.file.dynamic_symbols());
            found.extend(all.filter_map(|symbol| {
                let name = symbol
                    .name()
                    .ok()
                    .filter(|_| symbol.section_index() == Some(section.index()))?;
                let is_named = matches!(symbol.kind(), SymbolKind::Data | SymbolKind::Text);
                match is_mach_o {
                    // The address of a thread's variable is its offset among them.
                    false if symbol.kind() == SymbolKind::Tls => Some((
                        range_of((
                            section.address().saturating_add(symbol.address()),
                            symbol.size(),
                        )),
                        name,
                    )),
                    _ if !is_named => None,
                    true => Some((symbol.address()..end, name.strip_prefix('_')?)),
                    false => Some((range_of((symbol.address(), symbol.size())), name)),
                }
            }));
        }
        found.retain(|(range, name)| {
            (section.address()..end).contains(&range.start) && !name.is_empty() && !range.is_empty()
        });
        found.sort_by_key(|(range, name)| (range.start, Reverse(range.end), name.len(), *name));
        found.dedup_by_key(|(range, _)| range.start);
        for at in (1..found.len()).filter(|_| is_mach_o) {
            found[at - 1].0.end = found[at - 1].0.end.min(found[at].0.start);
        }
        found
    }

    /// Adds the `bytes` of a section, of which the first has the address `start`.
    fn add_section(
        &self,
        sizes: &mut Sizes<'_>,
        stack: CallId,
        section: &object::Section<'_, '_>,
        start: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let end = start.checked_add(bytes.len() as u64);
        let end = end.ok_or_else(|| damaged("a section lies past the last address"))?;
        let is_code = section.kind() == SectionKind::Text;
        let symbols = self.symbols.as_ref().filter(|_| is_code);
        let add = |sizes: &mut Sizes<'_>, range: Range<u64>, name: &str| {
            let frames_at = |address: u64| {
                let mut frames: Vec<SourceFrame> =
                    symbols.and_then(|it| it.frames(LinkAddress(address)).ok()).unwrap_or_default();
                name_outermost(&mut frames, name);
                frames
            };
            let bounds = || symbols.map(|it| it.frame_bounds(range.clone())).unwrap_or_default();
            sizes.add_function(stack, range.clone(), bounds, frames_at)
        };
        // A gap is padding if it is too short to be anything else, and brings what follows into line.
        let add_gap = |sizes: &mut Sizes<'_>, gap: Range<u64>| {
            let len = gap.end - gap.start;
            let alignment = 1 << (gap.end | MOST_ALIGNMENT).trailing_zeros();
            let contents = &bytes[(gap.start - start) as usize..(gap.end - start) as usize];
            let is_filler = is_code || contents.iter().all(|&byte| byte == 0);
            if gap.start > start && len < alignment && is_filler {
                sizes.add_part(stack, PADDING, len)
            } else {
                sizes.add(stack, len)
            }
        };
        let mut done = start;
        for (range, name) in self.symbols_in(section).into_iter().chain([(end..end, "")]) {
            let range = range.start.clamp(done, end)..range.end.clamp(done, end);
            let mut address = done;
            while let Some(symbols) = symbols.filter(|_| address < range.start) {
                let Some(function) = symbols.function_range(LinkAddress(address)) else {
                    address += 1;
                    continue;
                };
                let frames = symbols.frames(LinkAddress(address)).ok();
                let name = frames.and_then(|mut it| it.pop()).map(|it| it.name);
                let name = name.unwrap_or_else(|| placeholder_name(&self.name, function.start));
                add_gap(sizes, done..address)?;
                done = function.end.clamp(address + 1, range.start);
                add(sizes, address..done, &name)?;
                address = done;
            }
            add_gap(sizes, done..range.start)?;
            done = range.end;
            add(sizes, range, name)?;
        }
        Ok(())
    }
}
