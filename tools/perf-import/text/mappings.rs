//! Gives a frame its location, with all the evidence that the text has of what its address means.
//!
//! perf 6.1 prints the addresses of a call chain as file offsets, and later versions as the process
//! saw them. Nothing in the text says which, so nothing is guessed here:
//!
//! - With `-F +dsoff`, the address is the file offset, in a mapping of the whole file.
//! - With `--show-mmap-events`, an address that must be a run-time one gets its real mapping.
//! - Otherwise the mapping has no addresses, and `symbol+offset` is kept for pprof-symbolize.

use std::collections::BTreeMap;

use foldhash::HashMap;
use profpipe_stream::{Line, Location, LocationId, Mapping, Profile, StringId, Symbolized, lossy};

use super::frame::{Call, FrameLine};
use super::words::{Word, hex};

/// Addresses in this range are too large to be file offsets, and too small to be the kernel's.
const PROCESS_ADDRESSES: std::ops::Range<u64> = 1 << 30..1 << 56;

/// Where in a record a frame is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// On the header line, where every version of perf prints a run-time address.
    Header,
    CallChain,
}

/// What `--show-mmap-events` has said of one object.
struct Loaded {
    /// Oldest first.
    mappings: Vec<Mapping>,
    /// Empty unless all its mappings have the same.
    build_id: StringId,
}

/// What is known of the objects.
#[derive(Default)]
pub struct Objects {
    loaded: HashMap<StringId, Loaded>,
    /// The latest mapping of code at each start, whatever its object.
    code: BTreeMap<u64, Mapping>,
}

fn named(mapping: Mapping) -> Mapping {
    Mapping { symbolized: Symbolized { functions: true, ..Symbolized::default() }, ..mapping }
}

impl Objects {
    /// Learns from `PERF_RECORD_MMAP2 7/7: [0x55e1000(0x2000) @ 0x2000 <build id>]: r-xp /bin/a`.
    pub fn note_mmap(&mut self, profile: &mut Profile, record: &[u8]) -> Option<()> {
        let text = lossy(record);
        let (range, protection_and_path) = text.split_once(": [")?.1.split_once("]: ")?;
        let (start, rest) = range.split_once('(')?;
        let (len, rest) = rest.split_once(") @ ")?;
        let number = |text: &[u8]| hex(text.strip_prefix(b"0x").unwrap_or(text));
        let (start, len) = (number(start.as_bytes())?, number(len.as_bytes())?);
        let build_id = rest.split_once('<').and_then(|(_, id)| id.strip_suffix('>'));
        let (protection, path) = protection_and_path.split_once(' ')?;
        let (file, build_id) =
            (profile.string(path.trim_end()), profile.string(build_id.unwrap_or("")));
        let (limit, offset) =
            (start.checked_add(len)?, number(Word::after(rest.as_bytes(), 0)?.text)?);
        let mapping = named(Mapping { start, limit, offset, file, build_id, ..Mapping::default() });
        let loaded = self.loaded.entry(file).or_insert(Loaded { mappings: Vec::new(), build_id });
        loaded.mappings.push(mapping);
        if loaded.build_id != build_id {
            loaded.build_id = StringId::EMPTY;
        }
        if protection.contains('x') {
            self.code.insert(start, mapping);
        }
        Some(())
    }

    fn mapping(
        &self,
        profile: &mut Profile,
        frame: &FrameLine<'_>,
        placement: Placement,
    ) -> Option<Mapping> {
        let is_run_time = PROCESS_ADDRESSES.contains(&frame.address)
            || (placement == Placement::Header && frame.address < PROCESS_ADDRESSES.end);
        let holds = |mapping: &&Mapping| {
            is_run_time && (mapping.start..mapping.limit).contains(&frame.address)
        };
        if frame.object.is_empty() {
            // perf prints `(inlined)` in place of the object, and sometimes no line for the host.
            let nearest = self.code.range(..=frame.address).next_back().map(|(_, mapping)| mapping);
            return nearest.filter(|_| frame.call == Call::Inlined).filter(holds).copied();
        }
        let file = profile.string(&lossy(frame.object));
        let loaded = self.loaded.get(&file);
        let build_id = loaded.map_or(StringId::EMPTY, |loaded| loaded.build_id);
        if frame.file_offset.is_some() {
            return Some(named(Mapping::whole_file(file, build_id)));
        }
        let real = loaded.and_then(|loaded| loaded.mappings.iter().rfind(holds));
        Some(real.copied().unwrap_or(named(Mapping { file, build_id, ..Mapping::default() })))
    }

    /// The location of a frame by itself. One with no symbol has no lines, so that reports show
    /// its object, and a symbolizer sees what is missing.
    pub fn location(
        &self,
        profile: &mut Profile,
        frame: &FrameLine<'_>,
        placement: Placement,
    ) -> LocationId {
        let mapping =
            self.mapping(profile, frame, placement).map(|mapping| profile.mapping(mapping));
        let address = frame.file_offset.unwrap_or(frame.address);
        let mut location = Location { mapping, address, ..Location::default() };
        if !frame.symbol.is_empty() {
            let function = profile.named_function(&lossy(frame.symbol), "");
            location.lines.push(match frame.symbol_offset.and_then(|it| it.try_into().ok()) {
                Some(offset) => Line::at_symbol_offset(function, offset),
                None => Line::new(function, 0),
            });
        }
        profile.location(location)
    }
}
