//! Holds the samples against the kernel's account while the recording goes on, so that every part
//! of a timeline adds up, and not only the whole.

use std::time::Duration;

use profpipe_perf::live::Reach;
use profpipe_process::{Cause, CpuAccount, CpuTime, nanos};
use profpipe_stream::Timeline;

use super::feed::Feed;
use super::system;

/// The account is settled at least this often, and at most that often, in nanoseconds.
const LONGEST_PERIOD: u64 = 1_000_000_000;
const SHORTEST_PERIOD: u64 = 50_000_000;
/// Reading the account of many processes is slow, and takes no more than this part of the time.
const PERIOD_PER_COST: u64 = 100;

pub struct Accounting {
    account: CpuAccount,
    /// Of the perf events, if they are used.
    reach: Option<Reach>,
    interval: u64,
    /// The time at which the timeline starts.
    origin: u64,
    /// A whole number of the timeline's intervals, or a whole part of one.
    period: u64,
    /// The end of the period that is being counted.
    due: u64,
}

impl Accounting {
    pub fn new(
        reach: Option<Reach>,
        interval: Duration,
        timeline: Option<Timeline>,
        origin: u64,
    ) -> Self {
        let period = match timeline.map(|it| it.interval().cast_unsigned()) {
            None => LONGEST_PERIOD,
            Some(length @ ..SHORTEST_PERIOD) => SHORTEST_PERIOD.next_multiple_of(length),
            Some(length) => length / length.div_ceil(LONGEST_PERIOD),
        };
        let (account, interval) = (CpuAccount::default(), nanos(interval).cast_unsigned());
        Self { account, reach, interval, origin, period, due: origin + period }
    }

    /// The kernel's account, if a period has ended. Take all samples so far, and then settle it.
    pub fn measure_if_due(
        &mut self,
        measure: impl FnOnce() -> CpuTime,
        now: u64,
    ) -> Option<(CpuTime, u64)> {
        let (ended, used_before) =
            (now >= self.due).then(|| (self.due - 1, system::own_cpu_time()))?;
        let measured = measure();
        let pause = (system::own_cpu_time() - used_before) * PERIOD_PER_COST;
        self.due = self.origin + (now + pause + 1 - self.origin).next_multiple_of(self.period);
        Some((measured, ended))
    }

    /// Adds the rows for the time up to `time`. `promised` nanoseconds are left for samples to come.
    pub fn settle(&mut self, (measured, time): (CpuTime, u64), promised: u64, feed: &mut Feed) {
        let [total, system] =
            [measured.total(), measured.system].map(|it| nanos(it).cast_unsigned());
        let evidence = [
            (Cause::LostSamples, feed.stacks.lost().saturating_mul(self.interval)),
            (Cause::Kernel, if self.reach == Some(Reach::UserOnly) { system } else { 0 }),
        ];
        for row in self.account.settle(total, feed.stacks.cpu_nanos() + promised, &evidence) {
            feed.add_unattributed(row, time);
        }
    }
}
