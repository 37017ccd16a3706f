//! Stops the threads of a process for the scan, and reads their registers.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use profpipe_preload::shared::ExitingThread;
use profpipe_process::TaskId;
use profpipe_process::ptrace::{self, StopProgress, StoppedThread};

use super::super::machine::{RED_ZONE_BYTES, STACK_POINTER, THREAD_POINTER, VECTOR_WORDS};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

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

    fn stopped(thread: &StoppedThread) -> io::Result<Self> {
        let read = |set: libc::c_int| thread.registers(set);
        let (general, vector) = (read(libc::NT_PRSTATUS)?, read(libc::NT_PRFPREG)?);
        Ok(Self {
            pointer: read(THREAD_POINTER.0)?[THREAD_POINTER.1],
            stack_start: general[STACK_POINTER].saturating_sub(RED_ZONE_BYTES),
            registers: [&general[..], &vector[VECTOR_WORDS]].concat(),
        })
    }
}

/// Whether a thread has ended. The main one stays as a zombie while others run.
fn has_ended(id: TaskId) -> bool {
    id.executable().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The stopped threads by id, with `None` for those that ended first. Dropping this resumes them.
pub struct Stopped(BTreeMap<TaskId, Option<StoppedThread>>);

impl Stopped {
    /// Stops the other threads of the process of `caller`.
    pub fn all_but(caller: TaskId) -> io::Result<Self> {
        let mut stopped = Self(BTreeMap::new());
        // A thread that is not stopped yet may start another.
        loop {
            let is_running = |id: &TaskId| *id != caller && !stopped.0.contains_key(id);
            let running: Vec<TaskId> = caller.threads().filter(is_running).collect();
            if running.is_empty() {
                return Ok(stopped);
            }
            for id in running {
                let thread = stop(id).map_err(|error| {
                    io::Error::other(format!("its threads cannot be stopped with ptrace: {error}"))
                })?;
                stopped.0.insert(id, thread);
            }
        }
    }

    pub fn threads(&self) -> io::Result<Vec<Thread>> {
        self.0.values().flatten().map(Thread::stopped).collect()
    }
}

/// `None` if the thread has ended.
fn stop(id: TaskId) -> io::Result<Option<StoppedThread>> {
    if let Err(error) = ptrace::ask_to_stop(id) {
        return if has_ended(id) { Ok(None) } else { Err(error) };
    }
    let asked = Instant::now();
    while asked.elapsed() < STOP_TIMEOUT {
        match ptrace::poll(id) {
            StopProgress::Stopped(thread) => return Ok(Some(thread)),
            StopProgress::NotYet if !has_ended(id) => std::thread::sleep(POLL_INTERVAL),
            StopProgress::NotYet | StopProgress::Gone => return Ok(None),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // This fails only for a thread that has been killed.
        std::mem::take(&mut self.0).into_values().flatten().for_each(|thread| _ = thread.resume());
    }
}
