//! Long arrays of small integers, which are nearly all of a heap snapshot.

use profpipe_io::Result;
use wide::u8x16;

use crate::Json;

/// Numbers that are handed over together, few enough to stay in the cache.
const BATCH: usize = 4096;
/// Bytes whose commas are found at once.
const BLOCK: usize = 64;
/// A block, and room to read eight digits and a line end from its last byte on.
const REACH: usize = BLOCK + 16;

/// The value and the number of the digits that `bytes` opens with.
#[inline(always)]
fn eight_digits(bytes: [u8; 8]) -> (u64, usize) {
    const ONES: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(bytes) ^ (ONES * 0x30);
    let len = ((word.wrapping_add(ONES * 0x76) | word) & (ONES << 7)).trailing_zeros() / 8;
    // With the digits at the end, neighbours are joined into pairs, fours and then all eight.
    let word = word.wrapping_shl(64 - 8 * len);
    let word = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let word = (word.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (word.wrapping_mul(10_000 << 32 | 1) >> 32, len as usize)
}

/// Takes the numbers of a block that are short and end in a comma, or in a line end and a comma.
/// Gives how many, and their bytes. With the commas known, no number waits for the one before it.
#[inline(always)]
fn take_block(bytes: &[u8; REACH], values: &mut [u64; BLOCK]) -> (usize, usize) {
    let in_part = |(index, part): (usize, &[u8; 16])| {
        u64::from(u8x16::from_array(*part).simd_eq(u8x16::splat(b',')).to_bitmask()) << (16 * index)
    };
    let mut commas: u64 = bytes[..BLOCK].as_chunks().0.iter().enumerate().map(in_part).sum();
    let (mut count, mut start) = (0, 0);
    while commas != 0 {
        let comma = commas.trailing_zeros() as usize;
        let (value, digits) =
            eight_digits(*bytes[start % BLOCK..].first_chunk().unwrap_or(&[0; 8]));
        let end = start % BLOCK + digits;
        if (digits == 0) | (end + usize::from(bytes[end] == b'\n') != comma) {
            break;
        }
        values[count % BLOCK] = value;
        (count, start, commas) = (count + 1, comma + 1, commas & (commas - 1));
    }
    (count, start)
}

impl Json {
    /// Reads the array `name` of integers from 0, and shows them to `take` in batches. Each batch
    /// but the last is a multiple of `width` long.
    pub fn naturals(
        &mut self,
        name: &str,
        width: usize,
        mut take: impl FnMut(&[u64]) -> Result<()>,
    ) -> Result<()> {
        let (mut batch, mut len, mut taken) = (vec![0; BATCH.div_ceil(width) * width], 0, 0);
        self.array()?;
        while self.element()? {
            while let Some(bytes) = self.window[self.at..].first_chunk()
                && let Some(values) = batch[len..].first_chunk_mut()
                && let (count @ 1.., bytes) = take_block(bytes, values)
            {
                (len, self.at) = (len + count, self.at + bytes);
            }
            if !self.peek()?.is_none_or(|byte| byte.is_ascii_digit()) {
                return Err(self.expected(&format!("a number from 0 at {name}[{}]", taken + len)));
            }
            (batch[len], len) = (self.integer()?.cast_unsigned(), len + 1);
            if len == batch.len() {
                take(&batch)?;
                (taken, len) = (taken + len, 0);
            }
        }
        take(&batch[..len])
    }
}
