//! Reads the memory of another process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::PageMap;
use crate::TaskId;

const PATH_BYTES: usize = 4096;
/// The size of a pointer.
pub const WORD_BYTES: u64 = 8;

/// The open memory of a process.
pub struct Memory {
    contents: File,
    /// `None` where the kernel does not tell which pages are in use.
    page_map: Option<PageMap>,
}

impl Memory {
    /// Opens the memory of a thread's process.
    pub fn open(thread: TaskId) -> io::Result<Self> {
        Ok(Self { contents: File::open(thread.file("mem"))?, page_map: PageMap::open(thread).ok() })
    }

    /// The string at `address`, which is cut after the length of the longest path.
    pub fn string(&self, address: u64) -> Option<String> {
        let mut bytes = [0; PATH_BYTES];
        let len = self.contents.read_at(&mut bytes, address).ok()?;
        Some(String::from_utf8_lossy(bytes[..len].split(|&byte| byte == 0).next()?).into_owned())
    }

    /// The words of an aligned range, with zeros for the pages that cannot be read.
    pub fn words(&self, range: Range<u64>) -> Vec<u64> {
        let page_bytes = rustix::param::page_size() as u64;
        let (mut words, result) = read_words(&self.contents, range.clone());
        if result.is_err() && range.start / page_bytes != (range.end - 1) / page_bytes {
            let pages =
                (range.start - range.start % page_bytes..range.end).step_by(page_bytes as usize);
            let parts = pages.map(|page| page.max(range.start)..(page + page_bytes).min(range.end));
            words = parts.flat_map(|part| read_words(&self.contents, part).0).collect();
        }
        words
    }

    /// Calls `visit` with the address and the words of each piece of an aligned range. It passes
    /// over pages that the process has never touched, of which it may have reserved terabytes.
    pub fn for_each_used_piece(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        const PIECE_BYTES: u64 = 256 << 10;
        let used =
            self.page_map.as_ref().map_or_else(|| vec![range.clone()], |it| it.used(range.clone()));
        for Range { start, end } in used {
            for piece in (start..end).step_by(PIECE_BYTES as usize) {
                visit(piece, &self.words(piece..end.min(piece + PIECE_BYTES)));
            }
        }
    }
}

/// Reads as much of a range as it can, and tells whether that was all.
pub(super) fn read_words(file: &File, range: Range<u64>) -> (Vec<u64>, io::Result<()>) {
    let mut words = vec![0_u64; (range.end.saturating_sub(range.start) / WORD_BYTES) as usize];
    // SAFETY: any bytes are valid words.
    let (_, bytes, _) = unsafe { words.align_to_mut::<u8>() };
    let result = file.read_exact_at(bytes, range.start);
    (words, result)
}

/// Replaces `bytes` with up to `len` bytes at `address`, without opening anything. There are fewer
/// where the memory ends.
pub fn copy_memory(thread: TaskId, address: u64, len: usize, bytes: &mut Vec<u8>) {
    bytes.clear();
    bytes.reserve(len);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: len };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: len };
    // SAFETY: the buffer has room for `len` bytes, and the kernel has written as many as it returns.
    unsafe {
        let copied = libc::process_vm_readv(
            thread.0.cast_signed(),
            &raw const local,
            1,
            &raw const remote,
            1,
            0,
        );
        bytes.set_len(copied.max(0).cast_unsigned());
    }
}
