//! Turns running counts by stack into samples: once at the end, or once an interval.

use std::time::Duration;

use profpipe_io::{Result, StreamOut};
use profpipe_process::nanos;
use profpipe_stream::{Header, Id, IdMap, Label, LocationId, Profile, Sample, ValueType, keys};

use crate::trim_wrappers;

/// The flags of an allocation recorder.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct HeapFlags {
    /// Also record what is still allocated at the end: inuse_objects and inuse_space
    #[arg(long)]
    pub retained: bool,
    /// Write samples for each interval of TIME, such as 100ms, with a time label
    #[arg(long, value_name = "TIME", value_parser = profpipe_analysis::parse::interval)]
    pub timeline: Option<Duration>,
}

impl HeapFlags {
    /// A header with the columns that these flags ask for.
    pub fn header(self) -> Header {
        let kinds: &[&str] = if self.retained { &["alloc", "inuse"] } else { &["alloc"] };
        let pair = |kind: &&str| {
            [
                ValueType::new(format!("{kind}_objects"), "count"),
                ValueType::new(format!("{kind}_space"), "bytes"),
            ]
        };
        Header {
            default_sample_type: if self.retained { "inuse_space" } else { "alloc_space" }
                .to_owned(),
            period_type: Some(ValueType::new("space", "bytes")),
            period: 1,
            ..Header::new(kinds.iter().flat_map(pair))
        }
    }
}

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

impl Counts {
    /// The objects and bytes allocated, and then those in use.
    fn values(self) -> [i64; 4] {
        let Self { allocated, freed } = self;
        [
            allocated.objects,
            allocated.bytes,
            allocated.objects - freed.objects,
            allocated.bytes.saturating_sub(freed.bytes),
        ]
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
    /// For each stack, the values that have been written so far, and its sample.
    written: IdMap<K, ([i64; 4], Sample)>,
    trimmed: IdMap<LocationId, Option<LocationId>>,
}

impl<K: Id> Ledger<K> {
    /// A ledger with nothing written.
    pub fn new(flags: HeapFlags, out: StreamOut) -> Self {
        let (written, trimmed) = Default::default();
        let HeapFlags { timeline, .. } = flags;
        Self {
            profile: Profile::new(flags.header()),
            out,
            timeline,
            next_due: timeline.unwrap_or(Duration::MAX),
            written,
            trimmed,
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
        mut describe: impl FnMut(&mut Profile, K, &mut Sample),
    ) -> Result<()> {
        let profile = &mut self.profile;
        let columns = profile.header.sample_types.len();
        for (key, counts) in counts.into_iter().filter(|(_, counts)| counts.allocated.objects > 0) {
            let (before, sample) = self.written.get_or_insert_with(key, || {
                let mut sample = Sample::default();
                describe(profile, key, &mut sample);
                trim_wrappers(profile, &mut sample.stack, &mut self.trimmed);
                ([0; 4], sample)
            });
            let after = counts.values();
            sample.values =
                (0..columns).map(|index| after[index].saturating_sub(before[index])).collect();
            *before = after;
            sample.labels.retain(|label| label.key != keys::TIME);
            sample.labels.extend(
                self.timeline.map(|_| Label::number(keys::TIME, nanos(now), keys::NANOSECONDS)),
            );
            if sample.values.iter().any(|&value| value != 0) {
                self.out.sample(profile, sample)?;
            }
        }
        while let Some(interval) = self.timeline.filter(|_| self.is_due(now)) {
            self.next_due += interval;
        }
        self.out.idle()
    }

    /// Ends the stream.
    ///
    /// # Errors
    /// Fails if the output cannot be written.
    pub fn finish(self) -> Result<()> {
        self.out.finish(&self.profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retained_adds_the_columns_of_what_is_in_use() {
        let allocated = "alloc_objects/count, alloc_space/bytes";
        let both = format!("{allocated}, inuse_objects/count, inuse_space/bytes");
        for (retained, columns, default) in [(false, allocated, 1), (true, &both, 3)] {
            let header = HeapFlags { retained, timeline: None }.header();
            assert_eq!(ValueType::list(&header.sample_types), columns);
            assert_eq!(header.default_column(), default);
        }
    }
}
