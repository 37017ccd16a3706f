//! The shared memory, and the settings that the recorder has put there.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use crate::shared::Shared;

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
// These are copies, since other processes write to their cache line in the shared memory.
static OPTIONS: AtomicU32 = AtomicU32::new(0);
static SAMPLE_BYTES: AtomicU64 = AtomicU64::new(0);

/// Starts counting in `shared`, by its settings.
pub fn adopt(shared: &'static Shared) {
    OPTIONS.store(shared.options.load(Relaxed), Relaxed);
    SAMPLE_BYTES.store(shared.sample_bytes.load(Relaxed), Relaxed);
    SHARED.store(core::ptr::from_ref(shared).cast_mut(), Relaxed);
}

/// Stops counting for good.
pub fn abandon() {
    SHARED.store(core::ptr::null_mut(), Relaxed);
    OPTIONS.store(0, Relaxed);
}

/// The shared memory, or `None` before the constructor has run or if it could not be mapped.
#[inline(always)]
pub fn shared() -> Option<&'static Shared> {
    // SAFETY: it is null, or the reference that `adopt` was given.
    unsafe { SHARED.load(Relaxed).as_ref() }
}

/// Whether one of the bits in [`crate::shared::option`] is set.
#[inline(always)]
pub fn has_option(option: u32) -> bool {
    OPTIONS.load(Relaxed) & option != 0
}

/// The mean gap between samples, or 0 to count every allocation.
#[inline(always)]
pub fn sample_bytes() -> u64 {
    SAMPLE_BYTES.load(Relaxed)
}
