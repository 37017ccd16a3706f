//! Halts a guest that has outlasted its recording.
//!
//! The guest would end with the process, but a reader that stalls can delay that for ever. Nothing
//! is compiled into it to make it stoppable, since that would slow it and distort its profile.
//! Instead its code loses the permission to be executed. Its next instruction faults, be it in a
//! loop or on the return from a long import, and the handler of that fault never returns. So it
//! always halts in its own code, where it holds none of the host's locks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::mm::{MprotectFlags, mprotect};
use wasmtime::Store;
use wasmtime::unix::StoreExt;

use crate::Host;
use crate::compile::Code;

static IS_HALTED: AtomicBool = AtomicBool::new(false);

/// Every store in which the guest runs needs this.
pub(crate) fn prepare(store: &mut Store<Host>) {
    let on_fault = |_, _, _| {
        while IS_HALTED.load(Ordering::SeqCst) {
            std::thread::sleep(Duration::from_secs(3600));
        }
        false
    };
    // SAFETY: the handler only reads an atomic and sleeps, which is async-signal-safe.
    unsafe { store.set_signal_handler(on_fault) };
}

pub(crate) fn halt(code: &Code) {
    IS_HALTED.store(true, Ordering::SeqCst);
    let text = code.text();
    // SAFETY: the text has whole pages to itself, since it alone is executable. It stays readable,
    // and it is executed only in stores that have the handler above.
    let _ = unsafe { mprotect(text.as_ptr().cast_mut().cast(), text.len(), MprotectFlags::READ) };
}
