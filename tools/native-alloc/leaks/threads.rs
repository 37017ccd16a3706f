//! Stops the threads of a process for the scan, and reads their registers.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::super::shared::ExitingThread;

/// A function may use this much below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Clone)]
pub struct Thread {
    /// The address of its control block.
    pub pointer: u64,
    /// The lowest address of its stack that is in use.
    pub stack_start: u64,
    pub registers: Vec<u64>,
}

impl Thread {
    pub fn exiting(saved: &ExitingThread) -> Self {
        Self {
            pointer: saved.thread_pointer.load(Relaxed),
            stack_start: saved.rsp.load(Relaxed),
            registers: saved.registers.iter().map(|register| register.load(Relaxed)).collect(),
        }
    }

    /// The state of a traced thread. Fails until it has stopped.
    fn traced(id: u32) -> io::Result<Self> {
        // The places in `user_regs_struct`, and those of xmm0 to xmm15 in `user_fpregs_struct`.
        const RSP: usize = libc::RSP as usize;
        const FS_BASE: usize = libc::FS_BASE as usize;
        const XMM: std::ops::Range<usize> = 20..52;
        let general = query(libc::PTRACE_GETREGS, id)?;
        let vector = query(libc::PTRACE_GETFPREGS, id)?;
        Ok(Self {
            pointer: general[FS_BASE],
            stack_start: general[RSP].saturating_sub(RED_ZONE_BYTES),
            registers: [&general[..], &vector[XMM]].concat(),
        })
    }
}

/// Makes a request of `ptrace` that takes at most a number.
fn command(request: libc::c_uint, id: u32, number: u64) -> io::Result<()> {
    // SAFETY: the requests that come here read and write no memory of ours.
    let result = unsafe { libc::ptrace(request, id, 0_usize, number) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Makes a request of `ptrace` that fills in a structure, and returns that as words.
fn query(request: libc::c_uint, id: u32) -> io::Result<[u64; 64]> {
    let mut words = [0_u64; 64];
    // SAFETY: the largest such structure that we ask for has 512 bytes.
    let result = unsafe { libc::ptrace(request, id, 0_usize, words.as_mut_ptr()) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(words) }
}

/// Whether a thread has ended. The main one stays as a zombie while others run.
fn has_ended(id: u32) -> bool {
    std::fs::read_link(format!("/proc/{id}/exe"))
        .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The stopped threads by id, with `None` for those that ended first. Dropping this resumes them.
pub struct Stopped(BTreeMap<u32, Option<Thread>>);

impl Stopped {
    /// Stops the other threads of the process of `caller`.
    pub fn all_but(caller: u32) -> io::Result<Self> {
        let mut stopped = Self(BTreeMap::new());
        // A thread that is not stopped yet may start another.
        loop {
            let running: Vec<u32> = std::fs::read_dir(format!("/proc/{caller}/task"))?
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
                .filter(|id| *id != caller && !stopped.0.contains_key(id))
                .collect();
            if running.is_empty() {
                return Ok(stopped);
            }
            for id in running {
                stopped.0.insert(id, None);
                let state = stop(id).map_err(|error| {
                    io::Error::other(format!("its threads cannot be stopped with ptrace: {error}"))
                })?;
                stopped.0.insert(id, state);
            }
        }
    }

    pub fn threads(&self) -> Vec<Thread> {
        self.0.values().flatten().cloned().collect()
    }
}

/// Stops a thread, and returns its state, or `None` if it has ended.
fn stop(id: u32) -> io::Result<Option<Thread>> {
    let seized =
        command(libc::PTRACE_SEIZE, id, 0).and_then(|()| command(libc::PTRACE_INTERRUPT, id, 0));
    if let Err(error) = seized {
        return if has_ended(id) { Ok(None) } else { Err(error) };
    }
    // This polls, because `waitpid` could take the program's status from the thread that waits.
    let started = Instant::now();
    loop {
        match Thread::traced(id) {
            Ok(thread) => return Ok(Some(thread)),
            Err(_) if has_ended(id) => return Ok(None),
            Err(error) if started.elapsed() > STOP_TIMEOUT => return Err(error),
            Err(_) => std::thread::sleep(POLL_INTERVAL),
        }
    }
}

/// The signal that a traced thread was about to get when it stopped, or 0.
fn pending_signal(id: u32) -> u64 {
    // `si_signo` is the first half of the first word, and `si_code` that of the second.
    let Ok([first, second, ..]) = query(libc::PTRACE_GETSIGINFO, id) else { return 0 };
    let is_our_stop = (second as i32) >> 8 == libc::PTRACE_EVENT_STOP;
    if is_our_stop { 0 } else { u64::from(first as u32) }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for &id in self.0.keys() {
            // This fails only for a thread that has ended, or that was never stopped.
            let _ = command(libc::PTRACE_DETACH, id, pending_signal(id));
        }
    }
}
