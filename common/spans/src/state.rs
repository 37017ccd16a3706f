//! The spans of one thread: those that are open, and the durations of those that have ended.

use foldhash::HashMap;

use crate::Distribution;

/// A label is kept apart under this many parents. Under any other, it counts as outermost, so that
/// its memory is bounded.
const MAX_PARENTS: usize = 16;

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
    pub is_listed: bool,
}

#[derive(Default)]
pub(crate) struct State {
    by_name: HashMap<Box<str>, LabelId>,
    pub labels: Vec<Label>,
    pub paths: Vec<Path>,
    /// The labels that have a duration, in the order in which they got their first.
    pub listed: Vec<LabelId>,
    /// From the outermost.
    open: Vec<OpenSpan>,
    opened: u64,
    /// For the open spans around which one has ended.
    moves: HashMap<SpanId, Move>,
    /// As [`Path::last_child`], outside all spans.
    last_outermost: Option<PathId>,
    pub omitted: u64,
}

/// A span that is open. Later ones have higher numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SpanId(u64);

#[derive(Clone, Copy)]
struct OpenSpan {
    id: SpanId,
    path: PathId,
    start: i64,
    /// The time of the spans that have ended inside it.
    in_children: u64,
}

/// A span that outlives one around it gets another path. It is counted on the one that it had longest.
#[derive(Clone, Copy)]
struct Move {
    time: i64,
    longest: PathId,
    nanos: i64,
}

impl OpenSpan {
    fn moved_at(&self, time: i64, last: Option<Move>) -> Move {
        let nanos = time.saturating_sub(last.map_or(self.start, |it| it.time));
        let longer = last.filter(|it| it.nanos > nanos);
        Move { time, ..longer.unwrap_or(Move { time, longest: self.path, nanos }) }
    }
}

/// A span that has ended, with its duration and its self time.
pub(crate) struct Ended {
    pub path: PathId,
    pub nanos: u64,
    pub own: u64,
}

impl State {
    #[inline]
    fn current(&self) -> Option<PathId> {
        self.open.last().map(|it| it.path)
    }

    /// Opens a span inside the one that is open.
    #[inline]
    pub fn open(&mut self, label: &str, now: impl FnOnce() -> i64) -> SpanId {
        let last = self.current().map_or(self.last_outermost, |it| self.paths[it.0].last_child);
        let last = last.filter(|it| *self.labels[self.paths[it.0].label.0].name == *label);
        let path = last.unwrap_or_else(|| self.next_child(label));
        self.opened += 1;
        let id = SpanId(self.opened);
        self.open.push_mut(OpenSpan { id, path, start: 0, in_children: 0 }).start = now();
        id
    }

    #[inline(never)]
    fn next_child(&mut self, label: &str) -> PathId {
        let parent = self.current();
        let path = self.path(parent, label);
        *parent.map_or(&mut self.last_outermost, |it| &mut self.paths[it.0].last_child) =
            Some(path);
        path
    }

    /// Closes a span. It is omitted if the clock has gone back.
    #[inline]
    pub fn close(&mut self, id: SpanId, end: i64) -> Option<Ended> {
        let is_usual = |it: &mut OpenSpan| {
            it.id == id && (0..=end).contains(&it.start) && self.moves.is_empty()
        };
        let Some(span) = self.open.pop_if(is_usual) else { return self.close_otherwise(id, end) };
        let nanos = (end - span.start).cast_unsigned();
        if let Some(parent) = self.open.last_mut() {
            parent.in_children = parent.in_children.saturating_add(nanos);
        }
        Some(Ended { path: span.path, nanos, own: nanos.saturating_sub(span.in_children) })
    }

    /// The span may have others inside it, which stay open.
    #[cold]
    fn close_otherwise(&mut self, id: SpanId, end: i64) -> Option<Ended> {
        let at = self.open.binary_search_by_key(&id, |it| it.id).ok()?;
        let span = self.open.remove(at);
        for index in at..self.open.len() {
            let inner = self.open[index];
            let name = self.labels[self.paths[inner.path.0].label.0].name.clone();
            self.open[index].path = self.path(self.open[..index].last().map(|it| it.path), &name);
            if self.open[index].path == inner.path {
                break;
            }
            let last = self.moves.get(&inner.id).copied();
            self.moves.insert(inner.id, inner.moved_at(end, last));
        }
        let path = span.moved_at(end, self.moves.remove(&id)).longest;
        let innermost_until = self.open.get(at).map_or(end, |it| it.start.min(end).max(span.start));
        let is_sound = (0..=end).contains(&span.start);
        let covered =
            if is_sound { innermost_until.abs_diff(span.start) } else { span.in_children };
        if let Some(parent) = self.open[..at].last_mut() {
            parent.in_children = parent.in_children.saturating_add(covered);
        }
        self.omitted = self.omitted.saturating_add((!is_sound).into());
        let own = covered.saturating_sub(span.in_children);
        is_sound.then(|| Ended { path, nanos: end.abs_diff(span.start), own })
    }

    #[inline]
    pub fn record(&mut self, path: PathId, nanos: u64, own: u64) {
        self.durations_for_update(path).record(nanos, own);
    }

    /// Counts a span inside the one that is open.
    pub fn record_here(&mut self, label: &str, nanos: u64, own: u64) {
        let path = self.path(self.current(), label);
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
    pub fn path(&mut self, parent: Option<PathId>, name: &str) -> PathId {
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
            // A recursive call stays inside an outer one, so that its time is not counted twice.
            let outer = std::iter::successors(parent, |it| self.paths[it.0].parent);
            let mut calls = outer.filter(|it| self.paths[it.0].label == label);
            match (calls.next(), calls.next()) {
                (Some(recursive), Some(_)) => return recursive,
                (call, _) if call != parent => return self.path(call, name),
                _ => {}
            }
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
