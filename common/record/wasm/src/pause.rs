//! Holds the guest's thread still, so that another thread can read counters that belong together.
//!
//! A processor may show the halves of a 128-bit store, or two stores, to other cores in any order.
//! But a signal arrives only between two instructions, and its handler can publish all that came
//! before it. So the handler says that it has arrived, and waits until the reader is done.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, PoisonError};

/// Nothing else here uses it, and by default it is ignored.
const SIGNAL: libc::c_int = libc::SIGURG;

const RUNNING: u8 = 0;
const ASKED: u8 = 1;
const PAUSED: u8 = 2;
static STATE: AtomicU8 = AtomicU8::new(RUNNING);

thread_local! {
    static IS_PAUSABLE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

extern "C" fn on_signal(_: libc::c_int) {
    if IS_PAUSABLE.get() && STATE.compare_exchange(ASKED, PAUSED, AcqRel, Acquire).is_ok() {
        while STATE.load(Acquire) == PAUSED {
            std::thread::yield_now();
        }
    }
}

/// The guest's thread. Its id is a number, so that it can be sent to another.
pub(crate) struct Pausable(usize);

impl Pausable {
    pub fn this_thread() -> Self {
        IS_PAUSABLE.set(true);
        // SAFETY: all zeros is a valid action and set, the pointers are to live locals, and the handler
        // neither allocates nor locks.
        unsafe {
            let (mut action, mut set): (libc::sigaction, libc::sigset_t) = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(SIGNAL, &raw const action, std::ptr::null_mut());
            libc::sigaddset(&raw mut set, SIGNAL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
            Self(libc::pthread_self() as usize)
        }
    }

    /// Calls `read` while the thread stands still. The thread may hold any lock, that of `malloc` too.
    ///
    /// # Safety
    /// The thread must not end meanwhile.
    pub unsafe fn while_paused<T>(&self, read: impl FnOnce() -> T) -> T {
        static ONE_READER: Mutex<()> = Mutex::new(());
        if IS_PAUSABLE.get() {
            return read();
        }
        let _turn = ONE_READER.lock().unwrap_or_else(PoisonError::into_inner);
        STATE.store(ASKED, Release);
        // SAFETY: the caller guarantees that the thread exists.
        unsafe { libc::pthread_kill(self.0 as libc::pthread_t, SIGNAL) };
        while STATE.load(Acquire) != PAUSED {
            std::thread::yield_now();
        }
        let result = read();
        STATE.store(RUNNING, Release);
        result
    }
}
