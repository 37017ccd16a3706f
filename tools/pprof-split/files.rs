//! Writes the file of a period, and removes old ones.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use indexmap::IndexMap;
use profpipe_io::{Compression, Error, Format, Input, Output, Result, StreamOut};
use profpipe_process::nanos;
use profpipe_stream::{Decoder, Event, Header, Label, LocationId, Measured, Profile, Sample};

use crate::pattern::NamePattern;

/// A period, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeriodNumber(pub i64);

/// The samples of a period, with equal ones added up.
#[derive(Default)]
pub struct Sums(IndexMap<(Vec<LocationId>, Vec<Label>), Vec<i64>, foldhash::fast::RandomState>);

impl Sums {
    pub fn add(&mut self, sample: &Sample) -> Result<()> {
        let key = (sample.stack.clone(), sample.labels.clone());
        let sums = self.0.entry(key).or_insert_with(|| vec![0; sample.values.len()]);
        for (sum, value) in sums.iter_mut().zip(&sample.values) {
            *sum =
                sum.checked_add(*value).ok_or_else(|| Error::new("the values overflow 64 bits"))?;
        }
        Ok(())
    }

    pub fn append(&mut self, other: Self) -> Result<()> {
        other
            .0
            .into_iter()
            .try_for_each(|((stack, labels), values)| self.add(&Sample { stack, values, labels }))
    }
}

/// Whether the whole profile ends in a period.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Inner,
    Last,
}

pub struct Files {
    pattern: NamePattern,
    /// In nanoseconds.
    pub period: i64,
    keep: i64,
    /// When we were started, which stands for the start of a live recording until its end tells.
    started: i64,
    /// The files that are there. There is none before the first is written.
    pub written: RangeInclusive<i64>,
}

impl Files {
    pub fn new(pattern: NamePattern, period: Duration, keep: Option<NonZeroU64>) -> Self {
        Self {
            pattern,
            period: nanos(period).max(1),
            keep: keep.and_then(|it| it.get().try_into().ok()).unwrap_or(i64::MAX),
            started: nanos(UNIX_EPOCH.elapsed().unwrap_or_default()),
            written: RangeInclusive::new(1, 0),
        }
    }

    /// The first period that is kept when `last` has been written.
    pub fn first_kept(&self, last: PeriodNumber) -> i64 {
        (last.0 - self.keep + 1).max(1)
    }

    /// `whole` with the start of a recording that is still going on.
    pub fn provisional_header(&self, whole: &Header) -> Header {
        let time_nanos = if whole.time_nanos == 0 { self.started } else { whole.time_nanos };
        Header { time_nanos, ..whole.clone() }
    }

    fn header_of(&self, whole: &Header, number: PeriodNumber, position: Position) -> Header {
        let start = (number.0 - 1).saturating_mul(self.period);
        let rest = Some(whole.duration_nanos - start)
            .filter(|&rest| rest > 0 && position == Position::Last);
        Header {
            time_nanos: if whole.time_nanos == 0 {
                0
            } else {
                whole.time_nanos.saturating_add(start)
            },
            duration_nanos: rest.unwrap_or(self.period),
            // However the program ended, it was well before that.
            outcome: whole.outcome.clone().filter(|_| position == Position::Last),
            measured: Measured::default(),
            ..whole.clone()
        }
    }

    /// What a file that was written before holds.
    fn read(&self, profile: &mut Profile, number: PeriodNumber) -> Result<Sums> {
        let input = Input::open(&self.pattern.path(number))?;
        let (mut decoder, mut sample, mut sums) =
            (Decoder::new(input.bytes), Sample::default(), Sums::default());
        loop {
            match decoder
                .next(profile, &mut sample)
                .map_err(|error| Error::from(error).in_file(&input.name))?
            {
                Event::Sample => sums.add(&sample)?,
                Event::Done => return Ok(sums),
                Event::Begin | Event::Idle | Event::End => {}
            }
        }
    }

    /// Writes a period of the profile whose header is `whole`. If it has a file already, `sums` are
    /// added to that, unless someone has taken the file away and there is nothing to add.
    pub fn write(
        &mut self,
        profile: &mut Profile,
        whole: &Header,
        number: PeriodNumber,
        position: Position,
        sums: Sums,
    ) -> Result<()> {
        let path = self.pattern.path(number);
        let earlier = match (self.written.contains(&number.0), path.exists()) {
            (true, true) => self.read(profile, number)?,
            (true, false) if sums.0.is_empty() => return Ok(()),
            _ => Sums::default(),
        };
        let mut out =
            StreamOut::start(Output::open_as(Some(&path), Format::Pprof)?, Compression::Gzip)?;
        let stream_header =
            std::mem::replace(&mut profile.header, self.header_of(whole, number, position));
        for ((stack, labels), values) in earlier.0.into_iter().chain(sums.0) {
            out.sample(profile, &Sample { stack, values, labels })?;
        }
        out.finish(profile)?;
        profile.header = stream_header;
        if number.0 > *self.written.end() {
            let first = if self.written.is_empty() { number.0 } else { *self.written.start() };
            let first_kept = self.first_kept(number).max(first);
            for old in first..first_kept.min(self.written.end() + 1) {
                let _ = std::fs::remove_file(self.pattern.path(PeriodNumber(old)));
            }
            self.written = first_kept..=number.0;
        }
        Ok(())
    }
}
