//! What is stored. `bench-pair(1)` describes the keys, which later versions must go on reading.
#![allow(missing_docs, reason = "the manual describes each key")]

use std::path::Path;

use profpipe_io::{Error, Input, Result};
use profpipe_stats::{PairedChange, Sampling};
use profpipe_stream::limits;
use serde::{Deserialize, Serialize};

use crate::Verdict;
use crate::digest::Digests;
use crate::machine::Machine;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Ok,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Base,
    New,
}

/// The time that is compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Wall,
    Cpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub side: Side,
    pub round: u32,
    pub wall_nanos: u64,
    pub user_nanos: u64,
    pub system_nanos: u64,
    pub peak_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SideResult {
    pub command: String,
    pub argv: Vec<String>,
    pub executables: Digests,
    /// These two are of the first run.
    pub stdout_sha256: String,
    pub output_files: Digests,
    pub median_nanos: u64,
    pub p95_nanos: u64,
    pub median_cpu_nanos: u64,
    #[serde(default)]
    pub p95_cpu_nanos: u64,
    pub peak_memory_bytes: Option<u64>,
    pub peak_memory_reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseResult {
    pub name: String,
    #[serde(default)]
    pub metric: Metric,
    #[serde(default)]
    pub sampling: Sampling,
    pub base: SideResult,
    pub new: Option<SideResult>,
    pub inputs: Digests,
    pub samples: Vec<Sample>,
    pub change: Option<PairedChange>,
    pub verdict: Option<Verdict>,
    /// Which of several new commands this is, from 1. They share their base's samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepStep>,
}

/// One value of a sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepStep {
    /// The name of the case that is swept.
    pub case: String,
    pub parameter: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Results {
    pub version: u32,
    pub status: RunStatus,
    pub error: Option<String>,
    pub arguments: Vec<String>,
    pub started_unix_seconds: u64,
    pub machine: Machine,
    pub warmups: u32,
    pub cases: Vec<CaseResult>,
}

/// What `--version-command` has printed for the sides of a case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Versions {
    pub base: Option<String>,
    pub new: Option<String>,
}

impl Results {
    /// Reads what `--json` wrote, and compares by `metric`, or else by the one that it has.
    ///
    /// # Errors
    /// When it is something else, or of a newer version.
    pub fn load(path: &Path, metric: Option<Metric>) -> Result<(Self, Vec<Versions>)> {
        #[derive(Deserialize)]
        struct CaseVersions {
            #[serde(default)]
            versions: Versions,
        }
        #[derive(Deserialize)]
        struct AllVersions {
            cases: Vec<CaseVersions>,
        }
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut text = Input::open(path)?.verbatim_text()?;
        let name = text.name.clone();
        let mut bytes = Vec::new();
        let mut limited = std::io::Read::take(&mut text, limits::RECORD_BYTES as u64 + 1);
        std::io::Read::read_to_end(&mut limited, &mut bytes)
            .map_err(|error| Error::from(error).in_file(&name))?;
        if bytes.len() > limits::RECORD_BYTES {
            return Err(Error::new(format!(
                "it is larger than the limit of {} MiB",
                limits::RECORD_BYTES >> 20
            ))
            .in_file(&name));
        }
        let bad = |error: serde_json::Error| {
            Error::new(format!("it is no result of bench-pair: {error}")).in_file(&name)
        };
        match serde_json::from_slice(&bytes).map_err(bad)? {
            Versioned { version: ..=FORMAT_VERSION } => {
                let mut results: Self = serde_json::from_slice(&bytes).map_err(bad)?;
                // An earlier release may have missed a change that the samples show.
                for case in &mut results.cases {
                    case.metric = metric.unwrap_or(case.metric);
                    case.summarize_times();
                }
                let AllVersions { cases } = serde_json::from_slice(&bytes).map_err(bad)?;
                Ok((results, cases.into_iter().map(|case| case.versions).collect()))
            }
            Versioned { version } => Err(Error::new(format!(
                "it has version {version}, and this release reads up to {FORMAT_VERSION}"
            ))
            .in_file(&name)),
        }
    }
}
