//! Nests a thread's spans, and gives each moment to the span that began last.

use std::cmp::Reverse;

use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::{Result, plural, warn_incomplete};
use profpipe_spans::{Distribution, stream};
use profpipe_stream::{Header, IdMap, Label, LocationId, Sample, ValueType, keys};

use crate::async_spans;
use crate::trace::{Map, NameId, Trace};

const WALL: usize = 0;
const CALLS: usize = 1;
/// The `closed` of a span that no `E` event has ended.
const NOT_CLOSED: u32 = u32::MAX;
/// How far an `E` looks for the `B` with its name.
const MAX_SEARCH: usize = 64;
/// Producers round times. So a span that overlaps another's end by no more than this, and lies
/// mostly after it, is its sibling and not its child.
const MAX_ROUNDING_NANOS: i64 = 1000;

/// A tracer that is started and stopped catches a few spans under way. More than one in this many
/// mean that the trace is cut.
const SPANS_PER_UNMATCHED: u64 = 100;

/// Whether the async spans that overlap a thread's work have self time. They always have lengths.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AsyncTime {
    LeftOut,
    Counted,
}

/// The lengths of the spans of each stack, by their power of two. A distribution takes memory for
/// its whole range, and a stack may have just two spans that are far apart.
type Durations = Map<(CallId, u32), Distribution>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Begin,
    End,
    Complete,
    /// An `X` with no `dur`.
    Unfinished,
    /// The time that clang spent in a header. It may outlast the spans in which it began.
    Include,
}

#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub name: NameId,
    /// The positions of its first and last event among the thread's, which break ties in time.
    opened: u32,
    closed: u32,
    pub phase: Phase,
}

impl Span {
    pub fn new(phase: Phase, name: NameId, start: i64, end: i64, place: u32) -> Self {
        Self { start, end, name, opened: place, closed: NOT_CLOSED, phase }
    }

    /// From now on, only its times say how it nests.
    pub fn forget_places(&mut self) {
        (self.opened, self.closed) = (0, 0);
    }
}

/// How many events lack their partner, as when a recording is cut.
#[derive(Default)]
struct Unmatched {
    unfinished: u64,
    unopened: u64,
}

/// Gives each `B` its end, and drops the `E` events.
fn match_ends(spans: &mut Vec<Span>, unmatched: &mut Unmatched) {
    spans.sort_unstable_by_key(|span| (span.start, span.opened));
    let last = spans.iter().map(|span| span.end).max().unwrap_or(0);
    let mut open: Vec<usize> = Vec::new();
    for at in 0..spans.len() {
        let event = spans[at];
        match event.phase {
            Phase::Begin if event.closed == NOT_CLOSED => open.push(at),
            Phase::End => {
                let is_named =
                    |span: &Span| span.name == event.name && event.name != NameId::default();
                let by_name =
                    open.iter().rev().take(MAX_SEARCH).position(|&at| is_named(&spans[at]));
                // A span of no length may have its events the wrong way round.
                let later = || {
                    let mut same_time =
                        spans[at..].iter().take(MAX_SEARCH).take_while(|s| s.start == event.start);
                    same_time.position(|s| {
                        s.phase == Phase::Begin && s.closed == NOT_CLOSED && is_named(s)
                    })
                };
                let begin = match by_name {
                    Some(depth) => Some(open.remove(open.len() - 1 - depth)),
                    None => later().map(|distance| at + distance).or_else(|| open.pop()),
                };
                match begin.map(|at| &mut spans[at]) {
                    Some(span) => (span.end, span.closed) = (event.start, event.opened),
                    None => unmatched.unopened += 1,
                }
            }
            Phase::Unfinished => unmatched.unfinished += 1,
            Phase::Begin | Phase::Complete | Phase::Include => {}
        }
    }
    unmatched.unfinished += open.len() as u64;
    open.into_iter().for_each(|at| spans[at].end = last);
    spans.retain(|span| span.phase != Phase::End);
}

/// Sorts so that a span comes after those that it is inside.
fn sort_parents_first(spans: &mut Vec<Span>, unmatched: &mut Unmatched) {
    let is_paired = |span: &Span| matches!(span.phase, Phase::Begin | Phase::End);
    // Of two spans with equal times, the parent is the first, unless the producer writes a span
    // when it ends, as clang does.
    let encloses = |a: &Span, b: &Span| a.start < b.start && b.end < a.end;
    // Each pair of neighbours votes: 1 if the parent comes second, and -1 if it comes first.
    let vote = |pair: &[Span]| {
        i64::from(encloses(&pair[1], &pair[0])) - i64::from(encloses(&pair[0], &pair[1]))
    };
    let children_first =
        !spans.iter().any(is_paired) && spans.windows(2).map(vote).sum::<i64>() > 0;
    let all_paired = spans.iter().all(is_paired);
    match_ends(spans, unmatched);
    if !all_paired {
        let place = |span: &Span| if children_first { !span.opened } else { span.opened };
        spans.sort_unstable_by_key(|span| (span.start, Reverse(span.end), place(span)));
        spans.iter_mut().for_each(Span::forget_places);
    }
}

/// Calls `each` with every span's node, duration and self time, as it ends. A timeline starts
/// at `origin`.
fn nest(
    spans: &[Span],
    origin: i64,
    tree: &mut CallTree,
    mut locate: impl FnMut(NameId) -> Option<LocationId>,
    mut each: impl FnMut(CallId, u64, u64),
) -> Result<()> {
    // A span that outlasts its parent keeps its time, and takes no children after the parent's end.
    let mut parents: Vec<((i64, u32), CallId)> = Vec::new();
    let mut running: Vec<(&Span, CallId, u64)> = Vec::new();
    let mut now = i64::MIN;
    for span in spans.iter().map(Some).chain([None]) {
        let until = span.map_or(i64::MAX, |span| span.start);
        while let Some((span, node, own)) = running.last_mut() {
            let reached = span.end.min(until).max(now);
            tree.add_span(*node, WALL, now.saturating_sub(origin)..reached.saturating_sub(origin))?;
            *own += reached.abs_diff(now);
            now = reached;
            if span.end > until {
                break;
            }
            each(*node, span.end.abs_diff(span.start), *own);
            running.pop();
        }
        let Some(span) = span else { break };
        now = until;
        let is_over = |&mut (end, _): &mut ((i64, u32), CallId)| {
            let overlap = end.0.saturating_sub(span.start);
            end <= (span.start, span.opened)
                || (span.phase == Phase::Include && end.0 < span.end)
                || (overlap <= MAX_ROUNDING_NANOS && span.end.saturating_sub(end.0) > overlap)
        };
        while parents.pop_if(is_over).is_some() {}
        let (limit, parent) =
            parents.last().copied().unwrap_or(((i64::MAX, NOT_CLOSED), CallId::default()));
        let node =
            locate(span.name).map_or(Ok(parent), |location| tree.callee(parent, location))?;
        parents.push((limit.min((span.end, span.closed)), node));
        running.push((span, node, 0));
        tree.add_at(node, CALLS, 1, span.start.saturating_sub(origin))?;
    }
    Ok(())
}

fn write_durations(
    tree: &CallTree,
    mut durations: Durations,
    import: &mut Import,
    labels: Vec<Label>,
) -> Result<()> {
    durations.sort_unstable_keys();
    tree.check_size(durations.keys().map(|&(node, _)| node))?;
    let mut sample = Sample { labels, ..Sample::default() };
    for ((node, _), durations) in durations {
        tree.stack(node, &mut sample.stack);
        for point in durations.points() {
            stream::describe(&mut sample, point);
            import.sample(&sample)?;
        }
    }
    Ok(())
}

pub fn write(trace: Trace, import: &mut Import, async_time: AsyncTime) -> Result<()> {
    let Trace { mut names, spans: mut threads, exported, mut async_events, .. } = trace;
    if !async_events.is_empty() {
        async_spans::rename_namesakes(&mut async_events, &threads, &mut names);
    }
    let mut tracks = async_spans::pair(async_events);
    // With no other spans, there is nothing for async ones to overlap.
    let async_time = if threads.is_empty() { AsyncTime::Counted } else { async_time };
    let has_lengths = import.timeline().is_none();
    let (mut unmatched, mut span_count) = (Unmatched::default(), 0);
    for &thread in tracks.keys() {
        threads.entry(thread).or_default();
    }
    let frameless = exported.as_ref().and_then(|exported| exported.frameless);
    let all = || threads.values().flatten();
    let (first, last) = (all().map(|span| span.start).min(), all().map(|span| span.end).max());
    let duration_nanos = last.zip(first).map_or(0, |(last, first)| last.saturating_sub(first));
    import.begin(match &exported {
        Some(exported) => Header::new([exported.column.clone().unwrap_or_else(ValueType::wall)]),
        None if has_lengths => Header { duration_nanos, ..stream::header() },
        None => Header {
            default_sample_type: "wall".to_owned(),
            duration_nanos,
            ..Header::new([ValueType::wall(), ValueType::calls()])
        },
    })?;
    if threads.is_empty() && exported.is_none() {
        let reason = "the trace has no samples, no B, E or X events and no async pairs";
        warn_incomplete(&mut import.profile.header, reason);
    }
    let mut locations = IdMap::<NameId, LocationId>::default();
    let mut write_tracks = |tracks: &[Vec<Span>],
                            labels: Vec<Label>,
                            has_self_time: bool,
                            import: &mut Import| {
        let mut tree = CallTree::with_timeline(2, import.timeline());
        let mut locate = |name: NameId| {
            let frame = || import.profile.frame(&names.text(name), "", 0);
            (Some(name) != frameless).then(|| locations.memo(name, frame))
        };
        let mut durations = Durations::default();
        for spans in tracks {
            nest(spans, first.unwrap_or(0), &mut tree, &mut locate, |node, nanos, own| {
                if has_lengths && exported.is_none() {
                    let own = if has_self_time { own } else { 0 };
                    durations.entry((node, nanos.leading_zeros())).or_default().record(nanos, own);
                }
            })?;
        }
        match exported.as_ref().map(|exported| exported.column.is_some()) {
            None if has_lengths => write_durations(&tree, durations, import, labels),
            None => tree.write(import, labels),
            Some(is_count) => {
                let nanos = if is_count { 1000 } else { 1 };
                tree.write_as(import, labels, |values, written| written.push(values[WALL] / nanos))
            }
        }
    };
    for (thread, mut spans) in threads {
        sort_parents_first(&mut spans, &mut unmatched);
        let beside = tracks.swap_remove(&thread).map(|it| async_spans::join(&mut spans, it));
        let (beside, mut labels) =
            (beside.unwrap_or_default(), names.thread(thread).labels(&mut import.profile));
        span_count += spans.len() as u64;
        write_tracks(&[spans], labels.clone(), true, import)?;
        let has_self_time = async_time == AsyncTime::Counted;
        if (has_lengths || has_self_time) && !beside.is_empty() {
            labels.push(Label::text(keys::TYPE, import.profile.string("async")));
            write_tracks(&beside, labels, has_self_time, import)?;
        }
    }
    for (count, what) in [(unmatched.unfinished, "end"), (unmatched.unopened, "beginning")] {
        if count * SPANS_PER_UNMATCHED > span_count {
            let reason = format!("the trace has {} with no {what}", plural(count, "span"));
            warn_incomplete(&mut import.profile.header, reason);
        }
    }
    Ok(())
}
