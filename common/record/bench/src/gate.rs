//! Holds the results against `--max-increase` and `--max-memory`.

use profpipe_io::{Error, Result, escape, plural, warn};
use profpipe_stats::{Evidence, Gate, MIN_PAIRS, Sampling, TestResult};
use profpipe_stream::units::Scale;
use serde::{Serialize, Serializer};

use crate::machine::Machine;
use crate::{CaseResult, Growth, Results, RunStatus, Side, SideResult, Verdict, Versions};

/// The mean disagrees with the median when their ratios of new to base differ by this factor.
const MEAN_DISAGREEMENT: f64 = 1.1;
/// The same for P95, which rests on one or two runs.
const TAIL_DISAGREEMENT: f64 = 1.5;

/// What the results are held against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// How much slower a case may be, in percent.
    pub max_increase: Option<f64>,
    /// How many bytes a new command may have at its peak.
    pub max_memory: Option<u64>,
}

/// A case, and what the gate makes of it.
#[derive(Serialize)]
pub struct JudgedCase<'a> {
    /// What was measured.
    #[serde(flatten)]
    pub case: &'a CaseResult,
    /// What `--version-command` has printed.
    pub versions: Versions,
    mean_change_percent: Option<f64>,
    p95_change_percent: Option<f64>,
    /// `None` if no limit applies.
    pub gate: Option<Gate>,
    /// About how many more samples would settle an inconclusive gate.
    pub more_samples: Option<usize>,
    /// Why the gate does not pass.
    #[serde(skip)]
    reasons: Vec<String>,
    /// Whether more samples are unlikely to change the gate.
    #[serde(skip)]
    pub(crate) is_settled: bool,
}

/// Whether two changes in percent are more than `factor` apart.
fn disagree(first: f64, second: f64, factor: f64) -> bool {
    ((100.0 + first) / (100.0 + second)).ln().abs() > factor.ln()
}

impl<'a> JudgedCase<'a> {
    pub(crate) fn new(case: &'a CaseResult, limits: Limits) -> Self {
        let [base, new] = [Side::Base, Side::New].map(|side| case.times(side, case.metric));
        let mean = TestResult::of_means(&base, &new);
        let p95 = |side: &SideResult| side.times(case.metric)[1].max(1) as f64;
        let p95_change = |new: &SideResult| (p95(new) / p95(&case.base) - 1.0) * 100.0;
        let mut judged = Self {
            case,
            versions: Versions::default(),
            mean_change_percent: mean.and_then(|mean| mean.estimate.percent(mean.estimate.change)),
            p95_change_percent: case.new.as_ref().map(p95_change),
            gate: None,
            more_samples: None,
            reasons: Vec::new(),
            is_settled: false,
        };
        if let Some(limit) = limits.max_increase
            && let Some((evidence, mean)) = Evidence::of_times(&base, &new).zip(mean)
        {
            judged.check_time(limit, &evidence, &mean);
        }
        if let Some(limit) = limits.max_memory {
            judged.check_memory(limit);
        }
        judged
    }

    fn record(&mut self, gate: Gate, reason: String) {
        self.gate = self.gate.max(Some(gate));
        if gate != Gate::Pass {
            self.reasons.push(reason);
        }
        if gate == Gate::Fail {
            self.more_samples = None;
        }
    }

    fn check_time(&mut self, limit: f64, evidence: &Evidence, mean: &TestResult) {
        let Some((change, verdict)) = self.case.change.zip(self.case.verdict) else { return };
        let (median, mean_change) =
            (change.median_percent, self.mean_change_percent.unwrap_or(0.0));
        let Some(((low, _), bound)) = change.interval_percent.zip(change.upper_bound_percent)
        else {
            return;
        };
        let by_median = match verdict {
            _ if bound <= limit => Gate::Pass,
            Verdict::Slower if median > limit => Gate::Fail,
            _ => Gate::Inconclusive,
        };
        // The t-test knows nothing of repeated looks, so with those it must pass by a wider margin.
        let is_above = |change: f64| change * 100.0 > limit * mean.estimate.base;
        let is_narrow = self.case.sampling == Sampling::Sequential && is_above(mean.estimate.high);
        // One slow run moves the mean too, so the mean needs recurring slow runs or a confirmation.
        let by_mean = match mean.gate(limit) {
            Gate::Pass if evidence.with_slow_runs.is_some() && is_narrow => Gate::Inconclusive,
            gate if evidence.with_slow_runs.is_some() => gate,
            Gate::Fail if disagree(mean_change, median, MEAN_DISAGREEMENT) => Gate::Fail,
            _ => Gate::Pass,
        };
        let gate = by_median.max(by_mean);
        self.is_settled = match gate {
            // Further samples tell whether the slow runs behind a high mean recur.
            Gate::Pass => mean_change <= limit,
            Gate::Inconclusive => false,
            // A change that is within the limit would sooner or later seem to be above it.
            Gate::Fail => low > limit || (by_mean == Gate::Fail && is_above(mean.estimate.low)),
        };
        let name = &self.case.name;
        let (test, finding) = match (by_mean > by_median, gate) {
            (true, Gate::Fail) => {
                (mean, format!("is {mean_change:.1}% slower on average, because of its slow runs"))
            }
            (true, _) => {
                (mean, format!("has slow runs, and its mean changed by {mean_change:+.1}%"))
            }
            (false, Gate::Fail) => (&evidence.typical, format!("is {median:.1}% slower")),
            (false, _) => (
                &evidence.typical,
                format!(
                    "changed by {median:+.1}%, but the runs do not rule out a rise of {bound:.1}%"
                ),
            ),
        };
        let mut reason = format!("{name} {finding}, and --max-increase is {limit}%");
        if gate == Gate::Inconclusive {
            // The estimate is that of a t-test, and ranks need at least as many pairs again.
            let more = test.more_runs(limit).max(self.case.samples.len() / 2);
            self.more_samples = Some(more);
            reason += &format!("; about {} would settle it", plural(more as u64, "more sample"));
            if self.case.sampling == Sampling::Sequential {
                reason += ", so raise --max-time";
            }
        }
        self.record(gate, reason);
    }

    /// The peak of the new command, or of the only one.
    fn peak_memory(&self) -> Option<u64> {
        self.case.new.as_ref().unwrap_or(&self.case.base).peak_memory_bytes
    }

    fn check_memory(&mut self, limit: u64) {
        let Some(peak) = self.peak_memory() else { return };
        let gate = if peak > limit { Gate::Fail } else { Gate::Pass };
        self.is_settled |= gate == Gate::Fail;
        let [peak, limit] = [peak, limit].map(|bytes| Scale::auto("bytes").format(bytes));
        self.record(
            gate,
            format!("{} has a peak of {peak}, and --max-memory is {limit}", self.case.name),
        );
    }

    /// Sentences about the versions, and about figures that seem to contradict each other.
    pub fn remarks(&self) -> Vec<String> {
        let sides = [("base", &self.versions.base), ("new", &self.versions.new)];
        let versions = sides.into_iter().filter_map(|(side, version)| {
            Some(format!("{side} version: {}", version.as_ref()?.lines().next()?))
        });
        versions.chain(self.opposite_signs()).chain(self.disagreement()).collect()
    }

    /// A sentence, if the two medians point one way and the change of the pairs the other.
    fn opposite_signs(&self) -> Option<String> {
        let (base, new) = (&self.case.base, self.case.new.as_ref()?);
        let [base, new] = [base, new].map(|side| side.times(self.case.metric)[0]);
        let (of_medians, of_pairs) = (new as f64 - base as f64, self.case.change?.median_percent);
        (of_medians * of_pairs < 0.0).then(|| {
            format!(
                "the new median is {} although the change is {of_pairs:+.1}%, because the change compares \
                 each run with its neighbour, and so leaves out the drift of the machine that is in the medians",
                if new > base { "higher" } else { "lower" }
            )
        })
    }

    /// A sentence about the mean and the tail, if they tell another story than the median.
    fn disagreement(&self) -> Option<String> {
        let median = self.case.change?.median_percent;
        let (mean, tail) = self.mean_change_percent.zip(self.p95_change_percent)?;
        (disagree(mean, median, MEAN_DISAGREEMENT) || disagree(tail, median, TAIL_DISAGREEMENT)).then(|| {
            format!("the mean ({mean:+.1}%) and P95 ({tail:+.1}%) disagree with the median, since some runs were much slower than others")
        })
    }
}

/// The results with the gate's verdicts. This is what `--json` writes.
pub struct Judgement<'a> {
    /// What was measured.
    pub results: &'a Results,
    /// The cases of the results.
    pub cases: Vec<JudgedCase<'a>>,
    limits: Limits,
}

impl<'a> Judgement<'a> {
    /// Holds each case against the limits.
    pub fn new(results: &'a Results, limits: Limits) -> Self {
        let judge = |case| JudgedCase::new(case, limits);
        Self { results, cases: results.cases.iter().map(judge).collect(), limits }
    }

    /// Gives each case the versions of its sides.
    #[must_use]
    pub fn with_versions(mut self, versions: Vec<Versions>) -> Self {
        self.cases.iter_mut().zip(versions).for_each(|(case, versions)| case.versions = versions);
        self
    }

    /// Whether the run failed before it finished any case.
    pub fn has_nothing_to_show(&self) -> bool {
        self.results.status == RunStatus::Failed && self.cases.is_empty()
    }

    /// Fails if a limit has nothing to go by in some case.
    fn check_coverage(&self) -> Result<()> {
        let lacks = |is_missing: fn(&JudgedCase<'_>) -> bool| {
            self.cases.is_empty() || self.cases.iter().any(is_missing)
        };
        if self.limits.max_increase.is_some()
            && lacks(|judged| judged.case.verdict.is_none() || judged.mean_change_percent.is_none())
        {
            return Err(Error::new("--max-increase needs a verdict, and there is none")
                .remedy(format!("compare two commands, with --samples {MIN_PAIRS} or more")));
        }
        if self.limits.max_memory.is_some() && lacks(|judged| judged.peak_memory().is_none()) {
            return Err(Error::new(
                "--max-memory needs the peak memory, and the kernel reports none",
            ));
        }
        Ok(())
    }

    /// The worst verdict of any case. Short of a failure, there is none unless all was measured.
    pub fn gate(&self) -> Option<Gate> {
        let is_whole = self.results.status == RunStatus::Ok && self.check_coverage().is_ok();
        let worst = self.cases.iter().filter_map(|judged| judged.gate).max();
        worst.filter(|&gate| is_whole || gate == Gate::Fail)
    }

    /// What follows a table of all cases: the disagreements, and the gate's verdict with its reasons.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks: Vec<String> = Vec::new();
        for judged in &self.cases {
            remarks.extend(judged.remarks().iter().map(|it| format!("{}: {it}", judged.case.name)));
        }
        remarks.extend(self.gate().map(|gate| format!("gate: {gate}")));
        remarks.extend(self.cases.iter().flat_map(|judged| judged.reasons.iter().cloned()));
        remarks
    }

    /// The [`remarks`](Self::remarks) as paragraphs.
    pub fn markdown_remarks(&self) -> String {
        self.remarks().iter().map(|remark| format!("\n{}\n", escape::markdown(remark))).collect()
    }

    /// Says why the gate does not pass, and returns its verdict. Without a limit, that is a pass.
    ///
    /// # Errors
    /// Fails if no case breaks a limit, but a limit has nothing to go by in one.
    pub fn conclude(&self) -> Result<Gate> {
        self.cases.iter().flat_map(|judged| &judged.reasons).for_each(warn);
        match self.gate() {
            Some(Gate::Fail) => Ok(Gate::Fail),
            gate => self.check_coverage().map(|()| gate.unwrap_or(Gate::Pass)),
        }
    }
}

impl Serialize for Judgement<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            version: u32,
            status: RunStatus,
            error: &'a Option<String>,
            arguments: &'a [String],
            started_unix_seconds: u64,
            machine: &'a Machine,
            warmups: u32,
            cases: &'a [JudgedCase<'a>],
            #[serde(skip_serializing_if = "Vec::is_empty")]
            growth: Vec<Growth<'a>>,
            gate: Option<Gate>,
        }
        let Results {
            version,
            status,
            ref error,
            ref arguments,
            started_unix_seconds,
            ref machine,
            warmups,
            cases: _,
        } = *self.results;
        let (cases, gate) = (&self.cases[..], self.gate());
        Json {
            version,
            status,
            error,
            arguments,
            started_unix_seconds,
            machine,
            warmups,
            cases,
            growth: self.results.growth(),
            gate,
        }
        .serialize(serializer)
    }
}
