//! How a tool ends when nothing went wrong with the tool itself.

use profpipe_stream::Outcome;

/// A shell reports a program that a signal killed as this plus the signal's number.
const SIGNALED: i32 = 128;
const SIGINT: i32 = 2;
const SIGABRT: i32 = 6;

/// How a tool ends when it has done its work. Trouble is an [`Error`](crate::Error), and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Exits with 0.
    Success,
    /// A check said no. Exits with 1.
    No,
    /// A check could not tell. Exits with 3.
    Inconclusive,
    /// A recorder exits as its program did.
    OfProgram(u8),
}

impl From<()> for Status {
    fn from((): ()) -> Self {
        Self::Success
    }
}

/// The status that a shell would give the program. A trap counts as an abort.
impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        Self::OfProgram(match outcome {
            Outcome::Exited(status) => status as u8,
            Outcome::Signaled(signal) => (SIGNALED + signal) as u8,
            Outcome::Trapped(_) => (SIGNALED + SIGABRT) as u8,
            Outcome::Interrupted => (SIGNALED + SIGINT) as u8,
            Outcome::Stopped => 0,
        })
    }
}
