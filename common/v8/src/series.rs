//! A long list of small integers, in less memory than its text takes.

/// Integers as variable-length bytes.
#[derive(Clone, Debug, Default)]
pub struct Series {
    bytes: Vec<u8>,
    len: usize,
}

impl Series {
    /// Appends a value.
    #[inline]
    pub fn push(&mut self, value: i64) {
        let mut rest = ((value << 1) ^ (value >> 63)).cast_unsigned();
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
        self.len += 1;
    }

    /// Appends all of `other`.
    pub fn append(&mut self, other: &Self) {
        self.bytes.extend_from_slice(&other.bytes);
        self.len += other.len;
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The values.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = i64> + Clone {
        let mut bytes = self.bytes.iter();
        std::iter::from_fn(move || {
            let (mut folded, mut shift) = (0_u64, 0);
            loop {
                let byte = *bytes.next()?;
                folded |= u64::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    return Some((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed());
                }
                shift += 7;
            }
        })
    }
}
