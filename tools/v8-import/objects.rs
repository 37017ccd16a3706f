//! Estimates the number of objects in a heap profile, which records only bytes.
//!
//! With a mean interval of R bytes, V8 samples an object of size S with the chance
//! P = 1 - exp(-S/R). It writes each sample as S × round(1/P) bytes, which hides S, but not wholly:
//! few sizes give that product. A node with K samples of one size has S × round(K/P) bytes, and that
//! tells those few apart.
//!
//! For example, with R = 524288 a sample of 524320 bytes may be an object of 32, 40 or 80 bytes,
//! among others. 73 of them make a node of 38274480 bytes only if the size is 40.

use std::collections::{BTreeMap, BTreeSet};

use profpipe_io::{Error, Result};
use profpipe_v8::HeapSample;

/// Objects are multiples of this, where V8 compresses pointers. In Node they are multiples of 8.
const ALIGNMENT: i64 = 4;
const SMALLEST_OBJECT: i64 = 12;
/// An object this many times as large as the interval is always written with its own size.
const LARGE: f64 = 1.1;
/// V8 takes no longer interval, and this bounds the search for sizes.
const MAX_INTERVAL: i64 = 1 << 30;
/// How many small objects must agree before an interval that is no power of two is believed.
const ENOUGH_SAMPLES: usize = 10;
/// Only this many of the smallest sizes that fit a sample are considered.
const MAX_CANDIDATES: usize = 16;

/// How many objects `samples` samples of this size stand for.
fn objects(size: i64, samples: i64, interval: i64) -> f64 {
    (samples as f64 / (1.0 - (-(size as f64) / interval as f64).exp())).round()
}

/// The sizes of object that V8 would write as `written`, smallest first.
fn candidates(written: i64, interval: i64) -> Vec<i64> {
    if written / 4 > interval {
        return vec![written];
    }
    let divisors = (1..=written.max(0).isqrt()).filter(|divisor| written % divisor == 0);
    let sizes: BTreeSet<i64> = divisors.flat_map(|divisor| [divisor, written / divisor]).collect();
    let fits = |&size: &i64| {
        size >= SMALLEST_OBJECT.min(written)
            && size % ALIGNMENT == 0
            && objects(size, 1, interval) == (written / size) as f64
    };
    sizes.into_iter().filter(fits).take(MAX_CANDIDATES).collect()
}

/// The longest round interval that could have given all of the samples.
pub fn infer_interval(samples: &[HeapSample]) -> Result<i64> {
    let sizes: BTreeSet<i64> = samples.iter().map(|sample| sample.bytes).collect();
    let smallest = sizes.first().copied().unwrap_or(0);
    let near = |interval: i64| {
        samples.iter().filter(|it| (it.bytes as f64) < LARGE * interval as f64).count()
    };
    let decimals = (2..9).flat_map(|power| (1..100).map(move |digits| digits * 10_i64.pow(power)));
    let decimals = decimals.filter(|&it| it < smallest && it as f64 * LARGE > smallest as f64);
    let mut intervals: Vec<i64> = decimals.filter(|&it| near(it) >= ENOUGH_SAMPLES).collect();
    intervals.sort_unstable();
    let power_of_two = 1 << smallest.saturating_sub(1).clamp(1, MAX_INTERVAL).ilog2();
    let fits = |&interval: &i64| {
        let small = sizes.iter().take_while(|&&size| (size as f64) < LARGE * interval as f64);
        small.take(1000).all(|&size| !candidates(size, interval).is_empty())
    };
    let is_close = near(power_of_two) > 0;
    let found = Some(power_of_two).filter(|it| is_close && fits(it));
    // Small objects crowd just above the interval. Without such a crowd, all objects were large.
    let is_crowded = sizes.range(..smallest.saturating_add(smallest / 50)).count() > 2;
    let found = found.or_else(|| intervals.into_iter().rev().find(fits));
    found.or(Some(power_of_two / 2).filter(|_| !is_crowded)).map(|it| it.max(1)).ok_or_else(|| {
        Error::new("its sampling interval cannot be told from its samples")
            .remedy("give it with --sample-bytes")
    })
}

pub struct Estimator {
    interval: i64,
    candidates: BTreeMap<i64, Vec<i64>>,
}

impl Estimator {
    pub fn new(interval: i64) -> Self {
        Self { interval: interval.clamp(1, MAX_INTERVAL), candidates: BTreeMap::new() }
    }

    /// The number of objects in a node of `bytes`, which has these samples.
    pub fn count(&mut self, bytes: i64, samples: &[HeapSample]) -> i64 {
        let interval = self.interval;
        let mut counts: BTreeMap<i64, i64> = BTreeMap::new();
        for sample in samples.iter().filter(|sample| sample.bytes > 0) {
            *counts.entry(sample.bytes).or_default() += 1;
        }
        for &written in counts.keys() {
            self.candidates.entry(written).or_insert_with(|| candidates(written, interval));
        }
        // Each group starts with its smallest size. The large groups say most, and choose first.
        let mut groups: Vec<Group> = (counts.into_iter())
            .map(|(written, samples)| {
                let sizes = &self.candidates[&written][..];
                let usual = sizes.iter().find(|&size| size % 8 == 0).or(sizes.first());
                Group { sizes, samples, size: usual.copied().unwrap_or(written) }
            })
            .collect();
        groups.sort_by_key(|group| -group.samples);
        let bytes_of = |size: i64, samples| size as f64 * objects(size, samples, interval);
        let sum_of = |groups: &[Group]| -> f64 {
            groups.iter().map(|group| bytes_of(group.size, group.samples)).sum()
        };
        let (mut refined, mut sum) = (groups.clone(), sum_of(&groups));
        for group in refined.iter_mut().filter(|group| group.samples > 1) {
            let others = sum - bytes_of(group.size, group.samples);
            let error = |size| (bytes as f64 - others - bytes_of(size, group.samples)).abs();
            let better = |best, &size| if error(size) < error(best) { size } else { best };
            group.size = group.sizes.iter().fold(group.size, better);
            sum = others + bytes_of(group.size, group.samples);
        }
        // Only an exact fit is evidence. V8's tree and its list of samples do not always agree.
        if sum == bytes as f64 {
            groups = refined;
        }
        let sum = sum_of(&groups);
        let count: f64 = groups.iter().map(|it| objects(it.size, it.samples, interval)).sum();
        if sum > 0.0 { (count * bytes as f64 / sum).round() as i64 } else { 0 }
    }
}

/// The samples of a node that were written with the same number of bytes.
#[derive(Clone)]
struct Group<'a> {
    sizes: &'a [i64],
    samples: i64,
    /// The best guess so far.
    size: i64,
}
