//! The one accumulator for plain profiles and diffs.

use profpipe_io::{Error, Result};
use profpipe_stats::{Comparison, Measure, RunTable};
use profpipe_stream::{Header, Profile, Sample};
use profpipe_totals::{Amount, Frames, Granularity, Totals};

/// Flat and cumulative values of one column: in all, and run by run if the profile is a diff of
/// several runs.
pub struct RunTotals {
    /// The sums over all runs.
    pub totals: Totals,
    column: usize,
    by_run: Option<RunTable>,
}

impl RunTotals {
    /// Empty totals of `column`.
    pub fn new(granularity: Granularity, column: usize) -> Self {
        Self::of_frames(Frames::new(granularity), column)
    }

    /// Empty totals of `column`, by the nodes of `frames`.
    pub fn of_frames(frames: Frames, column: usize) -> Self {
        Self { totals: Totals::new(frames, column), column, by_run: None }
    }

    /// A stream may declare its runs at any time before its first sample.
    #[inline]
    fn notice_runs(&mut self, header: &Header) -> Result<()> {
        if header.diff.is_some() && self.by_run.is_none() {
            self.by_run = RunTable::of(header, self.column).map_err(Error::new)?;
        }
        Ok(())
    }

    /// Counts a sample under the frames of its stack, and returns its value.
    ///
    /// # Errors
    /// When the total overflows, or a sample of a diff belongs to none of its runs.
    #[inline]
    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<Amount> {
        self.notice_runs(&profile.header)?;
        if let Some(table) = &mut self.by_run {
            table.add(&mut self.totals.frames, profile, sample).map_err(Error::new)?;
        }
        Ok(self.totals.add(profile, sample)?)
    }

    /// Counts a sample under `name`, whatever its stack, and returns its value.
    ///
    /// # Errors
    /// When the total overflows, or a sample of a diff belongs to none of its runs.
    pub fn add_as(&mut self, name: &str, profile: &Profile, sample: &Sample) -> Result<Amount> {
        self.notice_runs(&profile.header)?;
        if let Some(table) = &mut self.by_run {
            table.add_as(self.totals.frames.node(name), profile, sample).map_err(Error::new)?;
        }
        Ok(self.totals.add_as(name, sample)?)
    }

    /// Takes note of what a stream may tell only at its end. Call it before [`Self::compare`].
    pub fn close(&mut self, header: &Header) {
        if let Some(table) = &mut self.by_run {
            table.close(header);
        }
    }

    /// Tells changes from noise, if there are several runs. Rows with less than `min_percent` of
    /// both sides are not tested.
    pub fn compare(&self, measure: Measure, min_percent: f64) -> Option<Comparison> {
        self.by_run.as_ref().map(|table| Comparison::new(table, measure, min_percent))
    }
}
