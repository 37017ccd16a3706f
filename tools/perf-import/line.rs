//! Tells what a line is from the line alone, so that blocks can be cut anywhere and read at once.

use memchr::memmem;

use crate::frame::Position;
use crate::header::{self, Certainty, Header, is_numeric_field};
use crate::words::{Word, hex};

/// What a frame's indentation says when it has no header above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indent {
    /// It is part of a call chain.
    Chain,
    /// It is a whole sample: `-F ip,sym` without a call graph.
    Alone,
    /// It may be any text that opens with a hexadecimal word.
    Odd,
}

pub enum Line<'a> {
    Blank,
    Frame(Indent),
    /// A source position.
    Position,
    Header(Header<'a>),
    /// A comment, or a record that is not a sample.
    Aside(&'a [u8]),
    /// Registers, branches, instruction bytes or source code, which follow a record's frames.
    Trailer,
}

#[inline]
pub fn classify(line: &[u8]) -> Line<'_> {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    // Files joined by cat have their byte order marks in the middle.
    let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line);
    let Some(first) = Word::after(line, 0) else { return Line::Blank };
    let opens_with_address = hex(first.text).is_some();
    let indent = match first.width {
        17.. if line[0] == b'\t' => Indent::Chain,
        16..=18 => Indent::Alone,
        19.. => Indent::Chain,
        _ => Indent::Odd,
    };
    if opens_with_address && line[0] == b'\t' {
        return Line::Frame(indent);
    }
    if first.text == b"#" {
        return Line::Aside(&line[first.start..]);
    }

    let header = header::parse(line);
    let side_band = match header.nanos {
        Some(_) => {
            Some(header.rest.trim_ascii_start()).filter(|rest| rest.starts_with(b"PERF_RECORD_"))
        }
        None if opens_with_address && indent != Indent::Odd => None,
        None => memmem::find(line, b"PERF_RECORD_").map(|at| &line[at..]),
    };
    if let Some(record) = side_band {
        Line::Aside(record)
    } else if header.certainty == Certainty::Sure {
        Line::Header(header)
    } else if opens_with_address && continues_as_frame(line, first, &header) {
        Line::Frame(indent)
    } else if first.text.starts_with(b"#") {
        Line::Aside(line)
    } else if is_trailer(line, first) {
        Line::Trailer
    } else if first.start > 0
        && header.certainty == Certainty::Doubtful
        && Position::parse(line).is_some()
    {
        Line::Position
    } else {
        Line::Header(header)
    }
}

/// `dd 29776` and `13467 cpu-clock:` are headers, although they open like frames.
fn continues_as_frame(line: &[u8], first: Word<'_>, header: &Header<'_>) -> bool {
    let Some(second) = Word::after(line, first.end()) else {
        return first.end() >= 16 && !line.ends_with(b" ");
    };
    let has_object = line.trim_ascii_end().ends_with(b")");
    let has_fields = header.certainty == Certainty::Likely || is_numeric_field(second.text);
    has_object
        || first.end() > 16
        || !(has_fields || header.origin.comm == first.text && !header.origin.event.is_empty())
}

fn is_trailer(line: &[u8], first: Word<'_>) -> bool {
    let branch =
        first.text.contains(&b'/') && first.text.iter().filter(|&&b| b == b'/').count() >= 4;
    let labelled =
        [&b"ABI:"[..], b"insn:", b"ilen:", b"IPC:"].iter().any(|l| first.text.starts_with(l));
    (first.start > 0 && (branch || labelled)) || line.starts_with(b"|") || line.starts_with(b"\t\t")
}
