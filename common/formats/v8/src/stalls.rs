//! Notices the stretches in which V8 took no sample. Its sampler is a thread that may have to wait
//! for a core, and a sample counts until the next one, however late that comes.

use std::time::Duration;

use profpipe_io::note;

use crate::Series;

/// A wait for the next sample is a stall if it is this many intervals long, or longer.
const STALL_INTERVALS: u32 = 20;
/// However short the interval is, a stall lasts longer than a few of the scheduler's time slices.
const SHORTEST_STALL: Duration = Duration::from_millis(20);
/// Stalls are reported if they have both this much time and this share of all time.
const NOTABLE_TIME: Duration = Duration::from_millis(500);
const NOTABLE_PERCENT: u32 = 10;

/// The stalls of all threads so far. The default is for files, which do not give their interval.
/// Nor can it be inferred, since V8 adds bursts of samples that may outnumber the regular ones.
#[derive(Default)]
pub struct Stalls {
    interval: Option<Duration>,
    /// The time between samples, in all threads.
    covered: Duration,
    stalled: Duration,
    longest: Duration,
}

impl Stalls {
    /// For a recording whose sampling interval is known.
    pub fn with_interval(interval: Duration) -> Self {
        Self { interval: Some(interval), ..Self::default() }
    }

    /// Takes the nanoseconds before each sample of a chunk.
    pub fn add(&mut self, deltas: &Series) {
        let interval = self.interval.unwrap_or_default();
        let threshold = interval.saturating_mul(STALL_INTERVALS).max(SHORTEST_STALL);
        // The first is the time that the profiler took to start, which no sample gets.
        for nanos in deltas.iter().skip(1) {
            let wait = Duration::from_nanos(nanos.try_into().unwrap_or(0));
            self.covered = self.covered.saturating_add(wait);
            if wait >= threshold {
                self.stalled = self.stalled.saturating_add(wait);
                self.longest = self.longest.max(wait);
            }
        }
    }

    /// Writes a note if the stalls are notable.
    pub fn report(&self) {
        if self.stalled >= NOTABLE_TIME.max(self.covered / 100 * NOTABLE_PERCENT) {
            let causes = match self.interval {
                Some(_) => "the machine is overloaded or the program is stopped",
                None => "the machine is overloaded, the program is stopped or the interval is long",
            };
            note(format!(
                "V8 took no samples for {:.0}% of the time, in stretches of up to {}ms, as when \
                 {causes}; each stretch counts for the sample before it, and what ran within it is \
                 missed",
                100.0 * self.stalled.div_duration_f64(self.covered),
                self.longest.as_millis()
            ));
        }
    }
}
