//! Holds a recording's samples against the kernel's own account of CPU time.
//!
//! What the kernel has counted and no sample explains becomes rows under `(unattributed)`, so that
//! the total is true. A row is named for a cause only as far as there is evidence for that cause:
//!
//! ```text
//! the kernel counts 700 ms, 550 ms of it in the kernel, which this user may not sample
//! the samples have  100 ms
//!                   550 ms  (unattributed);(kernel)
//!                    50 ms  (unattributed)
//! ```

use profpipe_io::cut_stacks::UNATTRIBUTED;
use profpipe_stream::{LocationId, Profile};

/// A smaller share of the time, in percent, gets no row.
const LEAST_PERCENT: u64 = 1;

/// Why CPU time has no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The samples were taken, and did not fit into a buffer.
    LostSamples,
    /// It was spent in the kernel, where this user may take none.
    Kernel,
    /// It was spent by threads of a runtime that its profiler does not sample.
    NativeThreads,
    /// It was spent by programs that the recorder cannot sample.
    OtherPrograms,
    /// A runtime spent it before its profiler could be started.
    Startup,
    /// The part of the recorder that runs inside the program spent it.
    Recorder,
}

/// CPU time that no sample explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unattributed {
    /// Why, if that is known.
    pub cause: Option<Cause>,
    /// How much.
    pub nanos: u64,
}

impl Unattributed {
    /// The frames of its row, leaf first.
    pub fn stack(self, profile: &mut Profile) -> Vec<LocationId> {
        let leaf = self.cause.map(|cause| match cause {
            Cause::LostSamples => "(lost samples)",
            Cause::Kernel => "(kernel)",
            Cause::NativeThreads => "(native threads)",
            Cause::OtherPrograms => "(other programs)",
            Cause::Startup => "(startup)",
            Cause::Recorder => "(recorder)",
        });
        leaf.into_iter().chain([UNATTRIBUTED]).map(|name| profile.frame(name, "", 0)).collect()
    }
}

/// The rows that have been given out so far.
#[derive(Default)]
pub struct CpuAccount {
    given: Vec<Unattributed>,
    /// What the kernel had counted when the last row was given.
    measured_then: u64,
}

impl CpuAccount {
    /// The rows that bring the total up to `measured`. `evidence` has the most that each cause can
    /// explain, the surest first. All figures are nanoseconds since the start of the recording.
    pub fn settle(
        &mut self,
        measured: u64,
        sampled: u64,
        evidence: &[(Cause, u64)],
    ) -> Vec<Unattributed> {
        let given: u64 = self.given.iter().map(|row| row.nanos).sum();
        let mut gap = measured.saturating_sub(sampled + given);
        if gap * 100 <= measured.saturating_sub(self.measured_then) * LEAST_PERCENT {
            return Vec::new();
        }
        self.measured_then = measured;
        let known = evidence.iter().map(|&(cause, most)| (Some(cause), most));
        let take = |(cause, most): (Option<Cause>, u64)| {
            let index = self.given.iter().position(|row| row.cause == cause);
            let so_far = match index {
                Some(index) => &mut self.given[index].nanos,
                None => &mut self.given.push_mut(Unattributed { cause, nanos: 0 }).nanos,
            };
            let nanos = gap.min(most.saturating_sub(*so_far));
            (gap, *so_far) = (gap - nanos, *so_far + nanos);
            (nanos > 0).then_some(Unattributed { cause, nanos })
        };
        known.chain([(None, u64::MAX)]).filter_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::{Kernel, LostSamples};
    use super::CpuAccount;

    #[test]
    fn a_cause_gets_no_more_than_its_evidence_and_nothing_twice() {
        let mut account = CpuAccount::default();
        for (measured, sampled, lost, in_kernel, rows) in [
            (1000, 995, 0, 300, &[][..]),
            (2000, 1400, 0, 550, &[(Some(Kernel), 550), (None, 50)]),
            (3000, 2300, 30, 900, &[(Some(LostSamples), 30), (Some(Kernel), 70)]),
            (4000, 3400, 30, 900, &[]),
        ] {
            let found =
                account.settle(measured, sampled, &[(LostSamples, lost), (Kernel, in_kernel)]);
            assert_eq!(found.iter().map(|it| (it.cause, it.nanos)).collect::<Vec<_>>(), rows);
        }
    }
}
