//! The clocks and the random numbers that a guest gets. They can be fixed, so that a program does the
//! same work on every run. A process runs one program, so the choice is the process's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant, UNIX_EPOCH};

use wasmtime_wasi::{Deterministic, HostMonotonicClock, HostWallClock, WasiCtxBuilder};

/// The fixed clock starts at the beginning of the year 2020, and each reading advances it this much.
const FIXED_START: Duration = Duration::from_secs(1_577_836_800);
const FIXED_STEP: Duration = Duration::from_millis(1);
const SEED: u64 = 1;
/// WASI's fixed random bytes repeat after this many, which is a prime.
const RANDOM_BYTES: usize = 65_537;

/// What is the same on every run.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Fixed {
    Random,
    RandomAndClock,
}

static FIXED: OnceLock<Fixed> = OnceLock::new();
static READINGS: AtomicU64 = AtomicU64::new(0);
static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Call this before the program runs.
pub fn fix(what: Fixed) {
    let _ = FIXED.set(what);
}

/// How often the program has read a clock.
pub fn clock_readings() -> u64 {
    READINGS.load(Relaxed)
}

fn fixed_reading() -> Option<Duration> {
    let readings = READINGS.fetch_add(1, Relaxed) + 1;
    (FIXED.get() == Some(&Fixed::RandomAndClock))
        .then(|| FIXED_STEP.saturating_mul(readings as u32))
}

pub(crate) fn monotonic_time() -> Duration {
    fixed_reading().unwrap_or_else(|| STARTED.elapsed())
}

/// The time since 1970.
pub(crate) fn wall_time() -> Duration {
    fixed_reading().map_or_else(|| UNIX_EPOCH.elapsed().unwrap_or_default(), |it| FIXED_START + it)
}

struct GuestClock;

impl HostWallClock for GuestClock {
    fn resolution(&self) -> Duration {
        Duration::from_nanos(1)
    }

    fn now(&self) -> Duration {
        wall_time()
    }
}

impl HostMonotonicClock for GuestClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        monotonic_time().as_nanos() as u64
    }
}

/// Call this on the guest's thread, before each instance.
pub(crate) fn prepare(wasi: &mut WasiCtxBuilder) {
    if FIXED.get().is_none() {
        return;
    }
    fastrand::seed(SEED);
    let bytes = || {
        Deterministic::new(std::iter::repeat_with(|| fastrand::u8(..)).take(RANDOM_BYTES).collect())
    };
    wasi.secure_random(bytes()).insecure_random(bytes()).insecure_random_seed(SEED.into());
    wasi.wall_clock(GuestClock).monotonic_clock(GuestClock);
}
