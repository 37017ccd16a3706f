//! Why profiles could not be added up.

use std::fmt;

use profpipe_stream::ValueType;

/// Why profiles could not be added up.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A profile could not be read, or is of another kind than those before.
    Read(profpipe_stream::Error),
    /// The sample types of a profile, and those common to all before it, have nothing in common.
    NoCommonType(Vec<ValueType>, Vec<ValueType>),
    /// Two columns of one name have units that cannot be converted.
    Units(ValueType, ValueType),
    /// Two profiles were sampled by different measures.
    PeriodTypes(ValueType, ValueType),
    /// A value of the named column does not fit in 64 bits.
    Overflow(String),
}

impl Error {
    /// What the user can do about it.
    pub fn remedy(&self) -> Option<&'static str> {
        match self {
            Self::Read(error) => error.remedy(),
            Self::NoCommonType(..) | Self::PeriodTypes(..) => {
                Some("pprof-merge --union combines profiles of different kinds")
            }
            Self::Units(..) => Some("leave that column out with pprof-filter --sample-type"),
            Self::Overflow(_) => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(error) => error.fmt(f),
            Self::NoCommonType(found, before) => write!(
                f,
                "no sample type is common to all inputs: {} here, {} before",
                ValueType::list(found),
                ValueType::list(before)
            ),
            Self::Units(found, before) => write!(f, "cannot convert {found} to {before}"),
            Self::PeriodTypes(found, before) => {
                write!(f, "its period is in {found}, and that of the profiles before in {before}")
            }
            Self::Overflow(column) => write!(f, "a sum in column {column} overflows 64 bits"),
        }
    }
}

impl std::error::Error for Error {}

impl From<profpipe_stream::Error> for Error {
    fn from(error: profpipe_stream::Error) -> Self {
        Self::Read(error)
    }
}

impl From<Error> for profpipe_io::Error {
    fn from(error: Error) -> Self {
        match (error.remedy(), error) {
            (_, Error::Read(error)) => error.into(),
            (Some(remedy), error) => Self::new(error).remedy(remedy),
            (None, error) => Self::new(error),
        }
    }
}
