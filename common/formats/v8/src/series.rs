//! A long list of small integers, in less memory than its text takes.

/// A varint has seven bits in each byte. This bit says that another byte follows.
const MORE: u8 = 0x80;

/// Integers as protobuf's zigzag varints: 0, -1, 1 and -2 are stored as 0, 1, 2 and 3.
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
        while rest >= MORE.into() {
            self.bytes.push(rest as u8 | MORE);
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
            let (mut zigzag, mut shift) = (0_u64, 0);
            loop {
                let byte = *bytes.next()?;
                zigzag |= u64::from(byte & !MORE) << shift;
                if byte < MORE {
                    return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
                }
                shift += 7;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Series;

    #[test]
    fn values_come_back_and_small_ones_take_few_bytes() {
        for (value, bytes) in [(0, 1), (63, 1), (-64, 1), (64, 2), (i64::MAX, 10), (i64::MIN, 10)] {
            let mut series = Series::default();
            series.push(value);
            assert_eq!((series.iter().collect(), series.bytes.len()), (vec![value], bytes));
        }
    }
}
