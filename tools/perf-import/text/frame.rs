//! A frame, and the source position that `-F +srcline` prints under it.
//!
//! ```text
//!     25ad (anonymous namespace)::hash_loop+0x5d (/opt/Corner Shop/till (deleted))
//!   demo.cpp:14 (inlined)
//! ```

use super::words::{Word, decimal, hex, split_last};

/// Whether perf marked a frame as inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Real,
    Inlined,
}

/// An empty symbol or object is unknown, or was not printed.
#[derive(Debug, PartialEq, Eq)]
pub struct FrameLine<'a> {
    pub address: u64,
    pub symbol: &'a [u8],
    pub symbol_offset: Option<u64>,
    pub object: &'a [u8],
    /// Whether an object is printed, be it `[unknown]`.
    pub has_object: bool,
    /// What `-F +dsoff` prints after the object.
    pub file_offset: Option<u64>,
    pub call: Call,
}

/// `text` without a final `+0x1f`, and that offset.
fn split_offset(text: &[u8]) -> (&[u8], Option<u64>) {
    let offset =
        split_last(text, b'+').and_then(|(name, n)| Some((name, hex(n.strip_prefix(b"0x")?)?)));
    offset.map_or((text, None), |(name, offset)| (name, Some(offset)))
}

/// Parts `symbol+0x5d (object)`. The symbol may end in parentheses of its own.
fn split_object(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let inner = text.strip_suffix(b")")?;
    let after_space = |&at: &usize| at == 0 || text[at - 1].is_ascii_whitespace();
    let split = |at: usize| (text[..at].trim_ascii_end(), &inner[at + 1..]);
    let openings = || memchr::memchr_iter(b'(', inner).filter(after_space);
    if let Some(parts) = openings()
        .map(split)
        .find(|(symbol, _)| split_offset(&symbol[symbol.len().saturating_sub(20)..]).1.is_some())
    {
        return Some(parts);
    }
    let mut depth = 0_usize;
    let balanced = memchr::memrchr2_iter(b'(', b')', text).find(|&at| {
        depth = if text[at] == b')' { depth + 1 } else { depth - 1 };
        depth == 0
    });
    let is_path = |object: &[u8]| matches!(object.first(), Some(b'/' | b'['));
    let is_parameters = |group: &[u8]| {
        let plain = [&b""[..], b"int", b"void", b"long", b"char", b"bool", b"double"];
        !is_path(group) && (plain.contains(&group) || group.iter().any(|b| b",*&<".contains(b)))
    };
    (balanced.filter(after_space).map(split).filter(|(_, group)| !is_parameters(group)))
        .or_else(|| openings().map(split).rfind(|(_, object)| object.starts_with(b"/")))
}

impl<'a> FrameLine<'a> {
    /// Reads a line whose first word is known to be an address.
    pub fn parse(line: &'a [u8]) -> Self {
        let address = Word::after(line, 0);
        let text = line[address.map_or(0, Word::end)..].trim_ascii();
        let (symbol, object) = split_object(text).unwrap_or((text, b""));
        let (symbol, symbol_offset) = split_offset(symbol);
        let (object, file_offset) = split_offset(object);
        let known =
            |name: &'a [u8]| if matches!(name, b"[unknown]" | b"unknown") { &[] } else { name };
        let call = if object == b"inlined" { Call::Inlined } else { Call::Real };
        Self {
            address: address.and_then(|word| hex(word.text)).unwrap_or(0),
            symbol: if symbol == b"[unknown]" { &[] } else { symbol },
            symbol_offset,
            has_object: !object.is_empty(),
            file_offset,
            object: if call == Call::Inlined { &[] } else { known(object) },
            call,
        }
    }
}

/// An empty file is unknown.
#[derive(Debug, PartialEq, Eq)]
pub struct Position<'a> {
    pub file: &'a [u8],
    pub line: i64,
    pub call: Call,
}

impl<'a> Position<'a> {
    /// Reads `demo.cpp:24`, `??:0` or `libc.so.6[29d8f]`, each perhaps marked as inlined.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let text = line.trim_ascii();
        let (text, call) = match text.strip_suffix(b"(inlined)") {
            Some(before) => (before.trim_ascii_end(), Call::Inlined),
            None => (text, Call::Real),
        };
        let text = memchr::memmem::find(text, b" (discriminator").map_or(text, |at| &text[..at]);
        let unknown = Self { file: &[], line: 0, call };
        if let Some((_, offset)) = text.strip_suffix(b"]").and_then(|text| split_last(text, b'[')) {
            return hex(offset).map(|_| unknown);
        }
        match split_last(text, b':') {
            Some((b"??" | b"", _)) => Some(unknown),
            Some((file, b"?")) => Some(Self { file, ..unknown }),
            Some((file, line)) => Some(Self { file, line: decimal(line)?.try_into().ok()?, call }),
            // `symbol+12` stands in for a position in some versions.
            None => split_last(text, b'+').and_then(|(_, offset)| decimal(offset)).map(|_| unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FrameLine;

    #[test]
    fn symbols_and_objects_are_parted_rightly() {
        for (line, symbol, object) in [
            ("\t25ad operator+++0xce (/a)", "operator++", "/a"),
            (
                "\t25ad Rack<(Shelf)1>::slide (/opt/a b/till (deleted))",
                "Rack<(Shelf)1>::slide",
                "/opt/a b/till (deleted)",
            ),
            ("\t25ad f(int)", "f(int)", ""),
            ("\t25ad thunk for void (int)", "thunk for void (int)", ""),
            ("\t25ad f (/tmp/smile:)/a)", "f", "/tmp/smile:)/a"),
            ("\t25ad f+0x1 (/tmp/sad :(/a)", "f", "/tmp/sad :(/a"),
            (
                "\t25ad py::fib (app.py:2)+0x8 (/tmp/perf-1.map)",
                "py::fib (app.py:2)",
                "/tmp/perf-1.map",
            ),
            ("\t25ad (/a)", "", "/a"),
            ("\t25ad [unknown] ([unknown])", "", ""),
            ("\t25ad f+0x1 (/lib/libc.so.6+0x25ad)", "f", "/lib/libc.so.6"),
            ("  b3cea6c4\tLock::unlock() (libc.so)\r\n", "Lock::unlock()", "libc.so"),
            ("\t25ad", "", ""),
        ] {
            let frame = FrameLine::parse(line.as_bytes());
            assert_eq!(
                (frame.symbol, frame.object),
                (symbol.as_bytes(), object.as_bytes()),
                "{line}"
            );
        }
    }
}
