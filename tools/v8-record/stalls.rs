//! Notices the stretches in which V8 took no sample. Its sampler is a thread that may have to wait
//! for a core, and a sample counts until the next one, however late that comes.

use std::time::Duration;

use profpipe_io::note;
use profpipe_v8::Series;

/// A wait for the next sample is a stall if it is this many intervals long, or longer.
const STALL_INTERVALS: u32 = 20;
/// However short the interval is, a stall lasts longer than a few of the scheduler's time slices.
const SHORTEST_STALL: Duration = Duration::from_millis(20);
/// Stalls are reported if they have both this much time and this share of all time.
const NOTABLE_TIME: Duration = Duration::from_millis(500);
const NOTABLE_PERCENT: u32 = 10;

pub struct Stalls {
    threshold: Duration,
    /// The time between samples, in all threads.
    covered: Duration,
    stalled: Duration,
    longest: Duration,
}

impl Stalls {
    pub fn new(interval: Duration) -> Self {
        let threshold = interval.saturating_mul(STALL_INTERVALS).max(SHORTEST_STALL);
        let zero = Duration::ZERO;
        Self { threshold, covered: zero, stalled: zero, longest: zero }
    }

    /// Takes the nanoseconds before each sample of a chunk.
    pub fn add(&mut self, deltas: &Series) {
        // The first is the time that the profiler took to start, which no sample gets.
        for nanos in deltas.iter().skip(1) {
            let wait = Duration::from_nanos(nanos.try_into().unwrap_or(0));
            self.covered = self.covered.saturating_add(wait);
            if wait >= self.threshold {
                self.stalled = self.stalled.saturating_add(wait);
                self.longest = self.longest.max(wait);
            }
        }
    }

    pub fn report(&self) {
        if self.stalled >= NOTABLE_TIME.max(self.covered / 100 * NOTABLE_PERCENT) {
            note(format!(
                "V8 took no samples for {:.0}% of the time, in stretches of up to {}ms, as when the \
                 machine is overloaded or the program is stopped; each stretch counts for the sample \
                 before it, and what ran within it is missed",
                100.0 * self.stalled.div_duration_f64(self.covered),
                self.longest.as_millis()
            ));
        }
    }
}
