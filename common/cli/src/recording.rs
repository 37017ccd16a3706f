//! What all recorders do: keep the program's output out of the stream, wait, and give its status.

use std::time::{Duration, Instant};

use profpipe_stream::{Header, Outcome};

use crate::{Status, interrupt};

const POLL: Duration = Duration::from_millis(20);

/// Sends whatever is written to standard output from now on to standard error. Our own
/// [`Output`](crate::Output) must be open already; it has a descriptor of its own.
#[cfg(unix)]
pub(crate) fn divert_stdout() {
    // SAFETY: the call takes only integers, and no object owns descriptor 1.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
}

#[cfg(not(unix))]
pub(crate) fn divert_stdout() {}

/// The passing of time in a recording.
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
    pub fn pause(&self, interval: Option<Duration>) -> Duration {
        interval.map_or(POLL, |interval| POLL.min(interval))
    }

    /// Notes the time and the outcome in `header`.
    pub fn close(&self, header: &mut Header, outcome: Outcome) {
        header.time_nanos = nanos(self.since_1970);
        header.duration_nanos = nanos(self.elapsed());
        header.outcome = Some(outcome);
    }
}

/// A duration as pprof holds it.
pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The status that a shell would give the program. A trap counts as an abort.
impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        Self::OfProgram(match outcome {
            Outcome::Exited(status) => status as u8,
            Outcome::Signaled(signal) => (128 + signal) as u8,
            Outcome::Trapped(_) => 134,
            Outcome::Interrupted => 130,
            Outcome::Stopped => 0,
        })
    }
}
