//! Tells formats by their first bytes, so that a tool given the wrong one can name the right tool.
//!
//! A format is one row of the table below: what it is called, what to do with it, and its signs.

mod shapes;

use memchr::memmem;
use profpipe_stream::START_TAG;

use crate::Error;
use shapes::Lines;

/// Something in a file's first bytes that tells its format. Signs are tried kind by kind in this
/// order, and within a kind in the order of the table's rows.
enum Sign {
    /// The file opens with these bytes.
    Magic(&'static [u8]),
    /// The file opens in a way that takes code to recognise.
    Opening(fn(&[u8]) -> bool),
    /// The file is JSON and has this text.
    JsonKey(&'static str),
    /// The same, for a text that other formats may have too.
    CommonJsonKey(&'static str),
    /// Its lines look like this format. That is a guess, never a certainty.
    LooksLike(fn(&Lines<'_>) -> bool),
}

struct Row {
    format: Format,
    what: &'static str,
    remedy: &'static str,
    signs: &'static [Sign],
}

/// Declares [`Format`] and its table from one list of rows.
macro_rules! formats {
    ($($name:ident: $what:literal, $remedy:literal, $signs:expr;)*) => {
        /// A format that users have at hand.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Format {
            $(#[doc = concat!("The file is ", $what, ".")] $name,)*
            /// Compressed with something other than gzip, which this command undoes.
            Compressed(&'static str),
        }

        const TABLE: &[Row] = {
            use Sign::*;
            &[$(Row { format: Format::$name, what: $what, remedy: $remedy, signs: &$signs },)*]
        };
    };
}

// The order matters: a trace can hold a V8 profile or a snapshot, and a Firefox profile has keys
// that V8's have too.
formats! {
    Pprof: "a pprof profile already", "read it with pprof-top, or any other pprof- tool",
        [Magic(&START_TAG), Opening(shapes::is_protobuf)];
    LegacyPprof: "a legacy pprof profile", "read it with gperftools-import",
        [Magic(b"heap profile:"), Magic(b"heap_v2/"), Magic(b"--- contention"), Magic(b"--- mutex:"),
         Magic(b"--- symbol"), Opening(shapes::is_cpu_profile), Opening(shapes::is_go_count)];
    PerfData: "a binary perf.data file", "read it with perf-import; no perf script is needed",
        [Magic(b"PERFILE2"), Magic(b"2ELIFREP")];
    PerfScript: "perf script text", "read it with perf-import",
        [LooksLike(shapes::is_perf_script)];
    Speedscope: "a speedscope file", "read it with speedscope-import",
        [JsonKey("speedscope.app/file-format"), CommonJsonKey("\"profiles\""),
         CommonJsonKey("\"shared\"")];
    ChromeTrace: "a Chrome trace", "read it with trace-import",
        [JsonKey("\"traceEvents\""), JsonKey("\"ph\"")];
    HeapSnapshot: "a V8 heap snapshot", "read it with heapsnap-stats or heapsnap-import",
        [JsonKey("\"snapshot\"")];
    Firefox: "a Firefox profile", "read it with firefox-import",
        [JsonKey("\"preprocessedProfileVersion\""), JsonKey("\"stackTable\""), JsonKey("\"meta\""),
         JsonKey("\"libs\"")];
    V8Profile: "a V8 profile", "read it with v8-import",
        [JsonKey("\"callFrame\""), JsonKey("\"functionName\""), JsonKey("\"timeDeltas\"")];
    MoarVm: "a MoarVM profile", "read it with moarvm-import or moarvm-stats",
        [Magic(b"BEGIN;\n"), Magic(b"BEGIN;\r"), Magic(b"SQLite format 3\0"),
         Opening(shapes::is_moarvm_json), CommonJsonKey("\"call_graph\""),
         CommonJsonKey("\"managed_size\""), LooksLike(shapes::is_moarvm_html)];
    Callgrind: "a callgrind file", "read it with callgrind-import",
        [Magic(b"# callgrind format"), Opening(shapes::is_callgrind)];
    Stacks: "the output of bpftrace, DTrace, sample, Instruments, VTune or GHC", "read it with stacks-import",
        [Magic(b"Analysis of sampling "), Magic(b"Sampling process "),
         Opening(shapes::is_bpftrace), Opening(|head| Export::of(head).is_some()), LooksLike(shapes::is_dtrace)];
    Raku: "a Raku script, not a profile", "record it with: moarvm-record FILE",
        [Opening(shapes::declares_raku), LooksLike(shapes::is_raku)];
    Spans: "a list of spans", "read it with span-import",
        [Magic(b"hotpath.mbt\nlabel\t"), Magic(b"hotpath.mbt ns\nlabel\t"),
         Opening(shapes::has_tagged_spans),
         LooksLike(shapes::is_span_list)];
    Folded: "folded stacks text", "read it with folded-import",
        [LooksLike(shapes::is_folded)];
    FlightRecording: "a Java Flight Recorder file, which no tool here reads",
        "convert it with async-profiler's jfrconv -o collapsed, and read that with folded-import",
        [Magic(b"FLR\0")];
    Massif: "a file of Valgrind's massif, which no tool here reads",
        "record with valgrind --tool=massif --xtree-memory=full, and read the .kcg file with callgrind-import",
        [Opening(shapes::is_massif)];
    Dhat: "a file of Valgrind's DHAT, which no tool here reads",
        "open it in Valgrind's dh_view.html, or record the program with native-alloc",
        [JsonKey("\"dhatFileVersion\"")];
    CProfile: "a file of Python's cProfile, which no tool here reads",
        "convert it with pyprof2calltree -i FILE -o OUT, and read that with callgrind-import",
        [Opening(shapes::is_cprofile)];
    Heaptrack: "a heaptrack recording, which no tool here reads",
        "convert it with heaptrack_print FILE -F OUT, and read that with folded-import",
        [Opening(shapes::is_heaptrack)];
    Wasm: "a WebAssembly module", "run it with wasm-sample, wasm-alloc or wasm-calls, or measure it with size-import",
        [Magic(b"\0asm")];
    Executable: "a program, not a profile", "record it with native-sample or native-alloc, or measure it with size-import",
        [Magic(b"\x7fELF")];
}

/// The magic bytes of each compression that we do not read, and the command that undoes it.
const COMPRESSIONS: [(&[u8], &str); 10] = [
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\x50\x2a\x4d\x18", "zstd -dc"),
    (b"\xfd7zXZ\0", "xz -dc"),
    (b"\x5d\0\0", "xz -dc"),
    (b"\x04\x22\x4d\x18", "lz4 -dc"),
    (b"\x02\x21\x4c\x18", "lz4 -dc"),
    (b"LZIP\x01", "lzip -dc"),
    (b"\x1f\x9d", "gzip -dc"),
    (b"7z\xbc\xaf\x27\x1c", "7z x -so"),
    (b"PK\x03\x04", "unzip -p"),
];

/// The first format with a sign that passes `test`.
fn first_with(test: impl Fn(&Sign) -> bool) -> Option<Format> {
    TABLE.iter().find(|row| row.signs.iter().any(&test)).map(|row| row.format)
}

impl Format {
    /// The format that `head`, the first inflated bytes of a file, belongs to beyond doubt.
    pub fn certain(head: &[u8]) -> Option<Self> {
        if let Some((_, command)) = COMPRESSIONS.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Some(Self::Compressed(command));
        }
        if shapes::is_bzip2(head) {
            return Some(Self::Compressed("bzip2 -dc"));
        }
        // A report's JSON may have a function of the same name as a value.
        let is_key = |key: &str, at: usize| {
            !key.ends_with('"')
                || matches!(head[at + key.len()..].trim_ascii_start(), [] | [b':', ..])
        };
        let has = |key: &str| {
            shapes::is_json(head) && memmem::find_iter(head, key).any(|at| is_key(key, at))
        };
        first_with(|sign| matches!(sign, Sign::Magic(magic) if head.starts_with(magic)))
            .or_else(|| first_with(|sign| matches!(sign, Sign::Opening(test) if test(head))))
            .or_else(|| first_with(|sign| matches!(sign, Sign::JsonKey(key) if has(key))))
            .or_else(|| first_with(|sign| matches!(sign, Sign::CommonJsonKey(key) if has(key))))
    }

    /// As [`certain`](Self::certain), or else the text format that it looks most like.
    pub fn detect(head: &[u8]) -> Option<Self> {
        Self::certain(head).or_else(|| {
            let text = shapes::ascii_of(head);
            let lines = Lines::of(&text);
            first_with(|sign| matches!(sign, Sign::LooksLike(test) if test(&lines)))
        })
    }

    /// Whether a file that was detected as this must not be overwritten by mistake. A table of ours
    /// may look like other text, but not like folded stacks, and no line of one begins with a tab.
    pub(crate) fn is_precious(self, head: &[u8]) -> bool {
        let has_frames = self == Self::PerfScript && memmem::find(head, b"\n\t").is_some();
        // The JSON of moarvm-stats shares keys with a MoarVM profile, which is an array.
        let is_report = self == Self::MoarVm && head.starts_with(b"{");
        (Self::certain(head).is_some() && !is_report) || self == Self::Folded || has_frames
    }

    /// What such a file is, in a few words.
    pub(crate) fn what(self) -> &'static str {
        let row = TABLE.iter().find(|row| row.format == self);
        row.and_then(|row| row.what.split(',').next())
            .map_or("a compressed file", |it| it.trim_end_matches(" already"))
    }

    /// The error for a file of this format that was given to a tool for another.
    pub fn misplaced(self) -> Error {
        if let Self::Compressed(command) = self {
            return Error::new("this is compressed, and not with gzip")
                .remedy(format!("pipe it in from: {command} FILE"));
        }
        let row = TABLE.iter().find(|row| row.format == self).expect("each format has a row");
        Error::new(format!("this is {}", row.what)).remedy(row.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::Format;

    #[test]
    fn formats_are_told_by_their_first_bytes() {
        let cases: [(&[u8], Option<Format>); 29] = [
            (b"version: 1\ncmd: a 1\nevents: Ir\nfn=a\n1 2\n3 4\n5 6\n", Some(Format::Callgrind)),
            (b"Attaching 1 probe...\n@[\n  main+4\n]: 3\n", Some(Format::Stacks)),
            (b"\n      a`f+0x1\n      a`g\n       3\n", Some(Format::Stacks)),
            (b"goroutine profile: total 6\n5 @ 0x47\n", Some(Format::LegacyPprof)),
            (b"\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\x27\x10", Some(Format::LegacyPprof)),
            (b"my $n = 20;\nsay fib 20\nsay fib 21\n", Some(Format::Raku)),
            (b"#!/usr/bin/env raku\nexit 1\n", Some(Format::Raku)),
            (b"FLR\0\0\x02\0\x01", Some(Format::FlightRecording)),
            (b"desc: (none)\ncmd: ./a 1\ntime_unit: i\n", Some(Format::Massif)),
            (br#"{"dhatFileVersion":2,"mode":"heap"}"#, Some(Format::Dhat)),
            (b"\xfb\xa9\x03\xfa\x01~\xe9\0\0\0\0", Some(Format::CProfile)),
            (b"v 10400 3\nX ./app\nI 1000 5\ns 4 main\n", Some(Format::Heaptrack)),
            (b"Chapter 1\nPage 2\nThe end\n", None),
            (b"main 3\nidle 1\n", Some(Format::Folded)),
            (b"PERFILE2\x68\0", Some(Format::PerfData)),
            (b"BZh11AY&SY", Some(Format::Compressed("bzip2 -dc"))),
            (b"\x04\x22\x4d\x18\x64", Some(Format::Compressed("lz4 -dc"))),
            (b"\n==== NEW PROFILING FILE ==\nevents: Time\nfn=a\n", Some(Format::Callgrind)),
            (b"\x28\xb5\x2f\xfd\0", Some(Format::Compressed("zstd -dc"))),
            (b"\x0a\x04\x08\x01\x10\x02\x0a\x04\x08\x03", Some(Format::Pprof)),
            (br#"{"nodes":[{"callFrame":{}}]}"#, Some(Format::V8Profile)),
            (br#"{"traceEvents":[{"args":{"callFrame":{}}}]}"#, Some(Format::ChromeTrace)),
            (br#"{"shared":{},"meta":{}}"#, Some(Format::Firefox)),
            (br#"{"shared":{},"profiles":[]}"#, Some(Format::Speedscope)),
            (br#"[{"12":{"name":"meta"}}]"#, Some(Format::MoarVm)),
            (b"app 7 1.000001: 1 cycles:\n\t4010 main (/app)\n", Some(Format::PerfScript)),
            (b"main;parse 3\nmain 1\n", Some(Format::Folded)),
            (b"parse\t1200\nlex\t300\n", Some(Format::Spans)),
            (b"The word \"meta\" is in this prose.\n", None),
        ];
        for (head, format) in cases {
            assert_eq!(Format::detect(head), format, "{}", head.escape_ascii());
        }
    }

    #[test]
    fn the_look_of_lines_is_never_certain() {
        assert_eq!(Format::certain(b"main;parse 3\n"), None);
    }
}

/// The files of other profilers that are among [`Format::Stacks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    /// `xctrace export`.
    Instruments,
    /// A top-down report, as CSV.
    VTune,
    /// A `.prof` file.
    Ghc,
}

impl Export {
    /// The one whose first lines these are.
    pub fn of(head: &[u8]) -> Option<Self> {
        head.split(|&byte| byte == b'\n').take(8).find_map(|line| match line.trim_ascii() {
            line if line.starts_with(b"Function Stack,CPU Time:Self,Module") => Some(Self::VTune),
            line if line.ends_with(b"Time and Allocation Profiling Report  (Final)") => {
                Some(Self::Ghc)
            }
            line if line.starts_with(b"<")
                && memchr::memmem::find(line, b"<trace-query-result").is_some() =>
            {
                Some(Self::Instruments)
            }
            _ => None,
        })
    }
}
