//! Bytes that several readers and threads share: a mapped file, or a part of one.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use crate::mapped_file::MappedFile;

/// A file of up to this size is copied, so that it is still at hand after it has been overwritten.
const MOST_COPIED_BYTES: u64 = 1 << 20;

enum Storage {
    Mapped(Box<MappedFile>),
    Owned(Vec<u8>),
}

/// A range of bytes that never move. A clone shares them.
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
        let mut file = open_regular(path)?;
        if file.metadata()?.len() <= MOST_COPIED_BYTES {
            let mut bytes = Vec::new();
            return file.read_to_end(&mut bytes).map(|_| bytes.into());
        }
        let mapped = Box::new(MappedFile::new(path, &file)?);
        Ok(Self { range: 0..mapped.bytes.len(), storage: Arc::new(Storage::Mapped(mapped)) })
    }

    /// Whether they are those of a file that has been written into since.
    pub fn has_changed(&self, other_path: &Path) -> bool {
        matches!(&*self.storage, Storage::Mapped(file) if file.has_changed(other_path))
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
            Storage::Mapped(file) => &file.bytes[self.range.clone()],
            Storage::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}
