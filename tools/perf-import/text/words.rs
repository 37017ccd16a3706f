//! Words with their place in the line. perf pads its fields to fixed widths, and where the text of
//! two fields looks alike, the width tells them apart.

/// perf prints an address as `" %16lx"`. No other field is as wide.
const ADDRESS_WIDTH: usize = 17;

#[derive(Clone, Copy, Debug)]
pub struct Word<'a> {
    pub text: &'a [u8],
    /// Where it begins in the line.
    pub start: usize,
    /// Its length with the white space before it.
    pub width: usize,
}

impl<'a> Word<'a> {
    /// The first word of `line` at or after `from`.
    #[inline]
    pub fn after(line: &'a [u8], from: usize) -> Option<Self> {
        let rest = line[from..].trim_ascii_start();
        let len = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
        let start = line.len() - rest.len();
        (len > 0).then(|| Self { text: &rest[..len], start, width: start + len - from })
    }

    /// The last word of `line` that ends at or before `end`.
    #[inline]
    pub fn before(line: &'a [u8], end: usize) -> Option<Self> {
        let upto = line[..end].trim_ascii_end();
        let start = upto.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
        let width = upto.len() - upto[..start].trim_ascii_end().len();
        (start < upto.len()).then(|| Self { text: &upto[start..], start, width })
    }

    #[inline]
    pub fn all(line: &'a [u8], from: usize) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::after(line, from), move |word| Self::after(line, word.end()))
    }

    pub fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_padded_address(self) -> bool {
        self.width >= ADDRESS_WIDTH && hex(self.text).is_some()
    }
}

pub fn is_decimal(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

pub fn decimal(text: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| sum.checked_mul(10)?.checked_add(u64::from(byte - b'0'));
    is_decimal(text).then(|| text.iter().try_fold(0, digit))?
}

pub fn hex(text: &[u8]) -> Option<u64> {
    let digit = |sum: u64, byte: &u8| Some(sum << 4 | u64::from(char::from(*byte).to_digit(16)?));
    (1..=16).contains(&text.len()).then(|| text.iter().try_fold(0, digit))?
}

/// `text` before and after the last `separator`.
pub fn split_last(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memrchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}
