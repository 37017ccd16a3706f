//! `-o`, `--gzip` and `--no-gzip`.

use std::path::{Path, PathBuf};

use profpipe_io::{Compression, Format, Output, Result, StreamOut, divert_stdout};

/// The `-o` flag.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct OutputPath {
    /// Write to FILE, which is replaced only by a whole result
    #[arg(short = 'o', long = "output", value_name = "FILE", value_hint = crate::FILE_TO_WRITE)]
    pub path: Option<PathBuf>,
}

impl OutputPath {
    /// Opens the output.
    ///
    /// # Errors
    /// When the file cannot be created.
    pub fn open(&self) -> Result<Output> {
        Output::open(self.path.as_deref())
    }

    /// Opens the output of a tool that writes `format`, and so may replace a file that has it.
    ///
    /// # Errors
    /// When the file cannot be created.
    pub fn open_as(&self, format: Format) -> Result<Output> {
        Output::open_as(self.path.as_deref(), format)
    }

    /// As [`open_as`](Self::open_as), for a recorder: while the profile takes standard output, the
    /// program's goes to standard error.
    ///
    /// # Errors
    /// When the file cannot be created.
    pub fn open_for_recording(&self, format: Format) -> Result<Output> {
        self.open_as(format).inspect(|_| self.divert_programs_output())
    }

    fn divert_programs_output(&self) {
        let is_stdout =
            |path: &PathBuf| ["-", "/dev/stdout"].iter().any(|name| path == Path::new(name));
        if self.path.as_ref().is_none_or(is_stdout) {
            #[cfg(unix)]
            profpipe_process::watch_reader_of_stdout();
            divert_stdout();
        }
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
    /// When the output is a terminal, or cannot be written.
    pub fn start_recording(&self) -> Result<StreamOut> {
        self.start().inspect(|_| self.to.divert_programs_output())
    }

    /// Opens the output and writes the start record. Call it before anything else can fail: a
    /// start with no end is how the next tool learns of the failure.
    ///
    /// # Errors
    /// When the output is a terminal, or cannot be written.
    pub fn start(&self) -> Result<StreamOut> {
        let compression = match (self.gzip, self.no_gzip) {
            (true, _) => Compression::Gzip,
            (_, true) => Compression::None,
            _ => Compression::InFilesOnly,
        };
        StreamOut::start(self.to.open_as(Format::Pprof)?, compression)
    }
}
