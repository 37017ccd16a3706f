//! Reads the memory of another process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::TaskId;

const PATH_BYTES: usize = 4096;
/// The size of a pointer.
pub const WORD_BYTES: u64 = 8;

/// The open memory of a process.
pub struct Memory {
    contents: File,
    /// `None` where the kernel does not tell which pages are in use.
    page_map: Option<File>,
}

impl Memory {
    /// Opens the memory of a thread's process.
    pub fn open(thread: TaskId) -> io::Result<Self> {
        let open = |name: &str| File::open(thread.file(name));
        Ok(Self { contents: open("mem")?, page_map: open("pagemap").ok() })
    }

    /// The string at `address`, which is cut after the length of the longest path.
    pub fn string(&self, address: u64) -> Option<String> {
        let mut bytes = [0; PATH_BYTES];
        let len = self.contents.read_at(&mut bytes, address).ok()?;
        Some(String::from_utf8_lossy(bytes[..len].split(|&byte| byte == 0).next()?).into_owned())
    }

    /// The words of an aligned range. From the first one that cannot be read, they are zeros.
    pub fn words(&self, range: Range<u64>) -> Vec<u64> {
        read_words(&self.contents, range).0
    }

    /// Calls `visit` with the address and the words of each piece of an aligned range. It passes
    /// over pages that the process has never touched, of which it may have reserved terabytes.
    pub fn for_each_used_piece(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u64])) {
        const PAGES_AT_ONCE: u64 = 4096;
        const PIECE_PAGES: usize = 64;
        /// The bits of an entry of the page map that say that it is in memory, or swapped out.
        const IN_USE: u64 = 0b11 << 62;
        let page_bytes = rustix::param::page_size() as u64;
        let end_page = range.end.div_ceil(page_bytes);
        for mut page in (range.start / page_bytes..end_page).step_by(PAGES_AT_ONCE as usize) {
            let count = PAGES_AT_ONCE.min(end_page - page);
            let place = page * WORD_BYTES..(page + count) * WORD_BYTES;
            let entries = match self.page_map.as_ref().map(|file| read_words(file, place)) {
                Some((entries, Ok(()))) => entries,
                _ => vec![IN_USE; count as usize],
            };
            let runs = entries.chunk_by(|a, b| (a & IN_USE == 0) == (b & IN_USE == 0));
            for piece in runs.flat_map(|run| run.chunks(PIECE_PAGES)) {
                let start = (page * page_bytes).max(range.start);
                page += piece.len() as u64;
                if piece[0] & IN_USE != 0 {
                    visit(start, &self.words(start..(page * page_bytes).min(range.end)));
                }
            }
        }
    }
}

/// Reads as much of a range as it can, and tells whether that was all.
fn read_words(file: &File, range: Range<u64>) -> (Vec<u64>, io::Result<()>) {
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
