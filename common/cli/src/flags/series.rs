//! How to read several dumps that may each cover the whole run so far.

use profpipe_io::Error;

/// The two meanings of a series of dumps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeriesReading {
    /// Each dump includes those before it.
    Last,
    /// Each dump has work or memory of its own.
    Sum,
}

/// The flags that say what a series of dumps means.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct SeriesFlags {
    /// Of a series of dumps that each cover the run so far, read only the last
    #[arg(long, conflicts_with = "sum")]
    last: bool,
    /// Add up dumps even if they look like such a series
    #[arg(long)]
    sum: bool,
}

impl SeriesFlags {
    /// What the user has said, if anything.
    pub fn get(self) -> Option<SeriesReading> {
        self.last.then_some(SeriesReading::Last).or(self.sum.then_some(SeriesReading::Sum))
    }

    /// The error for a series whose meaning the user has not given. `what` describes it.
    pub fn refusal(what: impl std::fmt::Display) -> Error {
        Error::new(format!("{what}, so their sum may count the same thing several times"))
            .remedy("--last reads only the last, and --sum adds them up")
    }
}
