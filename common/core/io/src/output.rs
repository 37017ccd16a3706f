//! Standard output, or a file that is replaced only on success.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use crate::clashes::{Claim, Writing};
use crate::input::{duplicate, widen_pipe};
use crate::replacement::{self, Replacement};
use crate::{Arrival, Error, Format, Input, Result, Screen, messages};

/// This much of a file that is to be replaced is read, to tell its format.
const FORMAT_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Terminal,
    RegularFile,
    Pipe,
}

/// Where a tool's data goes. Its errors name it. Dropped without [`finish`](Self::finish), it
/// leaves the file of `-o` as it was.
pub struct Output {
    name: String,
    pub(crate) kind: Kind,
    file: BufWriter<File>,
    replacement: Option<Replacement>,
    claim: Arc<Claim>,
}

/// The first bytes of the file at `path`, without any gzip. They are none if it cannot be read.
fn head_of(path: &Path) -> Vec<u8> {
    let Ok(file) = File::open(path) else { return Vec::new() };
    let input = Input { name: String::new(), arrival: Arrival::Stored, bytes: Box::new(file) };
    input
        .binary()
        .and_then(|mut bytes| bytes.head(FORMAT_BYTES).map(<[u8]>::to_vec))
        .unwrap_or_default()
}

impl Output {
    /// Opens the file at `path`, or standard output if there is none or it is `-`.
    ///
    /// # Errors
    /// When the file cannot be created, is read-only, is a recording, or is one of the tool's inputs.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Self::open_rewriting(path, |_| false)
    }

    /// As [`open`](Self::open), but the file may be an input or a recording if it has the format
    /// that is going to be written. `has_our_format` tells that from its first bytes.
    ///
    /// # Errors
    /// When the file cannot be created, is read-only, or is an input of another format.
    pub fn open_rewriting(
        path: Option<&Path>,
        has_our_format: impl Fn(&[u8]) -> bool,
    ) -> Result<Self> {
        match path.filter(|path| *path != Path::new("-")) {
            Some(path) => {
                Self::create(path, has_our_format).map_err(|error| error.in_file(path.display()))
            }
            None => Self::in_place("stdout".to_owned(), duplicate(&io::stdout())?),
        }
    }

    fn in_place(name: String, file: File) -> Result<Self> {
        let claim = Claim::new(&name, file.metadata().ok().as_ref(), Writing::InPlace)?;
        Ok(Self::new(name, file, None, claim))
    }

    fn new(name: String, file: File, replacement: Option<Replacement>, claim: Arc<Claim>) -> Self {
        let kind = if file.is_terminal() {
            Kind::Terminal
        } else if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            Kind::RegularFile
        } else {
            widen_pipe(&file);
            Kind::Pipe
        };
        Self { name, kind, file: BufWriter::with_capacity(BUFFER_BYTES, file), replacement, claim }
    }

    fn create(path: &Path, has_our_format: impl Fn(&[u8]) -> bool) -> Result<Self> {
        let name = path.display().to_string();
        let existing = fs::metadata(path).ok();
        // Devices, pipes and names for open descriptors are written to, not replaced.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|d| path.starts_with(d));
        if is_descriptor || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Self::in_place(name, File::options().append(true).open(path)?);
        }
        let target = replacement::target_of(path)?;
        let head = head_of(&target);
        let is_ours = has_our_format(&head);
        let writing = if is_ours {
            Writing::Rewriting(target.clone())
        } else {
            Writing::Replacing(target.clone())
        };
        let claim = Claim::new(&name, existing.as_ref(), writing)?;
        let (file, replacement) = Replacement::begin(target, existing.as_ref())?;
        if let Some(format) = Format::detect(&head).filter(|it| !is_ours && it.is_precious(&head)) {
            let error = Error::new(format!(
                "it is {}, so it is not replaced with something else",
                format.what()
            ));
            return Err(error.remedy("name another file for the output, or remove this one first"));
        }
        Ok(Self::new(name, file, Some(replacement), claim))
    }

    /// As [`open_rewriting`](Self::open_rewriting), for a file of `format`.
    ///
    /// # Errors
    /// When the file cannot be created, is read-only, or is an input or a recording of another format.
    pub fn open_as(path: Option<&Path>, format: Format) -> Result<Self> {
        Self::open_rewriting(path, |head| Format::detect(head) == Some(format))
    }

    /// Closes the file of `-o` to other users, because what it holds is private.
    pub fn keep_private(&mut self) {
        self.replacement.iter_mut().for_each(Replacement::keep_private);
    }

    /// Whether [`finish`](Self::finish) would replace a file that exists.
    pub fn replaces_file(&self) -> bool {
        self.replacement.as_ref().is_some_and(Replacement::has_old_file)
    }

    /// Whether it is a pipe to another process, and not a file or a device.
    pub(crate) fn has_reader(&self) -> bool {
        cfg_select! {
            unix => {
                use std::os::unix::fs::FileTypeExt;
                self.file.get_ref().metadata().is_ok_and(|it| it.file_type().is_fifo())
            }
            _ => { self.kind == Kind::Pipe }
        }
    }

    /// The terminal that this is, if it is one.
    pub fn screen(&self) -> Option<Screen> {
        (self.kind == Kind::Terminal).then(|| Screen::of(self.file.get_ref()))
    }

    /// Flushes, and puts the file of `-o` in place.
    ///
    /// # Errors
    /// When the last bytes cannot be written.
    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        self.claim.check()?;
        let replaced = self.replacement.map_or(Ok(()), |it| it.finish(self.file.get_ref()));
        replaced.map_err(|error| Error::from(error).in_file(&self.name))
    }

    fn named(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.name))
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.kind == Kind::Terminal {
            messages::sink().clear_progress();
        }
        self.file.write_all(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(error))
    }
}

/// Sends whatever is written to standard output from now on to standard error. Our own
/// [`Output`] must be open already; it has a descriptor of its own.
#[cfg(unix)]
pub fn divert_stdout() {
    let _ = rustix::stdio::dup2_stdout(io::stderr());
}

/// Does nothing on this platform.
#[cfg(not(unix))]
pub fn divert_stdout() {}
