//! Sorts samples into periods, and decides when a period is over.
//!
//! A stream does not promise to be in order of time. So the periods of a file are all written at its
//! end, and those of a live stream once it has gone well past them. Should a sample still come later,
//! its period's file is written again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result, warn};
use profpipe_stream::units::Scale;
use profpipe_stream::{Header, NoTimes, Outcome, Profile, Sample, Timeline, pending};

use crate::files::{Files, PeriodNumber, Position, Sums};

/// A recorder may write a sample this many nanoseconds after its time.
const LATENESS: i64 = 400_000_000;
/// A stream that is read faster than it was recorded may be in any order, so a period stays open for
/// this long, unless so many are open.
const LEAST_OPEN_TIME: Duration = Duration::from_secs(1);
const MOST_OPEN: usize = 256;
/// More periods in a row with no sample than this are taken for a mistake.
const MOST_EMPTY: i64 = 100_000;
/// The length of the stream's intervals is worked out from this many.
const KNOWN_ENDS: usize = 64;

struct OpenPeriod {
    sums: Sums,
    opened: Instant,
    /// The earliest time of its samples.
    first_time: i64,
    /// What the recorder has shown as previews, and still holds back.
    held_back: i128,
}

impl OpenPeriod {
    fn new(first_time: i64) -> Self {
        Self { sums: Sums::default(), opened: Instant::now(), first_time, held_back: 0 }
    }
}

pub struct Periods {
    files: Files,
    open: BTreeMap<PeriodNumber, OpenPeriod>,
    latest_time: i64,
    first_ends: BTreeSet<i64>,
    /// The header with which files have been written before the end.
    early_header: Option<Header>,
}

impl Periods {
    pub fn new(files: Files) -> Self {
        Self {
            files,
            open: BTreeMap::new(),
            latest_time: 0,
            first_ends: BTreeSet::new(),
            early_header: None,
        }
    }

    /// A sample's time is the end of its interval, so one on a border belongs to the period before.
    pub fn add(&mut self, profile: &Profile, sample: &mut Sample) -> Result<()> {
        let time = Timeline::time_of(profile, sample).ok_or(NoTimes)?;
        self.latest_time = self.latest_time.max(time);
        if self.first_ends.len() < KNOWN_ENDS {
            self.first_ends.insert(time);
        }
        let number = PeriodNumber((time.max(1) - 1) / self.files.period + 1);
        let period = self.open.entry(number).or_insert_with(|| OpenPeriod::new(time));
        period.first_time = period.first_time.min(time);
        if !pending::is_preview(sample) {
            return period.sums.add(sample);
        }
        pending::reveal(profile, sample);
        period.held_back += sample.values.iter().copied().map(i128::from).sum::<i128>();
        Ok(())
    }

    /// Whether the stream has gone well past the first open period.
    fn is_first_past(&self) -> bool {
        let mut periods = self.open.values();
        periods.next().zip(periods.next()).is_some_and(|(first, next)| {
            first.held_back == 0 && self.latest_time - next.first_time >= LATENESS
        })
    }

    /// Writes the periods of a live stream that are over.
    pub fn write_settled(&mut self, profile: &mut Profile) -> Result<()> {
        let has_waited = |it: &OpenPeriod| it.opened.elapsed() >= LEAST_OPEN_TIME;
        while self.is_first_past()
            && (self.open.len() > MOST_OPEN || self.open.values().next().is_some_and(has_waited))
        {
            self.write_first_early(profile)?;
        }
        Ok(())
    }

    /// Saves what is whole of a live stream that has broken off.
    pub fn write_past(&mut self, profile: &mut Profile) -> Result<()> {
        while self.early_header.is_some() && self.is_first_past() {
            self.write_first_early(profile)?;
        }
        Ok(())
    }

    fn write_first_early(&mut self, profile: &mut Profile) -> Result<()> {
        if self.early_header.is_none() {
            self.warn_of_misfit();
        }
        let header =
            self.early_header.insert(self.files.provisional_header(&profile.header)).clone();
        self.write_first(profile, &header, None)
    }

    /// Writes the first open period, and the empty ones before it. `last` is known at the end.
    fn write_first(
        &mut self,
        profile: &mut Profile,
        header: &Header,
        last: Option<PeriodNumber>,
    ) -> Result<()> {
        let Some((number, period)) = self.open.pop_first() else { return Ok(()) };
        let first_kept = self
            .files
            .first_kept(last.unwrap_or(number).max(PeriodNumber(*self.files.written.end())));
        let first_empty = (self.files.written.end() + 1).max(first_kept);
        if number.0 - first_empty > MOST_EMPTY {
            let error =
                Error::new(format!("{} periods in a row have no sample", number.0 - first_empty));
            return Err(error.remedy("use a longer --every"));
        }
        for empty in (first_empty..number.0).map(PeriodNumber) {
            self.files.write(profile, header, empty, Position::Inner, Sums::default())?;
        }
        let position = if Some(number) == last { Position::Last } else { Position::Inner };
        if number.0 >= first_kept {
            self.files.write(profile, header, number, position, period.sums)?;
        }
        Ok(())
    }

    /// Writes the rest of an input that has had `runs` profiles.
    pub fn finish(mut self, profile: &mut Profile, runs: u64) -> Result<()> {
        let header = profile.header.clone();
        // Marks come at the end of a stream, and every file must have them.
        let is_outdated = |early: &Header| {
            let is_on_time = early.time_nanos.abs_diff(header.time_nanos) < 1_000_000_000;
            !is_on_time || (&early.comments, early.period) != (&header.comments, header.period)
        };
        let outdated = match &self.early_header {
            Some(early) if is_outdated(early) => Some(self.files.written.clone()),
            Some(_) => None,
            None => {
                self.warn_of_misfit();
                None
            }
        };
        // A run may end with periods that have no sample. The duration of several says nothing of that.
        let overshoot = LATENESS.min(self.files.period / 2);
        let length = header
            .outcome
            .as_ref()
            .filter(|_| runs == 1)
            .map_or(0, |_| header.duration_nanos - overshoot);
        // What a recorder adds while it stops belongs to the period that it was to end with.
        let last_whole = PeriodNumber(header.duration_nanos / self.files.period);
        if length > 0
            && length < last_whole.0 * self.files.period
            && header.outcome == Some(Outcome::Stopped)
            && let Some(rest) = self.open.remove(&PeriodNumber(last_whole.0 + 1))
        {
            self.open
                .entry(last_whole)
                .or_insert_with(|| OpenPeriod::new(0))
                .sums
                .append(rest.sums)?;
        }
        let by_length = Some(length.max(0) / self.files.period + 1);
        let by_length = by_length
            .filter(|&number| number > 1 || self.open.is_empty() && self.files.written.is_empty());
        let empty = outdated.into_iter().flatten().chain(by_length);
        for number in empty.map(PeriodNumber) {
            self.open.entry(number).or_insert_with(|| OpenPeriod::new(0));
        }
        let last = self.open.keys().next_back().copied();
        while !self.open.is_empty() {
            self.write_first(profile, &header, last)?;
        }
        Ok(())
    }

    fn warn_of_misfit(&self) {
        let ends: Vec<i64> = self.first_ends.iter().copied().collect();
        let fits = |interval: i64| {
            self.files.period % interval == 0 || interval % self.files.period == 0 && ends.len() < 3
        };
        if let Some(interval) = Timeline::of_ends(&ends)
            .map(Timeline::interval)
            .filter(|&it| ends.len() > 1 && !fits(it))
        {
            let interval = Scale::auto("ns").format(interval);
            warn(format!(
                "an interval of {interval} goes whole to the period in which it ends; make --every a multiple of it"
            ));
        }
    }
}
