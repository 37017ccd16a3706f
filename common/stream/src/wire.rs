//! The protobuf encoding: field numbers, the small messages, and the framing of fields.
//!
//! prost handles every message but `Sample`. Samples are nearly all of the bytes, and are read and
//! written in place so that ids are translated in the same pass, with no allocation.

/// The major version of the stream format.
pub const VERSION: u32 = 1;
/// The first two bytes of every stream: the tag of the start record.
pub const START_TAG: [u8; 2] = [0xc2, 0x3e];

/// The field numbers of `perftools.profiles.Profile`, and our two.
pub(crate) mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const DROP_FRAMES: u32 = 7;
    pub const KEEP_FRAMES: u32 = 8;
    pub const TIME: u32 = 9;
    pub const DURATION: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
    pub const COMMENT: u32 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u32 = 14;
    pub const DOC_URL: u32 = 15;
    pub const START: u32 = 1000;
    pub const END: u32 = 1001;
}

#[derive(prost::Message)]
pub(crate) struct Start {
    #[prost(uint32, tag = "1")]
    pub major: u32,
}

#[derive(prost::Message)]
pub(crate) struct End {
    #[prost(uint64, tag = "1")]
    pub samples: u64,
    #[prost(message, optional, tag = "2")]
    pub outcome: Option<Outcome>,
    #[prost(uint64, tag = "3")]
    pub strings: u64,
}

#[derive(prost::Message)]
pub(crate) struct Outcome {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(int32, tag = "2")]
    pub code: i32,
    #[prost(string, tag = "3")]
    pub reason: String,
}

impl From<&crate::Outcome> for Outcome {
    fn from(outcome: &crate::Outcome) -> Self {
        let (kind, code, reason) = match outcome {
            crate::Outcome::Exited(status) => (1, *status, ""),
            crate::Outcome::Signaled(signal) => (2, *signal, ""),
            crate::Outcome::Trapped(reason) => (3, 0, reason.as_str()),
            crate::Outcome::Interrupted => (4, 0, ""),
            crate::Outcome::Stopped => (5, 0, ""),
        };
        Self { kind, code, reason: reason.to_owned() }
    }
}

impl From<Outcome> for crate::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome.kind {
            1 => Self::Exited(outcome.code),
            2 => Self::Signaled(outcome.code),
            4 => Self::Interrupted,
            5 => Self::Stopped,
            // A kind from a later minor version must not pass for success.
            _ => Self::Trapped(outcome.reason),
        }
    }
}

#[derive(prost::Message)]
pub(crate) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(prost::Message)]
pub(crate) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub file: u64,
    #[prost(uint64, tag = "6")]
    pub build_id: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
}

#[derive(prost::Message)]
pub(crate) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
    #[prost(bool, tag = "5")]
    pub is_folded: bool,
}

#[derive(prost::Message)]
pub(crate) struct Line {
    #[prost(uint64, tag = "1")]
    pub function: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
    #[prost(int64, tag = "3")]
    pub column: i64,
}

#[derive(prost::Message)]
pub(crate) struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "3")]
    pub system_name: u64,
    #[prost(uint64, tag = "4")]
    pub file: u64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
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
pub(crate) enum Broken {
    /// The bytes end inside it.
    Short,
    /// It declares more bytes than a record may have.
    TooLong(u64),
    /// It is not protobuf.
    Malformed,
}

impl From<Broken> for String {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Short => "the profile is truncated: a field ends early".to_owned(),
            Broken::TooLong(len) => format!(
                "a record declares {len} bytes, and the limit is {}",
                crate::limits::RECORD_BYTES
            ),
            Broken::Malformed => "this is not a pprof profile, or it is damaged".to_owned(),
        }
    }
}

#[inline(always)]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Result<u64, Broken> {
    match **bytes {
        [a, ref rest @ ..] if a < 0x80 => {
            *bytes = rest;
            Ok(u64::from(a))
        }
        [a, b, ref rest @ ..] if b < 0x80 => {
            *bytes = rest;
            Ok(u64::from(a & 0x7f) | u64::from(b) << 7)
        }
        [a, b, c, ref rest @ ..] if c < 0x80 => {
            *bytes = rest;
            Ok(u64::from(a & 0x7f) | u64::from(b & 0x7f) << 7 | u64::from(c) << 14)
        }
        _ => {
            let (value, len) = long_varint(bytes)?;
            *bytes = &bytes[len..];
            Ok(value)
        }
    }
}

fn long_varint(bytes: &[u8]) -> Result<(u64, usize), Broken> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value, index + 1));
        }
    }
    Err(if bytes.len() < 10 { Broken::Short } else { Broken::Malformed })
}

/// Takes one field off the front of `bytes`.
#[inline(always)]
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Payload<'a>), Broken> {
    let tag = take_varint(bytes)?;
    let number = u32::try_from(tag >> 3).ok().filter(|&n| n != 0).ok_or(Broken::Malformed)?;
    let payload = match tag & 7 {
        0 => Payload::Varint(take_varint(bytes)?),
        2 => {
            let len = take_varint(bytes)?;
            if len > crate::limits::RECORD_BYTES as u64 {
                return Err(Broken::TooLong(len));
            }
            Payload::Bytes(bytes.split_off(..len as usize).ok_or(Broken::Short)?)
        }
        kind @ (1 | 5) => {
            bytes.split_off(..if kind == 1 { 8 } else { 4 }).ok_or(Broken::Short)?;
            Payload::Fixed
        }
        _ => return Err(Broken::Malformed),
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
        Payload::Fixed => Err(Broken::Malformed.into()),
    }
}

/// Decodes packed varints into the front of `numbers`, and returns that part.
///
/// The lengths of a stack's ids follow no pattern, so this loop has no branch on them: it writes
/// every partial number, and moves on after a final byte.
#[inline]
pub(crate) fn unpack<'n>(packed: &[u8], numbers: &'n mut Vec<u64>) -> Result<&'n [u64], Broken> {
    if numbers.len() < packed.len() {
        numbers.resize(packed.len(), 0);
    }
    let (mut count, mut value, mut shift, mut longest) = (0, 0, 0_u32, 0);
    for &byte in packed {
        value |= u64::from(byte & 0x7f).wrapping_shl(shift);
        numbers[count] = value;
        longest = longest.max(shift);
        let continues = i64::from(byte.cast_signed() >> 7);
        count += usize::from(byte < 0x80);
        value &= continues.cast_unsigned();
        shift = (shift + 7) & continues as u32;
    }
    if shift > 0 || longest > 63 { Err(Broken::Malformed) } else { Ok(&numbers[..count]) }
}

/// A `u32` as a varint, ready to be copied: its bytes, with their count in the last of the eight.
#[derive(Clone, Copy)]
pub(crate) struct Encoded(std::num::NonZeroU64);

impl Encoded {
    /// The room that [`write`](Self::write) needs.
    pub const ROOM: usize = 8;

    pub fn new(mut value: u32) -> Self {
        let (mut bytes, mut len) = (0, 1);
        while value >= 0x80 {
            bytes |= u64::from(value as u8 | 0x80) << (8 * (len - 1));
            (value, len) = (value >> 7, len + 1);
        }
        bytes |= u64::from(value) << (8 * (len - 1)) | len << 56;
        Self(std::num::NonZeroU64::new(bytes).unwrap_or(std::num::NonZeroU64::MIN))
    }

    /// Overwrites the front of `out`, and returns how many of those bytes count.
    #[inline(always)]
    pub fn write(self, out: &mut [u8]) -> usize {
        out[..Self::ROOM].copy_from_slice(&self.0.get().to_le_bytes());
        (self.0.get() >> 56) as usize
    }
}

#[inline(always)]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub(crate) fn put_number(out: &mut Vec<u8>, number: u32, value: u64) {
    put_varint(out, u64::from(number) << 3);
    put_varint(out, value);
}

#[inline(always)]
pub(crate) fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_varint(out, u64::from(number) << 3 | 2);
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn put_message(out: &mut Vec<u8>, number: u32, message: &impl prost::Message) {
    prost::encoding::message::encode(number, message, out);
}
