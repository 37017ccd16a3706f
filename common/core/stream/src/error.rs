//! Why a profile could not be read.

use std::{fmt, io};

use crate::{VERSION, ValueType};

/// Why a profile could not be read.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The bytes could not be read or inflated.
    Io(io::Error),
    /// There were no bytes at all.
    Empty,
    /// A stream has its start and not its end.
    Unfinished {
        /// Where it stops, in inflated bytes.
        offset: u64,
    },
    /// The tool that wrote a stream has failed, and has said why.
    Abandoned,
    /// A record breaks the format or a limit.
    Invalid {
        /// Where the record begins, in inflated bytes.
        offset: u64,
        /// What is wrong with it.
        what: String,
    },
    /// The stream has this newer major version.
    Version(u32),
    /// Profiles that should be added have different columns.
    TypesDiffer {
        /// The columns so far.
        before: Vec<ValueType>,
        /// The columns of the next profile.
        found: Vec<ValueType>,
    },
    /// A diff came together with a plain profile, or with a diff of other runs.
    MixedDiff,
    /// This sum does not fit in 64 bits.
    Overflow(&'static str),
}

impl Error {
    pub(crate) fn invalid(offset: u64, what: impl Into<String>) -> Self {
        Self::Invalid { offset, what: what.into() }
    }

    /// The place of the trouble, in inflated bytes from the beginning of the input.
    pub fn offset(&self) -> Option<u64> {
        match self {
            Self::Unfinished { offset } | Self::Invalid { offset, .. } => Some(*offset),
            _ => None,
        }
    }

    /// What the user can do about it.
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Empty | Self::Unfinished { .. } => {
                Some("the command that wrote it failed or was killed, or the file was cut short")
            }
            Self::Version(_) => Some("upgrade profpipe"),
            Self::TypesDiffer { .. } => Some("combine such profiles with pprof-merge"),
            Self::MixedDiff => Some("combine the plain profiles first, then use pprof-diff once"),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Empty => f.write_str("the input is empty"),
            Self::Unfinished { .. } => {
                f.write_str("the stream is truncated: it has a start and no end record")
            }
            Self::Abandoned => {
                f.write_str("the stream is truncated, since the tool that wrote it failed")
            }
            Self::Invalid { what, .. } => f.write_str(what),
            Self::Version(major) => write!(
                f,
                "the stream has format version {major}, and this release reads version {VERSION}"
            ),
            Self::TypesDiffer { before, found } => write!(
                f,
                "its sample types ({}) differ from those before it ({})",
                ValueType::list(found),
                ValueType::list(before)
            ),
            Self::MixedDiff => {
                f.write_str("a diff cannot be added to a plain profile, or to a diff of other runs")
            }
            Self::Overflow(what) => write!(f, "{what} overflows 64 bits"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// The values of a profile add up to more than 64 bits hold.
#[derive(Clone, Copy, Debug)]
pub struct Overflow;

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sum of the samples' values overflows 64 bits")
    }
}

impl std::error::Error for Overflow {}
