//! Walking a graph reads large arrays at random, which small pages make slow.

use std::alloc::{GlobalAlloc, Layout, System};

/// The system's allocator, asking for huge pages for large blocks.
pub struct HugePages;

#[cfg(target_os = "linux")]
fn advise(block: *mut u8, size: usize) -> *mut u8 {
    use rustix::mm::{Advice, madvise};
    const LARGE_BYTES: usize = 4 << 20;
    if size >= LARGE_BYTES && !block.is_null() {
        let before = block.addr() % rustix::param::page_size();
        // SAFETY: the range is the pages of a live block, and this advice changes no contents.
        let _ = unsafe {
            madvise(block.wrapping_sub(before).cast(), size + before, Advice::LinuxHugepage)
        };
    }
    block
}

#[cfg(not(target_os = "linux"))]
fn advise(block: *mut u8, _: usize) -> *mut u8 {
    block
}

// SAFETY: every call goes to `System` unchanged, and its result comes back unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advise(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advise(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advise(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
