//! Released names: a function that was renamed, and a flag that the tools now declare themselves.

#[doc(hidden)]
pub use crate::charge_in_time_order as bill_in_time_order;

/// The flag of a tool that reads V8's CPU profiles.
#[cfg(feature = "compat")]
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct LineFlag {
    /// Share each function's own time among its lines, for pprof-list
    #[arg(long)]
    pub lines: bool,
}

#[cfg(feature = "compat")]
impl From<LineFlag> for crate::SelfTime {
    fn from(flag: LineFlag) -> Self {
        if flag.lines { Self::ByLine } else { Self::ByFunction }
    }
}
