//! Owns the shared memory, and answers the library's requests on a thread of its own.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_io::{Error, Result, thread};
use profpipe_preload::shared::{Request, RpcSlot, Shared, UNKNOWN_STACK, option, slot_state};
use profpipe_process::TaskId;
use profpipe_process::proc::path_of_descriptor;
use rustix::thread::futex::{self, Flags, Timespec};

use super::hooks::Wanted;
use super::process;
use super::requests::Responder;

pub struct Server {
    pub shared: &'static Shared,
    file: File,
    state: Arc<Mutex<Responder>>,
}

/// The processes and the abandoned slots are looked after this long after a request.
const IDLE_TIME: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

fn lock(state: &Mutex<Responder>) -> MutexGuard<'_, Responder> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks the mutex that tells the library when this thread, and so the recorder, has ended. A pid
/// would not do: it stays until the recorder's parent collects it.
fn hold_recorder_mutex(shared: &'static Shared) {
    let mutex = shared.recorder_mutex.as_ptr().cast_mut().cast::<libc::pthread_mutex_t>();
    let mut attributes = std::mem::MaybeUninit::uninit();
    // SAFETY: the attributes are initialized first. The mutex has room, stays mapped, and is
    // written by nothing else.
    unsafe {
        libc::pthread_mutexattr_init(attributes.as_mut_ptr());
        libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
        libc::pthread_mutex_init(mutex, attributes.as_ptr());
        libc::pthread_mutex_lock(mutex);
    }
}

impl Server {
    pub fn start(wanted: Wanted, command_lines: profpipe_process::CommandLines) -> Result<Self> {
        let file = process::memory_file(c"native-alloc")?;
        file.set_len(size_of::<Shared>() as u64).map_err(|error| {
            Error::new(format!("cannot make the memory that is shared with the program: {error}"))
                .remedy("ulimit -f limits it too, and must allow 4 GB")
        })?;
        let mapping = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        // SAFETY: the mapping has that size, is never removed, and zeros are valid for its atomics.
        let shared = unsafe { &*mapping.as_ptr().cast::<Shared>() };
        hold_recorder_mutex(shared);
        shared.options.store(wanted.options, Relaxed);
        // The first record is that of no process.
        shared.process_count.store(1, Relaxed);
        // Reserve the unknown stack. Its one frame, the unknown frame, is 0 already.
        shared.stack_count.store(1, Relaxed);
        shared.frame_count.store(1, Relaxed);
        shared.stacks[UNKNOWN_STACK as usize].depth.store(1, Relaxed);

        let state = Arc::new(Mutex::new(Responder::new(wanted, command_lines)));
        let thread_state = Arc::clone(&state);
        thread::spawn(move || serve(shared, &thread_state))?;
        Ok(Self { shared, file, state })
    }

    /// The path by which the library opens the shared memory.
    pub fn path(&self) -> PathBuf {
        path_of_descriptor(&self.file)
    }

    pub fn state(&self) -> MutexGuard<'_, Responder> {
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

fn serve(shared: &Shared, state: &Mutex<Responder>) -> ! {
    loop {
        let requests_seen = shared.request_count.load(Acquire);
        for slot in &shared.rpc_slots {
            answer(shared, slot, state);
        }
        if shared.options.load(Relaxed) & option::PEAK != 0 {
            lock(state).heaps.look(shared);
        }
        let _ = futex::wait(&shared.request_count, Flags::empty(), requests_seen, Some(&IDLE_TIME));
        let is_idle = shared.request_count.load(Relaxed) == requests_seen;
        if is_idle {
            shared.rpc_slots.iter().for_each(free_if_abandoned);
        }
    }
}

/// Frees the slot of a thread that was killed while it waited for its reply.
fn free_if_abandoned(slot: &RpcSlot) {
    use slot_state::{FREE, REPLIED};
    if slot.state.load(Acquire) == REPLIED
        && TaskId(slot.thread_id.load(Relaxed)).ancestry().is_none()
    {
        let _ = slot.state.compare_exchange(REPLIED, FREE, Release, Relaxed);
    }
}

/// Replies to the request in `slot`, if there is one.
fn answer(shared: &Shared, slot: &RpcSlot, state: &Mutex<Responder>) {
    let Some(request) = Request::from_state(slot.state.load(Acquire)) else { return };
    let reply = lock(state).answer(shared, request, slot);
    slot.value.store(reply, Relaxed);
    slot.state.store(slot_state::REPLIED, Release);
    let _ = futex::wake(&slot.state, Flags::empty(), 1);
}
