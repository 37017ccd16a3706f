//! A released flag, which the tools now declare themselves.

use crate::SelfTime;

/// The flag of a tool that reads V8's CPU profiles.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct LineFlag {
    /// Share each function's own time among its lines, for pprof-list
    #[arg(long)]
    pub lines: bool,
}

impl From<LineFlag> for SelfTime {
    fn from(flag: LineFlag) -> Self {
        if flag.lines { Self::ByLine } else { Self::ByFunction }
    }
}
