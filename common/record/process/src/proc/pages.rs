//! Which pages a process has in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use procfs::process::Status;

use super::WORD_BYTES;
use super::memory::read_words;
use crate::TaskId;

// The bits of an entry of the page map.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_FILE: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

const ENTRIES_AT_ONCE: u64 = 8192;
/// In a range up to this size, reading every entry is about as fast as a search.
const SMALL_RANGE_BYTES: u64 = 256 << 20;

/// The resident bytes of a process, by the kernel's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResidentSize {
    /// All of them.
    pub total: u64,
    /// Those that are neither a file's nor shared memory.
    pub anonymous: u64,
    /// The highest total since it began its program.
    pub highest: u64,
}

/// Who else may have a resident page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Nobody.
    Private,
    /// A parent or a child, or everyone if it is the page of zeros.
    CopyOnWrite,
    /// Whoever maps the same file or shared memory.
    OfFile,
}

/// The open `/proc/PID/pagemap`.
pub struct PageMap(File);

impl PageMap {
    /// Opens that of a thread's process.
    pub fn open(thread: TaskId) -> io::Result<Self> {
        File::open(thread.file("pagemap")).map(Self)
    }

    /// The parts of `range` in which pages may be in use. Linux 6.7 can pass over the rest at once,
    /// which matters since programs reserve terabytes.
    fn search(&self, range: Range<u64>) -> Option<Vec<Range<u64>>> {
        const PAGEMAP_SCAN: libc::Ioctl = 0xc060_6610_u32 as libc::Ioctl;
        const PRESENT_OR_SWAPPED: u64 = 0b11 << 3;
        const WALK_END: usize = 4;
        let (mut parts, mut found) = (Vec::<Range<u64>>::new(), [[0_u64; 3]; 1024]);
        let mut start = range.start;
        while start < range.end {
            let (list, room) = (found.as_mut_ptr() as u64, found.len() as u64);
            // This is the kernel's `pm_scan_arg`.
            let mut query =
                [96, 0, start, range.end, 0, list, room, 0, 0, 0, PRESENT_OR_SWAPPED, 0];
            // SAFETY: the kernel writes only to the query, and to as much of the list as that allows.
            let count =
                unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN, query.as_mut_ptr()) };
            for &[start, end, _] in &found[..usize::try_from(count).ok()?] {
                match parts.last_mut() {
                    Some(last) if start <= last.end + (1 << 20) => last.end = last.end.max(end),
                    _ => parts.push(start..end),
                }
            }
            start = Some(query[WALK_END]).filter(|&next| next > start)?;
        }
        Some(parts)
    }

    /// Calls `visit` with the address and the entry of each page of `range` that is in use.
    fn for_each_entry(&self, range: Range<u64>, mut visit: impl FnMut(u64, u64)) -> io::Result<()> {
        let page_bytes = rustix::param::page_size() as u64;
        let pages = range.start - range.start % page_bytes..range.end.next_multiple_of(page_bytes);
        let is_large = pages.end.saturating_sub(pages.start) > SMALL_RANGE_BYTES;
        for part in
            is_large.then(|| self.search(pages.clone())).flatten().unwrap_or_else(|| vec![pages])
        {
            let end = part.end / page_bytes;
            for first in (part.start / page_bytes..end).step_by(ENTRIES_AT_ONCE as usize) {
                let place = first * WORD_BYTES..end.min(first + ENTRIES_AT_ONCE) * WORD_BYTES;
                let (entries, result) = read_words(&self.0, place);
                result?;
                let used = (first..).zip(entries).filter(|(_, it)| it & (PRESENT | SWAPPED) != 0);
                used.for_each(|(page, entry)| visit(page * page_bytes, entry));
            }
        }
        Ok(())
    }

    /// The parts of `range` that are in memory or swapped out. A process that has ended has none.
    pub(super) fn used(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (page_bytes, mut parts) = (rustix::param::page_size() as u64, Vec::<Range<u64>>::new());
        let _ = self.for_each_entry(range.clone(), |page, _| {
            let end = range.end.min(page + page_bytes);
            match parts.last_mut() {
                Some(last) if last.end == page => last.end = end,
                _ => parts.push(page.max(range.start)..end),
            }
        });
        parts
    }

    /// Calls `visit` with each page of `range` that is in memory. It fails if the process has ended.
    pub fn for_each_resident(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, Sharing),
    ) -> io::Result<()> {
        self.for_each_entry(range, |page, entry| match entry {
            _ if entry & PRESENT == 0 => {}
            _ if entry & OF_FILE != 0 => visit(page, Sharing::OfFile),
            _ if entry & EXCLUSIVE != 0 => visit(page, Sharing::Private),
            _ => visit(page, Sharing::CopyOnWrite),
        })
    }
}

impl TaskId {
    /// The resident size of this process, unless it has ended.
    pub fn resident_size(self) -> Option<ResidentSize> {
        let read = |thread: Self| {
            let Status { vmrss, rssanon, vmhwm, .. } = thread.parse("status")?;
            let [total, anonymous, highest] = [vmrss?, rssanon?, vmhwm?].map(|it| it << 10);
            Some(ResidentSize { total, anonymous, highest })
        };
        read(self).or_else(|| self.threads().find_map(read))
    }

    /// Whether this process has its parent's memory, as it does between vfork and exec.
    pub fn has_parents_memory(self) -> bool {
        const KCMP_VM: libc::c_long = 1;
        self.ancestry().is_some_and(|ancestry| {
            let [own, parent] =
                [self, ancestry.parent].map(|it| libc::c_long::from(it.0.cast_signed()));
            // SAFETY: the call takes only numbers, and changes nothing.
            unsafe { libc::syscall(libc::SYS_kcmp, own, parent, KCMP_VM, 0_usize, 0_usize) == 0 }
        })
    }
}
