//! The stream that an importer writes.

use profpipe_io::cut_stacks::CutShare;
use profpipe_io::{Error, Result, StreamOut};
use profpipe_stream::{Header, Profile, Sample, Timeline, ValueType};

/// One stream for all the documents that an importer reads.
pub struct Import {
    /// The tables, and the sum of the documents' headers.
    pub profile: Profile,
    out: StreamOut,
    timeline: Option<Timeline>,
    cut: CutShare,
}

impl Import {
    /// Nothing is read yet.
    pub fn new(out: StreamOut) -> Self {
        Self { profile: Profile::default(), out, timeline: None, cut: Default::default() }
    }

    /// The same, with the user's `--timeline`.
    #[must_use]
    pub fn with_timeline(self, timeline: Option<Timeline>) -> Self {
        Self { timeline, ..self }
    }

    /// The intervals that samples should be labelled with, if any.
    pub fn timeline(&self) -> Option<Timeline> {
        self.timeline
    }

    /// Begins a document. The first one settles the columns.
    ///
    /// # Errors
    /// When it has other columns than those before it.
    pub fn begin(&mut self, header: Header) -> Result<()> {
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
    /// Fails if the output cannot be written.
    #[inline]
    pub fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.out.sample(&self.profile, sample)
    }

    /// Writes all mappings in the order of their definition, so that the program's comes first.
    pub fn write_mappings(&mut self) {
        self.out.all_mappings(&self.profile);
    }

    /// Adds to the share of cut stacks, of which [`finish`](Self::finish) tells if it is large.
    pub fn count_cut_stacks(&mut self, share: CutShare) {
        self.cut.cut += share.cut;
        self.cut.total += share.total;
    }

    /// Call it before waiting for input.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn idle(&mut self) -> Result<()> {
        self.out.idle()
    }

    /// Ends the stream.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn finish(mut self) -> Result<()> {
        let which = "that seem to be cut at the profiler's limit on depth";
        self.cut.tell(&mut self.profile.header, which);
        self.out.finish(&self.profile)
    }
}
