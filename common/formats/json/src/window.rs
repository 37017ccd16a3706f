//! The part of the input that is in memory, and the place for an error.

use std::fmt::Display;
use std::io::Read;

use profpipe_io::{Error, Place, Result, Text};
use profpipe_stream::limits;

const READ_BYTES: usize = 128 << 10;
/// On a line longer than this, an error gives a byte offset instead of a line number.
const SHORT_LINE: usize = 1000;

/// How much of the unexpected text an error quotes.
const QUOTED_BYTES: usize = 16;

/// What may come next in the innermost object or array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expecting {
    FirstMember,
    Comma,
}

/// JSON text that is being read. Every method fails when the text is not what it asks for.
pub struct Json {
    text: Text,
    pub(crate) window: Vec<u8>,
    pub(crate) at: usize,
    bytes_before_window: u64,
    lines_before_window: u64,
    pub(crate) expecting: Expecting,
    /// A string without its escapes, or the open brackets of a value that is being skipped.
    pub(crate) scratch: Vec<u8>,
    /// The last string that was not UTF-8, with its bad bytes spelled out.
    pub(crate) repaired: String,
}

impl Json {
    /// Reads `text` from its start.
    pub fn new(text: Text) -> Self {
        Self {
            text,
            window: Vec::new(),
            at: 0,
            bytes_before_window: 0,
            lines_before_window: 0,
            expecting: Expecting::Comma,
            scratch: Vec::new(),
            repaired: String::new(),
        }
    }

    /// The input's name in messages.
    pub fn name(&self) -> &str {
        &self.text.name
    }

    /// An error at the place that has been reached.
    #[cold]
    pub fn error(&self, what: impl Display) -> Error {
        let before = &self.window[..self.at];
        let recent = &before[before.len().saturating_sub(SHORT_LINE)..];
        let place = match memchr::memchr(b'\n', recent) {
            Some(_) => Place::Line(self.lines_before_window + line_ends(before) + 1),
            None => Place::Byte(self.offset()),
        };
        Error::new(what).at(place).in_file(self.name())
    }

    #[cold]
    pub(crate) fn expected(&self, wanted: &str) -> Error {
        let rest = &self.window[self.at..];
        if rest.is_empty() {
            return self.error("the JSON ends too early").remedy("the file may be cut short");
        }
        let found = String::from_utf8_lossy(&rest[..rest.len().min(QUOTED_BYTES)]);
        self.error(format!("expected {wanted}, found `{}`", found.lines().next().unwrap_or("")))
    }

    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        self.bytes_before_window + self.at as u64
    }

    /// Refuses `what`, which began at `start`, if it has gone on for too long.
    #[inline]
    pub(crate) fn check_skipped(&self, start: u64, what: &str, limit: u64) -> Result<()> {
        if self.offset() - start > limit {
            return Err(self.error(format!("{what} goes on past the limit of {} MiB", limit >> 20)));
        }
        Ok(())
    }

    /// Drops what has been read and appends more. Returns how much; 0 means the end.
    #[cold]
    pub(crate) fn refill(&mut self) -> Result<usize> {
        // A little stays behind, for the place of an error.
        let dropped = self.at.saturating_sub(SHORT_LINE);
        self.bytes_before_window += dropped as u64;
        self.lines_before_window += line_ends(&self.window[..dropped]);
        let kept = self.window.len() - dropped;
        self.window.copy_within(dropped.., 0);
        self.at -= dropped;
        self.window.resize(kept + READ_BYTES, 0);
        let read = self.text.read(&mut self.window[kept..]);
        self.window.truncate(kept + *read.as_ref().unwrap_or(&0));
        read.map_err(|error| self.error(Error::from(error)))
    }

    /// The next byte that is not white space, without taking it.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Result<Option<u8>> {
        match self.window.get(self.at) {
            Some(&byte) if byte > b' ' => Ok(Some(byte)),
            _ => self.peek_past_space(),
        }
    }

    fn peek_past_space(&mut self) -> Result<Option<u8>> {
        let start = self.offset();
        loop {
            while let Some(&byte) = self.window.get(self.at) {
                if !byte.is_ascii_whitespace() {
                    return Ok(Some(byte));
                }
                self.at += 1;
            }
            self.check_skipped(start, "white space", limits::SKIPPED_BYTES)?;
            if self.refill()? == 0 {
                return Ok(None);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, byte: u8, wanted: &str) -> Result<()> {
        if self.peek()? != Some(byte) {
            return Err(self.expected(wanted));
        }
        self.at += 1;
        Ok(())
    }
}

fn line_ends(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
