//! The timer and its signal handler.
//!
//! A POSIX timer sends SIGPROF to the guest's thread once an interval. The handler walks the stack
//! from the interrupted registers, and pushes it to the ring buffer. It may interrupt any code,
//! `malloc` included, so it takes no lock and allocates nothing: all that it needs is made
//! beforehand.
//!
//! CPU-time timers tick only with the scheduler, every 4 ms on many kernels. So the timer is on the
//! monotonic clock, and each sample is weighted by the CPU time that the thread has used since the
//! last one. A signal that finds less than half an interval used takes no sample. At 1 ms:
//!
//! ```text
//! signal at   the thread's CPU time   sample
//! 1 ms        1.0 ms                  1.0 ms
//! 2 ms        1.2 ms                  none: the thread was mostly off the CPU
//! 3 ms        2.1 ms                  1.1 ms
//! ```

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result};
use profpipe_symbols::unwind::Register;

use super::machine;
use super::unwind::{Walker, is_in_system_call};
use crate::sampling::{CodeOffset, MAX_FRAMES, Ring, thread_cpu_time};
use crate::{Compiled, Probe};

/// A walk of so few frames, all of them the guest's, is not worth reading the clock again.
const SHORT_WALK_FRAMES: usize = 256;

/// All that the handler uses. Only the guest's thread touches it, and while the timer runs, only
/// in the handler.
struct HandlerState {
    walker: Walker,
    ring: &'static Ring,
    frames: Vec<CodeOffset>,
    interval: Duration,
    started: Instant,
    /// How much of the thread's CPU time is in samples already, or was our own.
    cpu_accounted: Duration,
    /// The thread's CPU time at the last signal.
    cpu_at_last_signal: Duration,
}

static STATE: AtomicPtr<HandlerState> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    static IS_GUEST: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

struct SignalSampler {
    state: Option<Box<HandlerState>>,
    /// The id of the running timer, as a number so that the sampler can be sent to its thread.
    timer: Option<usize>,
}

/// Allocates all that the handler needs. The timer starts in [`Probe::begin`].
pub fn prepare(compiled: &Compiled, ring: &'static Ring, interval: Duration) -> Box<dyn Probe> {
    let state = HandlerState {
        walker: Walker::new(compiled.code.clone()),
        ring,
        frames: Vec::with_capacity(MAX_FRAMES),
        interval,
        started: Instant::now(),
        cpu_accounted: Duration::ZERO,
        cpu_at_last_signal: Duration::ZERO,
    };
    Box::new(SignalSampler { state: Some(Box::new(state)), timer: None })
}

/// # Safety
/// Only the kernel may call it, with the context of the thread that it has interrupted.
unsafe extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    // A SIGPROF from elsewhere may reach any thread.
    if !IS_GUEST.get() {
        return;
    }
    // SAFETY: `STATE` is null or a leaked box that only this thread uses. The signal is blocked
    // while its handler runs, so this is the only reference.
    let Some(state) = (unsafe { STATE.load(Ordering::Acquire).as_mut() }) else { return };
    // SAFETY: the kernel passes a `ucontext_t` to a handler that has `SA_SIGINFO`.
    let registers = machine::registers_of(unsafe { &*context.cast::<libc::ucontext_t>() });

    let now = thread_cpu_time();
    let since_signal = now.saturating_sub(state.cpu_at_last_signal);
    state.cpu_at_last_signal = now;
    // A sleeping thread is woken by each signal. That time is ours, not the program's.
    // SAFETY: that is where this thread was interrupted.
    if since_signal < state.interval / 2 && unsafe { is_in_system_call(registers[Register::IP]) } {
        state.cpu_accounted += since_signal;
        return;
    }
    let cpu = now.saturating_sub(state.cpu_accounted);
    if cpu >= state.interval / 2 {
        // SAFETY: `begin` has found the bounds of the stack on this thread, which is the guest's.
        unsafe { state.walker.walk(registers, &mut state.frames) };
        // If the ring is full, the time goes to the next sample, so the total stays right.
        let nanos = u32::try_from(cpu.as_nanos()).unwrap_or(u32::MAX);
        let time = state.started.elapsed().as_nanos() as u64;
        if state.ring.push(nanos, time, &state.frames).is_some() {
            state.cpu_accounted += Duration::from_nanos(nanos.into());
        }
        // If a long walk counted as the program's time, it could call for the next walk at once.
        if state.frames.len() > SHORT_WALK_FRAMES || state.frames[0] == CodeOffset::RUNTIME {
            let walked = thread_cpu_time().saturating_sub(now);
            state.cpu_accounted += walked;
            state.cpu_at_last_signal += walked;
        }
    }
}

fn check(status: c_int) -> Result<()> {
    let failure =
        || Error::new(format!("cannot start the sampling timer: {}", io::Error::last_os_error()));
    if status == 0 { Ok(()) } else { Err(failure()) }
}

impl Probe for SignalSampler {
    fn begin(&mut self) -> Result<()> {
        let Some(mut state) = self.state.take() else { return Ok(()) };
        let interval = state.interval;
        state.walker.find_stack_bounds();
        state.started = Instant::now();
        state.cpu_accounted = thread_cpu_time();
        state.cpu_at_last_signal = state.cpu_accounted;
        IS_GUEST.set(true);
        STATE.store(Box::into_raw(state), Ordering::Release);

        // SAFETY: all zeros is a valid value of both, and `gettid` cannot fail.
        let (mut action, mut event, thread): (libc::sigaction, libc::sigevent, _) =
            unsafe { (std::mem::zeroed(), std::mem::zeroed(), libc::gettid()) };
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = libc::SIGPROF;
        event.sigev_notify_thread_id = thread;
        let period = libc::timespec {
            tv_sec: interval.as_secs() as i64,
            tv_nsec: interval.subsec_nanos().into(),
        };
        let schedule = libc::itimerspec { it_interval: period, it_value: period };
        let mut timer: libc::timer_t = std::ptr::null_mut();
        // SAFETY: the pointers are to live locals, and the handler neither allocates nor locks.
        unsafe {
            check(libc::sigaction(libc::SIGPROF, &raw const action, std::ptr::null_mut()))?;
            check(libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer))?;
            self.timer = Some(timer as usize);
            check(libc::timer_settime(timer, 0, &raw const schedule, std::ptr::null_mut()))
        }
    }
}

impl Drop for SignalSampler {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            // SAFETY: `begin` created this timer, and it is deleted once.
            unsafe { libc::timer_delete(timer as libc::timer_t) };
        }
    }
}
