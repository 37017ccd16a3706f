//! Tells what a line is from the line alone, so that blocks can be cut anywhere and read at once.

use memchr::memmem;

use super::deferred::Cookie;
use super::frame::Position;
use super::header::{self, Certainty, Header, is_numeric_field};
use super::words::{Word, hex, is_decimal, split_last};

/// What a frame's indentation says when it has no header above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indent {
    /// It is part of a call chain.
    Chain,
    /// It is a whole sample: `-F ip,sym` without a call graph.
    Alone,
    /// The same with no symbol, which after other frames is a physical address.
    LoneNumber,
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
    Metadata(&'a [u8]),
    /// Registers, branches, instruction bytes or source code, which follow a record's frames.
    Trailer,
    /// The end of a sample whose user frames come later.
    Cookie(Cookie),
    /// The header of those frames.
    UserFrames(Cookie),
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
        16..=18 if Word::all(line, first.end()).all(|word| is_page_size(word.text)) => {
            Indent::LoneNumber
        }
        16..=18 => Indent::Alone,
        19.. => Indent::Chain,
        _ => Indent::Odd,
    };
    if let Some(address) = hex(first.text)
        && line[first.end()..].trim_ascii_start().starts_with(b"(cookie)")
    {
        return Line::Cookie(Cookie(address));
    }
    if opens_with_address && line[0] == b'\t' {
        return Line::Frame(indent);
    }
    if first.text == b"#" {
        return Line::Metadata(&line[first.start..]);
    }

    if let Some(cookie) = deferred_cookie(line) {
        return Line::UserFrames(cookie);
    }

    let header = header::parse(line);
    let side_band = match header.nanos {
        Some(_) => {
            Some(header.rest.trim_ascii_start()).filter(|rest| rest.starts_with(b"PERF_RECORD_"))
        }
        None if opens_with_address && indent != Indent::Odd => None,
        None => memmem::find(line, b"PERF_RECORD_").map(|at| &line[at..]),
    };
    if side_band
        .is_some_and(|record| header.nanos.is_some() && record.starts_with(b"PERF_RECORD_SWITCH"))
    {
        Line::Header(header)
    } else if let Some(record) = side_band {
        Line::Metadata(record)
    } else if header.origin.event == b"metric" {
        // `-F +metric` repeats the header for each figure that it computes.
        Line::Metadata(line)
    } else if header.certainty == Certainty::Sure {
        Line::Header(header)
    } else if opens_with_address && continues_as_frame(line, first, &header) {
        Line::Frame(indent)
    } else if first.text.starts_with(b"#") {
        Line::Metadata(line)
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

/// The cookie of a line that ends in `DEFERRED CALLCHAIN [cookie: 300000002]`.
#[inline]
fn deferred_cookie(line: &[u8]) -> Option<Cookie> {
    let (before, digits) = split_last(line.trim_ascii_end().strip_suffix(b"]")?, b' ')?;
    hex(digits).filter(|_| before.ends_with(b"DEFERRED CALLCHAIN [cookie:")).map(Cookie)
}

/// `4K`, `2M` or `N/A`, as `-F +data_page_size,+code_page_size` print them.
pub fn is_page_size(word: &[u8]) -> bool {
    word == b"N/A" || matches!(word, [digits @ .., b'K' | b'M' | b'G'] if is_decimal(digits))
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
    (first.start > 0 && (branch || labelled || is_page_size(first.text)))
        || line.starts_with(b"|")
        || line.starts_with(b"\t\t")
}
