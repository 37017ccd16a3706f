//! What is particular to Mach-O, the format of macOS.
//!
//! A program has symbols without sizes, and a list of where its functions start. Its DWARF is in a
//! bundle beside it, `app.dSYM/Contents/Resources/DWARF/app`, which has the same UUID.

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::macho::{self, LinkeditDataCommand};
use object::read::macho::{
    FatArch, MachHeader, MachOFatFile32, MachOFatFile64, MachOFile64, Nlist, Segment,
};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SectionKind};

pub(crate) type File<'a> = MachOFile64<'a, Endianness>;

/// The offset and the length of each program in a universal file, that for aarch64 first.
pub(crate) fn slices(bytes: &[u8]) -> Vec<(u64, u64)> {
    fn of(all: &[impl FatArch]) -> Vec<(u64, u64)> {
        let mut sorted: Vec<_> = all.iter().collect();
        sorted.sort_by_key(|it| it.cputype() != macho::CPU_TYPE_ARM64);
        sorted.into_iter().map(FatArch::file_range).collect()
    }
    let narrow = MachOFatFile32::parse(bytes).map(|file| of(file.arches()));
    narrow
        .or_else(|_| MachOFatFile64::parse(bytes).map(|file| of(file.arches())))
        .unwrap_or_default()
}

pub(crate) fn is_debug_only(file: &File<'_>) -> bool {
    file.macho_header().filetype(file.endian()) == macho::MH_DSYM
}

/// The offsets and the address of the segment with the code. It begins the file, whose header it holds.
pub(crate) fn text_segment(file: &File<'_>) -> Option<(Range<u64>, u64)> {
    let text = file.segments().map(|it| *it.macho_segment()).find(|it| it.name() == b"__TEXT")?;
    Some((0..text.vmsize(file.endian()), text.vmaddr(file.endian())))
}

/// The files of the bundle at `path`.
pub(crate) fn in_bundle(path: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path.join("Contents/Resources/DWARF")).into_iter().flatten();
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    files
}

/// The files in the bundles that may belong to the program at `path`, which may be inside an `.app`.
pub(crate) fn debug_files(path: &Path) -> impl Iterator<Item = PathBuf> {
    let wrappers = path.ancestors().skip(1).filter(|folder| folder.extension().is_some());
    [path].into_iter().chain(wrappers).flat_map(|it| in_bundle(&it.with_added_extension("dSYM")))
}

/// A function's symbol.
pub(crate) struct Function {
    pub start: u64,
    /// The offset of its name among the strings, past the underscore that all names of C have.
    pub name: u32,
    pub is_local: bool,
}

/// The offset and the length of the strings in the file, and the functions.
pub(crate) fn functions(file: &File<'_>) -> Option<((u64, u64), Vec<Function>)> {
    let (endian, mut commands) = (file.endian(), file.macho_load_commands().ok()?);
    let table = std::iter::from_fn(|| commands.next().ok()?).find_map(|it| it.symtab().ok()?)?;
    let function = |symbol: object::read::macho::MachOSymbol64<'_, '_, Endianness>| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let offset = symbol.address().checked_sub(section.address())?;
        let underscore = u32::from(symbol.name_bytes().ok()?.starts_with(b"_"));
        let name = symbol.macho_symbol().n_strx(endian).checked_add(underscore)?;
        let function = Function { start: symbol.address(), name, is_local: symbol.is_local() };
        (section.kind() == SectionKind::Text && offset < section.size()).then_some(function)
    };
    let strings = (table.stroff.get(endian).into(), table.strsize.get(endian).into());
    Some((strings, file.symbols().filter_map(function).collect()))
}

/// Each address at which a function starts or a section of code ends. A stripped program has few
/// symbols, and without these each would seem to reach to the next.
pub(crate) fn boundaries(file: &File<'_>) -> Vec<u64> {
    let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
    let mut found: Vec<u64> = code.map(|it| it.address().saturating_add(it.size())).collect();
    let steps = || {
        let (endian, mut commands) = (file.endian(), file.macho_load_commands().ok()?);
        let command = std::iter::from_fn(|| commands.next().ok()?)
            .find(|it| it.cmd() == macho::LC_FUNCTION_STARTS)?;
        let place: &LinkeditDataCommand<Endianness> = command.data().ok()?;
        file.data()
            .get(place.dataoff.get(endian) as usize..)?
            .get(..place.datasize.get(endian) as usize)
    };
    let mut steps = gimli::EndianSlice::new(steps().unwrap_or_default(), gimli::LittleEndian);
    let mut address = text_segment(file).map_or(0, |(_, address)| address);
    while let Ok(step @ 1..) = gimli::Reader::read_uleb128(&mut steps) {
        address = address.saturating_add(step);
        found.push(address);
    }
    found
}
