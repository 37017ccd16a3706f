//! One profile of any of the forms. It is held whole, since its memory map comes last.

use foldhash::HashMap;
use profpipe_classify::library_name;
use profpipe_convert::Import;
use profpipe_io::{Result, note, plural, warn};
use profpipe_stream::{Header, Label, Line, Location, LocationId, Sample, StringId};

use crate::memory_map::MemoryMap;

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
}

impl Legacy {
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

    pub fn write(self, file: &str, import: &mut Import) -> Result<()> {
        for reason in self.header.incomplete_reasons() {
            warn(format!("{file}: {reason}"));
        }
        let is_named = self.records.iter().any(|record| !record.named_frames.is_empty());
        if self.map.is_empty() && !is_named && !self.records.is_empty() {
            note(format!(
                "{file}: it has no names and no memory map; name its program with pprof-symbolize --binary"
            ));
        }
        let end_of_map = self.map.early_end();
        let is_past_map = |record: &&Record| {
            end_of_map.is_some_and(|end| record.addresses.iter().any(|&address| address >= end))
        };
        let past_map = self.records.iter().filter(is_past_map).count() as u64;
        if past_map > 0 && !is_named {
            warn(format!(
                "{file}: the memory map ends before the code of {}, which can get no names; the file may be cut short",
                plural(past_map, "stack")
            ));
        }
        import.begin(self.header)?;
        let mappings = self.map.intern(&mut import.profile);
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
                let intern =
                    |&at: &u64| *locations.entry(at).or_insert_with(|| profile.location(bare(at)));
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
