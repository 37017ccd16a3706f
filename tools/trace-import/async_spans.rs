//! Async events, such as those of `performance.measure`. They are paired by id and not by nesting,
//! so their spans may overlap anything.
//!
//! The spans of one id form a track. A track joins its thread's stacks if all its spans lie in the
//! thread's own as calls would. Any other track stands beside the thread, with stacks of its own.
//!
//! ```text
//! thread   [RunTask            ]   [RunTask    ]
//! track 1     [parse] [layout]                     joins: RunTask;parse and RunTask;layout
//! track 2           [fetch              ]          stands beside it: fetch
//! ```

use std::cmp::Reverse;

use foldhash::HashSet;

use crate::spans::{Phase, Span};
use crate::trace::{Map, NameId, Names, ThreadKey};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackKey {
    /// The process in which the id is unique, or the default for a global id.
    pub scope: NameId,
    pub id: NameId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    Begin,
    /// The beginning of a header in clang's trace, with the name that its span should have.
    Include(NameId),
    End,
}

pub struct AsyncEvent {
    pub edge: Edge,
    pub time: i64,
    pub name: NameId,
    pub thread: ThreadKey,
    pub track: TrackKey,
}

/// How far an end looks for the beginning with its name.
const MAX_SEARCH: usize = 64;

/// Adds ` (async)` to the names that the threads' own spans have too. Node traces a job of its
/// thread pool under one name twice: with its wait as an async span, and its work as a plain one.
pub fn rename_namesakes(
    events: &mut [AsyncEvent],
    threads: &Map<ThreadKey, Vec<Span>>,
    names: &mut Names,
) {
    let own = threads.values().flatten().map(|span| span.name);
    let taken: HashSet<NameId> = own.filter(|&name| name != NameId::default()).collect();
    for event in events.iter_mut().filter(|event| taken.contains(&event.name)) {
        event.name = names.intern(&[names.bytes(event.name), b" (async)"].concat());
    }
}

/// Each thread's tracks, with their spans sorted parents first. A span belongs to the thread that
/// began it. One with no end is left out, since nothing says how long it lasted.
pub fn pair(mut events: Vec<AsyncEvent>) -> Map<ThreadKey, Map<TrackKey, Vec<Span>>> {
    events.sort_by_key(|event| event.time);
    let mut open: Map<TrackKey, Vec<&AsyncEvent>> = Map::default();
    let mut threads: Map<ThreadKey, Map<TrackKey, Vec<Span>>> = Map::default();
    for event in &events {
        let begun = open.entry(event.track).or_default();
        if event.edge != Edge::End {
            begun.push(event);
            continue;
        }
        let is_named = |at: &usize| [begun[*at].name, NameId::default()].contains(&event.name);
        let named = || (0..begun.len()).rev().take(MAX_SEARCH).filter(is_named);
        let on_thread = named().find(|&at| begun[at].thread == event.thread);
        let Some(at) = on_thread.or_else(|| named().next()) else {
            continue;
        };
        let begin = begun.remove(at);
        let (phase, name) = match begin.edge {
            Edge::Include(name) => (Phase::Include, name),
            Edge::Begin | Edge::End => (Phase::Complete, begin.name),
        };
        let track = threads.entry(begin.thread).or_default().entry(begin.track).or_default();
        track.push(Span::new(phase, name, begin.time, event.time, 0));
    }
    for track in threads.values_mut().flat_map(|tracks| tracks.values_mut()) {
        // Of two spans with equal times, the one that ended later is the parent.
        track.reverse();
        track.sort_by_key(|span| (span.start, Reverse(span.end)));
    }
    threads
}

/// Moves the tracks that nest like calls into `own`, which is sorted, and returns the others.
///
/// Headers always do. clang reads one token ahead, so they overlap the declarations around them,
/// but they are the thread's work all the same.
pub fn join(own: &mut Vec<Span>, tracks: Map<TrackKey, Vec<Span>>) -> Vec<Vec<Span>> {
    let tracks: Vec<Vec<Span>> = tracks.into_values().collect();
    let mut all: Vec<(&Span, Option<usize>)> = own.iter().map(|span| (span, None)).collect();
    for (number, track) in tracks.iter().enumerate() {
        all.extend(track.iter().map(|span| (span, Some(number))));
    }
    all.sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
    let mut nests = vec![true; tracks.len()];
    let mut parents: Vec<(&Span, Option<usize>)> = Vec::new();
    for (span, track) in all {
        while parents.pop_if(|(parent, _)| parent.end <= span.start).is_some() {}
        if let Some(track) = track {
            nests[track] &= parents.last().is_some_and(|(parent, _)| span.end <= parent.end);
            if !nests[track] {
                continue;
            }
        }
        while let Some(&(parent, Some(crossed))) = parents.last()
            && parent.end < span.end
        {
            nests[crossed] = false;
            parents.pop();
        }
        parents.push((span, track));
    }
    let (mut beside, count) = (Vec::new(), own.len());
    for (track, nests) in tracks.into_iter().zip(nests) {
        if nests || track.iter().all(|span| span.phase == Phase::Include) {
            own.extend(track);
        } else {
            beside.push(track);
        }
    }
    if own.len() > count {
        own.sort_by_key(|span| (span.start, Reverse(span.end)));
        own.iter_mut().for_each(Span::forget_places);
    }
    beside.iter_mut().flatten().for_each(Span::forget_places);
    beside
}
