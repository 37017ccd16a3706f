//! One profile of any of the forms. It is held whole, since its memory map comes last.

use std::time::SystemTime;

use foldhash::HashMap;
use profpipe_classify::library_name;
use profpipe_convert::{Depths, Import, StackKind};
use profpipe_io::cut_stacks::CutShare;
use profpipe_io::{Result, plural, warn_of_mark};
use profpipe_stream::{Header, Label, Line, Location, LocationId, Sample, StringId};

use crate::memory_map::MemoryMap;
use crate::symbols::Symbols;

/// The frames that tcmalloc, gperftools' CPU profiler, jemalloc and Go keep, in their releases.
const USUAL_LIMITS: &[usize] = &[31, 32, 63, 64, 127, 128, 253, 254];

/// A frame that a `#` line of Go's has named.
pub struct NamedFrame {
    pub address: u64,
    pub function: String,
    pub file: String,
    pub line: i64,
}

#[derive(Default)]
pub struct Record {
    pub values: Vec<i64>,
    /// The leaf comes first. A return address is one less than in the file, and so inside its call.
    pub addresses: Vec<u64>,
    /// If there are any, they are the stack. Go leaves out the runtime's frames at both ends.
    pub named_frames: Vec<NamedFrame>,
    /// The mean size of the blocks.
    pub block_bytes: Option<i64>,
    pub labels: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Legacy {
    pub header: Header,
    pub records: Vec<Record>,
    pub map: MemoryMap,
    pub symbols: Symbols,
    pub cut: CutShare,
    /// When its file was last written, if it has one.
    pub written: Option<SystemTime>,
}

impl Legacy {
    pub fn is_heap(&self) -> bool {
        self.header.sample_types.iter().any(|column| column.unit == "bytes")
    }

    /// Finds the stacks that the profiler has cut, while they still have all their frames. Of the
    /// columns, the one counts that has most in them.
    pub fn measure_cut_stacks(&mut self) {
        let mut numbers: HashMap<u64, usize> = HashMap::default();
        let mut columns: Vec<Depths> =
            self.header.sample_types.iter().map(|_| Depths::default()).collect();
        let mut stack: Vec<usize> = Vec::new();
        for record in &self.records {
            stack.clear();
            stack.extend(record.addresses.iter().map(|&address| {
                let next = numbers.len();
                *numbers.entry(address).or_insert(next)
            }));
            for (depths, &value) in columns.iter_mut().zip(&record.values) {
                depths.add(stack.iter().copied(), value);
            }
        }
        let shares = columns.iter().map(|it| it.cut_share(StackKind::Native(USUAL_LIMITS)));
        self.cut = shares.max_by_key(|it| it.cut * 1000 / it.total.max(1)).unwrap_or_default();
    }

    /// Ends each stack where it calls the shared `library` for the last time. The frames of a
    /// stripped allocator get no names, so they cannot be dropped by name later.
    pub fn drop_leaves_in(&mut self, library: &str) {
        let is_inside =
            |address: u64| self.map.path_at(address).and_then(library_name) == Some(library);
        for record in &mut self.records {
            let caller = record.addresses.iter().position(|&address| !is_inside(address));
            record.addresses.drain(..caller.unwrap_or(0));
        }
    }

    pub fn write(mut self, file: &str, import: &mut Import) -> Result<()> {
        let is_named = self.records.iter().any(|record| !record.named_frames.is_empty());
        let end_of_map = self.map.early_end();
        let is_past_map = |record: &&Record| {
            end_of_map.is_some_and(|end| record.addresses.iter().any(|&address| address >= end))
        };
        let past_map = self.records.iter().filter(is_past_map).count() as u64;
        if past_map > 0 && !is_named {
            self.header.mark_incomplete(format!(
                "the memory map ends before the code of {}, which can get no names; the file may be cut short",
                plural(past_map, "stack")
            ));
        }
        for reason in self.header.incomplete_reasons() {
            warn_of_mark(format!("{file}: {reason}"));
        }
        import.count_cut_stacks(self.cut);
        import.begin(self.header)?;
        let mappings = self.map.intern(&mut import.profile, self.written);
        import.write_mappings();
        let mut locations: HashMap<u64, LocationId> = HashMap::default();
        for record in self.records {
            let profile = &mut import.profile;
            let bare = |address: u64| Location {
                mapping: mappings.of(address),
                address,
                ..Location::default()
            };
            let mut sample = Sample { values: record.values, ..Sample::default() };
            for frame in &record.named_frames {
                let mut location = bare(frame.address);
                if !frame.function.is_empty() {
                    let function = profile.named_function(&frame.function, &frame.file);
                    location.lines.push(Line::new(function, frame.line));
                }
                sample.stack.push(profile.location(location));
            }
            if sample.stack.is_empty() {
                let intern = |&at: &u64| {
                    *locations.entry(at).or_insert_with(|| {
                        let lines = self.symbols.lines(at, profile).into_iter().collect();
                        profile.location(Location { lines, ..bare(at) })
                    })
                };
                sample.stack.extend(record.addresses.iter().map(intern));
            }
            if let Some(bytes) = record.block_bytes {
                sample.labels.push(Label::number(profile.string("bytes"), bytes, StringId::EMPTY));
            }
            for (key, value) in &record.labels {
                sample.labels.push(Label::text(profile.string(key), profile.string(value)));
            }
            import.sample(&sample)?;
        }
        Ok(())
    }
}
