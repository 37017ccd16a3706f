//! Reads perf.data: a file, the stream of `perf record -o -`, or the folder of `--threads`.
//!
//! The crate linux-perf-data is not used, because it parses no sample of a group, loses those of a
//! tracepoint in a pipe, and refuses a recording whose perf was killed.

mod header;
mod order;
mod source;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use profpipe_io::{Arrival, Bytes, Error, Result, note, plural, track_progress, warn};

use crate::cursor::{Cursor, Endian};
use crate::metadata::Metadata;
use crate::record::{Header, Record, kind};
use crate::switch::SwitchLayout;
use header::Condition;
use order::Sorter;
use source::{End, Next, RecordSource};

const MAGIC: [(&[u8], Endian); 2] = [(b"PERFILE2", Endian::Little), (b"2ELIFREP", Endian::Big)];
/// The magic and the size of the header, which is all the header that a stream has.
const STREAM_HEADER_BYTES: u64 = 16;
/// The file of a folder that has the header.
const MAIN_FILE: &str = "data";

/// Takes the records of a recording.
pub trait Handler {
    /// Takes the next record in order of time.
    ///
    /// # Errors
    /// An error ends the reading.
    fn record(&mut self, metadata: &Metadata, record: Record<'_>) -> Result<()>;

    /// The input is live, and reading may now have to wait.
    ///
    /// # Errors
    /// An error ends the reading.
    fn idle(&mut self, metadata: &Metadata) -> Result<()>;
}

/// A recording whose header has been read.
pub struct PerfData {
    /// Its name in messages.
    pub name: String,
    /// What it has said about itself so far.
    pub metadata: Metadata,
    /// When its file was last written, if it has one.
    pub(crate) written: Option<SystemTime>,
    /// Where `--kcore` has put a copy of the kernel's symbols, if it was used.
    pub(crate) kallsyms: Option<PathBuf>,
    arrival: Arrival,
    condition: Condition,
    sources: Vec<RecordSource>,
}

impl PerfData {
    /// The main file of the recording in `folder`, if it holds one.
    pub fn in_folder(folder: &Path) -> Option<PathBuf> {
        Some(folder.join(MAIN_FILE)).filter(|path| path.is_file())
    }

    /// Whether the first bytes of an input are those of a recording.
    ///
    /// # Errors
    /// When they cannot be read.
    pub fn is_in(input: &mut Bytes) -> Result<bool> {
        let head = input.head(0)?;
        // Text from a live pipe must not be held up for bytes that it need not have.
        let may_be = MAGIC.iter().any(|(magic, _)| head.iter().zip(*magic).all(|(a, b)| a == b));
        let head = input.head(if may_be { MAGIC[0].0.len() } else { 0 })?;
        Ok(MAGIC.iter().any(|(magic, _)| head.starts_with(magic)))
    }

    /// Reads the header of `input`, which [`is_in`](Self::is_in) has accepted. `path` is its file.
    ///
    /// # Errors
    /// When the header is damaged.
    pub fn open(mut input: Bytes, path: Option<&Path>) -> Result<Self> {
        let name = input.name.clone();
        let head = input.head(STREAM_HEADER_BYTES as usize)?;
        let endian = if head.starts_with(MAGIC[1].0) { Endian::Big } else { Endian::Little };
        let is_stream = Cursor::new(head, endian).word(1) == Some(STREAM_HEADER_BYTES);
        let path = path.filter(|path| path.is_file());
        let mut recording = Self {
            name: name.clone(),
            metadata: Metadata::default(),
            written: path.and_then(|path| path.metadata().ok()?.modified().ok()),
            kallsyms: path.map(|path| path.with_file_name("kcore_dir/kallsyms")),
            arrival: input.arrival,
            condition: Condition::Whole,
            sources: Vec::new(),
        };
        recording.metadata.endian = endian;
        let opened =
            if is_stream { recording.open_stream(input) } else { recording.open_file(input, path) };
        opened.map_err(|error| error.in_file(name))?;
        Ok(recording)
    }

    /// Whether another process is still writing it.
    pub fn is_live(&self) -> bool {
        self.arrival == Arrival::Live
    }

    fn add_source(&mut self, name: String, input: Box<dyn Read + Send>, position: u64) {
        self.sources.push(RecordSource::new(name, input, self.metadata.endian, position));
    }

    fn open_stream(&mut self, mut input: Bytes) -> Result<()> {
        input.read_exact(&mut [0; STREAM_HEADER_BYTES as usize])?;
        self.add_source(self.name.clone(), Box::new(input), STREAM_HEADER_BYTES);
        Ok(())
    }

    fn open_file(&mut self, mut input: Bytes, path: Option<&Path>) -> Result<()> {
        // The names and build ids are at the end, so a pipe or a gzipped file is copied first.
        let is_plain = |mut file: &File| {
            let mut magic = [0; MAGIC[0].0.len()];
            file.read_exact(&mut magic).is_ok() && MAGIC.iter().any(|(known, _)| *known == magic)
        };
        let mut file = match path.map(File::open).transpose()?.filter(|file| is_plain(file)) {
            Some(file) => file,
            None => {
                let in_temporary_folder = |error: io::Error| {
                    Error::from(error).in_file(std::env::temp_dir().display()).within(&self.name)
                };
                let mut copy = tempfile::tempfile().map_err(in_temporary_folder)?;
                io::copy(&mut input, &mut copy)?;
                copy
            }
        };
        let layout = header::read(&file, &mut self.metadata)?;
        (self.arrival, self.condition) = (Arrival::Stored, layout.condition);
        file.seek(SeekFrom::Start(layout.records.start))?;
        let len = layout.records.end - layout.records.start;
        let records = track_progress(&self.name, len, Box::new(file.take(len)));
        self.add_source(self.name.clone(), records, layout.records.start);
        if !layout.has_parts {
            return Ok(());
        }
        let parts = (0..).map_while(|index| {
            Some(path?.with_file_name(format!("{MAIN_FILE}.{index}"))).filter(|part| part.exists())
        });
        for part in parts {
            let name = part.display().to_string();
            let file = File::open(&part).map_err(|error| Error::from(error).in_file(&name))?;
            self.add_source(name, Box::new(file), 0);
        }
        if self.sources.len() == 1 {
            return Err(Error::new("this is only the header of a recording with --threads")
                .remedy("name its whole folder"));
        }
        Ok(())
    }

    /// Hands every record to `handler`. Returns why the recording is not whole, if it is not.
    ///
    /// # Errors
    /// When a record is damaged, or `handler` fails.
    pub fn read(&mut self, handler: &mut impl Handler) -> Result<Option<&'static str>> {
        let metadata = &mut self.metadata;
        let has_rounds = self.sources.len() == 1;
        let name = &self.name;
        let mut sorter = Sorter::default();
        let (mut is_cut, mut has_hardware_trace) = (false, false);
        // Each source with the time that it has reached. The one that lags is read next.
        let mut sources: Vec<(u64, RecordSource)> =
            self.sources.drain(..).map(|it| (0, it)).collect();
        while let Some(index) = (0..sources.len()).min_by_key(|&index| sources[index].0) {
            let (reached, source) = &mut sources[index];
            let ending = loop {
                if let Some(data) = source.take_tracing_data() {
                    metadata.switch_layout = SwitchLayout::find(&data);
                }
                let (header, bytes) = match source.next()? {
                    Next::Record(header, bytes) => (header, bytes),
                    Next::Empty => break None,
                    Next::End(end) => break Some(end),
                };
                let body = Cursor::new(&bytes[Header::BYTES..], metadata.endian);
                match header.kind {
                    ..kind::FIRST_OF_PERF => match metadata.time_of(header, body) {
                        Some(time) => {
                            *reached = time;
                            sorter.push(time, bytes);
                        }
                        None => deliver(name, metadata, handler, bytes)?,
                    },
                    kind::FINISHED_ROUND if has_rounds => {
                        sorter.end_round(|bytes| deliver(name, metadata, handler, bytes))?;
                    }
                    kind::AUXTRACE => has_hardware_trace = true,
                    _ if metadata.read_record(header, body).is_some() => {}
                    other => return Err(source.error(too_short(other))),
                }
                if sorter.is_full() {
                    sorter.make_room(|bytes| deliver(name, metadata, handler, bytes))?;
                }
            };
            if let Some(end) = ending {
                is_cut |= end == End::InsideRecord;
                sources.remove(index);
                continue;
            }
            if self.arrival == Arrival::Live {
                handler.idle(metadata)?;
            }
            source.fill()?;
        }
        sorter.release(u64::MAX, |bytes| deliver(name, metadata, handler, bytes))?;

        if has_hardware_trace {
            note(format!(
                "{name}: its hardware trace is not decoded; perf script --itrace does that"
            ));
        }
        if sorter.late > 0 {
            warn(format!(
                "{name}: {} too far out of order to be sorted, so some frames may lack names; \
                 record with a smaller -m",
                plural(sorter.late, "record")
            ));
        }
        Ok(match self.condition {
            Condition::Unfinished => Some("perf record did not finish writing it"),
            Condition::Whole if !is_cut => None,
            Condition::Whole | Condition::Cut => Some("it is cut short"),
        })
    }
}

fn too_short(kind: u32) -> String {
    format!("a record of type {kind} is too short for its fields, so the recording is damaged")
}

#[inline]
fn deliver(
    name: &str,
    metadata: &Metadata,
    handler: &mut impl Handler,
    bytes: &[u8],
) -> Result<()> {
    let mut body = Cursor::new(bytes, metadata.endian);
    let header = Header::parse(&mut body).expect("a source gives whole records");
    match Record::parse(metadata, header, body) {
        Some(record) => handler.record(metadata, record),
        None => {
            let nanos = metadata.time_of(header, body).unwrap_or(0);
            let place = format!("at {}.{:09} s", nanos / 1_000_000_000, nanos % 1_000_000_000);
            Err(Error::new(format!("{place}: {}", too_short(header.kind))).in_file(name))
        }
    }
}
