//! Rebuilds the distribution of durations for each label, which is the name of a sample's leaf.

use std::cmp::Reverse;

use indexmap::IndexMap;
use profpipe_cli::hint_mangled;
use profpipe_io::{Error, Result, note, plural, warn};
use profpipe_spans::{Distribution, Point, ReportLine, ReportUnit, stream};
use profpipe_stats::{Estimate, Evidence};
use profpipe_stream::{Header, LabelValue, Profile, Sample, Side, ValueType, keys};
use profpipe_totals::{Frames, Granularity, NodeId};
use serde::Serialize;

const MAX_NANOS: u64 = i64::MAX as u64;
/// Calls times their duration are within 2% of their total, unless that has been scaled.
const MAX_ERROR_DIVISOR: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// As the profile first has them
    Seen,
    Total,
    Calls,
    Label,
}

/// One label on one side.
#[derive(Default)]
pub struct Spans {
    timed: Distribution,
    /// For hotpath.mbt's report in milliseconds, whose powers of two fall inside our buckets.
    milliseconds: Option<Box<ReportLine>>,
    /// The calls whose own durations are not known, and their total time.
    untimed_calls: u64,
    untimed_nanos: u64,
    /// How many samples of such calls may be shorter or longer than all the timed ones.
    unbounded: u64,
    /// The time of the calls inside another of the same label, whose length includes it already.
    recursive_nanos: u64,
    /// In a diff of several runs.
    by_run: IndexMap<LabelValue, Distribution>,
}

/// In nanoseconds. What the profile does not tell is null.
#[derive(Serialize)]
pub struct Figures {
    pub calls: u64,
    pub total: u64,
    pub average: u64,
    pub min: Option<u64>,
    pub max: Option<u64>,
    pub p50: Option<u64>,
    pub p95: Option<u64>,
    pub p99: Option<u64>,
    pub total_saturated: bool,
}

/// How the typical run has changed. Each is null unless both sides have the label in several runs.
#[derive(Serialize)]
pub struct Changes {
    pub average: Option<Estimate>,
    pub p50: Option<Estimate>,
    pub p95: Option<Estimate>,
    pub p99: Option<Estimate>,
}

impl Labelled<'_> {
    /// Compares the runs, since the calls of one run share its luck and are no measure of the noise.
    pub fn changes(&self) -> Changes {
        let compare = |figure: &dyn Fn(&Distribution) -> Option<u64>| {
            let of_runs = |side: &Spans| -> Vec<f64> {
                let runs = side.by_run.values().filter(|_| side.untimed_calls == 0);
                runs.filter_map(figure).map(|nanos| nanos as f64).collect()
            };
            Some(Evidence::of_times(&of_runs(self.base), &of_runs(self.new))?.typical.estimate)
        };
        // A percentile can move to the next bucket with no real change.
        let percentile = |percent: u8| {
            compare(&|it| it.percentile(percent)).map(|it| Estimate {
                beyond_noise: it.beyond_noise
                    && it.change.abs() * MAX_ERROR_DIVISOR as f64 > it.base,
                ..it
            })
        };
        let average = compare(&|it| it.total().checked_div(it.calls()));
        Changes { average, p50: percentile(50), p95: percentile(95), p99: percentile(99) }
    }
}

impl Spans {
    /// The lengths of all calls together, also of those inside another.
    pub fn sum(&self) -> u64 {
        self.timed.total().saturating_add(self.untimed_nanos)
    }

    /// `None` unless every call has a duration.
    pub fn report_line(&self, unit: ReportUnit) -> Option<ReportLine> {
        let milliseconds = self
            .milliseconds
            .as_deref()
            .filter(|_| self.untimed_calls == 0 && self.untimed_nanos == 0)?;
        let mut nanoseconds = ReportLine::new(unit);
        self.timed.points().into_iter().for_each(|point| nanoseconds.add(point));
        Some(if unit == ReportUnit::Milliseconds { milliseconds.clone() } else { nanoseconds })
    }

    /// The figures, with the calls and the total as means over `runs`.
    pub fn figures_per_run(&self, runs: u32) -> Option<Figures> {
        let mean = |sum: u64| (sum + u64::from(runs / 2)) / u64::from(runs);
        self.figures().map(|sums| Figures {
            calls: mean(sums.calls),
            total: mean(sums.total),
            ..sums
        })
    }

    pub fn figures(&self) -> Option<Figures> {
        let calls = self.timed.calls().saturating_add(self.untimed_calls);
        let total = self.sum();
        let (min, max) = self.timed.range().filter(|_| self.unbounded == 0).unzip();
        let [p50, p95, p99] = [50, 95, 99]
            .map(|percent| self.timed.percentile(percent).filter(|_| self.untimed_calls == 0));
        let (total, total_saturated) =
            (total.min(MAX_NANOS), total > MAX_NANOS || self.timed.is_saturated());
        let repeated = if total_saturated { 0 } else { self.recursive_nanos };
        Some(Figures {
            calls,
            total: total.saturating_sub(repeated),
            average: total.checked_div(calls)?,
            min,
            max,
            p50,
            p95,
            p99,
            total_saturated,
        })
    }
}

pub struct Labelled<'a> {
    pub label: &'a str,
    pub base: &'a Spans,
    pub new: &'a Spans,
}

/// The spans of every label.
pub struct Latencies {
    columns: stream::Columns,
    omitted_column: Option<usize>,
    pub omitted: u64,
    /// Samples whose totals do not fit their durations.
    scaled: u64,
    frames: Frames,
    /// The base, and the new side.
    labels: IndexMap<NodeId, [Spans; 2], foldhash::fast::RandomState>,
}

impl Latencies {
    pub fn new(header: &Header) -> Result<Self> {
        let find = |name: &str, unit: &str| {
            header.sample_types.iter().position(|column| *column == ValueType::new(name, unit))
        };
        let Some(columns) = stream::Columns::of(header) else {
            return Err(Error::new(format!("it has {}, and no lengths of spans", ValueType::list(&header.sample_types)))
                .remedy("they come from span-import, trace-import --spans, and wasm-calls with --only or --spans"));
        };
        let frames = Frames::new(Granularity::Name).keeping_empty_names();
        Ok(Self {
            columns,
            omitted_column: find(stream::OMITTED, "count"),
            omitted: 0,
            scaled: 0,
            frames,
            labels: IndexMap::default(),
        })
    }

    pub fn add(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        let is_base = sample.side() == Side::Base;
        let value = |column: usize| match sample.values[column] {
            value if value == 0 || (value < 0) == is_base => Ok(value.unsigned_abs()),
            _ => Err(Error::new("a sample has negative calls or time, so it is not of spans")),
        };
        self.omitted = self.omitted.saturating_add(self.omitted_column.map_or(Ok(0), value)?);
        let (calls, total) = (value(self.columns.calls)?, value(self.columns.inclusive)?);
        let Some(&leaf) = sample.stack.first().filter(|_| calls > 0 || total > 0) else {
            return Ok(());
        };
        // Several calls whose sum is exactly the largest value have saturated. One more marks that.
        let total = total + u64::from(total == MAX_NANOS && calls != 1);
        let label = self.frames.of(profile, leaf)[0];
        let spans = &mut self.labels.entry(label).or_default()[usize::from(!is_base)];
        if sample.stack[1..].iter().any(|&it| self.frames.of(profile, it).contains(&label)) {
            spans.recursive_nanos = spans.recursive_nanos.saturating_add(total);
        }
        match self.columns.point(sample) {
            Some(Point { nanos, .. }) => {
                let error = (u128::from(calls) * u128::from(nanos)).abs_diff(total.into());
                let allowed = total / MAX_ERROR_DIVISOR + 1;
                if error > u128::from(allowed) && total < MAX_NANOS {
                    self.scaled += 1;
                }
                let point = Point { nanos, calls, total, own: 0 };
                spans.timed.add(point);
                if let Some(run) = sample.labels.iter().rfind(|it| it.key == keys::RUN) {
                    spans.by_run.entry(run.value).or_default().add(point);
                }
                spans
                    .milliseconds
                    .get_or_insert_with(|| ReportLine::new(ReportUnit::Milliseconds).into())
                    .add(point);
            }
            _ => {
                spans.untimed_calls = spans.untimed_calls.saturating_add(calls);
                spans.untimed_nanos = spans.untimed_nanos.saturating_add(total);
                spans.unbounded += u64::from(
                    !sample.labels.iter().any(|label| &profile[label.key] == stream::BETWEEN),
                );
            }
        }
        Ok(())
    }

    pub fn sorted(&self, sort: Sort) -> Vec<Labelled<'_>> {
        let mut labels: Vec<Labelled<'_>> = self
            .labels
            .iter()
            .map(|(&node, [base, new])| Labelled { label: self.frames.name(node), base, new })
            .collect();
        let most = |row: &Labelled<'_>, figure: fn(Figures) -> u64| {
            Reverse(row.new.figures().map(figure).max(row.base.figures().map(figure)))
        };
        match sort {
            Sort::Seen => {}
            Sort::Total => labels.sort_by_cached_key(|row| most(row, |figures| figures.total)),
            Sort::Calls => labels.sort_by_cached_key(|row| most(row, |figures| figures.calls)),
            Sort::Label => labels.sort_by_key(|row| row.label),
        }
        labels
    }

    pub fn warn(&self) {
        if self.scaled > 0 {
            warn(
                "calls and totals have been scaled, as by pprof-diff --normalize, so they no longer fit the other figures",
            );
        }
        if self.omitted > 0 {
            note(format!("{} left out, since the clock went back", plural(self.omitted, "span")));
        }
        hint_mangled(self.frames.nodes().map(|node| self.frames.name(node)));
    }
}
