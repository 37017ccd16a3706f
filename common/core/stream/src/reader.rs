//! Reads any number of profiles, from any number of inputs, as their sum.

use std::io::Read;

use crate::{Decoder, Error, Event, FrameRules, Header, Profile, Sample, ValueType};

/// What [`Reader::step`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The sample types are known. It comes once, before the first sample.
    Opened,
    /// [`Reader::sample`] is the next sample.
    Sample,
    /// The next call may block: time to flush.
    Idle,
    /// This input is over.
    Done,
}

/// The sum of the profiles read so far: their tables, their header, and the latest sample.
#[derive(Default)]
pub struct Reader {
    /// The tables. The header is complete once the last input is done. A transform may change its
    /// sample types and the default one.
    pub profile: Profile,
    /// The latest sample.
    pub sample: Sample,
    sample_types: Vec<ValueType>,
    finished_profiles: u64,
}

impl Reader {
    /// Reads on from `decoder`. After [`Step::Done`], it can go on with another.
    ///
    /// # Errors
    /// Fails if the input is unreadable or invalid, or if its profiles cannot be added up.
    #[inline]
    pub fn step(&mut self, decoder: &mut Decoder) -> Result<Step, Error> {
        loop {
            match decoder.next(&mut self.profile, &mut self.sample)? {
                Event::Sample => {
                    self.keep_common_rules(decoder.header());
                    return Ok(Step::Sample);
                }
                Event::Idle => return Ok(Step::Idle),
                Event::Done => return Ok(Step::Done),
                Event::Begin if self.finished_profiles == 0 => {
                    self.profile.header.clone_from(decoder.header());
                    self.sample_types.clone_from(&decoder.header().sample_types);
                    return Ok(Step::Opened);
                }
                Event::Begin => self.begin_another(decoder.header())?,
                Event::End => self.end(decoder.header())?,
            }
        }
    }

    /// How many profiles have been read to their ends.
    pub fn finished_profiles(&self) -> u64 {
        self.finished_profiles
    }

    /// One profile's rules must not be passed on to cut another's frames.
    #[inline]
    fn keep_common_rules(&mut self, current: &Header) {
        let rules = &mut self.profile.header.frame_rules;
        if !rules.drop.is_empty() && *rules != current.frame_rules {
            *rules = FrameRules::default();
        }
    }

    fn begin_another(&self, next: &Header) -> Result<(), Error> {
        if self.sample_types != next.sample_types {
            let (before, found) = (self.sample_types.clone(), next.sample_types.clone());
            return Err(Error::TypesDiffer { before, found });
        }
        Ok(())
    }

    fn end(&mut self, finished: &Header) -> Result<(), Error> {
        self.finished_profiles += 1;
        if self.finished_profiles == 1 {
            let Header { sample_types, default_sample_type, frame_rules, .. } =
                std::mem::take(&mut self.profile.header);
            self.profile.header =
                Header { sample_types, default_sample_type, frame_rules, ..finished.clone() };
            return Ok(());
        }
        self.profile.header.absorb(finished)
    }
}

/// Reads a whole input into memory. Tools stream instead; this is for tests and small jobs.
///
/// # Errors
/// Fails for the same reasons as [`Reader::step`].
pub fn read_all(input: impl Read + Send + 'static) -> Result<(Profile, Vec<Sample>), Error> {
    let (mut reader, mut decoder) = (Reader::default(), Decoder::new(input));
    let mut samples = Vec::new();
    loop {
        match reader.step(&mut decoder)? {
            Step::Sample => samples.push(reader.sample.clone()),
            Step::Opened | Step::Idle => {}
            Step::Done => return Ok((reader.profile, samples)),
        }
    }
}
