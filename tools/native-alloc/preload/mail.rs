//! Questions to the recorder. If it is gone, they go unanswered and the program runs on.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shared::{Mailbox, PATCH_PAGE, Rule, Shared, mail};
use crate::sys::{self, ANONYMOUS, Call, READ_EXECUTE, READ_WRITE, syscall};

fn recorder_is_gone(shared: &Shared) -> bool {
    const NO_SUCH_PROCESS: u64 = 3;
    // SAFETY: signal 0 only tests that the process exists.
    shared.closed.load(Relaxed) != 0
        || unsafe { syscall(Call::Kill, [shared.recorder.load(Relaxed).into()]) }
            == Err(NO_SUCH_PROCESS)
}

fn ask<T>(
    shared: &Shared,
    question: u32,
    argument: u64,
    read: impl FnOnce(&Mailbox) -> T,
) -> Option<T> {
    let mailbox = loop {
        if recorder_is_gone(shared) {
            return None;
        }
        let take = |mailbox: &&Mailbox| {
            mailbox.state.compare_exchange(mail::FREE, mail::TAKEN, Acquire, Relaxed).is_ok()
        };
        match shared.mailboxes.iter().find(take) {
            Some(mailbox) => break mailbox,
            None => sys::wait(&shared.closed, 0),
        }
    };
    // SAFETY: the call has no arguments and no effect.
    mailbox.thread.store(unsafe { syscall(Call::Gettid, []) }.unwrap_or(0) as u32, Relaxed);
    mailbox.word.store(argument, Relaxed);
    mailbox.state.store(question, Release);
    shared.doorbell.fetch_add(1, Release);
    sys::wake(&shared.doorbell);
    while mailbox.state.load(Acquire) == question {
        if recorder_is_gone(shared) {
            return None;
        }
        sys::wait(&mailbox.state, question);
    }
    let answer = read(mailbox);
    mailbox.state.store(mail::FREE, Release);
    Some(answer)
}

pub fn rule(shared: &Shared, address: u64) -> Rule {
    ask(shared, mail::ASK_RULE, address, |mailbox| Rule(mailbox.word.load(Relaxed)))
        .unwrap_or(Rule::LOST)
}

/// Reports in, and diverts the executable's own allocator if it has one.
pub fn hello(shared: &Shared) {
    if let Some(Err(errno)) =
        ask(shared, mail::HELLO, crate::entry::diverted as *const () as u64, patch)
    {
        ask(shared, mail::CANNOT_PATCH, errno, |_| ());
    }
}

fn patch(mailbox: &Mailbox) -> Result<(), u64> {
    const FIXED_NOREPLACE: u64 = 0x10_0000;
    let (page, len) = (mailbox.word.load(Relaxed), PATCH_PAGE as u64);
    if page == 0 {
        return Ok(());
    }
    // SAFETY: the mapping replaces nothing, and is written within its length.
    unsafe {
        syscall(Call::Mmap, [page, len, READ_WRITE, ANONYMOUS | FIXED_NOREPLACE, u64::MAX])
            .and_then(|at| if at == page { Ok(()) } else { Err(17) })?;
        (page..)
            .zip(&mailbox.page)
            .for_each(|(at, byte)| (at as *mut u8).write(byte.load(Relaxed)));
        syscall(Call::Mprotect, [page, len, READ_EXECUTE])?;
    }
    let patches = mailbox.patches.iter().map(|pair| pair.each_ref().map(|word| word.load(Relaxed)));
    for [entry, target] in patches.take_while(|&[entry, _]| entry != 0) {
        let (first, span) = (entry & !4095, entry % 4096 + 5);
        // SAFETY: no code of the executable has run yet, there is one thread, and the recorder has
        // moved the instructions that the jump covers.
        unsafe {
            syscall(Call::Mprotect, [first, span, READ_WRITE])?;
            (entry as *mut u8).write(0xe9);
            ((entry + 1) as *mut u32).write_unaligned(target.wrapping_sub(entry + 5) as u32);
            syscall(Call::Mprotect, [first, span, READ_EXECUTE])?;
        }
    }
    Ok(())
}
