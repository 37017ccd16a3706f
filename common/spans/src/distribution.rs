//! A histogram of durations, with 64 buckets for each power of two.

/// The middle of a bucket is within 1/128 of all that is in it.
const PRECISION: u32 = 6;
const LARGEST: u64 = i64::MAX as u64;

/// Some calls of about one duration. Its sums stop at `u64::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Point {
    /// The duration that stands for them.
    pub nanos: u64,
    /// How many.
    pub calls: u64,
    /// Their exact durations together.
    pub total: u64,
    /// The part of that which was in no inner span.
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
    /// From that of `min` to that of `max`.
    buckets: Vec<Bucket>,
    first: usize,
    min: u64,
    max: u64,
}

#[inline]
fn index_of(nanos: u64) -> usize {
    let shift = (u64::BITS - nanos.leading_zeros()).saturating_sub(PRECISION + 1);
    ((shift as usize) << PRECISION) + (nanos >> shift) as usize
}

fn middle_of(index: usize) -> u64 {
    let shift = (index >> PRECISION).saturating_sub(1);
    (((index - (shift << PRECISION)) as u64) << shift) + (1 << shift) / 2
}

/// The place of a percentile among so many calls, from 1.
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
        let nanos = point.nanos.min(LARGEST);
        if nanos < self.min || nanos > self.max || self.buckets.is_empty() {
            self.reach(nanos);
        }
        let bucket = &mut self.buckets[index_of(nanos) - self.first];
        bucket.calls = bucket.calls.saturating_add(point.calls);
        bucket.total = bucket.total.saturating_add(point.total);
        bucket.own = bucket.own.saturating_add(point.own);
    }

    #[cold]
    fn reach(&mut self, nanos: u64) {
        if self.buckets.is_empty() {
            (self.min, self.max, self.first) = (nanos, nanos, index_of(nanos));
        }
        (self.min, self.max) = (self.min.min(nanos), self.max.max(nanos));
        let (first, len) = (index_of(self.min), index_of(self.max) + 1 - index_of(self.min));
        self.buckets.reserve_exact(len - self.buckets.len());
        self.buckets.splice(..0, std::iter::repeat_n(Bucket::default(), self.first - first));
        self.buckets.resize(len, Bucket::default());
        self.first = first;
    }

    /// Adds all of another.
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
        self.exact_total().min(LARGEST)
    }

    /// Whether the true sum is larger than [`total`](Self::total).
    pub fn is_saturated(&self) -> bool {
        self.exact_total() > LARGEST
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
            _ => middle_of(self.first + index).clamp(self.min, self.max),
        })
    }

    /// All of it, by rising duration. The shortest and the longest call are points of their own, so
    /// adding the points to an empty distribution gives this one again.
    pub fn points(&self) -> Vec<Point> {
        let mut points = Vec::new();
        for (offset, &Bucket { calls, total, own }) in self.buckets.iter().enumerate() {
            let mut rest = Point {
                nanos: middle_of(self.first + offset).clamp(self.min, self.max),
                calls,
                total,
                own,
            };
            let mut take = |nanos: u64, is_here: bool| {
                (is_here && rest.calls > 0).then(|| {
                    let total = if rest.calls == 1 { rest.total } else { nanos.min(rest.total) };
                    let own = (u128::from(rest.own) * u128::from(total))
                        .checked_div(rest.total.into())
                        .map_or(rest.own, |own| own as u64);
                    rest = Point {
                        calls: rest.calls - 1,
                        total: rest.total - total,
                        own: rest.own - own,
                        ..rest
                    };
                    Point { nanos, calls: 1, total, own }
                })
            };
            let (shortest, longest) =
                (take(self.min, offset == 0), take(self.max, offset + 1 == self.buckets.len()));
            points.extend(
                shortest
                    .into_iter()
                    .chain((rest.calls > 0 || rest.total > 0).then_some(rest))
                    .chain(longest),
            );
        }
        points
    }
}
