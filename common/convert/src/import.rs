//! The stream that an importer writes.

use profpipe_cli::{self as cli, Error, StreamOut};
use profpipe_stream::{Header, Label, Profile, Sample, ValueType, keys};

/// A process and thread, as far as the input tells. An empty text is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// The process id.
    pub pid: String,
    /// The thread id.
    pub tid: String,
    /// The thread's name, or else the process's.
    pub name: String,
}

impl Thread {
    /// Its labels.
    pub fn labels(&self, profile: &mut Profile) -> Vec<Label> {
        [(keys::COMM, &self.name), (keys::PID, &self.pid), (keys::TID, &self.tid)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| Label::text(key, profile.string(text)))
            .collect()
    }
}

/// One stream for all the documents that an importer reads.
pub struct Import {
    /// The tables, and the sum of the documents' headers.
    pub profile: Profile,
    out: StreamOut,
}

impl Import {
    /// Nothing is read yet.
    pub fn new(out: StreamOut) -> Self {
        Self { profile: Profile::default(), out }
    }

    /// Begins a document. The first one settles the columns.
    ///
    /// # Errors
    /// When it has other columns than those before it.
    pub fn begin(&mut self, header: Header) -> cli::Result<()> {
        let ours = &mut self.profile.header;
        if ours.sample_types.is_empty() {
            *ours = header;
            return Ok(());
        }
        if ours.sample_types != header.sample_types {
            let (these, those) = (&header.sample_types, &ours.sample_types);
            let (these, those) = (ValueType::list(these), ValueType::list(those));
            return Err(Error::new(format!("it has {these}, and the input before it {those}"))
                .remedy("import each by itself, and join them with pprof-merge"));
        }
        Ok(ours.absorb(&header)?)
    }

    /// Writes a sample.
    ///
    /// # Errors
    /// Those of the output.
    #[inline]
    pub fn sample(&mut self, sample: &Sample) -> cli::Result<()> {
        self.out.sample(&self.profile, sample)
    }

    /// Call it before waiting for input.
    ///
    /// # Errors
    /// Those of the output.
    pub fn idle(&mut self) -> cli::Result<()> {
        self.out.idle()
    }

    /// Ends the stream.
    ///
    /// # Errors
    /// Those of the output.
    pub fn finish(self) -> cli::Result<()> {
        self.out.finish(&self.profile)
    }
}
