//! Objects, arrays, and values that are not wanted.

use profpipe_io::{Error, Result};
use profpipe_stream::limits;

use crate::Json;
use crate::window::Expecting;

/// What a value is, as its first byte tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `{`.
    Object,
    /// `[`.
    Array,
    /// `"`.
    String,
    /// A digit or `-`.
    Number,
    /// `null`.
    Null,
    /// `true`, `false`, or no value at all.
    Other,
}

impl Json {
    /// The kind of the next value, or `None` at the end of the input.
    #[inline]
    pub fn next_kind(&mut self) -> Result<Option<Kind>> {
        Ok(self.peek()?.map(|byte| match byte {
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'"' => Kind::String,
            b'0'..=b'9' | b'-' => Kind::Number,
            b'n' => Kind::Null,
            _ => Kind::Other,
        }))
    }

    /// Whether the next value is of `kind`. If not, it is skipped.
    #[inline]
    pub fn is_or_skip(&mut self, kind: Kind) -> Result<bool> {
        if self.next_kind()? == Some(kind) { Ok(true) } else { self.skip().map(|()| false) }
    }

    /// Enters an object. Call [`key`](Self::key) until it gives `None`.
    #[inline]
    pub fn object(&mut self) -> Result<()> {
        self.expecting = Expecting::FirstMember;
        self.take(b'{', "an object")
    }

    /// Enters an array. Call [`element`](Self::element) until it gives `false`.
    #[inline]
    pub fn array(&mut self) -> Result<()> {
        self.expecting = Expecting::FirstMember;
        self.take(b'[', "an array")
    }

    /// Takes a comma or the bracket `close`, and returns whether another member follows.
    #[inline(always)]
    fn member(&mut self, close: u8, wanted: &str) -> Result<bool> {
        let expecting = std::mem::replace(&mut self.expecting, Expecting::Comma);
        match self.peek()? {
            Some(b',') if expecting == Expecting::Comma => self.at += 1,
            Some(byte) if byte == close => {
                self.at += 1;
                return Ok(false);
            }
            Some(_) if expecting == Expecting::FirstMember => {}
            _ => return Err(self.expected(wanted)),
        }
        Ok(true)
    }

    /// The next key of the object, whose value must then be read or skipped.
    #[inline]
    pub fn key(&mut self) -> Result<Option<&[u8]>> {
        if !self.member(b'}', "`,` or `}`")? {
            return Ok(None);
        }
        self.key_and_colon().map(Some)
    }

    /// Whether the array has another element, which must then be read or skipped.
    #[inline(always)]
    pub fn element(&mut self) -> Result<bool> {
        self.member(b']', "`,` or `]`")
    }

    /// Like [`element`](Self::element), for an array that may end with a comma.
    #[inline]
    pub fn element_despite_last_comma(&mut self) -> Result<bool> {
        Ok(self.element()? && (self.peek()? != Some(b']') || self.element()?))
    }

    /// Calls `read` for each element of an array. `null` has none.
    #[inline]
    pub fn each(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.null()? {
            return Ok(());
        }
        self.array()?;
        while self.element()? {
            read(self)?;
        }
        Ok(())
    }

    /// Collects what `read` returns for each element of an array.
    #[inline]
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        self.each(|json| read(json).map(|element| list.push(element)))?;
        Ok(list)
    }

    /// Takes the next value if it is `null`.
    #[inline]
    pub fn null(&mut self) -> Result<bool> {
        if self.peek()? == Some(b'n') { self.skip().map(|()| true) } else { Ok(false) }
    }

    /// Calls `read`, or returns `None` if the value is `null`.
    #[inline]
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.null()? { Ok(None) } else { read(self).map(Some) }
    }

    /// Passes over a value. Inside it, only strings and brackets are checked.
    #[inline]
    pub fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            Some(b'"') => self.skip_string(),
            Some(b'{' | b'[') => self.skip_container(),
            _ => self.skip_word(),
        }
    }

    fn skip_word(&mut self) -> Result<()> {
        let len = self.word_len()?;
        let word = &self.window[self.at..self.at + len];
        let is_number = matches!(word, [b'0'..=b'9' | b'-', ..]);
        // The last two are not JSON, but Python and JavaScript write them.
        if !is_number && !matches!(word, b"true" | b"false" | b"null" | b"NaN" | b"Infinity") {
            return Err(self.expected("a value"));
        }
        self.at += len;
        Ok(())
    }

    fn skip_container(&mut self) -> Result<()> {
        self.scratch.clear();
        let start = self.offset();
        loop {
            // In ASCII, this one bit turns a square bracket into a curly one.
            const CURLY_BIT: u8 = b'{' ^ b'[';
            let is_bracket_or_quote =
                |byte: &u8| matches!(byte | CURLY_BIT, b'{' | b'}') || *byte == b'"';
            let Some(distance) = self.window[self.at..].iter().position(is_bracket_or_quote) else {
                self.at = self.window.len();
                self.check_skipped(start, "a value that is skipped", limits::SKIPPED_VALUE_BYTES)?;
                if self.refill()? == 0 {
                    return Err(self.expected("more"));
                }
                continue;
            };
            self.at += distance;
            match self.window[self.at] {
                b'"' => {
                    self.skip_string()?;
                    continue;
                }
                b'{' | b'[' if self.scratch.len() == limits::JSON_NESTING => {
                    return Err(self.too_deep());
                }
                // In ASCII, a closing bracket is two after its opening one.
                open @ (b'{' | b'[') => self.scratch.push(open + 2),
                close if self.scratch.pop() == Some(close) => {}
                _ => return Err(self.expected("the other kind of bracket")),
            }
            self.at += 1;
            if self.scratch.is_empty() {
                return Ok(());
            }
        }
    }

    /// The error for nesting past [`limits::JSON_NESTING`].
    pub fn too_deep(&self) -> Error {
        self.error(format!("it nests deeper than the limit of {} levels", limits::JSON_NESTING))
    }
}
