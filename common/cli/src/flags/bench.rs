//! The flags of the tools that time commands.

use std::time::Duration;

use profpipe_bench::{Extent, Limits, Method, Metric};
use profpipe_stream::parse;

use crate::VerdictFlags;

/// How commands are timed, and the limits of the gate.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct BenchFlags {
    /// Time each command exactly N times [default: 20, and more until --max-increase is settled]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    samples: Option<u32>,
    /// Without --samples, stop sampling a case after this long [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    max_time: Option<Duration>,
    /// Run each command N times before it is timed
    #[arg(long, value_name = "N", default_value = "3")]
    warmups: u32,
    /// Kill a command that runs longer than this, such as 30s, and fail
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
    /// Exit with 0 only if each case is shown to be at most PERCENT worse
    #[arg(long, value_name = "PERCENT", value_parser = parse::increase)]
    max_increase: Option<f64>,
    /// Exit with 1 if the peak memory of a new command is above SIZE, such as 200MB
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_memory: Option<u64>,
    #[command(flatten)]
    #[allow(missing_docs, reason = "clap would show it")]
    pub verdict: VerdictFlags,
}

impl BenchFlags {
    /// What they ask for.
    pub fn method(self, metric: Metric) -> Method {
        let Self { samples, max_time, warmups, timeout, max_increase, max_memory, .. } = self;
        Method {
            extent: samples.map_or(Extent::UntilSettled(max_time), Extent::Samples),
            metric,
            warmups,
            timeout,
            limits: Limits { max_increase, max_memory },
        }
    }
}
