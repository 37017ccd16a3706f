//! Stops a thread of another process for a moment, to read its registers.
//!
//! ```text
//! ask_to_stop -> poll, until it has stopped -> registers -> resume
//! ```
//!
//! The thread is traced only in between. So its signals, forks and execs are its own affair, and if
//! we are killed, the kernel lets it go on. All calls for one thread must come from one of ours.
//!
//! A stop wakes a thread that sleeps in a system call. The kernel restarts most calls afterwards, but
//! a few, such as `epoll_wait`, fail with EINTR. On x86-64 we turn that into a restart too. On aarch64
//! the call's first argument is lost by then.

use std::io;

use procfs::process::Status;

use crate::TaskId;
use crate::child::{self, ChildEvent};

/// What has become of a thread that was asked to stop.
pub enum StopProgress {
    /// It stops when it next gets a CPU.
    NotYet,
    /// It stands still.
    Stopped(StoppedThread),
    /// It has ended.
    Gone,
}

/// A thread that stands still until [`resume`](Self::resume).
pub struct StoppedThread {
    id: TaskId,
    /// A signal that it was about to get, or 0.
    signal: i32,
}

/// Makes one of the requests that take a number and no pointer.
fn request(request: libc::c_uint, thread: TaskId, number: i32) -> io::Result<()> {
    // SAFETY: SEIZE, INTERRUPT and DETACH use neither argument as a pointer.
    match unsafe { libc::ptrace(request, thread.0, 0_usize, number as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes sure that ptrace may be used on `process`, or on a child of ours.
pub fn check_allowed(process: Option<TaskId>) -> io::Result<()> {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root()) {
        return Err(rustix::io::Errno::PERM.into());
    }
    // No process has this id, so only a filter can answer anything else than that.
    match request(libc::PTRACE_SEIZE, TaskId(i32::MAX.cast_unsigned()), 0) {
        Err(error) if error.raw_os_error() != Some(libc::ESRCH) => Err(error),
        // Opening its memory takes the same permission as tracing it, and does not disturb it.
        _ => process.map(|it| crate::proc::Memory::open(it.living_thread())).transpose().map(drop),
    }
}

/// If this succeeds, [`poll`] must be called until the thread has stopped or gone.
pub fn ask_to_stop(thread: TaskId) -> io::Result<()> {
    ask_to_stop_after(thread, || ())
}

/// As [`ask_to_stop`], and calls `last_look` in the last microsecond before the request.
pub fn ask_to_stop_after<T>(thread: TaskId, last_look: impl FnOnce() -> T) -> io::Result<T> {
    request(libc::PTRACE_SEIZE, thread, 0)?;
    let seen = last_look();
    // This fails only if the thread has just ended, which `poll` will find.
    let _ = request(libc::PTRACE_INTERRUPT, thread, 0);
    Ok(seen)
}

/// Whether the calling thread traces `thread`. One that runs a new program takes its process's id,
/// and so a thread that we have asked to stop can turn up under another.
pub fn is_traced(thread: TaskId) -> bool {
    thread.tracer().is_some_and(|it| it.raw() == Ok(rustix::thread::gettid()))
}

/// Looks without taking the report, so that a signal is still delivered if we are killed now.
pub fn poll(thread: TaskId) -> StopProgress {
    match child::peek(Some(thread), libc::WSTOPPED | libc::WNOHANG | libc::__WALL) {
        Ok(None) => StopProgress::NotYet,
        Ok(Some(ChildEvent::Trapped { status })) => {
            // The status of a stop that is no signal's has ptrace's event above its low byte.
            let signal = if status >> 8 == 0 { status } else { 0 };
            StopProgress::Stopped(StoppedThread { id: thread, signal })
        }
        Ok(Some(ChildEvent::Ended(_))) => {
            // Its parent hears of its end only after its tracer has. Our own children are collected
            // by the recording, which needs their status.
            let is_our_child = |it: Status| it.tgid == it.pid && it.ppid as u32 == TaskId::own().0;
            if thread.parse("status").is_some_and(|status| !is_our_child(status)) {
                child::collect(thread);
            }
            StopProgress::Gone
        }
        Err(_) => StopProgress::Gone,
    }
}

impl StoppedThread {
    /// One of its sets of registers, such as `NT_PRSTATUS`, as the words of the kernel's structure.
    pub fn registers(&self, set: libc::c_int) -> io::Result<Vec<u64>> {
        /// The largest set that is asked for is that of aarch64's vector registers.
        const MOST_WORDS: usize = 66;
        let mut words = vec![0_u64; MOST_WORDS];
        let mut room =
            libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&*words) };
        // SAFETY: the kernel writes no more than `room` says, and then its own length there.
        if unsafe { libc::ptrace(libc::PTRACE_GETREGSET, self.id.0, set as usize, &raw mut room) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        words.truncate(room.iov_len / size_of::<u64>());
        Ok(words)
    }

    /// Gives the call the result that makes the kernel restart it, unless a signal handler runs
    /// first. In that case the program gets the EINTR that it would have had without us.
    #[cfg(target_arch = "x86_64")]
    fn restart_interrupted_call(&self) {
        const RESTART_UNLESS_HANDLED: i64 = -514;
        let Ok(registers) = self.registers(libc::NT_PRSTATUS) else { return };
        if size_of_val(&*registers) != size_of::<libc::user_regs_struct>() {
            return;
        }
        let [result, call] = [libc::RAX, libc::ORIG_RAX].map(|at| registers[at as usize] as i64);
        // `close` has done its work even when it fails so.
        if result == -i64::from(libc::EINTR) && call >= 0 && call != libc::SYS_close {
            let place = libc::RAX as usize * size_of::<u64>();
            // SAFETY: the request uses neither argument as a pointer.
            unsafe {
                libc::ptrace(libc::PTRACE_POKEUSER, self.id.0, place, RESTART_UNLESS_HANDLED)
            };
        }
    }

    /// Lets it go on. This fails if it was killed meanwhile, and it must then be polled again.
    pub fn resume(self) -> io::Result<()> {
        #[cfg(target_arch = "x86_64")]
        self.restart_interrupted_call();
        request(libc::PTRACE_DETACH, self.id, self.signal)
    }
}
