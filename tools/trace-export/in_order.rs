//! A stream of samples with times: each interval's stacks are drawn where that interval is.

use indexmap::IndexSet;
use profpipe_io::{Error, Output, Result, note};
use profpipe_query::tracks::Tracks;
use profpipe_stream::units::{Dimension, Unit};
use profpipe_stream::{Profile, Sample, Thread, Timeline};

use crate::events::{Events, Lane};
use crate::flame::Flame;

pub struct InOrder {
    column: usize,
    /// By thread, and by the end of the interval.
    tracks: Tracks<(usize, i64)>,
    threads: IndexSet<Thread>,
    has_untimed: bool,
}

impl InOrder {
    pub fn new(column: usize) -> Self {
        Self { column, tracks: Tracks::new(column), threads: IndexSet::new(), has_untimed: false }
    }

    pub fn add(&mut self, thread: &Thread, profile: &Profile, sample: &Sample) -> Result<()> {
        let Some(end) = Timeline::time_of(profile, sample).filter(|&end| end > 0) else {
            self.has_untimed = true;
            return Ok(());
        };
        let thread = self
            .threads
            .get_index_of(thread)
            .unwrap_or_else(|| self.threads.insert_full(thread.clone()).0);
        self.tracks.add((thread, end), profile, sample)
    }

    pub fn has_times(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Times keep their length, so that what is left of an interval is idle. Counts, and times that
    /// do not fit, are scaled to fill it.
    pub fn write(self, profile: &Profile, min_percent: f64, out: &mut Output) -> Result<()> {
        if self.has_untimed {
            return Err(Error::new("only some of the samples have a time")
                .remedy("add them up with --summed"));
        }
        let column = &profile.header.sample_types[self.column];
        let unit = Unit::named(&column.unit).filter(|unit| unit.dimension == Dimension::Time);
        let mut tracks = self.tracks.finish(profile).map_err(crate::refusal)?;
        tracks.sort_by_key(|track| *track.key);
        let mut ends: Vec<i64> = tracks.iter().map(|track| track.key.1).collect();
        ends.sort_unstable();
        ends.dedup();
        let timeline = Timeline::of_ends(&ends);
        let start_of = |end: i64| match timeline {
            Some(timeline) => timeline.end_of(end - 1) - timeline.interval(),
            None => ends[..ends.partition_point(|&other| other < end)].last().copied().unwrap_or(0),
        };

        let flame = Flame::new(&self.tracks, profile, column, min_percent);
        let mut events = Events::open(out, None, &flame.frameless)?;
        let lanes = Lane::of_all(self.threads.iter());
        for (thread, &lane) in self.threads.iter().zip(&lanes) {
            events.name(lane, if thread.name.is_empty() { &column.name } else { &thread.name })?;
        }
        let mut is_squeezed = false;
        for track in tracks.iter().filter(|track| !track.stacks.is_empty()) {
            let (thread, end) = *track.key;
            let (start, total) = (start_of(end), track.stacks.iter().map(|row| row.1).sum::<i64>());
            let length = unit.map_or(end - start, |unit| total.saturating_mul(unit.factor));
            // A sample at the edge of an interval makes it overflow a little.
            is_squeezed |= length - (end - start) > (end - start) / 2;
            flame.draw(
                &mut events,
                lanes[thread],
                &track.stacks,
                start..start + length.min(end - start),
            )?;
        }
        if is_squeezed {
            note(
                "several threads ran at once, and are scaled to fit one lane; --by-thread keeps their lengths",
            );
        }
        events.finish()
    }
}
