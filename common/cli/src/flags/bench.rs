//! The flags of the tools that time commands.

use std::time::Duration;

use profpipe_bench::{Limits, Method};
use profpipe_stream::parse;

/// How commands are timed, and the limits of the gate.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct BenchFlags {
    /// Time each command N times
    #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    /// Run each command N times before that
    #[arg(long, value_name = "N", default_value = "3")]
    warmups: u32,
    /// Kill a command that runs longer than this, such as 30s, and fail
    #[arg(long, value_name = "TIME", value_parser = parse::duration)]
    timeout: Option<Duration>,
    /// Exit with 1 if a case is slower, and by more than PERCENT
    #[arg(long, value_name = "PERCENT", value_parser = parse::increase)]
    max_increase: Option<f64>,
    /// Exit with 1 if the peak memory of a new command is above SIZE, such as 200MB
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_memory: Option<u64>,
    /// Exit with 1 also if the verdict is inconclusive
    #[arg(long, requires = "max_increase")]
    strict: bool,
}

impl BenchFlags {
    /// What they ask for.
    pub fn method(self) -> Method {
        let Self { samples, warmups, timeout, max_increase, max_memory, strict } = self;
        Method { samples, warmups, timeout, limits: Limits { max_increase, max_memory, strict } }
    }
}
