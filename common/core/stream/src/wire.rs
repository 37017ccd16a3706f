//! The schema of a stream: its field numbers and its small messages.
//!
//! prost handles every message but `Sample`. Samples are nearly all of the bytes, and are read and
//! written in place so that ids are translated in the same pass, with no allocation. That is faster
//! than prost with one reused message, by as much as profpipe-benchmarks(7) says.

/// The major version of the stream format.
pub const VERSION: u32 = 1;
/// The first two bytes of every stream: the tag of the start record.
pub const START_TAG: [u8; 2] = [0xc2, 0x3e];

/// The field numbers of `perftools.profiles.Profile`, and our three.
pub(crate) mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const DROP_FRAMES: u32 = 7;
    pub const KEEP_FRAMES: u32 = 8;
    pub const TIME: u32 = 9;
    pub const DURATION: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
    pub const COMMENT: u32 = 13;
    pub const DEFAULT_SAMPLE_TYPE: u32 = 14;
    pub const DOC_URL: u32 = 15;
    pub const START: u32 = 1000;
    pub const END: u32 = 1001;
    pub const FAILURE: u32 = 1002;
}

/// The field numbers of `Sample`.
pub(crate) mod sample_field {
    pub const LOCATION: u32 = 1;
    pub const VALUE: u32 = 2;
    pub const LABEL: u32 = 3;
}

/// The field numbers of `Label`.
pub(crate) mod label_field {
    pub const KEY: u32 = 1;
    pub const TEXT: u32 = 2;
    pub const NUMBER: u32 = 3;
    pub const UNIT: u32 = 4;
}

/// The values of [`Outcome::kind`].
mod outcome_kind {
    pub const EXITED: u32 = 1;
    pub const SIGNALED: u32 = 2;
    pub const TRAPPED: u32 = 3;
    pub const INTERRUPTED: u32 = 4;
    pub const STOPPED: u32 = 5;
}

#[derive(prost::Message)]
pub(crate) struct Start {
    #[prost(uint32, tag = "1")]
    pub major: u32,
}

#[derive(prost::Message)]
pub(crate) struct End {
    #[prost(uint64, tag = "1")]
    pub samples: u64,
    #[prost(message, optional, tag = "2")]
    pub outcome: Option<Outcome>,
    #[prost(uint64, tag = "3")]
    pub strings: u64,
    #[prost(uint64, optional, tag = "4")]
    pub measured_cpu: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub measured_peak_resident: Option<u64>,
    #[prost(uint64, optional, tag = "6")]
    pub measured_peak_linear: Option<u64>,
}

#[derive(prost::Message)]
pub(crate) struct Outcome {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(int32, tag = "2")]
    pub code: i32,
    #[prost(string, tag = "3")]
    pub reason: String,
}

impl From<&crate::Outcome> for Outcome {
    fn from(outcome: &crate::Outcome) -> Self {
        let (kind, code, reason) = match outcome {
            crate::Outcome::Exited(status) => (outcome_kind::EXITED, *status, ""),
            crate::Outcome::Signaled(signal) => (outcome_kind::SIGNALED, *signal, ""),
            crate::Outcome::Trapped(reason) => (outcome_kind::TRAPPED, 0, reason.as_str()),
            crate::Outcome::Interrupted => (outcome_kind::INTERRUPTED, 0, ""),
            crate::Outcome::Stopped => (outcome_kind::STOPPED, 0, ""),
        };
        Self { kind, code, reason: reason.to_owned() }
    }
}

impl From<Outcome> for crate::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome.kind {
            outcome_kind::EXITED => Self::Exited(outcome.code),
            outcome_kind::SIGNALED => Self::Signaled(outcome.code),
            outcome_kind::INTERRUPTED => Self::Interrupted,
            outcome_kind::STOPPED => Self::Stopped,
            // A kind from a later minor version must not pass for success.
            _ => Self::Trapped(outcome.reason),
        }
    }
}

#[derive(prost::Message)]
pub(crate) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, tag = "2")]
    pub unit: u64,
}

#[derive(prost::Message)]
pub(crate) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub limit: u64,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub file: u64,
    #[prost(uint64, tag = "6")]
    pub build_id: u64,
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
    #[prost(bool, tag = "8")]
    pub has_filenames: bool,
    #[prost(bool, tag = "9")]
    pub has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    pub has_inline_frames: bool,
    /// This one is ours.
    #[prost(uint64, tag = "1000")]
    pub link_bias: u64,
}

#[derive(prost::Message)]
pub(crate) struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub lines: Vec<Line>,
    #[prost(bool, tag = "5")]
    pub is_folded: bool,
}

#[derive(prost::Message)]
pub(crate) struct Line {
    #[prost(uint64, tag = "1")]
    pub function: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
    #[prost(int64, tag = "3")]
    pub column: i64,
}

#[derive(prost::Message)]
pub(crate) struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub name: u64,
    #[prost(uint64, tag = "3")]
    pub system_name: u64,
    #[prost(uint64, tag = "4")]
    pub file: u64,
    #[prost(int64, tag = "5")]
    pub start_line: i64,
    /// These two are ours.
    #[prost(int64, tag = "1000")]
    pub start_column: i64,
    #[prost(uint64, tag = "1001")]
    pub start_file: u64,
}
