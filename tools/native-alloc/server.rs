//! Owns the shared memory, and answers the program's questions on a thread of its own.

use std::fs::File;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_cli::{self as cli, Error};

use super::shared::{Mailbox, Shared, mail};
use super::unwind::Code;
use super::{patch, process};

#[derive(Default)]
pub struct State {
    pub code: Code,
    processes: u64,
    failure: Option<Error>,
}

pub struct Server {
    pub shared: &'static Shared,
    file: File,
    state: Arc<Mutex<State>>,
}

fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let timeout = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    // SAFETY: the kernel only reads the word and the timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &raw const timeout) };
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    pub fn start() -> cli::Result<Self> {
        let file = process::memory_file(c"native-alloc")?;
        file.set_len(size_of::<Shared>() as u64)?;
        let mapping = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        // SAFETY: the mapping has that size, is never removed, and zeros are valid for its atomics.
        let shared = unsafe { &*mapping.as_ptr().cast::<Shared>() };
        shared.recorder.store(std::process::id(), Relaxed);
        // Stack 0 is the frame 0 alone.
        [&shared.stack_count, &shared.arena_len, &shared.stacks[0].len]
            .iter()
            .for_each(|word| word.store(1, Relaxed));

        let state = Arc::new(Mutex::new(State::default()));
        let serving = Arc::clone(&state);
        std::thread::spawn(move || {
            loop {
                let rung = shared.doorbell.load(Acquire);
                shared.mailboxes.iter().for_each(|mailbox| answer(shared, mailbox, &serving));
                futex(&shared.doorbell, libc::FUTEX_WAIT, rung);
                if shared.doorbell.load(Relaxed) == rung {
                    shared.mailboxes.iter().for_each(reclaim);
                }
            }
        });
        Ok(Self { shared, file, state })
    }

    pub fn path(&self) -> String {
        process::path_of(&self.file)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How many have reported in.
    pub fn processes(&self) -> u64 {
        self.state().processes
    }

    /// Fails if a process has an allocator that could not be diverted.
    pub fn check(&self) -> cli::Result<()> {
        self.state().failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.closed.store(1, Release);
    }
}

/// Frees the mailbox of a thread that was killed while it waited.
fn reclaim(mailbox: &Mailbox) {
    let thread = format!("/proc/{}", mailbox.thread.load(Relaxed));
    if mailbox.state.load(Acquire) == mail::ANSWERED && !std::path::Path::new(&thread).exists() {
        let _ = mailbox.state.compare_exchange(mail::ANSWERED, mail::FREE, Release, Relaxed);
    }
}

fn answer(shared: &Shared, mailbox: &Mailbox, state: &Mutex<State>) {
    let question = mailbox.state.load(Acquire);
    if ![mail::ASK_RULE, mail::HELLO, mail::CANNOT_PATCH].contains(&question) {
        return;
    }
    let (thread, word, state) =
        (mailbox.thread.load(Relaxed), mailbox.word.load(Relaxed), &mut *lock(state));
    let reply = match question {
        mail::ASK_RULE => Ok(state.code.rule(thread, word).0),
        mail::HELLO => {
            state.processes += 1;
            patch::plan(&mut state.code, thread, word, shared, mailbox)
        }
        _ => Err(std::io::Error::from_raw_os_error(word as i32).to_string()),
    };
    let reply = reply.unwrap_or_else(|why| {
        let program = std::fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default();
        let error = Error::new(format!("its own allocator cannot be diverted: {why}"))
            .in_file(program.display());
        state.failure.get_or_insert(
            error.remedy("link it with the C library's malloc; for MoonBit, set MOON_CC=cc"),
        );
        0
    });
    mailbox.word.store(reply, Relaxed);
    mailbox.state.store(mail::ANSWERED, Release);
    futex(&mailbox.state, libc::FUTEX_WAKE, 1);
}
