//! A sliding window over the inflated bytes of one input.

use std::io::{self, Read};

use crate::gzip::{Chunk, Inflater};

const READ_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 16 << 10;

pub(crate) struct Source {
    inflater: Inflater,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// Inflated bytes before the window.
    offset: u64,
    /// The first bytes, kept to tell the user what the input is when it is not a profile.
    head: Vec<u8>,
}

impl Source {
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let inflater = Inflater::new(input);
        Self { inflater, buffer: Vec::new(), start: 0, end: 0, offset: 0, head: Vec::new() }
    }

    /// The bytes that are read and not yet consumed.
    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// Reads once, which may block. The window grows by what arrives, never by a declared size.
    pub fn refill(&mut self) -> io::Result<Chunk> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        let room = self.end + READ_BYTES;
        if self.buffer.len() < room {
            self.buffer.reserve_exact(room - self.buffer.len());
            self.buffer.resize(room, 0);
        }
        let chunk = self.inflater.read_chunk(&mut self.buffer[self.end..room])?;
        if let Chunk::Bytes(read) = chunk {
            let wanted = read.min(HEAD_BYTES - self.head.len());
            self.head.extend_from_slice(&self.buffer[self.end..][..wanted]);
            self.end += read;
        }
        Ok(chunk)
    }

    /// Hands the window from `skip` on back to the inflater, because it has turned out to be gzip.
    pub fn inflate_from(&mut self, skip: usize) -> io::Result<()> {
        self.inflater.inflate_again(&self.buffer[self.start + skip..self.end])?;
        self.end = self.start + skip;
        if self.offset == 0 && skip == 0 {
            self.head.clear();
        }
        Ok(())
    }
}
