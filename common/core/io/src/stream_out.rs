//! A stream that is being written to an [`Output`].

use std::io::{self, Write};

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

/// A started stream.
pub struct StreamOut {
    writer: Writer<Encoder>,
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
        Ok(Self { writer: Writer::start(encoder)?, kind, replaces_file })
    }

    /// Whether [`finish`](Self::finish) would replace a file that exists.
    pub fn replaces_file(&self) -> bool {
        self.replaces_file
    }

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
            Encoder::Raw(output) => output.finish(),
            Encoder::Gzip(encoder) => encoder.finish()?.finish(),
        }
    }
}
