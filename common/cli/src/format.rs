//! Tells formats by their first bytes, so that a tool given the wrong one can name the right tool.

use memchr::memmem;
use profpipe_stream::START_TAG;

use crate::Error;

/// A format that users have at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`describe` says what each is")]
pub enum Format {
    Pprof,
    LegacyPprof,
    PerfData,
    PerfScript,
    Folded,
    V8Profile,
    HeapSnapshot,
    ChromeTrace,
    Speedscope,
    Firefox,
    MoarVm,
    Wasm,
    Executable,
    /// Compressed with something other than gzip, which this command undoes.
    Compressed(&'static str),
    Spans,
}

const MAGIC: [(&[u8], Format); 17] = [
    (&START_TAG, Format::Pprof),
    (b"PERFILE2", Format::PerfData),
    (b"2ELIFREP", Format::PerfData),
    (b"\0asm", Format::Wasm),
    (b"\x7fELF", Format::Executable),
    (b"\x28\xb5\x2f\xfd", Format::Compressed("zstd -dc")),
    (b"\xfd7zXZ\0", Format::Compressed("xz -dc")),
    (b"BZh91AY", Format::Compressed("bzip2 -dc")),
    (b"PK\x03\x04", Format::Compressed("unzip -p")),
    (b"heap profile: ", Format::LegacyPprof),
    (b"--- contention", Format::LegacyPprof),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", Format::LegacyPprof),
    (b"BEGIN;\n", Format::MoarVm),
    (b"BEGIN;\r", Format::MoarVm),
    (b"hotpath.mbt\nlabel\t", Format::Spans),
    (b"hotpath.mbt ns\nlabel\t", Format::Spans),
    (b"SQLite format 3\0", Format::MoarVm),
];

/// In order: a trace can hold a V8 profile or a screenshot, and a Firefox profile has keys of the others.
const JSON_KEYS: [(&str, Format); 15] = [
    ("speedscope.app/file-format", Format::Speedscope),
    ("\"traceEvents\"", Format::ChromeTrace),
    ("\"ph\"", Format::ChromeTrace),
    ("\"snapshot\"", Format::HeapSnapshot),
    ("\"preprocessedProfileVersion\"", Format::Firefox),
    ("\"stackTable\"", Format::Firefox),
    ("\"meta\"", Format::Firefox),
    ("\"libs\"", Format::Firefox),
    ("\"callFrame\"", Format::V8Profile),
    ("\"functionName\"", Format::V8Profile),
    ("\"timeDeltas\"", Format::V8Profile),
    ("\"profiles\"", Format::Speedscope),
    ("\"shared\"", Format::Speedscope),
    ("\"call_graph\"", Format::MoarVm),
    ("\"managed_size\"", Format::MoarVm),
];

impl Format {
    /// The format that `head`, the first inflated bytes of a file, belongs to beyond doubt.
    pub fn certain(head: &[u8]) -> Option<Self> {
        let by_magic = MAGIC.iter().find(|(magic, _)| head.starts_with(magic));
        by_magic.map(|&(_, format)| format).or_else(|| json(head)).or_else(|| protobuf(head))
    }

    /// As [`certain`](Self::certain), or else the text format that it looks most like.
    pub fn detect(head: &[u8]) -> Option<Self> {
        Self::certain(head).or_else(|| lines(head))
    }

    /// The error for a file of this format that was given to a tool for another.
    pub fn misplaced(self) -> Error {
        let (what, remedy) = self.describe();
        Error::new(format!("this is {what}")).remedy(remedy)
    }

    fn describe(self) -> (&'static str, String) {
        let with = |what: &'static str, tool: &str| (what, format!("read it with {tool}"));
        match self {
            Self::Pprof => with("a pprof profile already", "pprof-top, or any other pprof- tool"),
            Self::LegacyPprof => {
                ("a legacy pprof profile", "convert it with: go tool pprof -proto".to_owned())
            }
            Self::PerfData => {
                ("a binary perf.data file", "use: perf script -i FILE | perf-import".to_owned())
            }
            Self::PerfScript => with("perf script text", "perf-import"),
            Self::Folded => with("folded stacks text", "folded-import"),
            Self::V8Profile => with("a V8 profile", "v8-import"),
            Self::HeapSnapshot => with("a V8 heap snapshot", "heapsnap-stats or heapsnap-import"),
            Self::ChromeTrace => with("a Chrome trace", "trace-import"),
            Self::Speedscope => with("a speedscope file", "speedscope-import"),
            Self::Firefox => with("a Firefox profile", "firefox-import"),
            Self::MoarVm => with("a MoarVM profile", "moarvm-import or moarvm-stats"),
            Self::Spans => with("a list of spans", "span-import"),
            Self::Wasm => (
                "a WebAssembly module",
                "run it with wasm-sample, wasm-alloc or wasm-calls".to_owned(),
            ),
            Self::Executable => {
                ("a program, not a profile", "record it with perf or native-alloc".to_owned())
            }
            Self::Compressed(command) => {
                ("compressed, and not with gzip", format!("pipe it in from: {command} FILE"))
            }
        }
    }
}

fn json(head: &[u8]) -> Option<Format> {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    let opens = matches!((marks.next()?, marks.next()?), (b'{', b'"') | (b'[', b'{' | b'['));
    let has = |key: &str| memmem::find(head, key.as_bytes()).is_some();
    // MoarVM's opens with a long table of names by id.
    if matches!(head, [b'[', b'{', b'"', b'0'..=b'9', ..]) {
        return Some(Format::MoarVm);
    }
    JSON_KEYS.iter().find(|(key, _)| opens && has(key)).map(|&(_, format)| format)
}

/// A profile opens with one of its fields, and soon has bytes that text does not.
fn protobuf(head: &[u8]) -> Option<Format> {
    let opens =
        b"\x0a\x12\x1a\x22\x2a\x32\x38\x40\x48\x50\x5a\x60\x68\x6a\x70".contains(head.first()?);
    let binary = head.iter().take(48).filter(|&&byte| byte < 9 || (14..27).contains(&byte));
    (opens && binary.count() >= 4).then_some(Format::Pprof)
}

fn lines(head: &[u8]) -> Option<Format> {
    // Dropping zeros and the byte order mark is enough to recognise UTF-16.
    let ascii: Vec<u8> = head.iter().copied().filter(|byte| (1..0x80).contains(byte)).collect();
    let text = String::from_utf8_lossy(&ascii);
    let whole_lines = text.rsplit_once('\n').map_or(&*text, |(whole, _)| whole);
    let lines: Vec<&str> = whole_lines
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        .collect();
    let is_decimal =
        |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok();
    let is_perf = |line: &&str| {
        let is_time =
            |word: &str| word.contains('.') && word.strip_suffix(':').is_some_and(is_decimal);
        let mut words = line.split_whitespace();
        let is_frame = line.starts_with(['\t', ' '])
            && words.next().is_some_and(|word| u64::from_str_radix(word, 16).is_ok());
        is_frame || words.any(is_time)
    };
    let is_folded = |line: &&str| {
        let is_padded = line.starts_with(' ') || line.contains("   ");
        !is_padded && line.trim_end().rsplit_once(' ').is_some_and(|(_, n)| is_decimal(n))
    };
    let most =
        |test: &dyn Fn(&&str) -> bool| 2 * lines.iter().copied().filter(test).count() > lines.len();
    if text.starts_with("# ========") || most(&is_perf) {
        Some(Format::PerfScript)
    } else if text.contains("MoarVM") && text.contains("<html") {
        Some(Format::MoarVm)
    } else if most(&|line| {
        line.rsplit_once('\t').is_some_and(|(label, n)| !label.contains(';') && is_decimal(n))
    }) {
        Some(Format::Spans)
    } else {
        most(&is_folded).then_some(Format::Folded)
    }
}
