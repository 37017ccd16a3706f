//! Measures spans as they open and close.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;

use crate::{Distribution, ReportLine, ReportUnit};

/// A label is kept apart under this many parents. Under any other, it counts as outermost, so
/// recursion cannot make a label's memory grow without bound.
const MAX_PARENTS: usize = 16;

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
    /// Each parent that it has been seen under, and its path there.
    pub paths: Vec<(Option<PathId>, PathId)>,
    /// Whether it is in [`State::listed`].
    is_listed: bool,
}

#[derive(Default)]
pub(crate) struct State {
    by_name: HashMap<Box<str>, LabelId>,
    pub labels: Vec<Label>,
    pub paths: Vec<Path>,
    /// The labels that have a duration, in the order in which they got their first.
    pub listed: Vec<LabelId>,
    current: Option<PathId>,
    /// The time covered by spans that have ended. Its growth while a span is open is the time of
    /// that span's children.
    covered: u64,
    pub omitted: u64,
}

impl State {
    #[inline]
    fn path(&mut self, parent: Option<PathId>, name: &str) -> PathId {
        if let Some(label) = self.by_name.get(name)
            && let Some(&(_, path)) =
                self.labels[label.0].paths.iter().find(|(known, _)| *known == parent)
        {
            return path;
        }
        self.new_path(parent, name)
    }

    #[cold]
    fn new_path(&mut self, parent: Option<PathId>, name: &str) -> PathId {
        let label = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.labels.push(Label { name: name.into(), paths: Vec::new(), is_listed: false });
            *self.by_name.entry(name.into()).or_insert(LabelId(self.labels.len() - 1))
        });
        if parent.is_some() && self.labels[label.0].paths.len() >= MAX_PARENTS {
            return self.path(None, name);
        }
        self.labels[label.0].paths.push((parent, PathId(self.paths.len())));
        self.paths.push(Path { parent, label, durations: Distribution::default() });
        PathId(self.paths.len() - 1)
    }

    /// Lists the path's label, and returns the durations for the caller to add to.
    #[inline]
    fn durations_for_update(&mut self, path: PathId) -> &mut Distribution {
        let Path { label, durations, .. } = &mut self.paths[path.0];
        if !self.labels[label.0].is_listed {
            self.labels[label.0].is_listed = true;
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
    parent: Option<PathId>,
    /// [`State::covered`] at the start.
    covered: u64,
    start: i64,
}

impl<C: Clock> Drop for Span<'_, C> {
    #[inline]
    fn drop(&mut self) {
        let end = self.profiler.clock.now();
        let state = &mut *self.profiler.state.borrow_mut();
        state.current = self.parent;
        if self.start < 0 || end < self.start {
            state.omitted = state.omitted.saturating_add(1);
            return;
        }
        let nanos = end.abs_diff(self.start);
        let in_children = state.covered.wrapping_sub(self.covered);
        state.covered = self.covered.wrapping_add(nanos);
        state.durations_for_update(self.path).record(nanos, nanos.saturating_sub(in_children));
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
        Self::with_clock(Monotonic::default())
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
        let mut state = self.state.borrow_mut();
        let (parent, covered) = (state.current, state.covered);
        let path = state.path(parent, label);
        state.current = Some(path);
        drop(state);
        Span { profiler: self, path, parent, covered, start: self.clock.now() }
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
        let path = state.path(None, label);
        state.durations_for_update(path).record(nanos, nanos);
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
        let (ours, theirs) = (self.state.get_mut(), other.state.borrow());
        let mut paths: Vec<PathId> = Vec::new();
        for path in &theirs.paths {
            paths.push(ours.path(
                path.parent.map(|parent| paths[parent.0]),
                &theirs.labels[path.label.0].name,
            ));
        }
        for (_, path) in theirs.listed.iter().flat_map(|label| &theirs.labels[label.0].paths) {
            ours.durations_for_update(paths[path.0]).merge(&theirs.paths[path.0].durations);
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
