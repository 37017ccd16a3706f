//! Reads the profiles of one input, one after another, streamed or foreign.

use std::io::Read;

use crate::definitions::{Definitions, decode};
use crate::foreign::{Splitter, define_tables};
use crate::gzip::Chunk;
use crate::protobuf::{FieldError, Payload, take_field};
use crate::source::Source;
use crate::wire::{self, field};
use crate::{Error, GZIP_MAGIC, Header, Profile, START_TAG, Sample, VERSION};

/// What [`Decoder::next`] found. Each profile gives `Begin`, its samples, and `End`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A profile begins, and [`Decoder::header`] has its sample types.
    Begin,
    /// The sample was filled in.
    Sample,
    /// All that has arrived is used up, and the next call may block: time to flush.
    Idle,
    /// The profile is whole, and [`Decoder::header`] is complete.
    End,
    /// The input is over.
    Done,
}

#[derive(Clone, Copy)]
enum State {
    BetweenProfiles,
    /// In a stream, before its first sample.
    BeforeSamples,
    Streaming,
    /// In a foreign profile, whose unread bytes are all in the window.
    Replaying {
        remaining: usize,
    },
}

/// Reads the profiles of one input and keeps them apart. [`Reader`](crate::Reader) adds them up.
pub struct Decoder {
    source: Source,
    splitter: Splitter,
    definitions: Definitions,
    state: State,
    idle_reported: bool,
}

impl Decoder {
    /// Reads from `input`, which may be gzipped and need not be buffered.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        Self {
            source: Source::new(input),
            splitter: Splitter::default(),
            definitions: Definitions::new(),
            state: State::BetweenProfiles,
            idle_reported: false,
        }
    }

    /// The header of the current profile, as far as it is known.
    pub fn header(&self) -> &Header {
        &self.definitions.header
    }

    /// The first few kilobytes of the input, inflated, for telling what else it might be.
    pub fn head(&self) -> &[u8] {
        self.source.head()
    }

    /// Reads on to the next event. Table entries are interned in `profile`, which may be replaced
    /// only after an `End`. Its header is left alone.
    ///
    /// # Errors
    /// When the input is unreadable, empty, cut short or invalid. Do not call it again then.
    #[inline]
    pub fn next(&mut self, profile: &mut Profile, sample: &mut Sample) -> Result<Event, Error> {
        loop {
            let event = match self.state {
                State::BeforeSamples | State::Streaming => self.stream(profile, sample)?,
                State::Replaying { remaining } => self.replay(remaining, profile, sample)?,
                State::BetweenProfiles => self.open(profile)?,
            };
            if let Some(event) = event {
                return Ok(event);
            }
        }
    }

    /// Reports `Idle` before each read, and `Done` when the read finds the end.
    fn wait(&mut self) -> Result<Option<Event>, Error> {
        if !self.idle_reported {
            self.idle_reported = true;
            return Ok(Some(Event::Idle));
        }
        self.idle_reported = false;
        Ok((self.source.refill()? == Chunk::End).then_some(Event::Done))
    }

    /// Tells from its first bytes whether the next profile is gzipped, a stream or foreign.
    fn open(&mut self, profile: &mut Profile) -> Result<Option<Event>, Error> {
        let (window, offset) = (self.source.window(), self.source.offset());
        if window.len() < START_TAG.len() {
            return match self.wait()? {
                Some(Event::Done) if !self.source.window().is_empty() => {
                    Err(Error::invalid(offset, FieldError::Truncated))
                }
                Some(Event::Done) if offset == 0 => Err(Error::Empty),
                event => Ok(event),
            };
        }
        if window.starts_with(&GZIP_MAGIC) {
            self.source.inflate_from(0)?;
            return Ok(None);
        }
        // A stream that was cut after its first byte, and then another.
        if window[..2] == [START_TAG[0]; 2] {
            return Err(Error::Unfinished { offset: offset + 1 });
        }
        if !window.starts_with(&START_TAG) {
            let len = self.splitter.profile_len(&mut self.source)?;
            self.definitions = define_tables(&self.source.window()[..len], offset, profile)?;
            self.state = State::Replaying { remaining: len };
            return self.begin(offset);
        }

        let mut rest = window;
        let start: wire::Start = match take_field(&mut rest) {
            Ok((_, payload)) => decode(payload, "start").map_err(|e| Error::invalid(offset, e))?,
            Err(error) => return self.wait_inside_stream(error),
        };
        match start.major {
            0 => return Err(Error::invalid(offset, "the start record has no version")),
            1..=VERSION => {}
            newer => return Err(Error::Version(newer)),
        }
        self.source.consume(window.len() - rest.len());
        self.definitions = Definitions::new();
        self.state = State::BeforeSamples;
        Ok(None)
    }

    fn begin(&self, offset: u64) -> Result<Option<Event>, Error> {
        if self.header().sample_types.is_empty() {
            return Err(Error::invalid(offset, "the profile has no sample types"));
        }
        Ok(Some(Event::Begin))
    }

    /// Waits for the rest of a record that has arrived in part. Any other `error` is final.
    #[cold]
    fn wait_inside_stream(&mut self, error: FieldError) -> Result<Option<Event>, Error> {
        let (window, offset) = (self.source.window(), self.source.offset());
        let end = offset + window.len() as u64;
        match error {
            FieldError::Truncated => match self.wait()? {
                Some(Event::Done) => Err(Error::Unfinished { offset: end }),
                event => Ok(event),
            },
            _ if window.starts_with(&GZIP_MAGIC) => Err(Error::Unfinished { offset }),
            _ => Err(Error::invalid(offset, error)),
        }
    }

    /// Handles one record of a stream.
    #[inline]
    fn stream(
        &mut self,
        profile: &mut Profile,
        sample: &mut Sample,
    ) -> Result<Option<Event>, Error> {
        let (window, offset) = (self.source.window(), self.source.offset());
        let mut rest = window;
        let (field, payload) = match take_field(&mut rest) {
            Ok(record) => record,
            Err(error) => return self.wait_inside_stream(error),
        };
        let result = match (field, self.state) {
            (field::SAMPLE | field::END, State::BeforeSamples) => {
                self.state = State::Streaming;
                return self.begin(offset);
            }
            (field::SAMPLE, _) => {
                self.definitions.sample(profile, payload, sample).map(|()| Some(Event::Sample))
            }
            (field::FAILURE, _) => return Err(Error::Abandoned),
            (field::START, _) => return Err(Error::Unfinished { offset }),
            (field::END, _) => {
                self.state = State::BetweenProfiles;
                check_end(&mut self.definitions, payload).map(|()| Some(Event::End))
            }
            _ => self.definitions.define(profile, field, payload).map(|()| None),
        };
        self.source.consume(window.len() - rest.len());
        result.map_err(|what| Error::invalid(offset, what))
    }

    /// Handles one record of a foreign profile, whose tables are already defined.
    #[inline]
    fn replay(
        &mut self,
        remaining: usize,
        profile: &mut Profile,
        sample: &mut Sample,
    ) -> Result<Option<Event>, Error> {
        let offset = self.source.offset();
        let mut rest = &self.source.window()[..remaining];
        let Ok((field, payload)) = take_field(&mut rest) else {
            self.state = State::BetweenProfiles;
            return Ok(Some(Event::End));
        };
        if field == field::SAMPLE {
            (self.definitions.sample(profile, payload, sample))
                .map_err(|what| Error::invalid(offset, what))?;
        }
        self.state = State::Replaying { remaining: rest.len() };
        self.source.consume(remaining - rest.len());
        Ok((field == field::SAMPLE).then_some(Event::Sample))
    }
}

/// Checks the end record. The counts catch a stream that was cut and then joined to another.
fn check_end(definitions: &mut Definitions, payload: Payload<'_>) -> Result<(), String> {
    let end: wire::End = decode(payload, "end")?;
    let (samples, strings) = (definitions.samples, definitions.strings.len() as u64);
    if end.samples != samples {
        return Err(format!("the end record counts {} samples, and {samples} came", end.samples));
    }
    if end.strings != 0 && end.strings != strings {
        return Err(format!("the end record counts {} strings, and {strings} came", end.strings));
    }
    definitions.header.outcome = end.outcome.map(Into::into);
    definitions.header.measured = crate::Measured {
        cpu: end.measured_cpu,
        peak_resident: end.measured_peak_resident,
        peak_linear: end.measured_peak_linear,
    };
    Ok(())
}
