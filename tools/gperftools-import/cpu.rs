//! The binary CPU profile. It is the machine words of the program that wrote it, and then text:
//!
//! ```text
//! 0 3 0 PERIOD 0            the header, with the period in microseconds
//! COUNT DEPTH ADDRESS...    a record, leaf first
//! 0 1 0                     the trailer, after which the memory map follows
//! ```

use std::io::{BufRead, BufReader, ErrorKind, Read};

use foldhash::HashMap;
use profpipe_classify::{ObjectKind, library_name};
use profpipe_io::{Bytes, Error, Place, Result};
use profpipe_stream::{Header, StackFlaw, ValueType, limits, lossy};

use crate::legacy::{Legacy, Record};
use crate::memory_map::MemoryMap;

const HEADER_WORDS: usize = 5;
pub const HEADER_BYTES: usize = HEADER_WORDS * 8;

#[derive(Clone, Copy)]
enum Order {
    Little,
    Big,
}

/// The size and the byte order of a file's words.
#[derive(Clone, Copy)]
pub struct Words {
    size: usize,
    order: Order,
}

impl Words {
    fn value(self, bytes: &[u8]) -> u64 {
        let shift_in = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        match self.order {
            Order::Little => bytes.iter().rev().fold(0, shift_in),
            Order::Big => bytes.iter().fold(0, shift_in),
        }
    }

    /// The words in which `head` is a header.
    pub fn of_header(head: &[u8]) -> Option<Self> {
        let sizes = [8, 4].into_iter();
        let mut all =
            sizes.flat_map(|size| [Order::Little, Order::Big].map(|order| Self { size, order }));
        all.find(|words| head.chunks_exact(words.size).take(2).map(|it| words.value(it)).eq([0, 3]))
    }
}

struct Reader {
    bytes: BufReader<Bytes>,
    words: Words,
    offset: u64,
}

impl Reader {
    fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::new(what).at(Place::Byte(self.offset))
    }

    fn word(&mut self) -> Result<u64> {
        let word = &mut [0; 8][..self.words.size];
        self.bytes.read_exact(word).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.error("the file is cut short, inside a record"),
            _ => Error::from(error),
        })?;
        self.offset += word.len() as u64;
        Ok(self.words.value(word))
    }

    /// `None` is the trailer.
    fn record(&mut self, period: i64) -> Result<Option<Record>> {
        let (count, depth) = (self.word()?, self.word()?);
        if depth > limits::STACK_DEPTH as u64 {
            let limit = limits::STACK_DEPTH;
            return Err(self.error(format!("a stack has more than the limit of {limit} frames")));
        }
        let mut addresses = (0..depth).map(|_| self.word()).collect::<Result<Vec<u64>>>()?;
        if count == 0 && addresses == [0] {
            return Ok(None);
        }
        addresses.iter_mut().skip(1).for_each(|address| *address = address.saturating_sub(1));
        let values =
            i64::try_from(count).ok().and_then(|it| Some(vec![it, it.checked_mul(period)?]));
        let values = values.ok_or_else(|| self.error("the time of a record overflows 64 bits"))?;
        Ok(Some(Record { values, addresses, ..Record::default() }))
    }
}

/// Whether nearly all stacks have the same address at `depth`, and which.
fn shared_frame(records: &[Record], depth: usize) -> Option<u64> {
    let mut counts: HashMap<u64, usize> = HashMap::default();
    for &address in records.iter().filter_map(|record| record.addresses.get(depth)) {
        *counts.entry(address).or_default() += 1;
    }
    let nearly_all = records.len() - records.len() / 32;
    counts.into_iter().find(|&(_, count)| count >= nearly_all).map(|(address, _)| address)
}

/// Older profilers leave one or two frames of their signal handler after each leaf. A real caller
/// may be in every stack too, but then it is in another object, its callees are close together, or
/// its own callers agree.
fn drop_handler_frames(records: &mut [Record], map: &MemoryMap) {
    const HANDLERS_LIBRARIES: [&str; 4] =
        ["libc", "libpthread", "libprofiler", "libtcmalloc_and_profiler"];
    let has_handler = |path: &str| {
        ObjectKind::of(path) == ObjectKind::Vdso
            || library_name(path).is_some_and(|it| HANDLERS_LIBRARIES.contains(&it))
    };
    let may_be_handler = |&address: &u64| map.path_at(address).is_none_or(has_handler);
    const LARGEST_FUNCTION: u64 = 64 << 10;
    let leaves = records.iter().filter_map(|record| record.addresses.first().copied());
    let spread = leaves.clone().max().unwrap_or(0) - leaves.min().unwrap_or(0);
    let shared: Vec<u64> = (1..=3).map_while(|depth| shared_frame(records, depth)).collect();
    let has_callers = |record: &Record| record.addresses.len() > 1 + shared.len();
    let is_handler =
        spread > LARGEST_FUNCTION && shared.len() < 3 && records.iter().any(has_callers);
    let dropped: Vec<u64> =
        shared.into_iter().take_while(|it| is_handler && may_be_handler(it)).collect();
    for addresses in records.iter_mut().map(|record| &mut record.addresses) {
        for &frame in &dropped {
            if addresses.get(1) == Some(&frame) {
                addresses.remove(1);
            }
        }
        // The leaf may have come both from the signal's context and from unwinding.
        if matches!(addresses[..], [leaf, next, ..] if leaf.wrapping_sub(1) == next) {
            addresses.remove(1);
        }
    }
}

pub fn read(bytes: Bytes, words: Words) -> Result<Legacy> {
    let mut reader = Reader { bytes: BufReader::new(bytes), words, offset: 0 };
    let fields = (0..HEADER_WORDS).map(|_| reader.word()).collect::<Result<Vec<u64>>>()?;
    if fields[2] != 0 {
        return Err(Error::new("this is the CPU profile of a Java agent, which is not read")
            .remedy("convert it with: go tool pprof -proto"));
    }
    let period = i64::try_from(fields[3]).ok().and_then(|micros| micros.checked_mul(1000));
    let period = period.filter(|&nanos| nanos > 0);
    let period = period.ok_or_else(|| reader.error("the header has no possible period"))?;
    let columns = Header::new([ValueType::samples(), ValueType::cpu()]);
    let header = Header { period, period_type: Some(ValueType::cpu()), ..columns };
    let mut legacy = Legacy { header, ..Legacy::default() };
    loop {
        if reader.bytes.fill_buf()?.is_empty() {
            legacy.header.mark_incomplete(
                "the profile has no trailer: its program was killed, or still runs",
            );
            break;
        }
        let Some(record) = reader.record(period)? else { break };
        legacy.records.push(record);
    }
    for line in reader.bytes.take(limits::RECORD_BYTES as u64).split(b'\n') {
        legacy.map.line(&lossy(&line?));
    }
    legacy.measure_cut_stacks();
    if !legacy.records.is_empty() && legacy.records.iter().all(|it| it.addresses.len() == 1) {
        legacy.header.mark_stacks(StackFlaw::Absent);
    }
    drop_handler_frames(&mut legacy.records, &legacy.map);
    Ok(legacy)
}
