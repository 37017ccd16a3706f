//! Cuts a run of bytes into records, and unpacks those that `perf record -z` has compressed.

use std::io::{self, Read};

use profpipe_io::{Error, Place, Result};
use profpipe_stream::limits;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::cursor::{Cursor, Endian};
use crate::record::{Header, kind};

/// Room for the longest record and much more, and still small enough to stay in the cache.
const BUFFER_BYTES: usize = 256 << 10;
/// perf's record types are far below this, and any four characters are far above it.
const KIND_LIMIT: u32 = 1 << 10;

/// Bytes that have been read and not yet taken.
struct Buffer {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Buffer {
    fn new() -> Self {
        Self { bytes: vec![0; BUFFER_BYTES].into(), start: 0, end: 0 }
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Moves the unread bytes to the front, and gives the room after them.
    fn room(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        &mut self.bytes[self.end..]
    }

    /// The header of the next record, if all of that record is here.
    #[inline]
    fn whole_record(&self, endian: Endian) -> Result<Option<Header>, NotARecord> {
        match Header::parse(&mut Cursor::new(self.unread(), endian)) {
            Some(header) if header.kind >= KIND_LIMIT || header.body_len().is_none() => {
                Err(NotARecord)
            }
            header => Ok(header.filter(|header| usize::from(header.size) <= self.unread().len())),
        }
    }

    #[inline]
    fn take(&mut self, header: Header) -> &[u8] {
        self.start += usize::from(header.size);
        &self.bytes[self.start - usize::from(header.size)..self.start]
    }
}

struct NotARecord;

/// All compressed records together are one zstd stream, and a record may straddle two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    packed: Vec<u8>,
    consumed: usize,
    unpacked: Buffer,
}

impl Unpacker {
    /// Unpacks some more, and says whether there was any.
    fn advance(&mut self) -> io::Result<bool> {
        let mut input = InBuffer::around(&self.packed[self.consumed..]);
        let mut output = OutBuffer::around(self.unpacked.room());
        self.decoder.run(&mut input, &mut output)?;
        let (consumed, produced) = (input.pos(), output.pos());
        self.consumed += consumed;
        self.unpacked.end += produced;
        Ok(consumed + produced > 0)
    }
}

/// How a source has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    AfterRecord,
    InsideRecord,
}

pub enum Next<'a> {
    /// A whole record, with its header.
    Record(Header, &'a [u8]),
    /// Nothing is at hand. Call [`RecordSource::fill`], which may wait.
    Empty,
    End(End),
}

pub struct RecordSource {
    pub name: String,
    input: Box<dyn Read + Send>,
    endian: Endian,
    buffer: Buffer,
    /// The place in the file of the first unread byte, and of the latest record.
    position: u64,
    record_position: u64,
    /// The bytes that are still to come of a payload that follows a record.
    to_skip: u64,
    /// The payload so far, if it is the tracing data.
    tracing_data: Option<Vec<u8>>,
    is_exhausted: bool,
    unpacker: Option<Unpacker>,
}

impl RecordSource {
    /// `position` is where `input` begins in its file.
    pub fn new(name: String, input: Box<dyn Read + Send>, endian: Endian, position: u64) -> Self {
        Self {
            name,
            input,
            endian,
            buffer: Buffer::new(),
            position,
            record_position: position,
            to_skip: 0,
            tracing_data: None,
            is_exhausted: false,
            unpacker: None,
        }
    }

    /// An error at the latest record.
    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::new(what).in_file(&self.name).at(Place::Byte(self.record_position))
    }

    /// Reads once more.
    pub fn fill(&mut self) -> Result<()> {
        let read = self.input.read(self.buffer.room()).map_err(|error| {
            Error::from(error).in_file(&self.name).at(Place::Byte(self.position))
        })?;
        self.buffer.end += read;
        self.is_exhausted = read == 0;
        let skipped = self.to_skip.min(self.buffer.unread().len() as u64);
        self.skip(skipped);
        Ok(())
    }

    /// The formats of a stream's tracepoints, once, when they have all come.
    #[inline]
    pub fn take_tracing_data(&mut self) -> Option<Vec<u8>> {
        self.tracing_data.take_if(|_| self.to_skip == 0)
    }

    fn skip(&mut self, bytes: u64) {
        if let Some(data) =
            self.tracing_data.as_mut().filter(|data| data.len() < limits::RECORD_BYTES)
        {
            data.extend_from_slice(&self.buffer.unread()[..bytes as usize]);
        }
        self.buffer.start += bytes as usize;
        self.position += bytes;
        self.to_skip -= bytes;
    }

    /// The header of the next compressed record, unpacking as much as that takes.
    fn next_unpacked(&mut self) -> Result<Option<Header>> {
        let Some(unpacker) = &mut self.unpacker else { return Ok(None) };
        let what = loop {
            match unpacker.unpacked.whole_record(self.endian) {
                Ok(Some(header)) => return Ok(Some(header)),
                Ok(None) => match unpacker.advance() {
                    Ok(true) => {}
                    Ok(false) => return Ok(None),
                    Err(error) => break format!("a compressed record is damaged: {error}"),
                },
                Err(NotARecord) => break "a compressed record holds no records".to_owned(),
            }
        };
        Err(self.error(what))
    }

    #[inline]
    pub fn next(&mut self) -> Result<Next<'_>> {
        loop {
            if let Some(header) = self.next_unpacked()? {
                let unpacker = self.unpacker.as_mut().expect("it has just given a header");
                return Ok(Next::Record(header, unpacker.unpacked.take(header)));
            }
            self.record_position = self.position;
            let header = match self.buffer.whole_record(self.endian) {
                Ok(Some(header)) => header,
                Ok(None) if self.is_exhausted => return Ok(Next::End(self.ending())),
                Ok(None) => return Ok(Next::Empty),
                Err(NotARecord) => return self.after_last_record(),
            };
            self.position += u64::from(header.size);
            match header.kind {
                kind::COMPRESSED | kind::COMPRESSED2 => self.start_unpacking(header)?,
                kind::HEADER_TRACING_DATA | kind::AUXTRACE => {
                    let mut body =
                        Cursor::new(&self.buffer.take(header)[Header::BYTES..], self.endian);
                    let is_trace = header.kind == kind::AUXTRACE;
                    let payload = if is_trace { body.u64() } else { body.u32().map(u64::from) };
                    self.to_skip = payload.ok_or_else(|| self.error("a record is too short"))?;
                    self.tracing_data = (!is_trace).then(Vec::new);
                    self.skip(self.to_skip.min(self.buffer.unread().len() as u64));
                    return Ok(Next::Record(header, &[0; Header::BYTES]));
                }
                _ => return Ok(Next::Record(header, self.buffer.take(header))),
            }
        }
    }

    fn start_unpacking(&mut self, header: Header) -> Result<()> {
        let mut unpacker = match self.unpacker.take() {
            Some(unpacker) => unpacker,
            None => {
                let (decoder, unpacked) = (Decoder::new()?, Buffer::new());
                Unpacker { decoder, packed: Vec::new(), consumed: 0, unpacked }
            }
        };
        let mut body = Cursor::new(&self.buffer.take(header)[Header::BYTES..], self.endian);
        // The newer form gives its length, because it is padded.
        let packed = match header.kind {
            kind::COMPRESSED2 => body.u64().and_then(|len| body.part(len)),
            _ => Some(body),
        };
        let Some(packed) = packed else {
            return Err(self.error("a compressed record is too short"));
        };
        packed.rest.clone_into(&mut unpacker.packed);
        unpacker.consumed = 0;
        self.unpacker = Some(unpacker);
        Ok(())
    }

    fn ending(&self) -> End {
        let unpacked = self.unpacker.as_ref().map_or(&[][..], |it| it.unpacked.unread());
        let is_between =
            self.buffer.unread().is_empty() && unpacked.is_empty() && self.to_skip == 0;
        if is_between { End::AfterRecord } else { End::InsideRecord }
    }

    /// With `2>&1`, perf's closing messages follow its records. Anything else is damage.
    fn after_last_record(&mut self) -> Result<Next<'_>> {
        let rest = self.buffer.unread();
        let is_text = str::from_utf8(rest).is_ok_and(|text| !text.contains('\0'));
        if is_text && self.is_exhausted {
            Ok(Next::End(End::AfterRecord))
        } else if is_text && rest.len() < BUFFER_BYTES {
            Ok(Next::Empty)
        } else if rest.starts_with(b"PERFILE2") {
            Err(self
                .error("a second recording begins here")
                .remedy("give each as its own argument"))
        } else {
            Err(self.error("there is no record here, so the recording is damaged").remedy(
                "with perf record -o -, see that nothing else writes to the same pipe or file",
            ))
        }
    }
}
