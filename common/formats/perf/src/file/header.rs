//! The header of a perf.data file, and the feature sections that follow its records.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use profpipe_io::{Error, Place, Result};
use profpipe_stream::limits;

use crate::attr::Attr;
use crate::cursor::Cursor;
use crate::metadata::{Metadata, feature};

/// The size of a header that has feature bits.
const HEADER_BYTES: u64 = 104;
/// A section is given by its offset and its size.
const SECTION_BYTES: u64 = 16;
const NEEDED_FEATURES: [u64; 6] = [
    feature::TRACING_DATA,
    feature::BUILD_ID,
    feature::HOSTNAME,
    feature::OS_RELEASE,
    feature::ARCH,
    feature::EVENT_DESC,
];

/// Whether perf got to finish the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Whole,
    /// perf was killed, or is still running, so the header does not give the size of the records.
    Unfinished,
    /// The file is shorter than its header says.
    Cut,
}

pub struct Layout {
    pub records: Range<u64>,
    pub condition: Condition,
    /// Whether most records are in the files `data.0`, `data.1` and so on beside this one.
    pub has_parts: bool,
}

/// The `len` bytes at `offset`, if the file has them.
fn read_at(mut file: &File, offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset)).ok()?;
    file.take(len.min(limits::RECORD_BYTES as u64)).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 == len).then_some(bytes)
}

fn read_section(file: &File, entry: &mut Cursor<'_>) -> Option<Vec<u8>> {
    read_at(file, entry.u64()?, entry.u64()?)
}

/// Each entry has an event's attributes, and then the section that lists its ids.
fn read_events(file: &File, header: &mut Cursor<'_>, metadata: &mut Metadata) -> Option<()> {
    let entry_bytes = header.u64().filter(|&bytes| bytes > SECTION_BYTES)?;
    let entries = read_section(file, header)?;
    let mut ids_left = limits::RECORD_BYTES;
    for entry in entries.chunks_exact(entry_bytes as usize).take(limits::SAMPLE_TYPES) {
        let (attr, ids) = entry.split_at(entry.len() - SECTION_BYTES as usize);
        let attr = Attr::parse(&mut Cursor::new(attr, header.endian))?;
        let ids = read_section(file, &mut Cursor::new(ids, header.endian))?;
        ids_left = ids_left.checked_sub(ids.len())?;
        metadata.add_event(attr, Cursor::new(&ids, header.endian));
    }
    Some(())
}

/// There is one section for each bit that is set, in a table right after the records.
fn read_features(file: &File, at: u64, features: u64, metadata: &mut Metadata) -> Option<()> {
    let table = read_at(file, at, u64::from(features.count_ones()) * SECTION_BYTES)?;
    let present = (0..u64::from(u64::BITS)).filter(|feature| features >> feature & 1 == 1);
    for (feature, entry) in present.zip(table.chunks(SECTION_BYTES as usize)) {
        if NEEDED_FEATURES.contains(&feature) {
            let section = read_section(file, &mut Cursor::new(entry, metadata.endian))?;
            metadata.read_feature(feature, Cursor::new(&section, metadata.endian))?;
        }
    }
    Some(())
}

/// Reads all but the records into `metadata`, whose byte order is set.
pub fn read(file: &File, metadata: &mut Metadata) -> Result<Layout> {
    let damaged =
        || Error::new("the header of the recording is cut short or damaged").at(Place::Byte(0));
    let bytes = read_at(file, 0, HEADER_BYTES).ok_or_else(damaged)?;
    let mut header = Cursor::new(&bytes[16..], metadata.endian);
    read_events(file, &mut header, metadata).ok_or_else(damaged)?;
    let [start, size, _, _, features] = std::array::from_fn(|at| header.word(at).unwrap_or(0));
    // A big-endian machine of 32 bits writes the bits in words of that size. perf always sets the
    // bit of the host name, which shows the order.
    let has = |features: u64, feature: u64| features >> feature & 1 == 1;
    let is_swapped = !has(features, feature::HOSTNAME) && has(features, feature::HOSTNAME + 32);
    let features = if is_swapped { features.rotate_left(32) } else { features };

    let len = file.metadata()?.len();
    let end = start.saturating_add(size);
    if start < HEADER_BYTES || start > len {
        return Err(damaged());
    }
    let (end, condition) = if size == 0 {
        (len, Condition::Unfinished)
    } else if end <= len && read_features(file, end, features, metadata).is_some() {
        (end, Condition::Whole)
    } else {
        (end.min(len), Condition::Cut)
    };
    Ok(Layout { records: start..end, condition, has_parts: has(features, feature::DIR_FORMAT) })
}
