//! An ELF or Mach-O file: its identity, its layout and its sections.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::{Object, ObjectKind, ObjectSection, elf};
use profpipe_stream::{Mapping, limits};

use crate::shared_bytes::{SharedBytes, open_regular};
use crate::{FileOffset, LinkAddress, mach_o};

/// perf pads or cuts a build id to 20 bytes.
const RECORDED_ID_DIGITS: usize = 40;
/// The header of an ELF file with nothing in it, which stands for a file that has been overwritten.
static NO_CONTENTS: [u8; 64] = {
    let mut header = [0; 64];
    *header.first_chunk_mut().unwrap() = *b"\x7fELF\x02\x01\x01";
    header
};

/// A part of the program that is loaded into memory.
#[derive(Clone)]
struct Segment {
    /// Where it is in the program's file, also if this is only the program's debug file.
    offsets: Range<u64>,
    address: u64,
    /// What its address and its offset are rounded down to, to be mapped.
    alignment: u64,
    is_code: bool,
}

/// An ELF or Mach-O file in memory. A clone shares its bytes.
#[derive(Clone)]
pub struct Binary {
    /// Where it was found.
    pub path: PathBuf,
    /// Its build id in hexadecimal, or nothing.
    pub build_id: String,
    pub(crate) bytes: SharedBytes,
    segments: Vec<Segment>,
    is_debug_only: bool,
    is_relocatable: bool,
    /// The whole of the universal file, if it is a part of one.
    universal: Option<SharedBytes>,
}

/// Lower-case hexadecimal, as build ids are written.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether two build ids are the same, if either may have passed through perf.
pub fn same_build_id(a: &str, b: &str) -> bool {
    let significant = |id: &str| {
        let digits: String = id.chars().take(RECORDED_ID_DIGITS).collect();
        digits.trim_end_matches('0').to_lowercase()
    };
    significant(a) == significant(b)
}

/// The loaded segments, and whether the file is a debug file without their contents.
fn layout<Elf: FileHeader>(file: &ElfFile<'_, Elf>) -> (Vec<Segment>, bool) {
    let endian = file.endian();
    let loaded = || file.elf_program_headers().iter().filter(|h| h.p_type(endian) == elf::PT_LOAD);
    let is_code = |header: &Elf::ProgramHeader| header.p_flags(endian) & elf::PF_X != 0;
    let is_debug_only =
        file.section_by_name(".text").is_some_and(|text| text.file_range().is_none());
    let mut segments: Vec<Segment> = Vec::new();
    for header in loaded() {
        let address: u64 = header.p_vaddr(endian).into();
        let alignment = header.p_align(endian).into().max(1);
        let (start, len): (u64, u64) = if is_debug_only {
            // `objcopy --only-keep-debug` overwrites the offsets. Linkers put each segment at the
            // first free offset that is congruent to its address, so they can be worked out again.
            let free = segments.last().map_or(0, |previous| previous.offsets.end);
            let padding = address.wrapping_sub(free) % alignment;
            (free.saturating_add(padding), header.p_memsz(endian).into())
        } else {
            header.file_range(endian)
        };
        let offsets = start..start.saturating_add(len);
        segments.push(Segment { offsets, address, alignment, is_code: is_code(header) });
    }
    (segments, is_debug_only)
}

impl Binary {
    /// Reads a copy of an ELF file, which stays at hand if the file is overwritten.
    ///
    /// # Errors
    /// When it cannot be read, or is something else.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        open_regular(path)?.read_to_end(&mut bytes)?;
        Self::from_bytes(path, bytes)
    }

    /// Maps a file, so that only the parts that are used are read. Of a `.dSYM`, it maps the file inside.
    ///
    /// # Errors
    /// When it cannot be read, or is something else.
    pub fn map(path: &Path) -> io::Result<Self> {
        let inside = mach_o::in_bundle(path).into_iter().next();
        let path = inside.as_deref().unwrap_or(path);
        Self::parse(path, SharedBytes::map(path)?)
    }

    /// The part of its universal file that has this build id, or else itself.
    #[must_use]
    pub fn with_build_id(self, build_id: &str) -> Self {
        let parts = self.universal.iter().flat_map(|whole| Self::parts(&self.path, whole));
        let found = parts.into_iter().find(|part| same_build_id(build_id, &part.build_id));
        found.unwrap_or(self)
    }

    fn parts(path: &Path, whole: &SharedBytes) -> impl Iterator<Item = Self> {
        mach_o::slices(whole).into_iter().filter_map(|(start, len)| {
            let part = Self::parse_one(path, whole.part(start, len)?).ok()?;
            Some(Self { universal: Some(whole.clone()), ..part })
        })
    }

    /// Takes an ELF image that is in memory already. `path` names it in messages.
    ///
    /// # Errors
    /// When it is something else.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> io::Result<Self> {
        Self::parse(path, bytes.into())
    }

    fn parse(path: &Path, bytes: SharedBytes) -> io::Result<Self> {
        let first_part = Self::parts(path, &bytes).next();
        first_part.map_or_else(|| Self::parse_one(path, bytes), Ok)
    }

    fn parse_one(path: &Path, bytes: SharedBytes) -> io::Result<Self> {
        let not_elf = || io::Error::other("not an ELF file, nor a Mach-O file of 64 bits");
        let file = object::File::parse(&*bytes).map_err(|_| not_elf())?;
        let (segments, is_debug_only) = match &file {
            object::File::Elf32(file) => layout(file),
            object::File::Elf64(file) => layout(file),
            object::File::MachO64(file) => {
                let (offsets, address) = mach_o::text_segment(file).ok_or_else(not_elf)?;
                (
                    vec![Segment { offsets, address, alignment: 1, is_code: true }],
                    mach_o::is_debug_only(file),
                )
            }
            _ => return Err(not_elf()),
        };
        let uuid = file.mach_uuid().ok().flatten().map(|uuid| hex(&uuid));
        let is_relocatable = file.kind() != ObjectKind::Executable || uuid.is_some();
        let build_id =
            uuid.unwrap_or_else(|| hex(file.build_id().ok().flatten().unwrap_or_default()));
        Ok(Self {
            path: path.to_owned(),
            build_id,
            bytes,
            segments,
            is_debug_only,
            is_relocatable,
            universal: None,
        })
    }

    /// Its sections and symbols.
    pub fn parsed(&self) -> object::File<'_> {
        let parsed = object::File::parse(&*self.bytes);
        parsed.or_else(|_| object::File::parse(&NO_CONTENTS[..])).expect("it is a whole header")
    }

    /// Whether its file has been written into, so that nothing read from it may be trusted.
    pub fn has_changed(&self) -> bool {
        self.bytes.has_changed(&self.path)
    }

    /// Where its first segment of code begins in the file.
    pub fn first_code_offset(&self) -> Option<FileOffset> {
        self.segments.iter().find(|it| it.is_code).map(|it| FileOffset(it.offsets.start))
    }

    /// The linker's address of the byte at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.offsets.contains(&offset))?;
        segment.address.checked_add(offset - segment.offsets.start)
    }

    /// As [`address_of`](Self::address_of), if the byte is in a segment that can be executed.
    pub fn code_address(&self, FileOffset(offset): FileOffset) -> Option<LinkAddress> {
        self.address_of(offset).map(LinkAddress).filter(|&address| self.is_code(address))
    }

    /// `object` narrowed to the segment that has the code at `offset`, at the addresses that the
    /// linker gave it. Those are what objdump and addr2line take, and the same in every process.
    pub fn code_mapping(
        &self,
        object: Mapping,
        FileOffset(offset): FileOffset,
    ) -> Option<(Mapping, LinkAddress)> {
        let segment = self.segments.iter().find(|it| it.is_code && it.offsets.contains(&offset))?;
        let link_bias = segment.address.wrapping_sub(segment.offsets.start);
        let limit = segment.offsets.end.wrapping_add(link_bias);
        // Go's pprof takes a mapping to begin where a loader's would. lld does not align its segments.
        let before = (segment.address % segment.alignment).min(segment.offsets.start);
        let mapping = Mapping {
            start: segment.address - before,
            limit,
            offset: segment.offsets.start - before,
            link_bias,
            ..object
        };
        Some((mapping, LinkAddress(offset.wrapping_add(link_bias))))
    }

    /// The link-time addresses of each segment that can be executed.
    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().filter(|segment| segment.is_code).map(|segment| {
            let len = segment.offsets.end - segment.offsets.start;
            segment.address..segment.address.saturating_add(len)
        })
    }

    /// Whether `address` is in a segment that can be executed.
    pub fn is_code(&self, LinkAddress(address): LinkAddress) -> bool {
        self.code_ranges().any(|code| code.contains(&address))
    }

    /// Whether it can be loaded anywhere, as libraries and PIE programs can. Otherwise its run-time
    /// addresses are its link-time addresses.
    pub fn is_relocatable(&self) -> bool {
        self.is_relocatable
    }

    /// Whether it is a debug file, which has no code and no unwind tables.
    pub fn is_debug_only(&self) -> bool {
        self.is_debug_only
    }

    /// The linker's address of its first byte in memory.
    pub fn image_base(&self) -> u64 {
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)
    }

    /// The bytes from the linker's `address` to the end of their segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().filter(|_| !self.is_debug_only).find_map(|segment| {
            let offset =
                segment.offsets.start.checked_add(address.checked_sub(segment.address)?)?;
            let rest = self.bytes.get(offset as usize..segment.offsets.end as usize)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// The address and the contents of a section, inflated if it is compressed.
    pub(crate) fn section(&self, name: &str) -> Option<(u64, SharedBytes)> {
        let file = self.parsed();
        let section = file.section_by_name(name)?;
        let (start, len) = section.file_range()?;
        let stored = section.compressed_data().ok()?;
        if stored.uncompressed_size > len.saturating_mul(limits::INFLATION) {
            return None;
        }
        let bytes = match stored.format {
            object::CompressionFormat::None => self.bytes.part(start, len)?,
            _ => crate::inflated::inflate(stored)?.into(),
        };
        Some((section.address(), bytes))
    }

    /// Whether it has DWARF of its own.
    pub(crate) fn has_dwarf(&self) -> bool {
        self.parsed().section_by_name(".debug_line").is_some_and(|lines| lines.size() > 0)
    }

    pub(crate) fn endian(&self) -> gimli::RunTimeEndian {
        if self.parsed().is_little_endian() {
            gimli::RunTimeEndian::Little
        } else {
            gimli::RunTimeEndian::Big
        }
    }
}

#[cfg(test)]
mod tests {
    use super::same_build_id;

    #[test]
    fn build_ids_are_compared_as_perf_stores_them() {
        let sha1 = "5a2e388501f36bd9dee14059c8095523c095afc4";
        for (recorded, actual, same) in [
            (sha1, sha1.to_uppercase(), true),
            (sha1, format!("{sha1}0123456789abcdef01234567"), true),
            ("1234567890abcdef000000000000000000000000", "1234567890abcdef".to_owned(), true),
            (sha1, sha1.replace('c', "d"), false),
            (sha1, String::new(), false),
        ] {
            assert_eq!(same_build_id(recorded, &actual), same, "{recorded} {actual}");
        }
    }
}
