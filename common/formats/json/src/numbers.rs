//! Numbers, read as decimals and never as floats. Each may also be written as a string.

use profpipe_io::Result;
use profpipe_stream::Decimal;

use crate::{Json, Kind};

/// The limit on a number or bare word. It is longer than any float that is written out in full.
const WORD_BYTES: usize = 1200;
/// This many digits always fit in 63 bits.
const SAFE_DIGITS: usize = 18;

/// The value and the length of the digits that `bytes` opens with, up to [`SAFE_DIGITS`].
#[inline(always)]
fn digits(bytes: &[u8]) -> (i64, usize) {
    let (mut value, mut len) = (0, 0);
    for &byte in bytes.iter().take(SAFE_DIGITS) {
        if !byte.is_ascii_digit() {
            break;
        }
        value = value * 10 + i64::from(byte - b'0');
        len += 1;
    }
    (value, len)
}

#[inline(always)]
fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

impl Json {
    /// The length of the number or bare word that comes next, which is then all in the window.
    #[inline]
    pub(crate) fn word_len(&mut self) -> Result<usize> {
        loop {
            let rest = &self.window[self.at..];
            match (rest.iter().position(|&byte| !continues_word(byte)), rest.len()) {
                (Some(len), _) => return Ok(len),
                (None, WORD_BYTES..) => return Err(self.expected("a shorter number")),
                (None, len) if self.refill()? == 0 => return Ok(len),
                (None, _) => {}
            }
        }
    }

    /// The fast path of [`scaled`](Self::scaled). It takes nothing and returns `None` unless the
    /// number is all in the window, and has no sign, no exponent and at most `decimals` decimals.
    #[inline(always)]
    fn fast_number(&mut self, decimals: u32) -> Option<i64> {
        let rest = &self.window[self.at..];
        let (whole, mut len) = digits(rest);
        let mut value = whole.checked_mul(10_i64.pow(decimals)).filter(|_| len > 0)?;
        if decimals > 0 && rest.get(len) == Some(&b'.') {
            let (fraction, count) = digits(&rest[len + 1..]);
            value =
                value.checked_add(fraction * 10_i64.pow(decimals.checked_sub(count as u32)?))?;
            len += 1 + count;
        }
        if continues_word(*rest.get(len)?) {
            return None;
        }
        self.at += len;
        Some(value)
    }

    /// Any number.
    pub fn decimal(&mut self) -> Result<Decimal> {
        if self.peek()? == Some(b'"') {
            let number = Decimal::parse(self.bytes()?.trim_ascii());
            return number.ok_or_else(|| self.error("expected a number, found a string"));
        }
        if let Some(whole) = self.fast_number(0) {
            return Ok(whole.into());
        }
        let len = self.word_len()?;
        let number = Decimal::parse(&self.window[self.at..self.at + len]);
        let number = number.ok_or_else(|| self.expected("a number"))?;
        self.at += len;
        Ok(number)
    }

    /// A number times 10 to the power `decimals`, rounded: with 3, microseconds as nanoseconds.
    #[inline(always)]
    pub fn scaled(&mut self, decimals: u32) -> Result<i64> {
        match self.fast_number(decimals) {
            Some(value) => Ok(value),
            None => self.scaled_slowly(decimals),
        }
    }

    /// Like [`scaled`](Self::scaled), but takes any value, and gives `None` for one that is no number
    /// or does not fit.
    #[inline(always)]
    pub fn scaled_or_skip(&mut self, decimals: u32) -> Result<Option<i64>> {
        if let Some(value) = self.fast_number(decimals) {
            return Ok(Some(value));
        }
        let number = match self.next_kind()? {
            Some(Kind::Number | Kind::String) => Decimal::parse(self.scalar()?.trim_ascii()),
            _ => self.skip().map(|()| None)?,
        };
        Ok(number.and_then(|number| (number * 10_i64.pow(decimals)).rounded()))
    }

    fn scaled_slowly(&mut self, decimals: u32) -> Result<i64> {
        let negative = self.peek()? == Some(b'-');
        self.at += usize::from(negative);
        if let Some(value) = self.fast_number(decimals) {
            return Ok(if negative { -value } else { value });
        }
        self.at -= usize::from(negative);
        let value = (self.decimal()? * 10_i64.pow(decimals)).rounded();
        value.ok_or_else(|| self.error("a number does not fit in 64 bits"))
    }

    /// A number, rounded to an integer.
    #[inline(always)]
    pub fn integer(&mut self) -> Result<i64> {
        self.scaled(0)
    }

    /// An integer, or `absent` for `null`.
    #[inline]
    pub fn integer_or(&mut self, absent: i64) -> Result<i64> {
        if self.null()? { Ok(absent) } else { self.integer() }
    }
}
