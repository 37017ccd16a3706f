//! The forms that are text. The first line tells them apart:
//!
//! ```text
//! heap profile: 3: 96 [5: 160] @ heap_v2/524288     3: 96 [5: 160] @ 0x4011a2 0x401b3c
//! heap_v2/524288                                    @ 0x4011a2 0x401b3c, and then t*: 3: 96 [0: 0]
//! --- mutex:                                        CYCLES COUNT @ 0x4011a2 0x401b3c
//! goroutine profile: total 6                        COUNT @ 0x4011a2 0x401b3c
//! ```

use profpipe_classify::allocators;
use profpipe_cli::{LineParser, Syntax};
use profpipe_io::{Error, Format, Result};
use profpipe_stream::{FrameRules, Header, ValueType, limits, lossy};

use crate::legacy::{Legacy, NamedFrame, Record};

/// The functions through which a lock reports that it was waited for.
const UNLOCKERS: &str =
    r"(base::|absl::)?(\w*(Mutex|Lock)\w*::(~.*|.*Unlock.*)|(Record|Submit)\w*ProfileData.*)";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Allocated {
    /// The counts in brackets are 0, or repeat those in use.
    Absent,
    Present,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Heap(Allocated),
    /// jemalloc's. Its columns are known from the totals, which come on the second line.
    Jemalloc(Option<Allocated>),
    Contention,
    Count,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Records,
    /// Something else, which a memory map may follow.
    Other,
    MemoryMap,
}

struct Parser {
    legacy: Legacy,
    form: Form,
    section: Section,
    cycles_per_second: i64,
    /// The total that the first line gives, less what the records have had of it.
    unaccounted: i128,
    /// Whether its writer always adds a memory map.
    expects_map: bool,
    /// What rounding has left of the objects and the bytes, for those allocated and those in use.
    fractions: [[f64; 2]; 2],
}

/// A file of any form. It has a parser from its first line on.
#[derive(Default)]
pub struct AnyForm(Option<Parser>);

impl LineParser for AnyForm {
    const FORMAT: Format = Format::LegacyPprof;
    const SYNTAX: Syntax = Syntax::Strict;
    type Output = Legacy;

    fn line(&mut self, _: u64, line: &[u8]) -> Result<()> {
        let line = lossy(line.trim_ascii_start());
        match &mut self.0 {
            _ if line.is_empty() => {}
            Some(parser) => parser.line(&line)?,
            None if line.starts_with('#') => {}
            None => self.0 = Some(Parser::new(&line)?),
        }
        Ok(())
    }

    fn finish(self, _: &str) -> Result<Legacy> {
        let empty = || {
            Error::new("the input is empty")
                .remedy("gperftools writes a profile only when its program exits normally")
        };
        self.0.ok_or_else(empty)?.finish()
    }
}

/// The `N` numbers in a text such as `3: 96 [5: 160]`.
fn numbers<const N: usize>(text: &str) -> Result<[i64; N]> {
    let words = text.split([' ', '\t', ':', '[', ']']).filter(|word| !word.is_empty());
    let numbers: Option<Vec<i64>> = words.map(|word| word.parse().ok()).collect();
    (numbers.and_then(|numbers| numbers.try_into().ok()))
        .ok_or_else(|| Error::new(format!("expected {N} whole numbers, found '{}'", text.trim())))
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

fn return_addresses(text: &str) -> Result<Vec<u64>> {
    let address =
        |word: &str| hex(word).ok_or_else(|| Error::new(format!("'{word}' is no address")));
    let addresses = text.split_whitespace().map(|word| Ok(address(word)?.saturating_sub(1)));
    let addresses: Vec<u64> = addresses.collect::<Result<_>>()?;
    if addresses.len() > limits::STACK_DEPTH {
        let limit = limits::STACK_DEPTH;
        return Err(Error::new(format!("the stack has more than the limit of {limit} frames")));
    }
    Ok(addresses)
}

/// Reads `0x4da4ee<tab>main.bake+0xe<tab>oven/main.go:47`. An editor may have made spaces of the tabs.
fn named_frame(text: &str) -> Option<NamedFrame> {
    let (address, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (function, rest) = rest.trim_start().split_once("+0x").unwrap_or_default();
    let source = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit()).trim_start();
    let (file, line) = source.rsplit_once(':').unwrap_or_default();
    let (function, file, line) = (function.to_owned(), file.to_owned(), line.parse().unwrap_or(0));
    Some(NamedFrame { address: hex(address)?, function, file, line })
}

fn overflow() -> Error {
    Error::new("a value overflows 64 bits")
}

/// Rounds toward zero, as Go does.
fn whole(value: f64) -> Result<i64> {
    (value.abs() < i64::MAX as f64).then_some(value as i64).ok_or_else(overflow)
}

/// A block is sampled with a chance of `1 - exp(-size / rate)`, so it stands for 1 over that.
fn unsampled(objects: i64, bytes: i64, rate: i64, fractions: &mut [f64; 2]) -> Result<[i64; 2]> {
    if objects == 0 && bytes != 0 {
        return Err(Error::new(format!("the record has {bytes} bytes in no object")));
    }
    if rate <= 1 {
        return Ok([objects, bytes]);
    }
    if bytes == 0 {
        return Ok([0, 0]);
    }
    let scale = 1.0 / (1.0 - (-(bytes as f64 / objects as f64) / rate as f64).exp());
    let mut estimates = [0; 2];
    for ((estimate, counted), fraction) in estimates.iter_mut().zip([objects, bytes]).zip(fractions)
    {
        let exact = counted as f64 * scale + *fraction;
        (*estimate, *fraction) = (whole(exact)?, exact.fract());
    }
    Ok(estimates)
}

fn heap_columns(prefixes: &[&str]) -> Vec<ValueType> {
    let pair = |prefix: &&str| {
        [("objects", "count"), ("space", "bytes")]
            .map(|(name, unit)| ValueType::new(format!("{prefix}{name}"), unit))
    };
    prefixes.iter().flat_map(pair).collect()
}

fn heap_header(rate: i64, prefixes: &[&str]) -> Header {
    let frame_rules = FrameRules {
        drop: format!(r"{}|runtime\..*", allocators::native_entry_pattern()),
        keep: r"runtime\.(panic|reflectcall|call[0-9]*)".to_owned(),
    };
    let period_type = Some(ValueType::new("space", "bytes"));
    Header { period: rate, period_type, frame_rules, ..Header::new(heap_columns(prefixes)) }
}

/// The mean number of bytes between samples, from a kind such as `heap_v2/524288`.
fn sampling_rate(kind: &str) -> Result<i64> {
    let (name, rate) = kind.split_once('/').unwrap_or((kind, "0"));
    let [rate] = numbers(rate)?;
    match name {
        "heap_v2" | "heapz_v2" => Ok(rate),
        "heap" => Ok(rate / 2),
        "heapprofile" | "growth" | "growthz" | "fragmentation" | "fragmentationz" => Ok(1),
        _ => Err(Error::new(format!("the heap profile's kind of sampling, {name}, is not known"))),
    }
}

impl Parser {
    fn new(first_line: &str) -> Result<Self> {
        let counted = |column: ValueType| Header {
            period: 1,
            period_type: Some(column.clone()),
            ..Header::new([column])
        };
        let mut total = 0;
        let (form, header) = if let Some(rest) = first_line.strip_prefix("heap profile:") {
            let (totals, kind) = rest.split_once('@').unwrap_or((rest, ""));
            let [objects, bytes, all_objects, all_bytes] = numbers(totals)?;
            let rate = sampling_rate(kind.trim())?;
            total = bytes;
            // tcmalloc's samples repeat what is in use. A dump of the heap profiler has both, even if
            // they are equal because nothing has been freed yet.
            let is_dump = kind.trim() == "heapprofile";
            let is_known = |all: i64, in_use: i64| all != 0 && (is_dump || all != in_use);
            if kind.contains("heap")
                && (is_known(all_objects, objects) || is_known(all_bytes, bytes))
            {
                (Form::Heap(Allocated::Present), heap_header(rate, &["alloc_", "inuse_"]))
            } else {
                (Form::Heap(Allocated::Absent), heap_header(rate, &[""]))
            }
        } else if first_line.starts_with("heap_v2/") {
            (Form::Jemalloc(None), heap_header(sampling_rate(first_line)?, &["inuse_"]))
        } else if first_line.starts_with("--- contention") || first_line.starts_with("--- mutex:") {
            let mut header = counted(ValueType::new("contentions", "count"));
            header.sample_types.push(ValueType::new("delay", "nanoseconds"));
            UNLOCKERS.clone_into(&mut header.frame_rules.drop);
            (Form::Contention, header)
        } else if let Some((name, count)) = first_line.split_once(" profile: total ") {
            [total] = numbers(count)?;
            (Form::Count, counted(ValueType::new(name, "count")))
        } else if first_line.starts_with("--- ") {
            return Err(Error::new("this kind of legacy profile is not read")
                .remedy("convert it with: go tool pprof -proto"));
        } else {
            return Err(Error::new("this is no profile of gperftools, jemalloc or Go's debug=1"));
        };
        let legacy = Legacy { header, ..Legacy::default() };
        let (section, unaccounted) = (Section::Records, total.into());
        Ok(Self {
            legacy,
            form,
            section,
            cycles_per_second: 0,
            unaccounted,
            expects_map: matches!(form, Form::Jemalloc(_)) || first_line.ends_with("heapprofile"),
            fractions: Default::default(),
        })
    }

    fn line(&mut self, line: &str) -> Result<()> {
        match self.section {
            _ if line.starts_with("MAPPED_LIBRARIES:") || line.starts_with("--- Memory map:") => {
                self.section = Section::MemoryMap;
            }
            _ if Self::new(line).is_ok() => {
                return Err(
                    Error::new("a second profile begins here").remedy("name each file by itself")
                );
            }
            Section::MemoryMap => self.legacy.map.line(line),
            Section::Other => {}
            Section::Records if line.starts_with("---") => self.section = Section::Other,
            Section::Records => match line.strip_prefix('#') {
                Some(comment) => self.comment(comment.trim_start())?,
                None => self.record(line)?,
            },
        }
        Ok(())
    }

    fn comment(&mut self, text: &str) -> Result<()> {
        let Some(record) = self.legacy.records.last_mut() else { return Ok(()) };
        if let Some(labels) = text.strip_prefix("labels:") {
            // Go quotes a few characters in ways that JSON does not have.
            match serde_json::from_str::<std::collections::BTreeMap<String, String>>(labels) {
                Ok(labels) => record.labels.extend(labels),
                Err(_) => record.labels.push(("labels".to_owned(), labels.trim().to_owned())),
            }
        } else if record.named_frames.len() < limits::STACK_DEPTH {
            record.named_frames.extend(named_frame(text));
        }
        Ok(())
    }

    fn heap_record(&mut self, counts: &str, allocated: Allocated) -> Result<Record> {
        let [objects, bytes, all_objects, all_bytes] = numbers(counts)?;
        let (rate, mut record) = (self.legacy.header.period, Record::default());
        // Go drops the fraction of each record, and jeprof only that of the total.
        if matches!(self.form, Form::Heap(_)) {
            self.fractions = Default::default();
        }
        if allocated == Allocated::Present {
            record.values.extend(unsampled(all_objects, all_bytes, rate, &mut self.fractions[0])?);
            record.block_bytes = all_bytes.checked_div(all_objects);
        }
        record.values.extend(unsampled(objects, bytes, rate, &mut self.fractions[1])?);
        record.block_bytes = bytes.checked_div(objects).or(record.block_bytes);
        if matches!(self.form, Form::Heap(_)) {
            self.unaccounted -= i128::from(bytes);
        }
        Ok(record)
    }

    /// Takes a line of jemalloc's that is no stack. Those of single threads repeat that of all.
    fn thread_counts(&mut self, line: &str, allocated: Option<Allocated>) -> Result<()> {
        match (line.split_once(':'), allocated) {
            (Some(("t*", counts)), None) => {
                let [.., all_objects, _] = numbers::<4>(counts)?;
                self.form = Form::Jemalloc(Some(Allocated::Absent));
                if all_objects != 0 {
                    self.form = Form::Jemalloc(Some(Allocated::Present));
                    self.legacy.header.sample_types = heap_columns(&["alloc_", "inuse_"]);
                }
            }
            (Some(("t*", counts)), Some(allocated)) => {
                let counted = self.heap_record(counts, allocated)?;
                let record = self.legacy.records.last_mut().filter(|it| it.values.is_empty());
                let record = record.ok_or_else(|| Error::new("these counts have no stack"))?;
                (record.values, record.block_bytes) = (counted.values, counted.block_bytes);
            }
            (Some(_), _) => {}
            (None, _) => return Err(Error::new("expected a stack after @, or counts after t*:")),
        }
        Ok(())
    }

    fn contention_setting(&mut self, key: &str, value: &str) -> Result<()> {
        let header = &mut self.legacy.header;
        match key {
            "cycles/second" => [self.cycles_per_second] = numbers(value)?,
            "sampling period" => [header.period] = numbers(value)?,
            "ms since reset" => {
                header.duration_nanos = numbers::<1>(value)?[0].saturating_mul(1_000_000)
            }
            "discarded samples" if numbers(value)? == [0] => {}
            "discarded samples" => {
                header.mark_incomplete(format!("{value} samples were discarded"))
            }
            _ => {
                return Err(Error::new(format!("the setting '{key}' is not known"))
                    .remedy("convert the profile with: go tool pprof -proto"));
            }
        }
        Ok(())
    }

    fn contention_record(&self, counts: &str) -> Result<Record> {
        let [cycles, count] = numbers(counts)?;
        if self.cycles_per_second <= 0 {
            return Err(Error::new("no line `cycles/second=` says how long a cycle is"));
        }
        let period = self.legacy.header.period.max(1);
        let nanos = cycles as f64 * period as f64 / (self.cycles_per_second as f64 / 1e9);
        let values = vec![count.checked_mul(period).ok_or_else(overflow)?, whole(nanos)?];
        Ok(Record { values, ..Record::default() })
    }

    fn record(&mut self, line: &str) -> Result<()> {
        let (stack, record) = match (self.form, line.split_once('@')) {
            (Form::Jemalloc(_), Some(("", stack))) => (stack, Record::default()),
            (Form::Jemalloc(allocated), _) => return self.thread_counts(line, allocated),
            (Form::Heap(allocated), Some((counts, stack))) => {
                (stack, self.heap_record(counts, allocated)?)
            }
            (Form::Contention, Some((counts, stack))) => (stack, self.contention_record(counts)?),
            (Form::Count, Some((count, stack))) => {
                let [count] = numbers(count)?;
                self.unaccounted -= i128::from(count);
                (stack, Record { values: vec![count], ..Record::default() })
            }
            (Form::Contention, None) if let Some((key, value)) = line.split_once('=') => {
                return self.contention_setting(key.trim(), value.trim());
            }
            (_, None) => return Err(Error::new("expected counts, and then a stack after @")),
        };
        self.legacy.records.push(Record { addresses: return_addresses(stack)?, ..record });
        Ok(())
    }

    fn finish(mut self) -> Result<Legacy> {
        let header = &mut self.legacy.header;
        if self.legacy.records.iter().any(|record| record.values.is_empty()) {
            return Err(Error::new("a stack has no counts, so the file is damaged or cut short"));
        }
        if self.unaccounted > 0 {
            header.mark_incomplete("the records add up to less than the first line says");
        } else if self.expects_map && self.section == Section::Records {
            header
                .mark_incomplete("the profile ends before its memory map, so it may be cut short");
        }
        self.legacy.measure_cut_stacks();
        if matches!(self.form, Form::Jemalloc(_)) {
            self.legacy.drop_leaves_in("libjemalloc");
        }
        Ok(self.legacy)
    }
}
