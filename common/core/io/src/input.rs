//! File arguments and standard input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use crate::{Bytes, Error, Result, Text, interrupt, messages};

/// Opens each of `files` when its turn comes, or standard input if there are none.
pub fn open_all(files: Vec<PathBuf>) -> impl Iterator<Item = Result<Input>> + Send {
    let unnamed = files.is_empty().then(|| {
        if io::stdin().is_terminal() {
            let tool = messages::tool_name();
            let error = Error::new("no file is named, and standard input is a terminal");
            return Err(error.remedy(format!("name a file or pipe one in; see {tool} --help")));
        }
        Input::open(Path::new("-"))
    });
    unnamed.into_iter().chain(files.into_iter().map(|path| Input::open(&path)))
}

/// How an input's bytes come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// They are all there.
    Stored,
    /// Another process is writing them, and may pause.
    Live,
}

/// One open input.
pub struct Input {
    /// Its name in messages.
    pub name: String,
    /// How its bytes come.
    pub arrival: Arrival,
    /// Its bytes, not yet inflated.
    pub bytes: Box<dyn Read + Send>,
}

impl Input {
    /// Opens a file, or standard input for `-`.
    ///
    /// # Errors
    /// When it cannot be opened.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = match path.to_str() {
            Some("-") => ("stdin".to_owned(), duplicate(&io::stdin())),
            _ => (path.display().to_string(), File::open(path)),
        };
        let (metadata, file) = (file.and_then(|file| Ok((file.metadata()?, file))))
            .map_err(|error| Error::from(error).in_file(&name))?;
        crate::clashes::begin_reading(&metadata)?;
        if metadata.is_file() || metadata.is_dir() {
            let bytes = messages::track_progress(&name, metadata.len(), Box::new(file));
            return Ok(Self { name, arrival: Arrival::Stored, bytes });
        }
        if !file.is_terminal() {
            interrupt::survive_first();
            widen_pipe(&file);
        }
        Ok(Self { name, arrival: Arrival::Live, bytes: Box::new(file) })
    }

    /// Reads it as text.
    ///
    /// # Errors
    /// When its first bytes cannot be read.
    pub fn text(self) -> Result<Text> {
        self.binary()?.text()
    }

    /// Reads it as text that will be passed on, so its line endings stay as they are.
    ///
    /// # Errors
    /// When its first bytes cannot be read.
    pub fn verbatim_text(self) -> Result<Text> {
        self.binary()?.verbatim_text()
    }

    /// Reads it as binary data, without any gzip around it.
    ///
    /// # Errors
    /// When its first bytes cannot be read.
    pub fn binary(self) -> Result<Bytes> {
        Bytes::open(self)
    }
}

/// A standard stream as a plain file, without the standard library's lock and buffer.
#[cfg(unix)]
pub(crate) fn duplicate(stream: &impl std::os::fd::AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

#[cfg(windows)]
pub(crate) fn duplicate(stream: &impl std::os::windows::io::AsHandle) -> io::Result<File> {
    stream.as_handle().try_clone_to_owned().map(File::from)
}

/// With a wider pipe, the tools of a pipeline wake each other far less often.
#[cfg(target_os = "linux")]
pub(crate) fn widen_pipe(file: &File) {
    // It fails without harm on what is not a pipe.
    let _ = rustix::pipe::fcntl_setpipe_size(file, 1 << 20);
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn widen_pipe(_: &File) {}
