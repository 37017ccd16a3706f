//! Measures spans as they open and close.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;

use crate::marks::{Pause, unrecorded};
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
    /// The path that was last opened inside it, which is most often the next one too.
    last_child: Option<PathId>,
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
    /// As [`Path::last_child`], outside all spans.
    last_outermost: Option<PathId>,
    /// The time covered by spans that have ended. Its growth while a span is open is the time of
    /// that span's children.
    covered: u64,
    pub omitted: u64,
}

/// What is needed to close a span.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub path: PathId,
    parent: Option<PathId>,
    /// [`State::covered`] at the start.
    covered: u64,
}

impl State {
    /// Opens a span inside the one that is open.
    #[inline]
    pub fn open(&mut self, label: &str) -> Open {
        let (parent, covered) = (self.current, self.covered);
        let last = parent.map_or(self.last_outermost, |it| self.paths[it.0].last_child);
        let last = last.filter(|it| *self.labels[self.paths[it.0].label.0].name == *label);
        let path = last.unwrap_or_else(|| self.next_child(label));
        self.current = Some(path);
        Open { path, parent, covered }
    }

    #[inline(never)]
    fn next_child(&mut self, label: &str) -> PathId {
        let path = self.path(self.current, label);
        *self.current.map_or(&mut self.last_outermost, |it| &mut self.paths[it.0].last_child) =
            Some(path);
        path
    }

    /// Closes a span that was open for so long, and returns its self time.
    #[inline]
    pub fn close(&mut self, open: Open, nanos: u64) -> u64 {
        let in_children = self.covered.wrapping_sub(open.covered);
        (self.current, self.covered) = (open.parent, open.covered.wrapping_add(nanos));
        nanos.saturating_sub(in_children)
    }

    #[inline]
    pub fn record(&mut self, path: PathId, nanos: u64, own: u64) {
        self.durations_for_update(path).record(nanos, own);
    }

    /// Counts a span inside the one that is open.
    pub fn record_here(&mut self, label: &str, nanos: u64, own: u64) {
        let path = self.path(self.current, label);
        self.record(path, nanos, own);
    }

    pub fn merge(&mut self, other: &Self) {
        let mut paths: Vec<PathId> = Vec::new();
        for path in &other.paths {
            let parent = path.parent.map(|parent| paths[parent.0]);
            paths.push(self.path(parent, &other.labels[path.label.0].name));
        }
        for (_, path) in other.listed.iter().flat_map(|label| &other.labels[label.0].paths) {
            self.durations_for_update(paths[path.0]).merge(&other.paths[path.0].durations);
        }
        self.omitted = self.omitted.saturating_add(other.omitted);
    }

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
        self.paths.push(Path {
            parent,
            label,
            durations: Distribution::default(),
            last_child: None,
        });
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
    open: Open,
    pause: Option<Pause>,
    start: i64,
}

impl<C: Clock> Drop for Span<'_, C> {
    #[inline]
    fn drop(&mut self) {
        self.pause.into_iter().for_each(Pause::end_span);
        let end = self.profiler.clock.now();
        let state = &mut *self.profiler.state.borrow_mut();
        if self.start < 0 || end < self.start {
            (state.current, state.omitted) = (self.open.parent, state.omitted.saturating_add(1));
        } else {
            let nanos = end.abs_diff(self.start);
            let own = state.close(self.open, nanos);
            state.record(self.open.path, nanos, own);
        }
        self.pause.into_iter().for_each(Pause::resume);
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
        let open = self.state.borrow_mut().open(label);
        let start = self.clock.now();
        pause.into_iter().for_each(|it| it.begin_span(label));
        Span { profiler: self, open, pause, start }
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
