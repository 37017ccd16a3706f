//! Reads numbers and texts in the byte order of the machine that recorded them.

/// The byte order of a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Endian {
    #[default]
    Little,
    Big,
}

/// The bytes that are still to be read. Each method gives `None` if there are too few.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor<'a> {
    pub rest: &'a [u8],
    pub endian: Endian,
}

macro_rules! reads {
    ($name:ident) => {
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(match self.endian {
                Endian::Little => $name::from_le_bytes(*bytes),
                Endian::Big => $name::from_be_bytes(*bytes),
            })
        }
    };
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a [u8], endian: Endian) -> Self {
        Self { rest, endian }
    }

    reads!(u16);
    reads!(u32);
    reads!(u64);

    /// Takes the next `len` bytes.
    #[inline]
    pub fn part(&mut self, len: u64) -> Option<Self> {
        let rest = self.rest.split_off(..usize::try_from(len).ok()?)?;
        Some(Self { rest, ..*self })
    }

    /// Takes the next `count` words of 64 bits.
    #[inline]
    pub fn part_of_words(&mut self, count: u64) -> Option<Self> {
        self.part(count.checked_mul(8)?)
    }

    /// All the remaining words.
    #[inline]
    pub fn words(mut self) -> impl Iterator<Item = u64> + use<'a> {
        std::iter::from_fn(move || self.u64())
    }

    /// The word at `index`, without moving on.
    #[inline]
    pub fn word(mut self, index: usize) -> Option<u64> {
        self.part_of_words(index as u64)?;
        self.u64()
    }

    /// The text up to the next zero byte, or to the end.
    pub fn text(self) -> &'a [u8] {
        &self.rest[..memchr::memchr(0, self.rest).unwrap_or(self.rest.len())]
    }

    /// Takes a text that has its padded length before it.
    pub fn sized_text(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.part(len.into()).map(Self::text)
    }
}
