//! Notices that this process has been stopped and continued, as by Ctrl-Z and `fg`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static HAS_CONTINUED: AtomicBool = AtomicBool::new(false);

extern "C" fn on_continue(_: libc::c_int) {
    HAS_CONTINUED.store(true, Relaxed);
}

pub fn watch() {
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGCONT, on_continue as *const () as libc::sighandler_t) };
}

/// Whether we have been continued since the last call.
pub fn has_ended() -> bool {
    HAS_CONTINUED.swap(false, Relaxed)
}
