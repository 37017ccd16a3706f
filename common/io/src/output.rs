//! Standard output, or a file that is replaced only on success.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::input::{duplicate, widen_pipe};
use crate::{Error, Result, Screen, interrupt, messages};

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
    replacement: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// Opens the file at `path`, or standard output if there is none or it is `-`.
    ///
    /// # Errors
    /// When the file cannot be created.
    #[doc(hidden)]
    pub fn open(path: Option<&Path>) -> Result<Self> {
        match path.filter(|path| *path != Path::new("-")) {
            Some(path) => {
                Self::create(path).map_err(|error| Error::from(error).in_file(path.display()))
            }
            None => Ok(Self::new("stdout".to_owned(), duplicate(&io::stdout())?, None)),
        }
    }

    fn new(name: String, file: File, replacement: Option<(TempPath, PathBuf)>) -> Self {
        let kind = if file.is_terminal() {
            Kind::Terminal
        } else if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
            Kind::RegularFile
        } else {
            widen_pipe(&file);
            Kind::Pipe
        };
        Self { name, kind, file: BufWriter::with_capacity(BUFFER_BYTES, file), replacement }
    }

    fn create(path: &Path) -> io::Result<Self> {
        let name = path.display().to_string();
        let existing = fs::metadata(path).ok();
        // Devices, pipes and names for open descriptors are written to, not replaced.
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|d| path.starts_with(d));
        if is_descriptor || existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return Ok(Self::new(name, File::options().append(true).open(path)?, None));
        }
        let target = match fs::read_link(path) {
            Ok(link) => fs::canonicalize(path).unwrap_or_else(|_| path.with_file_name(link)),
            Err(_) => path.to_owned(),
        };
        let folder =
            target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        fs::metadata(folder)?;
        let (file, temporary) = (tempfile::Builder::new().prefix(".profpipe-"))
            .make_in(folder, |path| File::create_new(path))?
            .into_parts();
        interrupt::remove_if_killed(&temporary);
        if let Some(metadata) = existing {
            file.set_permissions(metadata.permissions())?;
        }
        Ok(Self::new(name, file, Some((temporary, target))))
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
        if let Some((temporary, target)) = self.replacement {
            temporary
                .persist(target)
                .map_err(|error| Error::from(error.error).in_file(&self.name))?;
        }
        Ok(())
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
    // SAFETY: the call takes only integers, and no object owns descriptor 1.
    unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
}

/// Does nothing on this platform.
#[cfg(not(unix))]
pub fn divert_stdout() {}
