//! Standard output, or a file that is replaced only on success.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use profpipe_stream::{Profile, Sample, Writer};
use tempfile::TempPath;

use crate::input::{duplicate, widen_pipe};
use crate::{Error, Result, Screen, interrupt, progress};

const BUFFER_BYTES: usize = 64 << 10;
/// Level 6 makes a profile a tenth smaller, and takes three times as long.
const GZIP_LEVEL: Compression = Compression::new(2);

/// The `-o` flag.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct OutputPath {
    /// Write to FILE, which is replaced only by a whole result
    #[arg(short = 'o', long = "output", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    pub path: Option<PathBuf>,
}

impl OutputPath {
    /// Opens the output.
    ///
    /// # Errors
    /// When the file cannot be created.
    pub fn open(&self) -> Result<Output> {
        match self.path.as_deref().filter(|path| *path != Path::new("-")) {
            Some(path) => {
                Output::create(path).map_err(|error| Error::from(error).in_file(path.display()))
            }
            None => Ok(Output::new("stdout".to_owned(), duplicate(&io::stdout())?, None)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Terminal,
    RegularFile,
    Pipe,
}

/// Where a tool's data goes. Its errors name it. Dropped without [`finish`](Self::finish), it
/// leaves the file of `-o` as it was.
pub struct Output {
    name: String,
    kind: Kind,
    file: BufWriter<File>,
    replacement: Option<(TempPath, PathBuf)>,
}

impl Output {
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
            progress::clear();
        }
        self.file.write_all(bytes).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().map_err(|error| self.named(error))
    }
}

/// The flags of a tool that writes a stream.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct StreamOutput {
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it")]
    pub to: OutputPath,
    /// Compress the stream, as is the default for a regular file
    #[arg(long, overrides_with = "no_gzip")]
    gzip: bool,
    /// Do not compress the stream, as is the default for a pipe
    #[arg(long, overrides_with = "gzip")]
    no_gzip: bool,
}

impl StreamOutput {
    /// As [`start`](Self::start), for a recorder: while the stream takes standard output, the
    /// program's goes to standard error.
    ///
    /// # Errors
    /// Those of `start`.
    pub fn start_recording(&self) -> Result<StreamOut> {
        let out = self.start()?;
        let is_stdout =
            |path: &PathBuf| ["-", "/dev/stdout"].iter().any(|name| path == Path::new(name));
        if self.to.path.as_ref().is_none_or(is_stdout) {
            crate::recording::divert_stdout();
        }
        Ok(out)
    }

    /// Opens the output and writes the start record. Call it before anything else can fail: a
    /// start with no end is how the next tool learns of the failure.
    ///
    /// # Errors
    /// When the output is a terminal, or cannot be written.
    pub fn start(&self) -> Result<StreamOut> {
        let output = self.to.open()?;
        let kind = output.kind;
        if kind == Kind::Terminal {
            let error = Error::new("a profile is binary, and the output is a terminal");
            return Err(error.remedy("add `| pprof-top` to read it, or `-o FILE` to save it"));
        }
        let sink = if self.gzip || (kind == Kind::RegularFile && !self.no_gzip) {
            let encoder = GzEncoder::new(output, GZIP_LEVEL);
            Sink::Gzip(Box::new(encoder))
        } else {
            Sink::Raw(output)
        };
        Ok(StreamOut { writer: Writer::start(sink)?, kind })
    }
}

enum Sink {
    Raw(Output),
    Gzip(Box<GzEncoder<Output>>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Raw(output) => output.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Raw(output) => output.flush(),
            Self::Gzip(encoder) => encoder.flush(),
        }
    }
}

/// A started stream.
pub struct StreamOut {
    writer: Writer<Sink>,
    kind: Kind,
}

impl StreamOut {
    /// Writes a sample.
    ///
    /// # Errors
    /// When the output cannot be written, as for every method.
    #[inline]
    pub fn sample(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        Ok(self.writer.sample(profile, sample)?)
    }

    /// See [`Writer::all_mappings`].
    #[inline]
    pub fn all_mappings(&mut self, profile: &Profile) {
        self.writer.all_mappings(profile);
    }

    /// Call it before waiting for input. A pipe is flushed. A file is not, since that would make
    /// its compressed bytes depend on timing.
    pub fn idle(&mut self) -> Result<()> {
        if self.kind == Kind::Pipe {
            self.writer.flush()?;
        }
        Ok(())
    }

    /// Writes the end record, and puts the file of `-o` in place.
    pub fn finish(self, profile: &Profile) -> Result<()> {
        match self.writer.finish(profile)? {
            Sink::Raw(output) => output.finish(),
            Sink::Gzip(encoder) => encoder.finish()?.finish(),
        }
    }
}
