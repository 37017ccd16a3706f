//! The one kind of error: `file: place: what is wrong`, and then the remedy.

use std::{fmt, io};

use profpipe_stream::{NoTimes, Overflow, UnknownColumn};

/// The result of anything that a tool does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Where in a file the trouble is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A line, from 1.
    Line(u64),
    /// A byte, from 0, counted after inflating.
    Byte(u64),
}

/// Why a recorder could not start its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// It is there, and cannot be run.
    Impossible,
    /// It is not there.
    NotFound,
}

#[derive(Debug, Default)]
struct Details {
    launch: Option<Launch>,
    file: Option<String>,
    place: Option<Place>,
    what: String,
    remedy: Option<String>,
    io_kind: Option<io::ErrorKind>,
    is_known: bool,
}

/// An error for the user: the file, the place, the cause and the remedy.
#[derive(Debug)]
pub struct Error(Box<Details>);

impl Error {
    /// An error that says `what` is wrong.
    pub fn new(what: impl fmt::Display) -> Self {
        Self(Box::new(Details { what: what.to_string(), ..Details::default() }))
    }

    /// Names the file, unless one is named already.
    #[must_use]
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Puts `part` first, before any file: the case or step in which it happened.
    #[must_use]
    pub fn within(mut self, part: impl fmt::Display) -> Self {
        self.0.file =
            Some(self.0.file.take().map_or(part.to_string(), |file| format!("{part}: {file}")));
        self
    }

    /// Names the place, unless one is named already.
    #[must_use]
    pub fn at(mut self, place: Place) -> Self {
        self.0.place.get_or_insert(place);
        self
    }

    /// Says what to do about it.
    #[must_use]
    pub fn remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.0.remedy = Some(remedy.to_string());
        self
    }

    /// Marks a recorder's error as its program's fault, for the exit status.
    #[must_use]
    pub fn launch(mut self, launch: Launch) -> Self {
        self.0.launch = Some(launch);
        self
    }

    /// The error for a program that could not be opened or started.
    pub fn of_launch(error: io::Error) -> Self {
        let missing = error.kind() == io::ErrorKind::NotFound;
        Self::from(error).launch(if missing { Launch::NotFound } else { Launch::Impossible })
    }

    /// The error for a temporary file or folder that could not be created.
    pub fn of_temporary_file(error: io::Error) -> Self {
        Self::new(format!("no temporary file can be made there: {}", Self::from(error)))
            .in_file(std::env::temp_dir().display())
            .remedy("set TMPDIR to a folder that you can write to")
    }

    /// Why the program could not be started, if that is the error.
    pub fn launch_failure(&self) -> Option<Launch> {
        self.0.launch
    }

    /// Marks it as the consequence of an error that an earlier tool of the pipeline has told.
    #[must_use]
    pub fn known(mut self) -> Self {
        self.0.is_known = true;
        self
    }

    /// Whether the user has been told of its cause already.
    pub fn is_known(&self) -> bool {
        self.0.is_known
    }

    /// Whether the system failed to read or write, so that no input's contents are to blame.
    pub fn is_of_io(&self) -> bool {
        self.0.io_kind.is_some()
    }

    /// Whether the reader of our output went away, which is no trouble.
    pub fn is_closed_pipe(&self) -> bool {
        self.0.io_kind == Some(io::ErrorKind::BrokenPipe)
    }

    /// What to do about it, if that is known.
    pub fn advice(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

/// Ignores a closed pipe. A check uses it on its output, so that a failed check still exits with 1
/// when nobody reads the report.
///
/// # Errors
/// Fails if `written` is any other error.
pub fn despite_closed_pipe(written: Result<()>) -> Result<()> {
    written.or_else(|error| if error.is_closed_pipe() { Ok(()) } else { Err(error) })
}

/// Writes everything but the remedy.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.0.file {
            write!(f, "{file}: ")?;
        }
        match self.0.place {
            Some(Place::Line(line)) => write!(f, "line {line}: ")?,
            Some(Place::Byte(byte)) => write!(f, "byte {byte}: ")?,
            None => {}
        }
        f.write_str(&self.0.what)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let text = error.to_string();
        let mut converted = Self::new(text.split(" (os error ").next().unwrap_or(&text));
        converted.0.io_kind = Some(error.kind());
        converted
    }
}

impl From<profpipe_stream::Error> for Error {
    fn from(error: profpipe_stream::Error) -> Self {
        if let profpipe_stream::Error::Io(error) = error {
            return error.into();
        }
        let mut converted = Self::new(&error);
        converted.0.place = error.offset().map(Place::Byte);
        converted.0.remedy = error.remedy().map(str::to_owned);
        converted
    }
}

impl From<NoTimes> for Error {
    fn from(_: NoTimes) -> Self {
        Self::new("the samples have no times")
            .remedy("record or import with --timeline, such as --timeline 100ms")
    }
}

impl From<Overflow> for Error {
    fn from(error: Overflow) -> Self {
        Self::new(error)
    }
}

impl From<UnknownColumn> for Error {
    fn from(error: UnknownColumn) -> Self {
        Self::new(error)
    }
}

#[cfg(test)]
mod tests {
    use super::{Error, Place};

    #[test]
    fn an_error_reads_as_file_place_and_cause() {
        let bad = || Error::new("bad");
        for (error, text) in [
            (bad().in_file("a").at(Place::Line(3)), "a: line 3: bad"),
            (bad().at(Place::Byte(0)), "byte 0: bad"),
            (bad().in_file("inner").in_file("outer"), "inner: bad"),
            (bad().in_file("a").within("case 1").remedy("mend it"), "case 1: a: bad"),
            (std::io::Error::from_raw_os_error(2).into(), "No such file or directory"),
        ] {
            assert_eq!(error.to_string(), text);
        }
    }
}
