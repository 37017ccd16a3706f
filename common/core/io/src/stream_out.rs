//! A stream that is being written to an [`Output`].

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use flate2::write::GzEncoder;
use profpipe_stream::{Profile, Sample, Writer};

use crate::output::Kind;
use crate::{Error, Output, Result};

/// Level 6 makes a profile a tenth smaller, and takes three times as long.
const GZIP_LEVEL: flate2::Compression = flate2::Compression::new(2);

/// Whether a stream is gzipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// It is gzipped in a regular file and raw on a pipe, as is the custom for pprof.
    InFilesOnly,
    /// It is always gzipped.
    Gzip,
    /// It is never gzipped.
    None,
}

enum Encoder {
    Raw(Output),
    Gzip(Box<GzEncoder<Output>>),
}

impl Write for Encoder {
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

/// Whether this process writes a stream into a pipe.
static FEEDS_PIPELINE: AtomicBool = AtomicBool::new(false);

/// Whether another tool reads our stream. The last one of the pipeline then shows the profile's
/// marks and tells of an earlier failure, so this one need not.
pub fn feeds_pipeline() -> bool {
    FEEDS_PIPELINE.load(Ordering::Relaxed)
}

/// A writer until its stream ends. Dropped before that, it tells the next tool that we failed.
struct Unfinished(Option<Writer<Encoder>>);

impl Unfinished {
    #[inline]
    fn get(&mut self) -> &mut Writer<Encoder> {
        self.0.as_mut().expect("only `finish` takes the writer")
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(writer) = self.0.as_mut().filter(|_| feeds_pipeline()) {
            let _ = writer.abandon();
        }
    }
}

/// A started stream.
pub struct StreamOut {
    writer: Unfinished,
    kind: Kind,
    replaces_file: bool,
}

impl StreamOut {
    /// Writes the start record to `output`.
    ///
    /// # Errors
    /// When the output is a terminal, or cannot be written.
    pub fn start(output: Output, compression: Compression) -> Result<Self> {
        let (kind, replaces_file) = (output.kind, output.replaces_file());
        FEEDS_PIPELINE.store(output.has_reader(), Ordering::Relaxed);
        let encoder = match (kind, compression) {
            (Kind::Terminal, _) => {
                let error = Error::new("a profile is binary, and the output is a terminal");
                return Err(error.remedy("add `| pprof-top` to read it, or `-o FILE` to save it"));
            }
            (_, Compression::Gzip) | (Kind::RegularFile, Compression::InFilesOnly) => {
                Encoder::Gzip(Box::new(GzEncoder::new(output, GZIP_LEVEL)))
            }
            _ => Encoder::Raw(output),
        };
        Ok(Self { writer: Unfinished(Some(Writer::start(encoder)?)), kind, replaces_file })
    }

    /// Whether [`finish`](Self::finish) would replace a file that exists.
    pub fn replaces_file(&self) -> bool {
        self.replaces_file
    }

    /// Whether another process may be reading it while it is written.
    pub fn is_live(&self) -> bool {
        self.kind == Kind::Pipe
    }

    /// Writes a sample.
    ///
    /// # Errors
    /// When the output cannot be written, as for every method.
    #[inline]
    pub fn sample(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        Ok(self.writer.get().sample(profile, sample)?)
    }

    /// See [`Writer::all_mappings`].
    #[inline]
    pub fn all_mappings(&mut self, profile: &Profile) {
        self.writer.get().all_mappings(profile);
    }

    /// Call it before waiting for input. A pipe is flushed. A file is not, since that would make
    /// its compressed bytes depend on timing.
    pub fn idle(&mut self) -> Result<()> {
        if self.kind == Kind::Pipe {
            self.writer.get().flush()?;
        }
        Ok(())
    }

    /// Writes the end record, and puts the file of `-o` in place.
    pub fn finish(mut self, profile: &Profile) -> Result<()> {
        match self.writer.0.take().expect("a stream ends once").finish(profile)? {
            Encoder::Raw(output) => output.finish(),
            Encoder::Gzip(encoder) => encoder.finish()?.finish(),
        }
    }
}
