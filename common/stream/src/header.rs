//! What a profile says about itself, and how that adds up over several profiles.

use std::fmt;

use crate::Error;

/// What a column counts, such as `cpu/nanoseconds`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ValueType {
    /// The quantity.
    pub name: String,
    /// Its unit.
    pub unit: String,
}

impl ValueType {
    /// A column of any quantity.
    pub fn new(name: impl Into<String>, unit: impl Into<String>) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }

    /// `samples/count`.
    pub fn samples() -> Self {
        Self::new("samples", "count")
    }

    /// `cpu/nanoseconds`.
    pub fn cpu() -> Self {
        Self::new("cpu", "nanoseconds")
    }

    /// `wall/nanoseconds`.
    pub fn wall() -> Self {
        Self::new("wall", "nanoseconds")
    }

    /// `calls/count`.
    pub fn calls() -> Self {
        Self::new("calls", "count")
    }

    /// Lists `types` for a message.
    pub fn list(types: &[Self]) -> String {
        types.iter().map(Self::to_string).collect::<Vec<String>>().join(", ")
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.unit)
    }
}

/// pprof's `drop_frames` and `keep_frames`: patterns for frames that are cut with their callees.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FrameRules {
    /// Names to cut. Empty cuts nothing.
    pub drop: String,
    /// Names to spare although `drop` matches.
    pub keep: String,
}

/// How a recorded program ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It exited with this status.
    Exited(i32),
    /// This signal killed it.
    Signaled(i32),
    /// It trapped, for this reason.
    Trapped(String),
    /// The user interrupted it.
    Interrupted,
    /// The recorder stopped it as planned.
    Stopped,
}

impl Outcome {
    /// Whether the profile may cover less than the user meant to record.
    pub fn failed(&self) -> bool {
        !matches!(self, Self::Exited(0) | Self::Stopped)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signaled(signal) => write!(f, "was killed by signal {signal}"),
            Self::Trapped(reason) => write!(f, "trapped ({reason})"),
            Self::Interrupted => f.write_str("was interrupted"),
            Self::Stopped => f.write_str("was stopped when its time ran out"),
        }
    }
}

/// The number of runs on each side of a diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runs {
    /// Runs of the base.
    pub base: u32,
    /// Runs of the new side.
    pub new: u32,
}

impl Runs {
    /// One run a side.
    pub const SINGLE: Self = Self { base: 1, new: 1 };

    /// The comment of a diff for which some run had no samples to begin with.
    pub const EMPTY_RUN: &'static str = "profpipe diff: a run was empty";

    pub(crate) fn to_comment(self) -> String {
        format!("profpipe diff: base_runs={} new_runs={}", self.base, self.new)
    }

    pub(crate) fn from_comment(comment: &str) -> Option<Self> {
        let (base, new) =
            comment.strip_prefix("profpipe diff: base_runs=")?.split_once(" new_runs=")?;
        let runs = Self { base: base.parse().ok()?, new: new.parse().ok()? };
        (runs.base > 0 && runs.new > 0).then_some(runs)
    }
}

/// Everything in a profile but its tables and samples.
///
/// The sample types and the default one are fixed by the first sample. The rest may change until
/// the profile ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The columns.
    pub sample_types: Vec<ValueType>,
    /// The name of the column that reports show unless told otherwise. Empty means the last.
    pub default_sample_type: String,
    /// The unit of `period`.
    pub period_type: Option<ValueType>,
    /// The distance between samples; 0 is unknown.
    pub period: i64,
    /// When the recording began, in nanoseconds since 1970; 0 is unknown.
    pub time_nanos: i64,
    /// How long it lasted; 0 is unknown.
    pub duration_nanos: i64,
    /// Free text.
    pub comments: Vec<String>,
    /// Where this kind of profile is documented.
    pub doc_url: String,
    /// Frames to cut. The reader has applied them; they travel on, since a later tool may give
    /// names to more frames.
    pub frame_rules: FrameRules,
    /// Set when the profile is a diff.
    pub diff: Option<Runs>,
    /// Set when a recorder ran the program.
    pub outcome: Option<Outcome>,
}

impl Header {
    /// A header with these columns.
    pub fn new(sample_types: impl IntoIterator<Item = ValueType>) -> Self {
        Self { sample_types: sample_types.into_iter().collect(), ..Self::default() }
    }

    /// The index of the column that reports show unless told otherwise.
    pub fn default_column(&self) -> usize {
        let named = |column: &ValueType| column.name == self.default_sample_type;
        let by_name = self.sample_types.iter().position(named);
        by_name
            .filter(|_| !self.default_sample_type.is_empty())
            .unwrap_or(self.sample_types.len().saturating_sub(1))
    }

    /// Adds the facts of another whole profile: the earliest time, the summed duration, the
    /// largest period, the distinct comments and the first failure. Columns stay as they are.
    ///
    /// # Errors
    /// When only one of the two is a diff, or the duration overflows.
    pub fn absorb(&mut self, other: &Self) -> Result<(), Error> {
        if self.diff != other.diff {
            return Err(Error::MixedDiff);
        }
        self.duration_nanos = (self.duration_nanos.checked_add(other.duration_nanos))
            .ok_or(Error::Overflow("the sum of the durations"))?;
        if other.time_nanos != 0 && (self.time_nanos == 0 || other.time_nanos < self.time_nanos) {
            self.time_nanos = other.time_nanos;
        }
        if self.period_type.is_none() {
            self.period_type.clone_from(&other.period_type);
        }
        if self.period_type == other.period_type {
            self.period = self.period.max(other.period);
        }
        if self.doc_url.is_empty() {
            self.doc_url.clone_from(&other.doc_url);
        }
        let mut seen: foldhash::HashSet<&String> = self.comments.iter().collect();
        let fresh: Vec<String> =
            other.comments.iter().filter(|comment| seen.insert(comment)).cloned().collect();
        self.comments.extend(fresh);
        self.absorb_outcome(other);
        Ok(())
    }

    /// Takes over how `other`'s program ended, unless ours failed already.
    pub fn absorb_outcome(&mut self, other: &Self) {
        if other.outcome.is_some() && !self.outcome.as_ref().is_some_and(Outcome::failed) {
            self.outcome.clone_from(&other.outcome);
        }
    }
}
