//! Helpers for treating a 64-bit word as eight bytes at once ("SIMD within a register").

pub(crate) const HIGH_BIT: u8 = 0x80;

#[inline(always)]
pub(crate) const fn in_each_byte(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// Sets the high bit of the lowest byte of `word` that equals `byte`. Bits above it mean nothing.
#[inline(always)]
pub(crate) fn first_equal(word: u64, byte: u8) -> u64 {
    let zero_if_equal = word ^ in_each_byte(byte);
    zero_if_equal.wrapping_sub(in_each_byte(1)) & !zero_if_equal & in_each_byte(HIGH_BIT)
}
