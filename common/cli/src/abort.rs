//! Turns running out of memory into an error message and an ordinary exit status.

/// When an allocation fails, the standard library says so and aborts. This catches the abort.
#[cfg(unix)]
pub(crate) fn explain_exhaustion(status: u8) {
    let tool = profpipe_io::tool_name();
    let message = format!("{tool}: aborted; the input may need more memory than there is\n");
    let explain = move || {
        // SAFETY: the buffer is live, and the call is async-signal-safe.
        unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
        profpipe_io::interrupt::try_remove_unfinished_files();
        signal_hook::low_level::exit(status.into())
    };
    // SAFETY: the handler waits for no lock, and allocates only for a path of hundreds of bytes.
    let _ = unsafe { signal_hook::low_level::register(libc::SIGABRT, explain) };
}

#[cfg(not(unix))]
pub(crate) fn explain_exhaustion(_status: u8) {}
