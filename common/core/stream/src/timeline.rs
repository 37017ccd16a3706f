//! The time axis of `--timeline`. A run is cut into equal intervals, and a sample's label `time` is
//! the end of its interval, in nanoseconds from the start of the run.

use std::ops::Range;
use std::time::Duration;

use crate::units::{Dimension, Unit};
use crate::{Label, LabelValue, Profile, Sample, keys};

/// A tool needs times, and a sample has none.
#[derive(Clone, Copy, Debug)]
pub struct NoTimes;

/// The length of the intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeline(i64);

impl Timeline {
    /// Intervals of this length, or of a nanosecond if it is 0.
    pub fn new(interval: Duration) -> Self {
        Self(i64::try_from(interval.as_nanos()).unwrap_or(i64::MAX).max(1))
    }

    /// The length of an interval in nanoseconds.
    pub fn interval(self) -> i64 {
        self.0
    }

    /// The end of the interval that holds the moment `time`.
    pub fn end_of(self, time: i64) -> i64 {
        (time.max(0) / self.0).saturating_add(1).saturating_mul(self.0)
    }

    /// The label of a sample at the moment `time`.
    pub fn label(self, time: i64) -> Label {
        Self::label_of_end(self.end_of(time))
    }

    /// The label of the interval that ends at `end`.
    pub fn label_of_end(end: i64) -> Label {
        Label::number(keys::TIME, end, keys::NANOSECONDS)
    }

    /// The end of each interval that `span` reaches into, with the nanoseconds that it has there.
    pub fn split(self, mut span: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        std::iter::from_fn(move || {
            let end = self.end_of(span.start);
            let from = span.start;
            span.start = end.min(span.end);
            (from < span.start).then(|| (end, span.start.saturating_sub(from)))
        })
    }

    /// The end of a sample's interval, if it has one.
    pub fn time_of(profile: &Profile, sample: &Sample) -> Option<i64> {
        let label = sample.labels.iter().find(|label| label.key == keys::TIME)?;
        match label.value {
            LabelValue::Number { value, unit: keys::NANOSECONDS } => Some(value),
            LabelValue::Number { value, unit } => {
                let unit =
                    Unit::named(&profile[unit]).filter(|it| it.dimension == Dimension::Time)?;
                value.checked_mul(unit.factor)
            }
            LabelValue::Text(_) => None,
        }
    }

    /// The intervals that these ends are of, in rising order. The last one may be shorter. `None` if
    /// they are not evenly spaced, or if most would be empty.
    pub fn of_ends(ends: &[i64]) -> Option<Self> {
        /// There may be this many empty intervals for each that has samples.
        const MAX_SPARSENESS: i64 = 100;
        fn gcd(a: i64, b: i64) -> i64 {
            if b == 0 { a } else { gcd(b, a % b) }
        }
        let (&last, others) = ends.split_last().filter(|_| ends[0] > 0)?;
        let is_even = |interval: &i64| {
            *interval > 0 && (last - ends[0]) / interval <= MAX_SPARSENESS * ends.len() as i64
        };
        let of_others = others.iter().copied().fold(0, gcd);
        [gcd(of_others, last), of_others].into_iter().find(is_even).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::Timeline;

    #[test]
    fn a_span_is_shared_among_the_intervals_that_it_reaches() {
        for (span, parts) in [
            (3..5, &[(10, 2)][..]),
            (5..27, &[(10, 5), (20, 10), (30, 7)]),
            (10..20, &[(20, 10)]),
            (-4..3, &[(10, 7)]),
            (9..9, &[]),
        ] {
            assert_eq!(Timeline(10).split(span).collect::<Vec<_>>(), parts);
        }
    }

    #[test]
    fn the_interval_is_found_from_the_ends() {
        for (ends, interval) in [
            (&[1000, 2000, 5000][..], Some(1000)),
            (&[1000, 2000, 2417], Some(1000)),
            (&[1003, 2011, 3007], None),
            (&[], None),
        ] {
            assert_eq!(Timeline::of_ends(ends), interval.map(Timeline));
        }
    }
}
