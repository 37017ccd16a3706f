//! The exit status of a gate.

use profpipe_io::Status;
use profpipe_stats::Gate;

/// What a gate does when it cannot tell.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct VerdictFlags {
    /// Exit with 1, and not 3, if the verdict is inconclusive
    #[arg(long)]
    strict: bool,
    /// Exit with 0, and not 3, if the verdict is inconclusive
    #[arg(long, conflicts_with = "strict")]
    allow_inconclusive: bool,
}

impl VerdictFlags {
    /// The exit status for a verdict.
    pub fn status(self, verdict: Gate) -> Status {
        match verdict {
            Gate::Pass => Status::Success,
            Gate::Fail => Status::No,
            Gate::Inconclusive if self.strict => Status::No,
            Gate::Inconclusive if self.allow_inconclusive => Status::Success,
            Gate::Inconclusive => Status::Inconclusive,
        }
    }
}
