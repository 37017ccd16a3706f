//! The holders of memory when there was most of it.

use profpipe_io::warn_incomplete;
use profpipe_stream::Header;

use super::estimate::Estimate;
use super::holders::Tally;
use super::scan::Kind;

/// Of the pages that only their faults tell of, one in this many counts as doubtful.
const UNSEEN_PER_DOUBT: u64 = 50;

#[derive(Default)]
pub struct Peak {
    /// The highest that the kernel's figures have been.
    pub level: u64,
    /// That of a moment at or near it. A lower one that a scan has seen beats one that is much fitted.
    best: Estimate,
    pub merit: u64,
}

impl Peak {
    /// Takes the estimate of a moment at which the kernel's figures came to `level`.
    pub fn offer(&mut self, level: u64, estimate: Estimate) {
        let merit = level.saturating_sub(estimate.fitted / 2 + estimate.unseen / UNSEEN_PER_DOUBT);
        self.level = self.level.max(level);
        if merit >= self.merit {
            (self.best, self.merit) = (estimate, merit);
        }
    }

    pub fn tally(&self) -> Tally {
        let mut tally = self.best.tally.clone();
        *tally.entry((None, Kind::Anonymous)).or_default() +=
            (self.level.cast_signed() - tally.values().sum::<i64>()).max(0);
        tally
    }

    pub fn close(&self, header: &mut Header) {
        header.measured.peak_resident = Some(self.level).filter(|&it| it > 0);
        if self.best.guessed * 10 > self.level {
            let percent = self.best.guessed * 100 / self.level;
            warn_incomplete(
                header,
                format!(
                    "{percent}% of the peak may be under the wrong stacks, since memory was given back faster than it could be followed"
                ),
            );
        }
    }
}
