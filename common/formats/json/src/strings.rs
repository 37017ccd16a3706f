//! Strings and keys.

use std::ops::Range;

use profpipe_io::Result;
use profpipe_stream::{limits, lossy};

use crate::swar::first_equal;
use crate::{Json, Kind};

const BACKSPACE: u8 = 8;
const FORM_FEED: u8 = 12;

/// Where the first `"` or `\` is. Most strings are too short to repay a call of `memchr`.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const WORDS_BEFORE_MEMCHR: usize = 4;
    let mut passed = 0;
    for chunk in bytes.as_chunks::<8>().0.iter().take(WORDS_BEFORE_MEMCHR) {
        let word = u64::from_le_bytes(*chunk);
        let marks = first_equal(word, b'"') | first_equal(word, b'\\');
        if marks != 0 {
            return Some(passed + marks.trailing_zeros() as usize / 8);
        }
        passed += 8;
    }
    memchr::memchr2(b'"', b'\\', &bytes[passed..]).map(|at| passed + at)
}

impl Json {
    /// Takes the opening quote. Returns the range of the contents, if it is all in the window and
    /// has no escape.
    #[inline(always)]
    fn plain_string(&mut self) -> Result<Option<Range<usize>>> {
        self.take(b'"', "a string")?;
        let end = find_quote_or_backslash(&self.window[self.at..]).map(|len| self.at + len);
        Ok(end.filter(|&end| self.window[end] == b'"').map(|end| self.at..end))
    }

    #[inline(always)]
    pub(crate) fn key_and_colon(&mut self) -> Result<&[u8]> {
        match self.plain_string()? {
            Some(inside) if self.window.get(inside.end + 1) == Some(&b':') => {
                self.at = inside.end + 2;
                Ok(&self.window[inside])
            }
            _ => {
                self.unescape()?;
                self.take(b':', "`:`")?;
                Ok(&self.scratch)
            }
        }
    }

    /// The bytes of a string, which need not be UTF-8.
    #[inline]
    pub fn bytes(&mut self) -> Result<&[u8]> {
        if let Some(inside) = self.plain_string()? {
            self.at = inside.end + 1;
            return Ok(&self.window[inside]);
        }
        self.unescape().map(|()| &self.scratch[..])
    }

    /// A string. Bytes that are not UTF-8 are spelled out, and a lone surrogate is U+FFFD.
    #[inline]
    pub fn string(&mut self) -> Result<&str> {
        let bytes = match self.plain_string()? {
            Some(inside) => {
                self.at = inside.end + 1;
                &self.window[inside]
            }
            None => self.unescape().map(|()| &self.scratch[..])?,
        };
        Ok(str::from_utf8(bytes).unwrap_or_else(|_| {
            self.repaired = lossy(bytes).into_owned();
            &self.repaired
        }))
    }

    /// The bytes of a string, or a number as it is written: producers differ about ids. `null` is
    /// empty.
    #[inline]
    pub fn scalar(&mut self) -> Result<&[u8]> {
        match self.next_kind()? {
            Some(Kind::Number) => {
                let len = self.word_len()?;
                self.at += len;
                Ok(&self.window[self.at - len..self.at])
            }
            Some(Kind::Null) => self.skip().map(|()| &[][..]),
            _ => self.bytes(),
        }
    }

    /// Like [`scalar`](Self::scalar), but returns text.
    pub fn text(&mut self) -> Result<String> {
        self.scalar().map(|bytes| lossy(bytes).into_owned())
    }

    #[inline]
    pub(crate) fn skip_string(&mut self) -> Result<()> {
        let start = self.offset();
        self.at += 1;
        loop {
            match find_quote_or_backslash(&self.window[self.at..]) {
                Some(len) => self.at += len,
                None => self.at = self.window.len(),
            }
            match self.next_byte()? {
                b'"' => return Ok(()),
                b'\\' => drop(self.next_byte()?),
                _ => {}
            }
            self.check_skipped(start, "a string", limits::SKIPPED_BYTES)?;
        }
    }

    #[inline]
    fn next_byte(&mut self) -> Result<u8> {
        if self.at == self.window.len() && self.refill()? == 0 {
            return Err(self.expected("more"));
        }
        self.at += 1;
        Ok(self.window[self.at - 1])
    }

    /// Reads the rest of a string into `scratch`.
    fn unescape(&mut self) -> Result<()> {
        self.scratch.clear();
        // Consecutive `\u` escapes are decoded together, since two may form a surrogate pair.
        let mut units: Vec<u16> = Vec::new();
        loop {
            let byte = self.next_byte()?;
            let escaped = if byte == b'\\' { Some(self.next_byte()?) } else { None };
            if self.scratch.len() + units.len() > limits::JSON_STRING_BYTES {
                let limit = limits::JSON_STRING_BYTES >> 20;
                return Err(self.error(format!("a string is longer than the limit of {limit} MiB")));
            }
            if escaped == Some(b'u') {
                units.push(self.code_unit()?);
                continue;
            }
            if !units.is_empty() {
                self.scratch.extend(String::from_utf16_lossy(&units).bytes());
                units.clear();
            }
            let byte = match escaped {
                None if byte == b'"' => return Ok(()),
                None => byte,
                Some(b'b') => BACKSPACE,
                Some(b'f') => FORM_FEED,
                Some(b'n') => b'\n',
                Some(b'r') => b'\r',
                Some(b't') => b'\t',
                Some(same @ (b'"' | b'\\' | b'/')) => same,
                Some(_) => return Err(self.error("a string has an escape that JSON does not have")),
            };
            self.scratch.push(byte);
            let rest = &self.window[self.at..];
            let len = find_quote_or_backslash(rest).unwrap_or(rest.len());
            self.scratch.extend_from_slice(&rest[..len]);
            self.at += len;
        }
    }

    fn code_unit(&mut self) -> Result<u16> {
        (0..4).try_fold(0, |unit: u16, _| match char::from(self.next_byte()?).to_digit(16) {
            Some(digit) => Ok(unit << 4 | digit as u16),
            None => Err(self.error("\\u needs four hexadecimal digits")),
        })
    }
}
