//! Turns frames into locations: objects become mappings, and an inline group one location.

use foldhash::HashMap;
use profpipe_stream::{
    Function, Line, Location, LocationId, Mapping, MappingId, Profile, StringId, Symbolized, lossy,
};

use crate::frame::{Call, Frame, Position};
use crate::words::{Word, hex};

/// Addresses in this range are where the process saw the code. Lower ones may be file offsets, as
/// perf 6 prints them in call chains, and higher ones are the kernel's.
const PROCESS_ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 56;

/// What is known of the objects.
#[derive(Default)]
pub struct Objects {
    /// Where `--show-mmap-events` said that each was loaded, oldest first.
    loaded: HashMap<StringId, Vec<Mapping>>,
}

fn named(file: StringId) -> Mapping {
    let symbolized = Symbolized { functions: true, ..Symbolized::default() };
    Mapping { file, symbolized, ..Mapping::default() }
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
        let file = profile.string(protection_and_path.split_once(' ')?.1.trim_end());
        let mapping = Mapping {
            start,
            limit: start.checked_add(len)?,
            offset: number(Word::after(rest.as_bytes(), 0)?.text)?,
            build_id: profile.string(build_id.unwrap_or("")),
            ..named(file)
        };
        self.loaded.entry(file).or_default().push(mapping);
        Some(())
    }

    fn mapping(&self, profile: &mut Profile, file: StringId, address: u64) -> MappingId {
        let holds = |mapping: &&Mapping| (mapping.start..mapping.limit).contains(&address);
        let loaded = self.loaded.get(&file).filter(|_| PROCESS_ADDRESSES.contains(&address));
        let loaded = loaded.and_then(|all| all.iter().rfind(holds));
        profile.mapping(loaded.copied().unwrap_or_else(|| named(file)))
    }

    /// The location of a frame by itself. One with no symbol has no lines, so that reports show
    /// its object, and a symbolizer sees what is missing.
    pub fn location(&self, profile: &mut Profile, frame: &Frame<'_>) -> LocationId {
        let mut location = Location { address: frame.address, ..Location::default() };
        if !frame.object.is_empty() {
            let file = profile.string(&lossy(frame.object));
            location.mapping = Some(self.mapping(profile, file, frame.address));
        }
        if !frame.symbol.is_empty() {
            location.lines.push(Line::new(profile.named_function(&lossy(frame.symbol), ""), 0));
        }
        profile.location(location)
    }
}

/// A source position with its file interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    file: StringId,
    line: i64,
}

impl Source {
    pub fn new(profile: &mut Profile, position: &Position<'_>) -> Self {
        Self { file: profile.string(&lossy(position.file)), line: position.line }
    }
}

/// The frames of one record, leaf first.
#[derive(Default)]
pub struct Chain {
    frames: Vec<LocationId>,
    /// The indexes of the inlined frames, rising.
    inlined: Vec<usize>,
    with_source: HashMap<(LocationId, Source), LocationId>,
}

impl Chain {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn clear(&mut self) {
        self.frames.clear();
        self.inlined.clear();
    }

    #[inline]
    pub fn push(&mut self, location: LocationId, call: Call) {
        if call == Call::Inlined {
            self.inlined.push(self.frames.len());
        }
        self.frames.push(location);
    }

    /// Gives the last frame its source position.
    pub fn place_last(&mut self, profile: &mut Profile, source: Source, call: Call) {
        let Some(frame) = self.frames.pop() else { return };
        self.inlined.pop_if(|index| *index == self.frames.len() && call == Call::Inlined);
        let placed = *self.with_source.entry((frame, source)).or_insert_with(|| {
            let mut location = profile[frame].clone();
            if source.file != StringId::EMPTY {
                let function = location.lines.pop().map(|line| profile[line.function]);
                let function = Function { file: source.file, ..function.unwrap_or_default() };
                location.lines.push(Line::new(profile.function(function), source.line));
            }
            profile.location(location)
        });
        self.push(placed, call);
    }

    /// Moves the frames to `stack`. Neighbours at one address become one location if all but one
    /// are inlined. Two real frames at one address are recursion, and stay apart.
    #[inline]
    pub fn take(&mut self, profile: &mut Profile, stack: &mut Vec<LocationId>) {
        stack.clear();
        if self.inlined.is_empty() {
            std::mem::swap(stack, &mut self.frames);
            return;
        }
        let mut inlined = self.inlined.iter().copied().peekable();
        let mut group: Option<Location> = None;
        // Once the real frame has closed a group (`inlined, real`), nothing more belongs to it.
        let (mut has_real, mut closed) = (false, false);
        for (index, &frame) in self.frames.iter().enumerate() {
            let is_real = inlined.next_if_eq(&index).is_none();
            let location = profile[frame].clone();
            let joins = |group: &&mut Location| {
                let named = !group.lines.is_empty() && !location.lines.is_empty();
                named && group.address == location.address && !closed && !(has_real && is_real)
            };
            if let Some(group) = group.as_mut().filter(joins) {
                group.lines.extend(location.lines);
                group.mapping = group.mapping.or(location.mapping);
                (has_real, closed) = (has_real || is_real, is_real);
            } else {
                stack.extend(group.replace(location).map(|done| profile.location(done)));
                (has_real, closed) = (is_real, false);
            }
        }
        stack.extend(group.map(|done| profile.location(done)));
        self.clear();
    }
}
