//! Reads a jitdump, which may still be growing.

use std::collections::VecDeque;
use std::io::{Read, Seek};
use std::ops::Range;

use foldhash::HashMap;
use profpipe_stream::{Id, limits, lossy};

use super::{Clock, Code, CodeId, Log, Position, place};
use crate::address_map::AddressMap;
use crate::cursor::{Cursor, Endian};

const DUMP_MAGIC: u32 = 0x4a69_5444;
const DUMP_HEADER_BYTES: usize = 40;
const RECORD_HEADER_BYTES: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// The flag that says that times are the processor's own counter.
const FLAG_ARCH_TIMESTAMP: u64 = 1;
/// V8 fills the header's padding with this, and adds the size of an ELF header to the addresses of
/// its lines, because perf once needed that.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT: u64 = 0x40;

pub(super) struct Dump {
    log: Log,
    clock: Clock,
    /// Known once the header is read.
    endian: Option<Endian>,
    line_shift: u64,
    /// The time of the last record that has been read, by the samples' clock.
    pub latest_time: u64,
    /// The lines for the next function at each address.
    lines: HashMap<u64, Vec<Position>>,
    by_index: HashMap<u64, CodeId>,
    /// The functions that have been read, and whose time has not come.
    upcoming: VecDeque<(u64, Range<u64>, CodeId)>,
    placed: AddressMap<CodeId>,
}

impl Dump {
    pub fn new(log: Log, clock: Clock) -> Self {
        Self {
            log,
            clock,
            endian: None,
            line_shift: 0,
            latest_time: 0,
            lines: HashMap::default(),
            by_index: HashMap::default(),
            upcoming: VecDeque::new(),
            placed: AddressMap::default(),
        }
    }

    pub fn has_times(&self) -> bool {
        self.clock != Clock::Different
    }

    pub fn close(&mut self) {
        self.log = Log::default();
    }

    /// The code that was at `address` at `time`, or that is there last if the clocks differ.
    pub fn at(&mut self, code: &mut [Code], address: u64, time: u64) -> Option<CodeId> {
        let clock = self.clock;
        let is_due = |next: &mut (u64, _, _)| next.0 <= time || clock == Clock::Different;
        while let Some((_, range, id)) = self.upcoming.pop_front_if(is_due) {
            place(code, &mut self.placed, range, id, clock);
        }
        self.placed.get(address).map(|(_, id)| id)
    }

    /// Takes the next `len` bytes, or none if they are not all there yet.
    fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let (reader, mut bytes) = (self.log.reader()?, Vec::new());
        reader.take(len.min(limits::RECORD_BYTES) as u64).read_to_end(&mut bytes).ok()?;
        if bytes.len() < len {
            self.put_back(bytes.len());
            return None;
        }
        Some(bytes)
    }

    fn put_back(&mut self, len: usize) {
        let _ = self.log.reader().map(|reader| Seek::seek_relative(reader, -(len as i64)));
    }

    fn read_header(&mut self) -> Option<Endian> {
        let bytes = self.take(DUMP_HEADER_BYTES)?;
        let has_magic = |endian: &Endian| Cursor::new(&bytes, *endian).u32() == Some(DUMP_MAGIC);
        let Some(endian) = [Endian::Little, Endian::Big].into_iter().find(has_magic) else {
            self.close();
            self.clock = Clock::Different;
            return None;
        };
        let mut header = Cursor::new(&bytes[8..], endian);
        let (size, _machine, padding) = (header.u32()?, header.u32()?, header.u32()?);
        let (_pid, _time, flags) = (header.u32()?, header.u64()?, header.u64()?);
        self.take((size as usize).saturating_sub(DUMP_HEADER_BYTES))?;
        self.line_shift = if padding == V8_PADDING { V8_LINE_SHIFT } else { 0 };
        if flags & FLAG_ARCH_TIMESTAMP != 0 {
            self.clock = Clock::Different;
        }
        Some(*self.endian.insert(endian))
    }

    /// Reads one record, if a whole one is there.
    pub fn read_record(&mut self, code: &mut Vec<Code>) -> Option<()> {
        let endian = self.endian.or_else(|| self.read_header())?;
        let header = self.take(RECORD_HEADER_BYTES)?;
        let mut header = Cursor::new(&header, endian);
        let (kind, size, time) = (header.u32()?, header.u32()? as usize, header.u64()?);
        let Some(body) = size.checked_sub(RECORD_HEADER_BYTES).and_then(|len| self.take(len))
        else {
            self.put_back(RECORD_HEADER_BYTES);
            return None;
        };
        let time = match self.clock {
            Clock::Shared(ahead) => time.saturating_sub_signed(ahead),
            Clock::Different => time,
        };
        self.latest_time = self.latest_time.max(time);
        let mut body = Cursor::new(&body, endian);
        let (start, len, index, fresh) = match kind {
            CODE_LOAD => {
                let fields = body.part_of_words(5)?;
                let (start, name) = (fields.word(2)?, lossy(body.text()).into());
                let lines = self.lines.remove(&start).unwrap_or_default();
                let fresh = Code { start, name, lines, is_doubtful: false };
                (start, fields.word(3)?, fields.word(4)?, fresh)
            }
            CODE_MOVE => {
                let (start, index) = (body.word(3)?, body.word(5)?);
                let Some(old) = self.by_index.get(&index) else { return Some(()) };
                (start, body.word(4)?, index, Code { start, ..code[old.index()].clone() })
            }
            DEBUG_INFO => {
                self.read_lines(body);
                return Some(());
            }
            _ => return Some(()),
        };
        let id = CodeId::from_index(code.len());
        code.push(fresh);
        self.by_index.insert(index, id);
        self.upcoming.push_back((time, start..start.saturating_add(len), id));
        Some(())
    }

    /// V8 sometimes writes stray memory in place of a file name. Such a record gives no lines.
    fn read_lines(&mut self, mut body: Cursor<'_>) -> Option<()> {
        let (start, count) = (body.u64()?, body.u64()?);
        let mut lines: Vec<Position> = Vec::new();
        for _ in 0..count {
            let (address, line, _column) = (body.u64()?, body.u32()?, body.u32()?);
            let name = body.text();
            body.part(name.len() as u64 + 1)?;
            // The byte 0xff stands for the file of the entry before.
            let repeated =
                lines.last().filter(|_| name == b"\xff").map(|(_, file, _)| file.clone());
            let is_text = str::from_utf8(name).is_ok_and(|name| !name.contains(char::is_control));
            if address < start || !(is_text || repeated.is_some()) {
                return None;
            }
            let offset = address.saturating_sub(start).saturating_sub(self.line_shift);
            lines.push((offset, repeated.unwrap_or_else(|| lossy(name).into()), line));
        }
        lines.sort_by_key(|&(offset, ..)| offset);
        self.lines.insert(start, lines);
        Some(())
    }
}
