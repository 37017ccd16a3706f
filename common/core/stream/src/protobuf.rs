//! Protobuf's varints and the framing of its fields, which samples are read and written with.
//! [`crate::wire`] says why this is not left to prost.

/// The low bits of a field's tag, which say how its payload is encoded.
pub(crate) mod wire_type {
    pub const BITS: u32 = 3;
    pub const VARINT: u64 = 0;
    pub const FIXED_64: u64 = 1;
    pub const BYTES: u64 = 2;
    pub const FIXED_32: u64 = 5;
}

/// A varint has seven bits in each byte, lowest first. This bit says that another byte follows.
const MORE: u8 = 0x80;
const LOW_BITS: u8 = 0x7f;
const MAX_VARINT_BYTES: usize = 10;

/// The number that opens a field.
pub(crate) const fn tag(number: u32, wire_type: u64) -> u64 {
    ((number as u64) << wire_type::BITS) | wire_type
}

/// The payload of a field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Payload<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A fixed-width number. pprof has none, but an unknown field may be one.
    Fixed,
}

/// Why the next field could not be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldError {
    /// The bytes end inside it.
    Truncated,
    /// It declares more bytes than a record may have.
    TooLong(u64),
    /// It is not protobuf.
    Malformed,
}

impl From<FieldError> for String {
    fn from(error: FieldError) -> Self {
        match error {
            FieldError::Truncated => "the profile is truncated: a field ends early".to_owned(),
            FieldError::TooLong(len) => format!(
                "a record declares {len} bytes, and the limit is {}",
                crate::limits::RECORD_BYTES
            ),
            FieldError::Malformed => "this is not a pprof profile, or it is damaged".to_owned(),
        }
    }
}

/// Takes one varint off the front of `bytes`. Nearly all have three bytes or fewer.
#[inline(always)]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Result<u64, FieldError> {
    match **bytes {
        [a, ref rest @ ..] if a < MORE => {
            *bytes = rest;
            Ok(u64::from(a))
        }
        [a, b, ref rest @ ..] if b < MORE => {
            *bytes = rest;
            Ok(u64::from(a & LOW_BITS) | u64::from(b) << 7)
        }
        [a, b, c, ref rest @ ..] if c < MORE => {
            *bytes = rest;
            Ok(u64::from(a & LOW_BITS) | u64::from(b & LOW_BITS) << 7 | u64::from(c) << 14)
        }
        _ => {
            let (value, len) = long_varint(bytes)?;
            *bytes = &bytes[len..];
            Ok(value)
        }
    }
}

/// The value and the length of the varint that `bytes` opens with.
fn long_varint(bytes: &[u8]) -> Result<(u64, usize), FieldError> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(MAX_VARINT_BYTES).enumerate() {
        value |= u64::from(byte & LOW_BITS) << (7 * index);
        if byte < MORE {
            return Ok((value, index + 1));
        }
    }
    Err(if bytes.len() < MAX_VARINT_BYTES { FieldError::Truncated } else { FieldError::Malformed })
}

/// Takes one field off the front of `bytes`.
#[inline(always)]
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Payload<'a>), FieldError> {
    let tag = take_varint(bytes)?;
    let number = u32::try_from(tag >> wire_type::BITS)
        .ok()
        .filter(|&n| n != 0)
        .ok_or(FieldError::Malformed)?;
    let payload = match tag % (1 << wire_type::BITS) {
        wire_type::VARINT => Payload::Varint(take_varint(bytes)?),
        wire_type::BYTES => {
            let len = take_varint(bytes)?;
            if len > crate::limits::RECORD_BYTES as u64 {
                return Err(FieldError::TooLong(len));
            }
            Payload::Bytes(bytes.split_off(..len as usize).ok_or(FieldError::Truncated)?)
        }
        kind @ (wire_type::FIXED_64 | wire_type::FIXED_32) => {
            let len = if kind == wire_type::FIXED_64 { size_of::<u64>() } else { size_of::<u32>() };
            bytes.split_off(..len).ok_or(FieldError::Truncated)?;
            Payload::Fixed
        }
        _ => return Err(FieldError::Malformed),
    };
    Ok((number, payload))
}

/// Calls `each` with the numbers of a repeated field, packed or not.
#[inline(always)]
pub(crate) fn for_each_number(
    payload: Payload<'_>,
    mut each: impl FnMut(u64) -> Result<(), String>,
) -> Result<(), String> {
    match payload {
        Payload::Varint(number) => each(number),
        Payload::Bytes(mut packed) => {
            while !packed.is_empty() {
                each(take_varint(&mut packed)?)?;
            }
            Ok(())
        }
        Payload::Fixed => Err(FieldError::Malformed.into()),
    }
}

/// Decodes packed varints into the front of `numbers`, and returns that part.
///
/// The lengths of a stack's ids follow no pattern, so this loop has no branch on them: it writes
/// every partial number, and moves on after a final byte.
#[inline]
pub(crate) fn unpack<'n>(
    packed: &[u8],
    numbers: &'n mut Vec<u64>,
) -> Result<&'n [u64], FieldError> {
    if numbers.len() < packed.len() {
        numbers.resize(packed.len(), 0);
    }
    let (mut count, mut value, mut shift, mut max_shift) = (0, 0, 0_u32, 0);
    for &byte in packed {
        value |= u64::from(byte & LOW_BITS).wrapping_shl(shift);
        numbers[count] = value;
        max_shift = max_shift.max(shift);
        // All ones if the number goes on, and else zero, which resets the value and the shift.
        let continues = i64::from(byte.cast_signed() >> 7);
        count += usize::from(byte < MORE);
        value &= continues.cast_unsigned();
        shift = (shift + 7) & continues as u32;
    }
    let is_unfinished = shift > 0;
    if is_unfinished || max_shift >= u64::BITS {
        Err(FieldError::Malformed)
    } else {
        Ok(&numbers[..count])
    }
}

/// A `u32` as a varint, ready to be copied: its bytes, with their count in the last of the eight.
#[derive(Clone, Copy)]
pub(crate) struct EncodedVarint(std::num::NonZeroU64);

impl EncodedVarint {
    /// How many bytes [`write`](Self::write) overwrites.
    pub const WRITE_BYTES: usize = 8;

    const LEN_SHIFT: u32 = 56;

    pub fn new(mut value: u32) -> Self {
        let (mut bytes, mut len) = (0, 1);
        while value >= MORE.into() {
            bytes |= u64::from(value as u8 | MORE) << (8 * (len - 1));
            value >>= 7;
            len += 1;
        }
        bytes |= u64::from(value) << (8 * (len - 1)) | len << Self::LEN_SHIFT;
        Self(std::num::NonZeroU64::new(bytes).unwrap_or(std::num::NonZeroU64::MIN))
    }

    /// Overwrites the front of `out`, and returns how many of those bytes count.
    #[inline(always)]
    pub fn write(self, out: &mut [u8]) -> usize {
        out[..Self::WRITE_BYTES].copy_from_slice(&self.0.get().to_le_bytes());
        (self.0.get() >> Self::LEN_SHIFT) as usize
    }
}

#[inline(always)]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= MORE.into() {
        out.push(value as u8 | MORE);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(crate) fn put_number(out: &mut Vec<u8>, number: u32, value: u64) {
    put_varint(out, tag(number, wire_type::VARINT));
    put_varint(out, value);
}

#[inline(always)]
pub(crate) fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_varint(out, tag(number, wire_type::BYTES));
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn put_message(out: &mut Vec<u8>, number: u32, message: &impl prost::Message) {
    prost::encoding::message::encode(number, message, out);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{START_TAG, field};

    /// The encodings are those of protobuf's specification.
    const VARINTS: [(u64, &[u8]); 8] = [
        (0, &[0]),
        (127, &[0x7f]),
        (128, &[0x80, 1]),
        (300, &[0xac, 2]),
        (16_384, &[0x80, 0x80, 1]),
        (1 << 21, &[0x80, 0x80, 0x80, 1]),
        (u32::MAX as u64, &[0xff, 0xff, 0xff, 0xff, 0x0f]),
        (u64::MAX, &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1]),
    ];

    #[test]
    fn every_varint_routine_follows_the_specification() {
        for (value, bytes) in VARINTS {
            let mut written = Vec::new();
            put_varint(&mut written, value);
            assert_eq!(written, bytes);
            let mut rest = bytes;
            assert_eq!((take_varint(&mut rest), rest.len()), (Ok(value), 0));
            if let Ok(small) = u32::try_from(value) {
                let mut out = [0; EncodedVarint::WRITE_BYTES];
                let len = EncodedVarint::new(small).write(&mut out);
                assert_eq!(&out[..len], bytes);
            }
        }
        let packed = VARINTS.map(|(_, bytes)| bytes).concat();
        assert_eq!(unpack(&packed, &mut Vec::new()).unwrap(), VARINTS.map(|(value, _)| value));
    }

    #[test]
    fn a_packed_varint_must_end_within_ten_bytes() {
        for packed in [&[1, 0x80][..], &[[0x80; 10].as_slice(), &[1]].concat()] {
            assert_eq!(unpack(packed, &mut Vec::new()), Err(FieldError::Malformed));
        }
    }

    #[test]
    fn fields_are_framed_by_their_wire_type() {
        for (bytes, number_and_rest) in [
            (&[0x08, 0x96, 1, 9][..], Ok((1, 1))),
            (&[0x12, 2, b'h', b'i'], Ok((2, 0))),
            (&[0x1d, 0, 0, 0, 0, 9], Ok((3, 1))),
            (&[0x21, 0, 0, 0, 0, 0, 0, 0, 0], Ok((4, 0))),
            (&[START_TAG[0], START_TAG[1], 0], Ok((field::START, 0))),
            (&[0x08], Err(FieldError::Truncated)),
            (&[0x12, 3, b'h', b'i'], Err(FieldError::Truncated)),
            (&[0x12, 0x80, 0x80, 0x80, 0x80, 1], Err(FieldError::TooLong(1 << 28))),
            // There is no field 0, and pprof has no groups.
            (&[0x00, 0], Err(FieldError::Malformed)),
            (&[0x0b], Err(FieldError::Malformed)),
        ] {
            let mut rest = bytes;
            let number = take_field(&mut rest).map(|(number, _)| number);
            assert_eq!(number.map(|number| (number, rest.len())), number_and_rest, "{bytes:x?}");
        }
    }
}
