//! Turns an abort into an error message and an ordinary exit status.

/// Catches SIGABRT. When an allocation fails, the standard library says so and aborts. It does the
/// same for a few other faults, and the handler cannot tell those apart.
#[cfg(unix)]
pub(crate) fn explain(status: u8) {
    let (tool, our_pid) = (profpipe_io::tool_name(), std::process::id().cast_signed());
    let by_itself = format!(
        "{tool}: aborted; if an allocation failed above, the input needs more memory than there is\n"
    );
    let by_another = format!("{tool}: another process aborted it with SIGABRT\n");
    let explain = move |signal: &libc::siginfo_t| {
        // SAFETY: SIGABRT is always sent by a process, so the kernel has filled in this field.
        let sender = unsafe { signal.si_pid() };
        let message = if sender == our_pid { &by_itself } else { &by_another };
        let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
        profpipe_io::interrupt::try_remove_unfinished_files();
        signal_hook::low_level::exit(status.into())
    };
    // SAFETY: the handler waits for no lock, and allocates only for a path of hundreds of bytes.
    let _ = unsafe { signal_hook_registry::register_sigaction(libc::SIGABRT, explain) };
}

#[cfg(not(unix))]
pub(crate) fn explain(_status: u8) {}
