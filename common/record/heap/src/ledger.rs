//! Turns running counts by stack into samples: once at the end, or once an interval.

use std::time::Duration;

use profpipe_io::cut_stacks::CutShare;
use profpipe_io::{Result, StreamOut};
use profpipe_process::nanos;
use profpipe_stream::{Id, IdMap, Label, Profile, Sample, keys};

use crate::settings::{self, HeapSettings, Measure};
use crate::wrappers::Wrappers;

/// The key of the label that has the highest total of the heap during an interval, in bytes.
pub const HIGHEST_KEY: &str = "highest";

/// A number of allocated objects, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocations {
    /// How many.
    pub objects: i64,
    /// Their bytes together.
    pub bytes: i64,
}

impl std::ops::AddAssign for Allocations {
    fn add_assign(&mut self, other: Self) {
        self.objects = self.objects.saturating_add(other.objects);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// What one stack has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// All that it allocated.
    pub allocated: Allocations,
    /// The part of that which is freed.
    pub freed: Allocations,
}

/// All that is known of one stack so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// What it allocated and freed.
    pub counts: Counts,
    /// What was freed right after its allocation.
    pub temporary: Allocations,
    /// What it held when the heap was largest.
    pub at_peak: Allocations,
    /// What no pointer leads to at the end.
    pub lost: Allocations,
}

impl Usage {
    /// The objects and the bytes.
    fn values(&self, measure: Measure) -> [i64; 2] {
        let Counts { allocated, freed } = self.counts;
        let Allocations { objects, bytes } = match measure {
            Measure::Allocated => allocated,
            Measure::InUse => Allocations {
                objects: allocated.objects - freed.objects,
                bytes: allocated.bytes.saturating_sub(freed.bytes),
            },
            Measure::Temporary => self.temporary,
            Measure::AtPeak => self.at_peak,
            Measure::Lost => self.lost,
        };
        [objects, bytes]
    }
}

/// Takes the running counts of stacks, by their ids `K`, and writes the changes since the last
/// time.
pub struct Ledger<K> {
    /// The profile being written.
    pub profile: Profile,
    out: StreamOut,
    timeline: Option<Duration>,
    next_due: Duration,
    measures: Vec<Measure>,
    /// For each stack, what has been written so far, and its sample.
    written: IdMap<K, (Usage, Sample)>,
    /// Takes the allocator's wrappers off the stacks, unless those are kept whole.
    wrappers: Option<Wrappers>,
    /// Of the default column.
    cut: CutShare,
}

/// Writes `sample` with further labels, which it does not keep.
fn write_with_labels(
    out: &mut StreamOut,
    profile: &Profile,
    sample: &mut Sample,
    labels: &[Label],
) -> Result<()> {
    let own_labels = sample.labels.len();
    sample.labels.extend_from_slice(labels);
    out.sample(profile, sample)?;
    sample.labels.truncate(own_labels);
    Ok(())
}

impl<K: Id> Ledger<K> {
    /// A ledger with nothing written.
    pub fn new(settings: &HeapSettings, out: StreamOut) -> Self {
        let (timeline, measures) = (settings.timeline, settings.measures());
        Self {
            profile: Profile::new(settings::header(&measures)),
            out,
            timeline,
            next_due: timeline.unwrap_or(Duration::MAX),
            measures,
            written: IdMap::default(),
            wrappers: (!settings.keep_allocator_frames).then(Wrappers::default),
            cut: CutShare::default(),
        }
    }

    /// Whether an interval of the timeline has ended by `now`.
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_due
    }

    /// Writes the changes in `counts`. `describe` fills in a stack and its labels, when it is first
    /// seen.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn write(
        &mut self,
        now: Duration,
        counts: impl IntoIterator<Item = (K, Counts)>,
        describe: impl FnMut(&mut Profile, K, &mut Sample),
    ) -> Result<()> {
        let usage = |(key, counts)| (key, Usage { counts, ..Usage::default() });
        self.write_usage(now, 0, counts.into_iter().map(usage), describe)
    }

    /// Does what [`write`](Self::write) does, for all columns. `highest` is the highest total of
    /// the heap since the last call, which a timeline with a peak keeps.
    pub fn write_usage(
        &mut self,
        now: Duration,
        highest: u64,
        stacks: impl IntoIterator<Item = (K, Usage)>,
        mut describe: impl FnMut(&mut Profile, K, &mut Sample),
    ) -> Result<()> {
        let interval_end = self.end_interval(now);
        let keeps_highest = interval_end.is_some() && self.measures.contains(&Measure::AtPeak);
        let profile = &mut self.profile;
        let mut interval_labels = Vec::new();
        if let Some(end) = interval_end {
            interval_labels.push(Label::number(keys::TIME, nanos(end), keys::NANOSECONDS));
            if keeps_highest {
                let (key, unit) = (profile.string(HIGHEST_KEY), profile.string("bytes"));
                interval_labels.push(Label::number(key, highest.cast_signed(), unit));
            }
        }
        let shown_column = profile.header.default_column();
        let (mut first_key, mut is_idle) = (None, true);
        for (key, after) in stacks {
            if after.counts.allocated.objects <= 0 {
                continue;
            }
            let (before, sample) = self.written.get_or_insert_with(key, || {
                let mut sample = Sample::default();
                describe(profile, key, &mut sample);
                if let Some(wrappers) = &mut self.wrappers {
                    wrappers.trim(profile, &mut sample.stack);
                }
                (Usage::default(), sample)
            });
            let changes = |&measure: &Measure| {
                let (before, after) = (before.values(measure), after.values(measure));
                [0, 1].map(|index| after[index].saturating_sub(before[index]))
            };
            sample.values = self.measures.iter().flat_map(changes).collect();
            *before = after;
            first_key.get_or_insert(key);
            if sample.values.iter().any(|&value| value != 0) {
                is_idle = false;
                self.cut.add(profile, &sample.stack, sample.values[shown_column]);
                write_with_labels(&mut self.out, profile, sample, &interval_labels)?;
            }
        }
        // An interval in which nothing changed has a highest total too. A sample of zeros carries it.
        if is_idle
            && keeps_highest
            && let Some((_, sample)) = first_key.and_then(|key| self.written.get(key))
        {
            write_with_labels(&mut self.out, profile, &mut sample.clone(), &interval_labels)?;
        }
        self.out.idle()
    }

    /// The end of the interval that a write at `now` covers, which is a multiple of its length. A
    /// write comes just after that end, except for the last one, which comes within its interval.
    fn end_interval(&mut self, now: Duration) -> Option<Duration> {
        let (length, mut end) = (self.timeline?, self.next_due);
        while self.is_due(now) {
            end = self.next_due;
            self.next_due += length;
        }
        Some(end)
    }

    /// Ends the stream.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn finish(mut self) -> Result<()> {
        self.cut.tell(&mut self.profile.header, "that end in (unknown callers)");
        self.wrappers.iter().for_each(|it| it.finish(&mut self.profile));
        self.out.finish(&self.profile)
    }
}
