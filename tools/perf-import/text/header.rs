//! The line that opens a record. Every field is optional, and comm is free text:
//!
//! ```text
//! comm          pid/tid     [cpu] misc time:       period  event:     payload, address, frame
//! pool 1 worker 13155/13161 [000] U    339.315344: 2518891 cpu-clock:
//! ```
//!
//! So the parser finds an anchor (the time, else the event, else the frame, else the line's end)
//! and reads leftwards from it. What remains is comm.

use profpipe_perf::{Departure, EntryKind, SCHED_SWITCH, SchedSwitch};

use super::line::is_page_size;
use super::words::{Word, decimal, hex, is_decimal, split_last};

/// The period is `%10lu` after a space, and a thread id `%5d` or `%7d`.
const PERIOD_WIDTH: usize = 11;
const TID_WIDTH: usize = 6;
const BARE_CPU_WIDTH: usize = 4;

/// How sure it is that a line is a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// Nothing else looks like this.
    Sure,
    /// It has numbers or an event, and ends as perf ends a field.
    Likely,
    /// Any text would do. It is a header only if frames follow.
    Doubtful,
}

/// Who took a sample. An empty field was not printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin<'a> {
    pub comm: &'a [u8],
    pub pid: &'a [u8],
    pub tid: &'a [u8],
    pub event: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub origin: Origin<'a>,
    pub nanos: Option<u64>,
    /// Too large a number is `u64::MAX`.
    pub period: Option<u64>,
    /// What follows the event.
    pub rest: &'a [u8],
    pub certainty: Certainty,
}

/// `339.315344:` in nanoseconds.
fn time(word: &[u8]) -> Option<u64> {
    let (seconds, fraction) = split_last(word.strip_suffix(b":")?, b'.')?;
    let scale = 10_u64.pow(9_usize.checked_sub(fraction.len()).filter(|&zeros| zeros <= 6)? as u32);
    Some(decimal(seconds)?.saturating_mul(1_000_000_000).saturating_add(decimal(fraction)? * scale))
}

fn is_id(text: &[u8]) -> bool {
    is_decimal(text) || text == b"-1"
}

/// `13161` or `13155/13161`, as pid and tid.
fn thread(word: &[u8]) -> Option<(&[u8], &[u8])> {
    match split_last(word, b'/') {
        Some((pid, tid)) => (is_id(pid) && is_id(tid)).then_some((pid, tid)),
        None => is_id(word).then_some((&[], word)),
    }
}

fn is_cpu(word: &[u8]) -> bool {
    matches!(word, [b'[', cpu @ .., b']'] if cpu.len() >= 3 && is_id(cpu) || cpu == b"-01")
}

/// The CPU as `perf script -L` prints it. It is narrower than any thread id, and follows one.
fn is_bare_cpu(line: &[u8], word: Word<'_>) -> bool {
    let is_thread = |before: Word<'_>| before.width >= TID_WIDTH && thread(before.text).is_some();
    word.width == BARE_CPU_WIDTH
        && is_id(word.text)
        && Word::before(line, word.start).is_some_and(is_thread)
}

fn is_misc(word: &[u8]) -> bool {
    word.len() <= 3 && word.iter().all(|flag| b"KUHGgMESp".contains(flag))
}

/// Either word of `-F tod`: `2026-01-31 10:11:12.123456`.
fn is_time_of_day(word: &[u8]) -> bool {
    matches!(word, [_, _, _, _, b'-', _, _, b'-', _, _] | [_, _, b':', _, _, b':', _, _, b'.', ..])
        && word[0].is_ascii_digit()
}

pub fn is_numeric_field(word: &[u8]) -> bool {
    thread(word).is_some() || is_cpu(word)
}

/// Whether the words before `end` close with a field that is no part of comm.
fn ends_in_field(line: &[u8], end: usize) -> bool {
    let last = Word::before(line, end);
    let last =
        last.and_then(|w| if is_misc(w.text) { Word::before(line, w.start) } else { Some(w) });
    last.is_some_and(|word| is_numeric_field(word.text))
}

fn event_name(word: Word<'_>) -> Option<&[u8]> {
    word.text.strip_suffix(b":").filter(|name| !name.is_empty())
}

fn period(word: Word<'_>) -> u64 {
    decimal(word.text).unwrap_or(u64::MAX)
}

/// comm without the `VM: 1234 VCPU:001` that comes before it for a sample of a virtual machine.
#[inline]
fn without_guest(text: &[u8]) -> &[u8] {
    let mut comm = text.trim_ascii();
    for prefix in [&b"VM:"[..], b"VCPU:"] {
        if let Some(number) =
            comm.strip_prefix(prefix).and_then(|_| Word::after(comm, prefix.len()))
            && is_decimal(number.text)
            && number.width >= 3
        {
            comm = comm[number.end()..].trim_ascii_start();
        }
    }
    comm
}

/// Reads comm, pid and tid from the text before `end`.
#[inline]
fn leftwards(line: &[u8], mut end: usize) -> Origin<'_> {
    let mut last = Word::before(line, end);
    let mut skip = |wanted: &dyn Fn(Word<'_>) -> bool| {
        let word = last.filter(|&word| wanted(word))?;
        end = word.start;
        last = Word::before(line, end);
        Some(word.text)
    };
    while skip(&|word| is_time_of_day(word.text)).is_some() {}
    skip(&|word| is_misc(word.text) && ends_in_field(line, word.start));
    skip(&|word| is_cpu(word.text) || is_bare_cpu(line, word));
    let (pid, tid) = skip(&|word| thread(word.text).is_some()).and_then(thread).unwrap_or_default();
    Origin { comm: without_guest(&line[..end]), pid, tid, event: &[] }
}

#[inline]
fn find_time(line: &[u8]) -> Option<(Word<'_>, u64)> {
    memchr::memchr_iter(b':', line).find_map(|colon| {
        let ends_word = line.get(colon + 1).is_none_or(u8::is_ascii_whitespace);
        let word = ends_word.then(|| Word::before(line, colon + 1))??;
        Some((word, time(word.text)?))
    })
}

/// A line with a time, a period and an event, and nothing after them. Lines that differ only in those
/// two numbers are otherwise read alike.
pub struct UsualLine<'a> {
    pub before_time: &'a [u8],
    pub nanos: u64,
    pub period: u64,
    pub event: &'a [u8],
}

impl<'a> UsualLine<'a> {
    #[inline]
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let line = Some(line.trim_ascii_end()).filter(|it| it.ends_with(b":"))?;
        let (time, nanos) = find_time(line)?;
        let number = Word::after(line, time.end())?;
        let event = line[number.end()..].trim_ascii_start();
        Some(Self { before_time: &line[..time.start], nanos, period: decimal(number.text)?, event })
    }
}

/// Reads any line, without its ending, as a header.
#[inline]
pub fn parse(line: &[u8]) -> Header<'_> {
    let Some((anchor, nanos)) = find_time(line) else { return parse_untimed(line) };

    let mut origin = leftwards(line, anchor.start);
    let mut rest = anchor.end();
    let mut next = Word::after(line, rest);
    let number = next.filter(|word| is_decimal(word.text));
    let after_number = number.and_then(|word| Word::after(line, word.end()));
    let number = number
        .filter(|word| !word.is_padded_address() || after_number.and_then(event_name).is_some());
    if let Some(word) = number {
        (rest, next) = (word.end(), after_number);
    }
    if let Some((word, name)) = next.and_then(|word| Some((word, event_name(word)?)))
        && !name.starts_with(b"PERF_RECORD_")
    {
        (origin.event, rest) = (name, word.end());
    }
    let (nanos, rest) = (Some(nanos), &line[rest..]);
    Header { origin, nanos, period: number.map(period), rest, certainty: Certainty::Sure }
}

fn parse_untimed(line: &[u8]) -> Header<'_> {
    let address = Word::all(line, 0).skip(1).find(|word| word.is_padded_address());
    let fields = &line[..address.map_or(line.len(), |word| word.end() - word.width)];
    let events = || Word::all(fields, 0).filter(|&word| event_name(word).is_some());
    let after_field = events().find(|word| ends_in_field(line, word.start));
    let event = after_field.or_else(|| {
        let is_tracepoint = |word: &Word<'_>| word.text.iter().filter(|&&b| b == b':').count() == 2;
        events().find(|word| is_tracepoint(word) || Word::after(fields, word.end()).is_none())
    });

    // `tray 7 12  4104 cycles:` has no period, and `demo 13116    2004008 cycles:` has one.
    let end = event.map_or(fields.len(), |word| word.start);
    let number = Word::before(line, end).filter(|word| is_decimal(word.text)).filter(|word| {
        let previous = Word::before(line, word.start).filter(|word| is_numeric_field(word.text));
        word.width + usize::from(word.width == word.end()) >= PERIOD_WIDTH
            || previous.is_some_and(|previous| {
                let could_end_comm = is_decimal(previous.text) && previous.width < TID_WIDTH;
                !could_end_comm || word.width < TID_WIDTH
            })
    });
    let mut origin = leftwards(line, number.map_or(end, |word| word.start));
    origin.event = event.and_then(event_name).unwrap_or_default();

    let padded_comm = line.len() == 17 && line.starts_with(b" ");
    let has_fields = event.is_some() || ends_in_field(line, end) || padded_comm;
    let certainty = if address.is_some() || (after_field.is_some() && !origin.comm.is_empty()) {
        Certainty::Sure
    } else if has_fields && (line.ends_with(b" ") || after_field.is_some()) {
        Certainty::Likely
    } else {
        Certainty::Doubtful
    };
    let rest = &line[event.map_or(fields.len(), Word::end)..];
    Header { origin, nanos: None, period: number.map(period), rest, certainty }
}

impl<'a> Header<'a> {
    /// Whether it is a sample, or `PERF_RECORD_SWITCH IN`, `OUT` or `OUT preempt`.
    #[inline]
    pub fn entry_kind(&self) -> EntryKind {
        if self.origin.event.starts_with(SCHED_SWITCH.as_bytes()) {
            return EntryKind::Sample(SchedSwitch::from_text(self.rest));
        }
        if !self.rest.trim_ascii_start().starts_with(b"PERF_RECORD_SWITCH") {
            return EntryKind::Sample(None);
        }
        let mut words = Word::all(self.rest, 0).skip(1).map(|word| word.text);
        match (words.next(), words.next()) {
            (Some(b"OUT"), Some(b"preempt")) => EntryKind::SwitchOut(Departure::Preempted),
            (Some(b"OUT"), _) => EntryKind::SwitchOut(Departure::Blocked),
            _ => EntryKind::SwitchIn,
        }
    }

    /// The frame that a record without a call graph has on its header line. A payload, a weight or
    /// a data address may come before it, and registers after it.
    #[inline]
    pub fn frame(&self) -> Option<&'a [u8]> {
        let rest = self.rest;
        let first = Word::after(rest, 0)?;
        let addresses = || Word::all(rest, 0).filter(|word| word.is_padded_address());
        let has_symbol = |word: &Word<'_>| {
            Word::after(rest, word.end()).is_some_and(|next| !next.is_padded_address())
        };
        let unpadded = || hex(first.text).is_some() && rest.trim_ascii_end().ends_with(b")");
        let address = (addresses().filter(has_symbol).last())
            .or_else(|| addresses().filter(|word| word.text != b"0").last())
            .or_else(|| unpadded().then_some(first))?;
        Some(without_later_fields(&rest[address.end() - address.width..]))
    }
}

/// Cuts what perf prints after the frame: all that follows the object, or a field known by sight.
fn without_later_fields(frame: &[u8]) -> &[u8] {
    let opens_later_field = |word: &Word<'_>| {
        let branch = word.text.starts_with(b"0x") && word.text.contains(&b'/');
        let labelled = [&b"ABI:"[..], b"insn:", b"ilen:"].iter().any(|l| word.text.starts_with(l));
        branch || labelled || is_page_size(word.text) || word.is_padded_address()
    };
    let end = Word::all(frame, 0).skip(1).find(opens_later_field).map_or(frame.len(), |w| w.start);
    let frame = frame[..end].trim_ascii_end();
    let object = [&b" (/"[..], b" ([kernel", b" ([unknown", b" ([vdso"];
    let opening = || object.iter().find_map(|opening| memchr::memmem::rfind(frame, opening));
    let closing = |at: usize| Some(at + memchr::memrchr(b')', &frame[at..])? + 1);
    if frame.ends_with(b")") {
        frame
    } else {
        opening().and_then(closing).map_or(frame, |end| &frame[..end])
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    fn fields(line: &str) -> String {
        let header = parse(line.as_bytes());
        let origin = header.origin;
        let texts =
            [origin.comm, origin.pid, origin.tid, origin.event, header.frame().unwrap_or(b"")];
        let texts = texts.map(|text| String::from_utf8_lossy(text.trim_ascii()).into_owned());
        format!("{}|{}", texts.join("|"), header.period.map_or(String::new(), |p| p.to_string()))
    }

    #[test]
    fn every_selection_of_fields_is_read() {
        for (line, expected) in [
            (
                "io:2 [x] 7 13560 [000]   353.305114:    3215434 task-clock:u: ",
                "io:2 [x] 7||13560|task-clock:u||3215434",
            ),
            ("till   900/903   [002] U     31.500000123: cycles: ", "till|900|903|cycles||"),
            (
                "Web Content\t25 [007] 115539.936601:\t\t1000000 task-clock:u:",
                "Web Content||25|task-clock:u||1000000",
            ),
            (":-1    -1 [001]  5.000000:          9 cycles: ", ":-1||-1|cycles||9"),
            ("postgres: wal  4101   512.100000:    1000000 ", "postgres: wal||4101|||1000000"),
            ("demo 13116    2004008 cpu-clock: ", "demo||13116|cpu-clock||2004008"),
            ("demo 13116 2004008 cpu-clock:", "demo||13116|cpu-clock||2004008"),
            ("demo    2004008 cpu-clock: ", "demo|||cpu-clock||2004008"),
            ("tray 7 12  4104 cpu-clock: ", "tray 7 12||4104|cpu-clock||"),
            ("name 12 345 cycles:", "name||12|cycles||345"),
            ("demo cpu-clock: ", "demo|||cpu-clock||"),
            ("   2004008            401210 proof", "||||401210 proof|2004008"),
            ("              dd  4100    60.000000:            401210 f", "dd||4100||401210 f|"),
            (
                "a 1 1.000000: 1 page-faults:     55bdfe9f10d8 data (/a)            401210 f (/a)",
                "a||1|page-faults|401210 f (/a)|1",
            ),
            ("a 1 1.000000: 1 cpu-clock:                0", "a||1|cpu-clock||1"),
            (
                "a 1 1.000000: 1 cycles:            401210 f (/a) ABI:2    AX:0x1 ",
                "a||1|cycles|401210 f (/a)|1",
            ),
            ("a 1 1.000000: probe:f: (ffffffff81000000)", "a||1|probe:f||"),
        ] {
            assert_eq!(fields(line), expected, "{line}");
        }
    }
}
