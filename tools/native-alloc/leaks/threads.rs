//! Stops the threads of a process for the scan, and reads their registers.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use profpipe_preload::shared::ExitingThread;
use profpipe_process::registers::register_set;

use super::super::machine::{RED_ZONE_BYTES, STACK_POINTER, THREAD_POINTER, VECTOR_WORDS};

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
            stack_start: saved.sp.load(Relaxed),
            registers: saved.registers.iter().map(|register| register.load(Relaxed)).collect(),
        }
    }

    /// The state of a traced thread. Fails until it has stopped.
    fn traced(id: u32) -> io::Result<Self> {
        let read = |set: libc::c_int| register_set(id.cast_signed(), set);
        let (general, vector) = (read(libc::NT_PRSTATUS)?, read(libc::NT_PRFPREG)?);
        Ok(Self {
            pointer: read(THREAD_POINTER.0)?[THREAD_POINTER.1],
            stack_start: general[STACK_POINTER].saturating_sub(RED_ZONE_BYTES),
            registers: [&general[..], &vector[VECTOR_WORDS]].concat(),
        })
    }
}

/// Makes a request of `ptrace` that takes at most a number.
fn command(request: libc::c_uint, id: u32, number: u64) -> io::Result<()> {
    // SAFETY: the requests that come here read and write no memory of ours.
    let result = unsafe { libc::ptrace(request, id, 0_usize, number) };
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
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
    // SAFETY: all zeros is a valid `siginfo_t`, and the request writes one to the pointer.
    let info = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::ptrace(libc::PTRACE_GETSIGINFO, id, 0_usize, &raw mut info);
        info
    };
    if info.si_code >> 8 == libc::PTRACE_EVENT_STOP { 0 } else { info.si_signo as u64 }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        for &id in self.0.keys() {
            // This fails only for a thread that has ended, or that was never stopped.
            let _ = command(libc::PTRACE_DETACH, id, pending_signal(id));
        }
    }
}
