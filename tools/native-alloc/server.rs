//! Owns the shared memory, and answers the library's requests on a thread of its own.

use std::fs::File;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_io::{Error, Result};

use super::shared::{Request, RpcSlot, Shared, UNKNOWN_STACK, slot_state};
use super::unwind::Objects;
use super::{maps, patch, process};

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    registered_processes: u64,
    /// The first failure to hook an allocator.
    failure: Option<Error>,
}

pub struct Server {
    pub shared: &'static Shared,
    file: File,
    state: Arc<Mutex<State>>,
}

/// A wait ends after a second at the latest.
fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let timeout = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    // SAFETY: the kernel only reads the word and the timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &raw const timeout) };
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    pub fn start() -> Result<Self> {
        let file = process::memory_file(c"native-alloc")?;
        file.set_len(size_of::<Shared>() as u64)?;
        let mapping = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        // SAFETY: the mapping has that size, is never removed, and zeros are valid for its atomics.
        let shared = unsafe { &*mapping.as_ptr().cast::<Shared>() };
        shared.recorder_pid.store(std::process::id(), Relaxed);
        // Reserve the unknown stack. Its one frame, the unknown frame, is 0 already.
        shared.stack_count.store(1, Relaxed);
        shared.frame_count.store(1, Relaxed);
        shared.stacks[UNKNOWN_STACK as usize].depth.store(1, Relaxed);

        let state = Arc::new(Mutex::new(State::default()));
        let thread_state = Arc::clone(&state);
        std::thread::spawn(move || serve(shared, &thread_state));
        Ok(Self { shared, file, state })
    }

    /// The path by which the library opens the shared memory.
    pub fn path(&self) -> String {
        process::path_of(&self.file)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How many processes have loaded the library.
    pub fn registered_processes(&self) -> u64 {
        self.state().registered_processes
    }

    /// Fails if a process has an allocator that could not be hooked.
    pub fn check(&self) -> Result<()> {
        self.state().failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.closed.store(1, Release);
    }
}

fn serve(shared: &Shared, state: &Mutex<State>) -> ! {
    loop {
        let requests_seen = shared.request_count.load(Acquire);
        for slot in &shared.rpc_slots {
            answer(shared, slot, state);
        }
        futex(&shared.request_count, libc::FUTEX_WAIT, requests_seen);
        let is_idle = shared.request_count.load(Relaxed) == requests_seen;
        if is_idle {
            shared.rpc_slots.iter().for_each(free_if_abandoned);
        }
    }
}

/// Frees the slot of a thread that was killed while it waited for its reply.
fn free_if_abandoned(slot: &RpcSlot) {
    use slot_state::{FREE, REPLIED};
    let thread = format!("/proc/{}", slot.thread_id.load(Relaxed));
    if slot.state.load(Acquire) == REPLIED && !std::path::Path::new(&thread).exists() {
        let _ = slot.state.compare_exchange(REPLIED, FREE, Release, Relaxed);
    }
}

/// Replies to the request in `slot`, if there is one.
fn answer(shared: &Shared, slot: &RpcSlot, state: &Mutex<State>) {
    let Some(request) = Request::from_state(slot.state.load(Acquire)) else { return };
    let thread_id = slot.thread_id.load(Relaxed);
    let argument = slot.value.load(Relaxed);
    let state = &mut *lock(state);
    let result = match request {
        Request::GetUnwindRule => Ok(state.objects.unwind_rule(thread_id, argument).0),
        Request::Register => {
            state.registered_processes += 1;
            patch::prepare(&mut state.objects, thread_id, argument, shared, slot)
        }
        Request::ReportPatchFailure => {
            Err(std::io::Error::from_raw_os_error(argument as i32).to_string())
        }
    };
    if let Err(reason) = &result {
        let error = Error::new(format!("its own allocator cannot be hooked: {reason}"))
            .in_file(maps::executable(thread_id).display())
            .remedy("link it with the C library's malloc; for MoonBit, set MOON_CC=cc");
        state.failure.get_or_insert(error);
    }
    slot.value.store(result.unwrap_or(0), Relaxed);
    slot.state.store(slot_state::REPLIED, Release);
    futex(&slot.state, libc::FUTEX_WAKE, 1);
}
