//! Samples a guest's stacks, which takes no change to its module.
//!
//! A timer's signal interrupts the guest's thread (`signal`, which explains the whole with an
//! example). The handler walks the stack (`unwind`) into a ring buffer (`ring`), and the recorder's
//! thread finds the function of each address (`code_map`). Where that cannot be done, the guest
//! stops by itself for its samples (`epoch`).

mod code_map;
mod epoch;
mod ring;

use std::num::NonZeroUsize;
use std::time::Duration;

use profpipe_io::{Error, Result, note};

pub use code_map::{CodeMap, Place};
pub use ring::{CodeOffset, Record, Ring};

use crate::{Compiled, Probe};

const MAX_FRAMES: usize = 16_384;

/// Makes the sampler of one method.
type NewSampler = fn(&Compiled, &'static Ring, Duration) -> Box<dyn Probe>;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "."]
mod linux {
    #[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
    #[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
    mod machine;
    pub mod signal;
    mod unwind;
}

const BY_SIGNAL: Option<NewSampler> = cfg_select! {
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")) => { Some(linux::signal::prepare) }
    _ => { None }
};

/// How samples are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// By a timer's signal, at any instruction; it needs Linux.
    Signal,
    /// At the next function or loop, through checks that are compiled in.
    Epoch,
}

impl Default for Method {
    fn default() -> Self {
        if BY_SIGNAL.is_some() { Self::Signal } else { Self::Epoch }
    }
}

impl Method {
    /// The settings that a guest must be compiled with.
    pub fn engine_config(self) -> wasmtime::Config {
        let mut config = crate::engine_config();
        if self == Self::Epoch {
            config
                .epoch_interruption(true)
                .wasm_backtrace_max_frames(NonZeroUsize::new(MAX_FRAMES));
        }
        config
    }

    /// Makes the sampler, which starts in [`Probe::begin`].
    ///
    /// # Errors
    /// When this system does not have the method.
    pub fn prepare(
        self,
        compiled: &Compiled,
        ring: &'static Ring,
        interval: Duration,
    ) -> Result<Box<dyn Probe>> {
        match (self, BY_SIGNAL) {
            (Self::Signal, Some(prepare)) => Ok(prepare(compiled, ring, interval)),
            (Self::Signal, None) => {
                Err(Error::new("signals need Linux on x86-64 or aarch64")
                    .remedy("use --method epoch"))
            }
            (Self::Epoch, _) => {
                note(
                    "samples are taken only where a function or a loop begins, so small functions seem \
                     to cost more, and the time of imports, the collector and instructions \
                     such as memory.fill goes to the code after them",
                );
                Ok(Box::new(epoch::EpochSampler::new(compiled, ring, interval)))
            }
        }
    }
}

/// This runs in a signal handler, where rustix might have to look for the vDSO first.
fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local, and the call is async-signal-safe.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
