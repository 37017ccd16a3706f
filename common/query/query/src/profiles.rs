//! Profiles from the command line, with errors that name the file and the right tool.

use profpipe_io::{Arrival, Error, Format, Input, Result, StreamOut};
use profpipe_merge::Sum;
use profpipe_stream::{self as stream, Decoder, Label, Profile, Reader, Sample, Step, pending};

/// One input that should hold profiles.
pub struct ProfileInput {
    /// Its name in messages.
    pub name: String,
    /// Its profiles.
    pub decoder: Decoder,
    arrival: Arrival,
}

impl From<Input> for ProfileInput {
    fn from(input: Input) -> Self {
        Self { name: input.name, decoder: Decoder::new(input.bytes), arrival: input.arrival }
    }
}

impl ProfileInput {
    /// Turns an error of the decoder into one for the user. If the input is of another format, it says that instead.
    pub fn explain(&self, error: stream::Error) -> Error {
        let other = Format::detect(self.decoder.head()).filter(|&format| format != Format::Pprof);
        let began = !self.decoder.header().sample_types.is_empty();
        match (error, other) {
            (stream::Error::Invalid { .. }, Some(format)) if !began => format.misplaced(),
            (error @ stream::Error::Abandoned, _) if self.arrival == Arrival::Live => {
                Error::from(error).known()
            }
            (error, _) => Error::from(error),
        }
        .in_file(&self.name)
    }

    fn warn_of_frame_rules(&self) {
        if let Some(fault) = self.decoder.header().frame_rules.fault() {
            profpipe_io::warn(format!("{}: no frame is dropped, since {fault}", self.name));
        }
    }

    /// Adds all its profiles to `sum`, with the labels `extra` on every sample.
    ///
    /// # Errors
    /// When the input is bad or does not fit. `sum` then holds a part of it.
    pub fn add_to(mut self, sum: &mut Sum, extra: &[Label]) -> Result<()> {
        sum.read(&mut self.decoder, extra).map_err(|error| match error {
            profpipe_merge::Error::Read(error) => self.explain(error),
            other => Error::from(other).in_file(&self.name),
        })?;
        self.warn_of_frame_rules();
        Ok(())
    }
}

/// What a transform decides about a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterResult {
    /// Write it, as it now is.
    Keep,
    /// Leave it out.
    Drop,
}

type PendingInputs = Box<dyn Iterator<Item = Result<Input>> + Send>;

/// The sum of the profiles in all inputs.
pub struct Profiles {
    /// The tables, the header and the latest sample.
    pub reader: Reader,
    current: ProfileInput,
    waiting: PendingInputs,
}

impl Profiles {
    /// Reads the first input as far as its sample types.
    ///
    /// # Errors
    /// When it is not a profile.
    pub fn open(mut waiting: PendingInputs) -> Result<Self> {
        let first = waiting.next().ok_or_else(|| Error::new("there is no input"))??;
        let mut profiles = Self { reader: Reader::default(), current: first.into(), waiting };
        while profiles.step()? == Step::Idle {}
        Ok(profiles)
    }

    /// The tables and the header so far.
    pub fn profile(&self) -> &Profile {
        &self.reader.profile
    }

    /// Whether another process is writing the current input.
    pub fn is_live(&self) -> bool {
        self.current.arrival == Arrival::Live
    }

    /// Names the current input in an error about its samples.
    pub fn blame(&self, error: impl Into<Error>) -> Error {
        error.into().in_file(&self.current.name)
    }

    /// Reads on. [`Step::Done`] comes after the last input.
    ///
    /// # Errors
    /// When an input is bad, or its profiles cannot be added to those before.
    #[inline]
    pub fn step(&mut self) -> Result<Step> {
        match self.reader.step(&mut self.current.decoder) {
            Ok(Step::Done) => self.next_input(),
            Ok(step) => Ok(step),
            Err(error) => Err(self.current.explain(error)),
        }
    }

    fn next_input(&mut self) -> Result<Step> {
        self.current.warn_of_frame_rules();
        let Some(next) = self.waiting.next() else { return Ok(Step::Done) };
        self.current = next?.into();
        Ok(Step::Idle)
    }

    /// Calls `visit` with each sample, and returns the profile at the end.
    ///
    /// # Errors
    /// When an input is bad, or `visit` fails.
    pub fn for_each<E: Into<Error>>(
        mut self,
        mut visit: impl FnMut(&Profile, &Sample) -> std::result::Result<(), E>,
    ) -> Result<Profile> {
        loop {
            match self.step()? {
                Step::Sample if pending::is_preview(&self.reader.sample) => {}
                Step::Sample => visit(&self.reader.profile, &self.reader.sample)
                    .map_err(|error| self.blame(error))?,
                Step::Opened | Step::Idle => {}
                Step::Done => return Ok(self.reader.profile),
            }
        }
    }

    /// Applies `rule` to each sample, and writes those that it keeps.
    ///
    /// # Errors
    /// When an input is bad, `rule` fails, or the output cannot be written.
    pub fn transform(
        self,
        out: StreamOut,
        rule: impl FnMut(&mut Profile, &mut Sample) -> Result<FilterResult>,
    ) -> Result<()> {
        self.transform_unfinished(out, rule).and_then(|(out, profile)| out.finish(&profile))
    }

    /// As [`transform`](Self::transform), for a tool that may still fail after the last sample.
    ///
    /// # Errors
    /// When an input is bad, `rule` fails, or the output cannot be written.
    pub fn transform_unfinished(
        mut self,
        mut out: StreamOut,
        mut rule: impl FnMut(&mut Profile, &mut Sample) -> Result<FilterResult>,
    ) -> Result<(StreamOut, Profile)> {
        loop {
            let step = self.step()?;
            let Reader { profile, sample, .. } = &mut self.reader;
            match step {
                Step::Sample if !out.is_live() && pending::is_preview(sample) => {}
                Step::Sample => match rule(profile, sample) {
                    Ok(FilterResult::Keep) => {
                        out.all_mappings(profile);
                        out.sample(profile, sample)?;
                    }
                    Ok(FilterResult::Drop) => {}
                    Err(error) => return Err(self.blame(error)),
                },
                Step::Opened | Step::Idle => out.idle()?,
                Step::Done => {
                    out.all_mappings(profile);
                    return Ok((out, self.reader.profile));
                }
            }
        }
    }
}
