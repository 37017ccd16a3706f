//! Long arrays of small integers, which are nearly all of a heap snapshot.
//!
//! A plain parser cannot start on a number until it has found the end of the one before. Here all
//! the commas of a block are found first, with SIMD, so the processor can work on several numbers
//! at once. Each number is then converted as one 64-bit word. Anything unusual falls back to the
//! plain parser.

use profpipe_io::Result;
use wide::u8x16;

use crate::Json;
use crate::swar::{HIGH_BIT, in_each_byte};

/// How many numbers are handed over together: few enough to stay in the cache.
const BATCH_LEN: usize = 4096;
/// The bytes whose commas are found at once.
const BLOCK_BYTES: usize = 64;
/// A block, and room to read eight digits and a line end from its last byte on.
const LOOKAHEAD_BYTES: usize = BLOCK_BYTES + 16;

/// Returns the value of the digits that `bytes` opens with, and how many there are.
#[inline(always)]
fn parse_up_to_8_digits(bytes: [u8; 8]) -> (u64, usize) {
    // Turn each digit into its value. Any other byte becomes 10 or more.
    let word = u64::from_le_bytes(bytes) ^ in_each_byte(b'0');
    // Set the high bit of each byte that is 10 or more. The first such byte ends the number.
    let non_digits =
        (word.wrapping_add(in_each_byte(HIGH_BIT - 10)) | word) & in_each_byte(HIGH_BIT);
    let len = non_digits.trailing_zeros() / 8;
    // Shift out all that follows the number, which pads it with zeros: "123,45" becomes "00000123".
    let digits = word.wrapping_shl(64 - 8 * len);
    // Join neighbours three times: 0 0 0 0 0 1 2 3, then 00 00 01 23, then 0000 0123, then 123.
    let pairs = (digits.wrapping_mul((10 << 8) | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul((100 << 16) | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul((10_000 << 32) | 1) >> 32, len as usize)
}

/// Parses a block's leading numbers that are short and end in a comma, or in a line end and a
/// comma. Returns how many there were, and how many bytes they took.
#[inline(always)]
fn parse_block(bytes: &[u8; LOOKAHEAD_BYTES], values: &mut [u64; BLOCK_BYTES]) -> (usize, usize) {
    let comma_bits = |(index, part): (usize, &[u8; 16])| {
        u64::from(u8x16::from_array(*part).simd_eq(u8x16::splat(b',')).to_bitmask()) << (16 * index)
    };
    // One bit for each byte of the block.
    let mut commas: u64 =
        bytes[..BLOCK_BYTES].as_chunks().0.iter().enumerate().map(comma_bits).sum();
    let (mut count, mut start) = (0, 0);
    while commas != 0 {
        // Each `% BLOCK_BYTES` changes nothing, but saves a bounds check.
        let comma = commas.trailing_zeros() as usize;
        let (value, digits) =
            parse_up_to_8_digits(*bytes[start % BLOCK_BYTES..].first_chunk().unwrap_or(&[0; 8]));
        let end = start % BLOCK_BYTES + digits;
        if (digits == 0) | (end + usize::from(bytes[end] == b'\n') != comma) {
            break;
        }
        values[count % BLOCK_BYTES] = value;
        count += 1;
        start = comma + 1;
        // Clear the lowest bit.
        commas &= commas - 1;
    }
    (count, start)
}

impl Json {
    /// Reads the array `name` of non-negative integers, and passes them to `take` in batches. Each
    /// batch but the last is a multiple of `width` long.
    pub fn naturals(
        &mut self,
        name: &str,
        width: usize,
        mut take: impl FnMut(&[u64]) -> Result<()>,
    ) -> Result<()> {
        let mut batch = vec![0; BATCH_LEN.div_ceil(width) * width];
        let (mut len, mut taken) = (0, 0);
        self.array()?;
        while self.element()? {
            while let Some(bytes) = self.window[self.at..].first_chunk()
                && let Some(values) = batch[len..].first_chunk_mut()
                && let (count @ 1.., bytes) = parse_block(bytes, values)
            {
                len += count;
                self.at += bytes;
            }
            if !self.peek()?.is_none_or(|byte| byte.is_ascii_digit()) {
                return Err(self.expected(&format!("a number from 0 at {name}[{}]", taken + len)));
            }
            batch[len] = self.integer()?.cast_unsigned();
            len += 1;
            if len == batch.len() {
                take(&batch)?;
                taken += len;
                len = 0;
            }
        }
        take(&batch[..len])
    }
}
