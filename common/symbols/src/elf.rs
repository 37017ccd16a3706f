//! ELF objects: their symbols, and their debug information wherever it is kept.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::{Dwarf, SourceFrame, name_outermost};

/// An ELF file in memory.
pub struct Binary {
    /// Where it was found.
    pub path: PathBuf,
    bytes: Vec<u8>,
    /// Each loaded part of the file, and the address that the linker gave it.
    segments: Vec<(Range<u64>, u64)>,
    /// Its build id in hexadecimal, or nothing.
    pub build_id: String,
}

impl Binary {
    /// Opens an ELF file.
    ///
    /// # Errors
    /// When it cannot be read, or is something else.
    pub fn open(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // Not mapped: the file may be overwritten while a recording still needs it.
        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes).map_err(|_| io::Error::other("not an ELF file"))?;
        let build_id = file
            .build_id()
            .ok()
            .flatten()
            .unwrap_or_default()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let place = |segment: object::Segment<'_, '_>| {
            let (offset, len) = segment.file_range();
            (offset..offset.saturating_add(len), segment.address())
        };
        let segments = file.segments().map(place).collect();
        Ok(Self { path: path.to_owned(), bytes, segments, build_id })
    }

    /// Its sections and symbols.
    pub fn parsed(&self) -> object::File<'_> {
        object::File::parse(&*self.bytes).expect("it was parsed when it was opened")
    }

    /// The linker's address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    /// The linker's address of its first byte in memory.
    pub fn image_base(&self) -> u64 {
        self.segments.iter().map(|&(_, address)| address).min().unwrap_or(0)
    }

    /// The bytes from the linker's `address` to the end of their segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|(range, start)| {
            let offset = range
                .start
                .checked_add(address.checked_sub(*start)?)
                .filter(|at| range.contains(at))?;
            self.bytes.get(offset as usize..range.end as usize)
        })
    }

    /// The file that has its debug information, by build id or by debug link, under each of `roots`.
    fn debug_file(&self, roots: &[PathBuf]) -> Option<Self> {
        let folders = || roots.iter().flat_map(|root| [root.join("usr/lib/debug"), root.clone()]);
        let by_id = self.build_id.split_at_checked(2).into_iter().flat_map(|(first, rest)| {
            folders().map(move |folder| folder.join(format!(".build-id/{first}/{rest}.debug")))
        });
        if let Some(found) = by_id
            .filter_map(|path| Self::open(&path).ok())
            .find(|found| found.build_id == self.build_id)
        {
            return Some(found);
        }
        let file = self.parsed();
        let (name, checksum) = file.gnu_debuglink().ok()??;
        let (name, home) =
            (str::from_utf8(name).ok()?, self.path.canonicalize().ok()?.parent()?.to_owned());
        let mirrored = folders()
            .flat_map(|folder| [folder.join(home.strip_prefix("/").unwrap_or(&home)), folder]);
        let candidates = [home.clone(), home.join(".debug")].into_iter().chain(mirrored);
        candidates.filter_map(|folder| Self::open(&folder.join(name)).ok()).find(|found| {
            let mut crc = flate2::Crc::new();
            crc.update(&found.bytes);
            crc.sum() == checksum
        })
    }
}

/// Names the addresses of one binary.
pub struct ElfSymbols {
    /// In order of address, with one name for each.
    functions: Vec<(Range<u64>, String)>,
    dwarf: Option<Dwarf>,
}

impl ElfSymbols {
    /// Loads the symbols and DWARF of `binary`, or of its debug file under one of `roots`.
    pub fn load(binary: &Binary, roots: &[PathBuf]) -> Self {
        let has_dwarf = binary.parsed().section_by_name(".debug_line").is_some();
        let debug = (!has_dwarf).then(|| binary.debug_file(roots)).flatten();
        let files: Vec<object::File<'_>> =
            [Some(binary), debug.as_ref()].into_iter().flatten().map(Binary::parsed).collect();

        let symbols = files.iter().flat_map(|file| file.symbols().chain(file.dynamic_symbols()));
        let code =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        let mut named: Vec<_> = code
            .filter_map(|symbol| Some((symbol.name().ok()?.split('@').next()?, symbol)))
            .collect();
        // Of aliases, the one that a programmer would write: `malloc`, not `__libc_malloc`.
        named.sort_by_key(|(name, symbol)| {
            (symbol.address(), symbol.size() == 0, symbol.is_local(), name.len(), *name)
        });
        named.dedup_by_key(|(_, symbol)| symbol.address());
        let extent = |symbol: &object::Symbol<'_, '_>| {
            symbol.address()..symbol.address().saturating_add(symbol.size().max(1))
        };
        let functions =
            named.iter().map(|(name, symbol)| (extent(symbol), (*name).to_owned())).collect();

        let section = |name: &str| {
            Some(files.last()?.section_by_name(name)?.uncompressed_data().ok()?.into())
        };
        Self { functions, dwarf: Dwarf::load(section) }
    }

    /// What runs at the linker's `address`, innermost inlined function first.
    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let mut frames = self.dwarf.as_ref().map(|dwarf| dwarf.frames(address)).unwrap_or_default();
        let before =
            &self.functions[..self.functions.partition_point(|(code, _)| code.start <= address)];
        if let Some((_, name)) = before.last().filter(|(code, _)| code.contains(&address)) {
            name_outermost(&mut frames, name);
        }
        frames
    }
}
