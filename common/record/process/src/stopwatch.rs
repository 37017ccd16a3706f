//! Times a recording, and tells when it should stop.

use std::time::{Duration, Instant};

use profpipe_io::interrupt;
use profpipe_stream::{Header, Outcome};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Measures how long a recording has run.
pub struct Stopwatch {
    started: Instant,
    since_1970: Duration,
    limit: Option<Duration>,
}

impl Stopwatch {
    /// Starts now. From here on, the first Ctrl-C only ends the recording.
    pub fn start(limit: Option<Duration>) -> Self {
        interrupt::end_recording_on_first();
        let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), since_1970, limit }
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Why the program should be stopped now, if it should.
    pub fn reason_to_stop(&self) -> Option<Outcome> {
        if interrupt::happened() {
            return Some(Outcome::Interrupted);
        }
        self.limit.filter(|&limit| self.elapsed() >= limit).map(|_| Outcome::Stopped)
    }

    /// How long to wait before looking again, for a recorder that also has work every `interval`.
    /// The wait ends when the current interval does, at the latest.
    pub fn pause(&self, interval: Option<Duration>) -> Duration {
        let Some(interval) = interval.filter(|interval| !interval.is_zero()) else {
            return POLL_INTERVAL;
        };
        let passed = Duration::from_nanos((self.elapsed().as_nanos() % interval.as_nanos()) as u64);
        POLL_INTERVAL.min(interval - passed)
    }

    /// Notes the time and the outcome in `header`.
    pub fn close(&self, header: &mut Header, outcome: Outcome) {
        header.time_nanos = nanos(self.since_1970);
        header.duration_nanos = nanos(self.elapsed());
        header.outcome = Some(outcome);
    }
}

/// A duration in nanoseconds, or the largest value if it does not fit.
pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limit_that_has_passed_is_a_reason_to_stop() {
        for (limit, reason) in [
            (None, None),
            (Some(Duration::MAX), None),
            (Some(Duration::ZERO), Some(Outcome::Stopped)),
        ] {
            assert_eq!(Stopwatch::start(limit).reason_to_stop(), reason);
        }
    }
}
