//! What a profile says about itself, and how that adds up over several profiles.

use std::fmt;

use crate::Error;

/// The beginning of a comment that says why a profile is incomplete.
const INCOMPLETE: &str = "profpipe incomplete: ";

const RESHAPED: &str = "profpipe: frames were hidden or renamed";
const NORMALIZED: &str = "profpipe diff: the new side was normalized";
/// The beginning of a comment that names a column whose counts differ between equal runs.
const VARIES: &str = "profpipe varies: ";
/// The beginning of a comment with a function's name on each line. Go's pprof shows none that opens with `#`.
const REMOVED: &str = "# profpipe removed:";
/// The beginning of a comment that holds a source file: its name, a line feed, and its text.
const SOURCE: &str = "profpipe source: ";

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

/// Why the stacks of a profile cannot be taken as they are, although no work is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackFlaw {
    /// Many lack their outer callers.
    Cut,
    /// Callers were not recorded at all.
    Absent,
    /// They are worked out from the costs of single calls.
    Estimated,
    /// Samples were kept or dropped by stacks with one of those flaws.
    Filtered,
}

impl StackFlaw {
    /// Its name in JSON and in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cut => "cut",
            Self::Absent => "absent",
            Self::Estimated => "estimated",
            Self::Filtered => "filtered",
        }
    }

    fn comment(self) -> &'static str {
        match self {
            Self::Cut => "profpipe: many stacks are cut",
            Self::Absent => "profpipe: stacks are absent",
            Self::Estimated => "profpipe: stacks are estimated",
            Self::Filtered => "profpipe: samples were chosen by unsure stacks",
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

/// The system's own account of what a recorded program used. It is of the whole recording, whatever
/// a filter has kept of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Measured {
    /// The nanoseconds of CPU time of the program and all its descendants.
    pub cpu: Option<u64>,
    /// The resident bytes of the largest of those processes, at its largest.
    pub peak_resident: Option<u64>,
    /// The bytes of linear memory that its WebAssembly instances had, at their largest.
    pub peak_linear: Option<u64>,
}

impl Measured {
    /// The figures of two recordings together. One is known only if both know it.
    fn plus(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.zip(other.cpu).and_then(|(a, b)| a.checked_add(b)),
            peak_resident: self.peak_resident.zip(other.peak_resident).map(|(a, b)| a.max(b)),
            peak_linear: self.peak_linear.zip(other.peak_linear).map(|(a, b)| a.max(b)),
        }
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
    /// What the system says of the recorded program. It means nothing in a diff.
    pub measured: Measured,
}

impl Header {
    /// A header with these columns.
    pub fn new(sample_types: impl IntoIterator<Item = ValueType>) -> Self {
        Self { sample_types: sample_types.into_iter().collect(), ..Self::default() }
    }

    /// Records that the profile misses a part of the work, and why.
    pub fn mark_incomplete(&mut self, reason: impl fmt::Display) {
        let comment = format!("{INCOMPLETE}{reason}");
        if !self.comments.contains(&comment) {
            self.comments.push(comment);
        }
    }

    /// Why the profile misses a part of the work. There is no reason if it is not known to.
    pub fn incomplete_reasons(&self) -> impl Iterator<Item = &str> {
        self.comments.iter().filter_map(|comment| comment.strip_prefix(INCOMPLETE))
    }

    /// Records what is wrong with the stacks.
    pub fn mark_stacks(&mut self, flaw: StackFlaw) {
        if !self.stack_flaws().any(|known| known == flaw) {
            self.comments.push(flaw.comment().to_owned());
        }
    }

    /// What is known to be wrong with the stacks.
    pub fn stack_flaws(&self) -> impl Iterator<Item = StackFlaw> {
        let is_marked = |flaw: &StackFlaw| self.comments.iter().any(|it| it == flaw.comment());
        [StackFlaw::Cut, StackFlaw::Absent, StackFlaw::Estimated, StackFlaw::Filtered]
            .into_iter()
            .filter(is_marked)
    }

    /// Records that the leaves of the stacks may no longer be the functions that ran.
    pub fn mark_reshaped(&mut self) {
        if !self.is_reshaped() {
            self.comments.push(RESHAPED.to_owned());
        }
    }

    /// Whether a filter has hidden, added or renamed frames.
    pub fn is_reshaped(&self) -> bool {
        self.comments.iter().any(|comment| comment == RESHAPED)
    }

    /// Records that the new side of a diff has been scaled to the base's total.
    pub fn mark_normalized(&mut self) {
        self.comments.push(NORMALIZED.to_owned());
    }

    /// Whether the amounts of a diff's new side are not those that were recorded.
    pub fn is_normalized(&self) -> bool {
        self.comments.iter().any(|comment| comment == NORMALIZED)
    }

    /// Records that a column is counted in full, and yet differs from run to run.
    pub fn mark_varying(&mut self, column: &str) {
        self.comments.push(format!("{VARIES}{column}"));
    }

    pub(crate) fn is_varying(&self, column: &str) -> bool {
        self.comments.iter().any(|comment| comment.strip_prefix(VARIES) == Some(column))
    }

    /// Records the names of functions that a recorder has taken off the stacks.
    pub fn note_removed(&mut self, names: &[&str]) {
        self.comments
            .extend((!names.is_empty()).then(|| format!("{REMOVED}\n{}", names.join("\n"))));
    }

    /// The functions that ran, although the stacks may not show them.
    pub fn removed_functions(&self) -> impl Iterator<Item = &str> {
        let lists = self.comments.iter().filter_map(|comment| comment.strip_prefix(REMOVED));
        lists.flat_map(|list| list.lines().skip(1))
    }

    /// Keeps the text of a source that is in no file, such as code from a command line.
    pub fn embed_source(&mut self, file: &str, text: &str) {
        self.comments.push(format!("{SOURCE}{file}\n{text}"));
    }

    /// The name and the text of each source that the profile holds.
    pub fn embedded_sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.comments.iter().filter_map(|comment| comment.strip_prefix(SOURCE)?.split_once('\n'))
    }

    /// The index of the column that reports show unless told otherwise.
    pub fn default_column(&self) -> usize {
        let named = |column: &ValueType| column.name == self.default_sample_type;
        let by_name = self.sample_types.iter().position(named);
        by_name
            .filter(|_| !self.default_sample_type.is_empty())
            .unwrap_or(self.sample_types.len().saturating_sub(1))
    }

    /// Merges in the header of another finished profile, and keeps the earliest time, the summed
    /// duration, the largest period, the distinct comments and the first failure. Columns stay as
    /// they are.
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
        self.measured = self.measured.plus(other.measured);
        self.absorb_outcome(other);
        Ok(())
    }

    /// Takes the outcome of `other`, unless this header already has a failure.
    pub fn absorb_outcome(&mut self, other: &Self) {
        if other.outcome.is_some() && !self.outcome.as_ref().is_some_and(Outcome::failed) {
            self.outcome.clone_from(&other.outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_column_is_the_named_one_or_else_the_last() {
        for (name, column) in [("samples", 0), ("cpu", 1), ("", 2), ("missing", 2)] {
            let mut header =
                Header::new([ValueType::samples(), ValueType::cpu(), ValueType::wall()]);
            header.default_sample_type = name.to_owned();
            assert_eq!(header.default_column(), column, "{name}");
        }
    }

    #[test]
    fn merged_headers_have_the_earliest_time_the_summed_duration_and_the_largest_period() {
        let header = |[time_nanos, duration_nanos, period]: [i64; 3]| Header {
            time_nanos,
            duration_nanos,
            period,
            ..Header::default()
        };
        for (first, second, merged) in [
            ([50, 1, 10], [40, 2, 5], [40, 3, 10]),
            ([0, 0, 0], [40, 2, 5], [40, 2, 5]),
            ([50, 1, 10], [0, 0, 0], [50, 1, 10]),
        ] {
            let mut sum = header(first);
            sum.absorb(&header(second)).unwrap();
            assert_eq!(sum, header(merged));
        }
        let overflow = header([0, i64::MAX, 0]).absorb(&header([0, 1, 0]));
        assert!(matches!(overflow, Err(Error::Overflow(_))));
    }

    #[test]
    fn the_first_failure_is_kept() {
        use Outcome::*;
        for (first, second, merged) in [
            (Some(Exited(0)), Some(Signaled(9)), Some(Signaled(9))),
            (Some(Stopped), Some(Interrupted), Some(Interrupted)),
            (Some(Exited(1)), Some(Signaled(9)), Some(Exited(1))),
            (Some(Exited(0)), None, Some(Exited(0))),
        ] {
            let mut sum = Header { outcome: first, ..Header::default() };
            sum.absorb_outcome(&Header { outcome: second, ..Header::default() });
            assert_eq!(sum.outcome, merged);
        }
    }

    #[test]
    fn only_a_well_formed_comment_declares_a_diff() {
        for (comment, runs) in [
            ("profpipe diff: base_runs=3 new_runs=5", Some(Runs { base: 3, new: 5 })),
            ("profpipe diff: base_runs=0 new_runs=5", None),
            ("profpipe diff: base_runs=3", None),
            (Runs::EMPTY_RUN, None),
        ] {
            assert_eq!(Runs::from_comment(comment), runs, "{comment}");
        }
    }
}
