//! A log-linear histogram of durations, with 64 buckets for each power of two.
//!
//! Below 128 ns each value has a bucket of its own. From 128 to 255 a bucket is 2 wide, from 256 to
//! 511 it is 4 wide, and so on. So the middle of a bucket is within 1/128 of all that is in it.

/// A bucket is chosen by the highest set bit, and by this many bits after it.
const SUB_BUCKET_BITS: u32 = 6;
const MAX_NANOS: u64 = i64::MAX as u64;

/// Some calls of about one duration. Its sums stop at `u64::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    /// The duration that stands for them.
    pub nanos: u64,
    /// How many.
    pub calls: u64,
    /// Their exact durations together.
    pub total: u64,
    /// Their self time: the part of `total` that was in no inner span.
    pub own: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Bucket {
    calls: u64,
    total: u64,
    own: u64,
}

/// The durations of one label. It takes at most 90 kB.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// Only the buckets from the one that holds `min` to the one that holds `max`.
    buckets: Vec<Bucket>,
    /// The [`bucket_index`] of `buckets[0]`.
    first: usize,
    min: u64,
    max: u64,
}

#[inline]
fn bucket_index(nanos: u64) -> usize {
    let shift = (u64::BITS - nanos.leading_zeros()).saturating_sub(SUB_BUCKET_BITS + 1);
    ((shift as usize) << SUB_BUCKET_BITS) + (nanos >> shift) as usize
}

fn bucket_middle(index: usize) -> u64 {
    let shift = (index >> SUB_BUCKET_BITS).saturating_sub(1);
    (((index - (shift << SUB_BUCKET_BITS)) as u64) << shift) + (1 << shift) / 2
}

/// The nearest rank of a percentile among so many calls, from 1.
pub(crate) fn rank_of(percent: u8, calls: u64) -> u64 {
    (u128::from(calls) * u128::from(percent.min(100))).div_ceil(100).max(1) as u64
}

impl Distribution {
    /// Counts a call, of which `own` was in no inner span.
    #[inline]
    pub fn record(&mut self, nanos: u64, own: u64) {
        self.add(Point { nanos, calls: 1, total: nanos, own });
    }

    /// Counts the calls of a point.
    #[inline]
    pub fn add(&mut self, point: Point) {
        let nanos = point.nanos.min(MAX_NANOS);
        if nanos < self.min || nanos > self.max || self.buckets.is_empty() {
            self.extend_range(nanos);
        }
        let bucket = &mut self.buckets[bucket_index(nanos) - self.first];
        bucket.calls = bucket.calls.saturating_add(point.calls);
        bucket.total = bucket.total.saturating_add(point.total);
        bucket.own = bucket.own.saturating_add(point.own);
    }

    #[cold]
    fn extend_range(&mut self, nanos: u64) {
        if self.buckets.is_empty() {
            (self.min, self.max, self.first) = (nanos, nanos, bucket_index(nanos));
        }
        (self.min, self.max) = (self.min.min(nanos), self.max.max(nanos));
        let (first, len) =
            (bucket_index(self.min), bucket_index(self.max) + 1 - bucket_index(self.min));
        self.buckets.reserve_exact(len - self.buckets.len());
        self.buckets.splice(..0, std::iter::repeat_n(Bucket::default(), self.first - first));
        self.buckets.resize(len, Bucket::default());
        self.first = first;
    }

    /// Adds all the calls of another distribution.
    pub fn merge(&mut self, other: &Self) {
        other.points().into_iter().for_each(|point| self.add(point));
    }

    /// The number of calls.
    pub fn calls(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.calls))
    }

    fn exact_total(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, bucket| sum.saturating_add(bucket.total))
    }

    /// The sum of the durations, which stops at `i64::MAX`.
    pub fn total(&self) -> u64 {
        self.exact_total().min(MAX_NANOS)
    }

    /// Whether the true sum is larger than [`total`](Self::total).
    pub fn is_saturated(&self) -> bool {
        self.exact_total() > MAX_NANOS
    }

    /// The shortest and the longest duration.
    pub fn range(&self) -> Option<(u64, u64)> {
        (!self.buckets.is_empty()).then_some((self.min, self.max))
    }

    /// The least duration that `percent` of the calls do not exceed, to within 1%.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let (rank, mut passed) = (rank_of(percent, self.calls()), 0_u64);
        let index = self.buckets.iter().position(|bucket| {
            passed = passed.saturating_add(bucket.calls);
            passed >= rank
        })?;
        Some(match rank {
            1 => self.min,
            _ if rank == self.calls() => self.max,
            _ => bucket_middle(self.first + index).clamp(self.min, self.max),
        })
    }

    /// Its contents, shortest first. The shortest and the longest call are points of their own, so
    /// adding the points to an empty distribution gives this one again.
    pub fn points(&self) -> Vec<Point> {
        let mut points = Vec::new();
        for (offset, &Bucket { calls, total, own }) in self.buckets.iter().enumerate() {
            let mut rest = Point {
                nanos: bucket_middle(self.first + offset).clamp(self.min, self.max),
                calls,
                total,
                own,
            };
            let shortest = if offset == 0 { rest.split_off_call(self.min) } else { None };
            let is_last = offset + 1 == self.buckets.len();
            let longest = if is_last { rest.split_off_call(self.max) } else { None };
            points.extend(shortest);
            if rest.calls > 0 || rest.total > 0 {
                points.push(rest);
            }
            points.extend(longest);
        }
        points
    }
}

impl Point {
    /// Removes one call of `nanos`, with its share of the self time, and returns it as a point.
    fn split_off_call(&mut self, nanos: u64) -> Option<Self> {
        let total = match self.calls {
            0 => return None,
            1 => self.total,
            _ => nanos.min(self.total),
        };
        let own = match self.total {
            0 => self.own,
            whole => (u128::from(self.own) * u128::from(total) / u128::from(whole)) as u64,
        };
        self.calls -= 1;
        self.total -= total;
        self.own -= own;
        Some(Self { nanos, calls: 1, total, own })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(durations: impl IntoIterator<Item = u64>) -> Distribution {
        let mut distribution = Distribution::default();
        durations.into_iter().for_each(|nanos| distribution.record(nanos, nanos));
        distribution
    }

    #[test]
    fn buckets_double_in_width_with_each_power_of_two() {
        for (nanos, index, middle) in [
            (0, 0, 0),
            (127, 127, 127),
            (128, 128, 129),
            (129, 128, 129),
            (255, 191, 255),
            (256, 192, 258),
            (259, 192, 258),
            (260, 193, 262),
        ] {
            assert_eq!((bucket_index(nanos), bucket_middle(index)), (index, middle), "{nanos}");
        }
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let distribution = of((1..=20).rev());
        for (percent, nanos) in [(0, 1), (5, 1), (6, 2), (50, 10), (95, 19), (96, 20), (200, 20)] {
            assert_eq!(distribution.percentile(percent), Some(nanos), "{percent}");
        }
        assert_eq!(of([]).percentile(50), None);
    }

    /// All of these durations are in the bucket from 1000 to 1007.
    #[test]
    fn the_extremes_are_points_of_their_own() {
        let points = of([1001, 1007, 1000, 1002]).points();
        let rows: Vec<_> = points.iter().map(|p| (p.nanos, p.calls, p.total, p.own)).collect();
        assert_eq!(rows, [(1000, 1, 1000, 1000), (1004, 2, 2003, 2003), (1007, 1, 1007, 1007)]);
    }

    #[test]
    fn the_total_saturates_and_says_so() {
        for (durations, total, is_saturated) in [
            ([1, 2], 3, false),
            ([MAX_NANOS, 0], MAX_NANOS, false),
            ([MAX_NANOS, 1], MAX_NANOS, true),
        ] {
            let distribution = of(durations);
            assert_eq!((distribution.total(), distribution.is_saturated()), (total, is_saturated));
        }
    }
}
