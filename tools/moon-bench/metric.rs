//! What can be compared, and on which backends.

use clap::ValueEnum;
use profpipe_bench::Metric;
use profpipe_io::{Error, Result};

use crate::backend::Backend;

/// The values of `--metric`.
#[derive(Clone, Copy, ValueEnum)]
pub enum MetricFlag {
    /// The time from start to end
    Wall,
    /// User and system time, which is steadier on a busy machine, and leaves out waiting
    Cpu,
    /// The instructions that run, on wasm and wasm-gc
    Instructions,
    /// The bytes that are allocated, on wasm, wasm-gc and native
    Allocations,
    /// The bytes of the built file
    Size,
}

/// A figure that is the same on every run.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Count {
    Instructions,
    Allocations,
    Size,
}

pub enum Comparison {
    Times(Metric),
    Counts(Count),
}

impl Count {
    /// The tool that counts it, and its flags.
    pub fn tool(self, backend: Backend) -> Option<(&'static str, &'static [&'static str])> {
        match (self, backend) {
            (Self::Instructions, Backend::Wasm | Backend::WasmGc) => {
                Some(("wasm-calls", &["--instructions"]))
            }
            (Self::Allocations, Backend::Wasm | Backend::WasmGc) => Some(("wasm-alloc", &[])),
            (Self::Allocations, Backend::Native) => Some(("native-alloc", &[])),
            (Self::Size, _) => Some(("size-import", &["--no-lines"])),
            _ => None,
        }
    }
}

impl MetricFlag {
    pub fn comparison(self) -> Comparison {
        match self {
            Self::Wall => Comparison::Times(Metric::Wall),
            Self::Cpu => Comparison::Times(Metric::Cpu),
            Self::Instructions => Comparison::Counts(Count::Instructions),
            Self::Allocations => Comparison::Counts(Count::Allocations),
            Self::Size => Comparison::Counts(Count::Size),
        }
    }

    /// The `chosen` backends, or all that have this metric if there are none.
    pub fn backends(self, chosen: &[Backend]) -> Result<Vec<Backend>> {
        let has_it = |backend: &Backend| match self.comparison() {
            Comparison::Times(_) => true,
            Comparison::Counts(count) => count.tool(*backend).is_some(),
        };
        if let Some(backend) = chosen.iter().find(|backend| !has_it(backend)) {
            return Err(Error::new(format!("this metric cannot be counted on {}", backend.name()))
                .remedy("leave that backend out, or compare times"));
        }
        let all = if chosen.is_empty() { Backend::value_variants() } else { chosen };
        Ok(all.iter().copied().filter(has_it).collect())
    }
}
