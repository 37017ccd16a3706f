//! The ring buffer into which the kernel writes one CPU's records.
//!
//! Its first page has two counters, which only grow: the kernel writes up to `head`, and we say
//! with `tail` how far we have read. The kernel does not overwrite what is between them.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const HEAD_OFFSET: usize = 1024;
const TAIL_OFFSET: usize = 1032;
/// A record opens with 8 bytes, whose last two are its size. Records are aligned to 8 bytes.
const HEADER_BYTES: usize = 8;

/// The records of one CPU, in order of time.
pub trait Records {
    /// The oldest record that has not been passed by [`advance`](Self::advance).
    fn peek(&mut self) -> Option<&[u8]>;
    fn advance(&mut self);
}

/// The length of the record that `bytes` begin with.
pub fn record_len(bytes: &[u8]) -> Option<usize> {
    let &[.., low, high] = bytes.first_chunk::<HEADER_BYTES>()?;
    Some(u16::from_ne_bytes([low, high]).into())
}

pub struct Ring {
    map: MmapRaw,
    /// A power of two.
    bytes: usize,
    tail: u64,
    /// A record that goes round the end, put together.
    joined: Vec<u8>,
}

impl Ring {
    pub fn map(event: &File, bytes: usize) -> io::Result<Self> {
        let map = MmapOptions::new().len(rustix::param::page_size() + bytes).map_raw(event);
        let map = map.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                io::Error::other("ulimit -l leaves no room for its buffers")
            }
            _ => error,
        })?;
        Ok(Self { map, bytes, tail: 0, joined: Vec::new() })
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is aligned and inside the first page, which lives as long as `self`,
        // and the kernel reads and writes that word only as a whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// `len` unread bytes from the position `from`, or as many as there are before the end.
    fn unread(map: &MmapRaw, bytes: usize, from: u64, len: usize) -> &[u8] {
        let start = from as usize % bytes;
        // SAFETY: the range is inside the mapping. Callers ask only for bytes between the tail and
        // the head, which the kernel leaves alone until `advance` moves the tail.
        unsafe {
            std::slice::from_raw_parts(
                map.as_ptr().add(map.len() - bytes + start),
                len.min(bytes - start),
            )
        }
    }

    /// Takes all records out.
    pub fn take_all(&mut self) -> Vec<u8> {
        let len = (self.counter(HEAD_OFFSET).load(Ordering::Acquire) - self.tail) as usize;
        let first = Self::unread(&self.map, self.bytes, self.tail, len);
        let all = [first, Self::unread(&self.map, self.bytes, 0, len - first.len())].concat();
        self.joined.clear();
        self.tail += len as u64;
        self.counter(TAIL_OFFSET).store(self.tail, Ordering::Release);
        all
    }
}

impl Records for Ring {
    fn peek(&mut self) -> Option<&[u8]> {
        if self.counter(HEAD_OFFSET).load(Ordering::Acquire) == self.tail {
            return None;
        }
        let len = record_len(Self::unread(&self.map, self.bytes, self.tail, HEADER_BYTES))?;
        let first = Self::unread(&self.map, self.bytes, self.tail, len);
        if first.len() == len {
            return Some(first);
        }
        if self.joined.is_empty() {
            self.joined.extend_from_slice(first);
            self.joined.extend_from_slice(Self::unread(
                &self.map,
                self.bytes,
                0,
                len - first.len(),
            ));
        }
        Some(&self.joined)
    }

    /// Gives the room of the oldest record back to the kernel.
    fn advance(&mut self) {
        self.tail += self.peek().map_or(0, <[u8]>::len) as u64;
        self.joined.clear();
        self.counter(TAIL_OFFSET).store(self.tail, Ordering::Release);
    }
}
