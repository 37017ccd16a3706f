//! Measures spans as they open and close.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Distribution, ReportLine, ReportUnit};

/// A label is kept apart under this many parents. Under any other, it counts as outermost, so
/// recursion cannot make a label's memory grow without bound.
const PARENTS: usize = 16;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PathId(pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LabelId(pub usize);

/// A label under one chain of parents.
pub(crate) struct Path {
    pub parent: Option<PathId>,
    pub label: LabelId,
    pub durations: Distribution,
}

pub(crate) struct Label {
    pub name: Box<str>,
    pub paths: Vec<(Option<PathId>, PathId)>,
    is_listed: bool,
}

#[derive(Default)]
pub(crate) struct State {
    by_name: HashMap<Box<str>, LabelId>,
    pub labels: Vec<Label>,
    pub paths: Vec<Path>,
    /// In the order of their first accepted spans.
    pub listed: Vec<LabelId>,
    current: Option<PathId>,
    /// The time that ended spans have covered. What it gains while one is open is its children's.
    covered: u64,
    pub omitted: u64,
}

impl State {
    #[inline]
    fn path(&mut self, parent: Option<PathId>, name: &str) -> PathId {
        let paths = self.by_name.get(name).map(|label| &self.labels[label.0].paths);
        let known = paths.and_then(|paths| paths.iter().find(|path| path.0 == parent));
        known.map(|path| path.1).unwrap_or_else(|| self.new_path(parent, name))
    }

    #[cold]
    fn new_path(&mut self, parent: Option<PathId>, name: &str) -> PathId {
        let label = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.labels.push(Label { name: name.into(), paths: Vec::new(), is_listed: false });
            *self.by_name.entry(name.into()).or_insert(LabelId(self.labels.len() - 1))
        });
        if parent.is_some() && self.labels[label.0].paths.len() >= PARENTS {
            return self.path(None, name);
        }
        self.labels[label.0].paths.push((parent, PathId(self.paths.len())));
        self.paths.push(Path { parent, label, durations: Distribution::default() });
        PathId(self.paths.len() - 1)
    }

    /// The durations of a path that is about to get some.
    #[inline]
    fn accept(&mut self, path: PathId) -> &mut Distribution {
        let Path { label, durations, .. } = &mut self.paths[path.0];
        if !std::mem::replace(&mut self.labels[label.0].is_listed, true) {
            self.listed.push(*label);
        }
        durations
    }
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
    path: PathId,
    outer: Option<PathId>,
    covered: u64,
    start: i64,
}

impl<C: Clock> Drop for Span<'_, C> {
    #[inline]
    fn drop(&mut self) {
        let end = self.profiler.clock.now();
        let state = &mut *self.profiler.state.borrow_mut();
        state.current = self.outer;
        if self.start < 0 || end < self.start {
            state.omitted = state.omitted.saturating_add(1);
            return;
        }
        let (nanos, inner) = (end.abs_diff(self.start), state.covered.wrapping_sub(self.covered));
        state.covered = self.covered.wrapping_add(nanos);
        state.accept(self.path).record(nanos, nanos.saturating_sub(inner));
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Profiler {
    /// One with the [`Monotonic`] clock.
    pub fn new() -> Self {
        Self::with_clock(Monotonic::default())
    }
}

impl<C: Clock> Profiler<C> {
    /// One with any clock. A span that starts below 0, or ends before it starts, is omitted.
    pub fn with_clock(clock: C) -> Self {
        Self { clock, state: RefCell::default() }
    }

    /// Opens a span inside the one that is open.
    #[inline]
    pub fn span(&self, label: &str) -> Span<'_, C> {
        let mut state = self.state.borrow_mut();
        let (outer, covered) = (state.current, state.covered);
        let path = state.path(outer, label);
        state.current = Some(path);
        drop(state);
        Span { profiler: self, path, outer, covered, start: self.clock.now() }
    }

    /// Runs `work` in a span, and gives its result.
    #[inline]
    pub fn measure<T>(&self, label: &str, work: impl FnOnce() -> T) -> T {
        let _span = self.span(label);
        work()
    }

    /// Counts a duration that was measured elsewhere. It is inside no span.
    pub fn record(&self, label: &str, duration: Duration) {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let state = &mut *self.state.borrow_mut();
        let path = state.path(None, label);
        state.accept(path).record(nanos, nanos);
    }

    /// The number of spans that were left out because the clock went back.
    pub fn omitted(&self) -> u64 {
        self.state.borrow().omitted
    }

    /// A row for each label, in the order in which each first had a span end.
    pub fn snapshot(&self) -> Vec<Row> {
        let state = self.state.borrow();
        let row = |label: &LabelId| {
            let (Label { name, paths, .. }, mut durations) =
                (&state.labels[label.0], Distribution::default());
            paths.iter().for_each(|(_, path)| durations.merge(&state.paths[path.0].durations));
            Row { label: name.to_string(), durations }
        };
        state.listed.iter().map(row).collect()
    }

    /// Adds the ended spans of another. Its new labels come after ours, in their own order.
    pub fn merge<D: Clock>(&mut self, other: &Profiler<D>) {
        let (ours, theirs) = (self.state.get_mut(), other.state.borrow());
        let mut paths: Vec<PathId> = Vec::new();
        for path in &theirs.paths {
            paths.push(ours.path(
                path.parent.map(|parent| paths[parent.0]),
                &theirs.labels[path.label.0].name,
            ));
        }
        for (_, path) in theirs.listed.iter().flat_map(|label| &theirs.labels[label.0].paths) {
            ours.accept(paths[path.0]).merge(&theirs.paths[path.0].durations);
        }
        ours.omitted = ours.omitted.saturating_add(theirs.omitted);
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
