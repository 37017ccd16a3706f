//! Names for code that a JIT compiler has made, from the two kinds of file that it can write.
//!
//! A perf map, `/tmp/perf-PID.map`, has a line of `START SIZE NAME` for each function, and no
//! times: where an address was used twice, the later name wins. A jitdump, `jit-PID.dump`, also
//! has times and source lines, so it is followed step by step beside the samples.

mod dump;
mod log;
mod process;

use std::io::{BufRead, Read};
use std::ops::Range;

use profpipe_stream::{Id, limits, lossy, typed_id};
use profpipe_symbols::SourceFrame;

use crate::address_map::AddressMap;
use crate::record::Pid;
use dump::Dump;
use log::Log;
pub use process::Jit;

typed_id!(
    /// One compilation of a function.
    pub CodeId
);

/// Where the compiler in a process writes its perf map.
pub fn perf_map(Pid(pid): Pid) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Whether the samples' times can be compared with a jitdump's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Both are the monotonic clock's, which the process sees this many nanoseconds ahead.
    Shared(i64),
    Different,
}

/// The offset in a function at which a source position begins, with its file and line.
type Position = (u64, Box<str>, u32);

#[derive(Clone)]
struct Code {
    start: u64,
    name: Box<str>,
    /// In rising order.
    lines: Vec<Position>,
    /// Whether other code has had its address, at a time that is unknown.
    is_doubtful: bool,
}

/// The generated code of one process.
pub struct JitCode {
    code: Vec<Code>,
    map: Log,
    /// The part of a line that the compiler has written so far.
    partial_line: Vec<u8>,
    mapped: AddressMap<CodeId>,
    dump: Option<Dump>,
}

/// Puts `id` into `range`. Without times, a sample there could also be of the code that it replaces.
fn place(
    code: &mut [Code],
    places: &mut AddressMap<CodeId>,
    range: Range<u64>,
    id: CodeId,
    clock: Clock,
) {
    places.insert(range, id, |old| {
        let differs = code[old.index()].name != code[id.index()].name;
        code[id.index()].is_doubtful |= differs && clock == Clock::Different;
    });
}

impl JitCode {
    fn new(map: Log) -> Self {
        Self {
            code: Vec::new(),
            map,
            partial_line: Vec::new(),
            mapped: AddressMap::default(),
            dump: None,
        }
    }

    /// Reads the rest of the files, and lets go of them.
    fn close(&mut self) {
        self.refresh();
        self.map = Log::default();
        self.dump.iter_mut().for_each(Dump::close);
    }

    /// Whether it has a jitdump whose times are used.
    pub fn has_times(&self) -> bool {
        self.dump.as_ref().is_some_and(Dump::has_times)
    }

    /// Whether the compiler has told of all that it made before `time`. It may buffer its jitdump,
    /// so until a later record has come, an address could have newer code than is known.
    pub fn is_known_until(&self, time: u64) -> bool {
        self.dump.as_ref().is_none_or(|dump| !dump.has_times() || dump.latest_time >= time)
    }

    /// Whether either file was found.
    pub fn has_names(&self) -> bool {
        !self.code.is_empty()
    }

    /// Reads what has been added to the files.
    fn refresh(&mut self) {
        while self.read_map_line().is_some() {}
        if let Some(dump) = &mut self.dump {
            while dump.read_record(&mut self.code).is_some() {}
        }
    }

    fn read_map_line(&mut self) -> Option<()> {
        let mut reader = self.map.reader()?.take(limits::LINE_BYTES as u64);
        reader.read_until(b'\n', &mut self.partial_line).ok()?;
        self.partial_line.pop_if(|last| *last == b'\n')?;
        let line = std::mem::take(&mut self.partial_line);
        let line = lossy(&line);
        let mut fields = line.trim().splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        if let (Some(start), Some(len), Some(name)) = (number(), number(), fields.next()) {
            let id = CodeId::from_index(self.code.len());
            self.code.push(Code {
                start,
                name: name.into(),
                lines: Vec::new(),
                is_doubtful: false,
            });
            let range = start..start.saturating_add(len);
            place(&mut self.code, &mut self.mapped, range, id, Clock::Different);
        }
        Some(())
    }

    /// The code that was at `address` at `time`. Times must not fall from call to call.
    pub fn at(&mut self, address: u64, time: u64) -> Option<CodeId> {
        let dumped = self.dump.as_mut().and_then(|dump| dump.at(&mut self.code, address, time));
        dumped.or_else(|| self.mapped.get(address).map(|(_, id)| id))
    }

    /// Whether a sample in this code could also be of earlier code at the same address.
    pub fn is_doubtful(&self, id: CodeId) -> bool {
        self.code[id.index()].is_doubtful
    }

    pub fn frame(&self, id: CodeId, address: u64) -> SourceFrame {
        let code = &self.code[id.index()];
        let offset = address.wrapping_sub(code.start);
        let before = code.lines.partition_point(|&(start, ..)| start <= offset);
        let position = code.lines.get(before.saturating_sub(1));
        let (file, line) = position.map_or(("", 0), |(_, file, line)| (file, *line));
        SourceFrame { name: code.name.to_string(), file: file.to_owned(), line, declaration: None }
    }
}
