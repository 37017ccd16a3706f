//! Reads the registers of a thread that ptrace has stopped.

use std::io;

/// One of a thread's sets of registers, such as `NT_PRSTATUS`, as the words of the kernel's structure.
///
/// # Errors
/// Fails until the thread has stopped, and once it has ended.
pub fn register_set(thread: libc::pid_t, set: libc::c_int) -> io::Result<Vec<u64>> {
    /// The largest set that is asked for is that of aarch64's vector registers.
    const MOST_WORDS: usize = 66;
    let mut words = vec![0_u64; MOST_WORDS];
    let mut room =
        libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&*words) };
    // SAFETY: the kernel writes no more than `room` says, and then its own length there.
    if unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread, set as usize, &raw mut room) } == -1 {
        return Err(io::Error::last_os_error());
    }
    words.truncate(room.iov_len / size_of::<u64>());
    Ok(words)
}

/// The size of a page of memory. On aarch64 it depends on how the kernel was built.
pub fn page_bytes() -> usize {
    // SAFETY: the call takes only an integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
