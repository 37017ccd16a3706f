//! Bytes that several readers and threads share: a mapped file, or a part of one.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

enum Storage {
    Mapped(memmap2::Mmap),
    Owned(Vec<u8>),
}

/// A range of bytes that never change or move. A clone shares them.
#[derive(Clone)]
pub(crate) struct SharedBytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

/// Opening a pipe or a device could block, and a profile can name any path.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

impl SharedBytes {
    pub fn map(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        // SAFETY: the mapping is only read. Linkers and package managers replace a file instead of
        // writing into it. A recorder, whose program might write into one, reads a copy instead.
        let map = unsafe { memmap2::Mmap::map(&file) }?;
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
    }

    /// The `len` bytes from `start`, if they are all there.
    pub fn part(&self, start: u64, len: u64) -> Option<Self> {
        let (start, len) = (usize::try_from(start).ok()?, usize::try_from(len).ok()?);
        let end = start.checked_add(len).filter(|&end| end <= self.range.len())?;
        let range = self.range.start + start..self.range.start + end;
        Some(Self { storage: Arc::clone(&self.storage), range })
    }

    /// The text from `offset` to the next zero byte.
    pub fn text_at(&self, offset: usize) -> Option<&str> {
        let rest = self.get(offset..)?;
        str::from_utf8(&rest[..memchr::memchr(0, rest)?]).ok()
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(map) => &map[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}
