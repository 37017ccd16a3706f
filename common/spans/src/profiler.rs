//! Measures spans as they open and close.

use std::cell::RefCell;
use std::time::Duration;

use crate::marks::{MarkId, Pause, unrecorded};
use crate::state::{Label, LabelId, SpanId, State};
use crate::{Distribution, ReportLine, ReportUnit};

/// Nanoseconds since some fixed moment. Any `Fn() -> i64` is one.
pub trait Clock {
    /// The time now.
    fn now(&self) -> i64;
}

impl<F: Fn() -> i64> Clock for F {
    #[inline]
    fn now(&self) -> i64 {
        self()
    }
}

/// The processor's cycle counter where that is steady, and else the system's monotonic clock, which
/// takes twice as long to read. The first one in a process takes up to 200 ms to calibrate.
#[derive(Clone, Debug)]
pub struct Monotonic {
    source: quanta::Clock,
    start: u64,
}

impl Default for Monotonic {
    fn default() -> Self {
        let source = quanta::Clock::new();
        Self { start: source.raw(), source }
    }
}

impl Clock for Monotonic {
    #[inline]
    fn now(&self) -> i64 {
        self.source.delta_as_nanos(self.start, self.source.raw()) as i64
    }
}

/// All the spans of one label, wherever they were nested.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The label.
    pub label: String,
    /// Their whole lengths, so the totals of nested spans overlap.
    pub durations: Distribution,
}

/// The spans of one thread. Give each thread its own, and [`merge`](Self::merge) them.
pub struct Profiler<C: Clock = Monotonic> {
    clock: C,
    pub(crate) state: RefCell<State>,
}

/// An open span, which ends when it is dropped.
#[must_use = "the span ends as soon as this is dropped"]
pub struct Span<'a, C: Clock> {
    profiler: &'a Profiler<C>,
    id: SpanId,
    mark: Option<MarkId>,
}

impl<C: Clock> Drop for Span<'_, C> {
    #[inline]
    fn drop(&mut self) {
        let pause = self.mark.and_then(MarkId::end);
        let end = self.profiler.clock.now();
        let state = &mut *self.profiler.state.borrow_mut();
        if let Some(ended) = state.close(self.id, end) {
            state.record(ended.path, ended.nanos, ended.own);
        }
        pause.into_iter().for_each(Pause::resume);
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Profiler {
    /// A profiler with the [`Monotonic`] clock.
    pub fn new() -> Self {
        unrecorded(|| Self::with_clock(Monotonic::default()))
    }
}

impl<C: Clock> Profiler<C> {
    /// A profiler with any clock. A span that starts below 0, or ends before it starts, is omitted.
    pub fn with_clock(clock: C) -> Self {
        Self { clock, state: RefCell::default() }
    }

    /// Opens a span inside the one that is open.
    #[inline]
    pub fn span(&self, label: &str) -> Span<'_, C> {
        let pause = Pause::start();
        let id = self.state.borrow_mut().open(label, || self.clock.now());
        Span { profiler: self, id, mark: pause.and_then(|it| MarkId::begin(it, label)) }
    }

    /// Runs `work` in a span, and returns its result.
    #[inline]
    pub fn measure<T>(&self, label: &str, work: impl FnOnce() -> T) -> T {
        let _span = self.span(label);
        work()
    }

    /// Counts a duration that was measured elsewhere. It is inside no span.
    pub fn record(&self, label: &str, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let state = &mut *self.state.borrow_mut();
        unrecorded(|| {
            let path = state.path(None, label);
            state.record(path, nanos, nanos);
        });
    }

    /// The number of spans that were left out because the clock went back.
    pub fn omitted(&self) -> u64 {
        self.state.borrow().omitted
    }

    /// A row for each label, in the order in which each first had a span end.
    pub fn snapshot(&self) -> Vec<Row> {
        let state = self.state.borrow();
        let row = |label: &LabelId| {
            let Label { name, paths, .. } = &state.labels[label.0];
            let mut durations = Distribution::default();
            for (_, path) in paths {
                durations.merge(&state.paths[path.0].durations);
            }
            Row { label: name.to_string(), durations }
        };
        state.listed.iter().map(row).collect()
    }

    /// Adds the ended spans of another. Its new labels come after ours, in their own order.
    pub fn merge<D: Clock>(&mut self, other: &Profiler<D>) {
        self.state.get_mut().merge(&other.state.borrow());
    }

    /// Forgets every span that has ended. One that is open still counts when it ends.
    pub fn reset(&self) {
        let state = &mut *self.state.borrow_mut();
        state.paths.iter_mut().for_each(|path| path.durations = Distribution::default());
        state.labels.iter_mut().for_each(|label| label.is_listed = false);
        (state.listed, state.omitted) = (Vec::new(), 0);
    }

    /// The text that hotpath.mbt would print, in nanoseconds.
    pub fn report(&self) -> String {
        let line = |Row { label, durations }: Row| {
            let mut line = ReportLine::new(ReportUnit::Nanoseconds);
            durations.points().into_iter().for_each(|point| line.add(point));
            line.text(&label)
        };
        [ReportUnit::Nanoseconds.heading()]
            .into_iter()
            .chain(self.snapshot().into_iter().map(line))
            .collect()
    }
}
