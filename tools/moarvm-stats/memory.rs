//! Allocated types, collections, and what they freed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profpipe_moarvm::{Deallocation, Gc, Routine, RoutineRow, Run, TypeRow};
use serde::Serialize;

use crate::routines::{Site, top_sites};

#[derive(Serialize)]
pub struct TypeFigures<'a> {
    id: i64,
    pub name: &'a str,
    pub managed_size: Option<i64>,
    pub count: i64,
    pub replaced: i64,
    routines: usize,
    pub top_sites: Vec<Site<'a>>,
}

pub fn top_types<'a>(
    run: &'a Run,
    is_selected: impl Fn(&Routine) -> bool,
    limit: usize,
    sites: usize,
) -> Vec<TypeFigures<'a>> {
    let selected: Vec<bool> = run.tables.routines.iter().map(is_selected).collect();
    let mut by_type: BTreeMap<TypeRow, (i64, BTreeMap<RoutineRow, i64>)> = BTreeMap::new();
    for (row, call, kind) in run
        .allocations()
        .filter(|(_, call, _)| selected[profpipe_stream::Id::index(run.routine_of(*call))])
    {
        let (replaced, counts) = by_type.entry(kind).or_default();
        *replaced += row.replaced;
        *counts.entry(run.routine_of(call)).or_default() += row.count;
    }
    let figures =
        |(kind, (replaced, counts)): (TypeRow, (i64, BTreeMap<RoutineRow, i64>))| TypeFigures {
            id: run.kind(kind).id,
            name: &run.kind(kind).name,
            managed_size: run.kind(kind).managed_size(),
            count: counts.values().sum(),
            replaced,
            routines: counts.len(),
            top_sites: top_sites(run, &counts, sites),
        };
    let mut types: Vec<TypeFigures<'a>> = by_type.into_iter().map(figures).collect();
    types.sort_by_key(|figures| Reverse(figures.count));
    types.truncate(limit);
    types
}

/// One collection. It has a row for each thread that took part.
#[derive(Clone, Copy, Serialize)]
pub struct Collection {
    pub sequence_num: i64,
    pub full: i64,
    pub start_time: i64,
    pub wall_time: i64,
    pub threads: usize,
    pub retained_bytes: i64,
    pub promoted_bytes: i64,
    pub cleared_bytes: i64,
    pub gen2_roots: i64,
}

impl Collection {
    fn new(rows: &[&Gc]) -> Self {
        let sum = |column: fn(&Gc) -> i64| rows.iter().copied().map(column).sum();
        let most = |column: fn(&Gc) -> i64| rows.iter().copied().map(column).max().unwrap_or(0);
        let start_time = -most(|row| -row.start_time);
        Self {
            sequence_num: rows[0].sequence_num,
            full: most(|row| row.full),
            start_time,
            wall_time: most(|row| row.start_time + row.time) - start_time,
            threads: rows.len(),
            retained_bytes: sum(|row| row.retained_bytes),
            promoted_bytes: sum(|row| row.promoted_bytes),
            cleared_bytes: sum(|row| row.cleared_bytes),
            gen2_roots: sum(|row| row.gen2_roots),
        }
    }
}

/// The wall times of the collections of one kind. With none, the last three are null.
#[derive(Serialize)]
pub struct Pauses {
    pub count: usize,
    pub total: i64,
    pub average: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
}

impl Pauses {
    fn new(collections: &[Collection]) -> Self {
        let times = || collections.iter().map(|collection| collection.wall_time);
        let (count, total) = (collections.len(), times().sum::<i64>());
        let average = (total + count as i64 / 2).checked_div(count as i64);
        Self { count, total, average, min: times().min(), max: times().max() }
    }
}

#[derive(Serialize)]
pub struct Collections {
    pub collections: usize,
    pub minor: usize,
    pub major: usize,
    pub wall_time: i64,
    minor_wall_time: i64,
    major_wall_time: i64,
    pub minor_pauses: Pauses,
    pub major_pauses: Pauses,
    pub promoted_bytes: i64,
    pub cleared_bytes: i64,
    time_summed_over_rows: i64,
    main_thread_time: i64,
    pub slowest: Vec<Collection>,
}

impl Collections {
    pub fn new(run: &Run, limit: usize) -> Self {
        let mut rows: Vec<&Gc> = run.tables.gcs.iter().collect();
        rows.sort_by_key(|row| row.sequence_num);
        let mut all: Vec<Collection> =
            rows.chunk_by(|a, b| a.sequence_num == b.sequence_num).map(Collection::new).collect();
        all.sort_by_key(|collection| Reverse(collection.wall_time));
        let (major, minor): (Vec<Collection>, Vec<Collection>) =
            all.iter().partition(|collection| collection.full != 0);
        let time = |collections: &[Collection]| {
            collections.iter().map(|collection| collection.wall_time).sum()
        };
        let main = run.tables.profile[0].thread_id;
        Self {
            collections: all.len(),
            minor: minor.len(),
            major: major.len(),
            wall_time: time(&all),
            minor_wall_time: time(&minor),
            major_wall_time: time(&major),
            minor_pauses: Pauses::new(&minor),
            major_pauses: Pauses::new(&major),
            promoted_bytes: rows.iter().map(|row| row.promoted_bytes).sum(),
            cleared_bytes: rows.iter().map(|row| row.cleared_bytes).sum(),
            time_summed_over_rows: rows.iter().map(|row| row.time).sum(),
            main_thread_time: rows
                .iter()
                .filter(|row| row.thread_id == main)
                .map(|row| row.time)
                .sum(),
            slowest: all.into_iter().take(limit).collect(),
        }
    }
}

/// Objects that were freed: in their first collection, in their second, and when old.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Freed {
    pub nursery_fresh: i64,
    pub nursery_seen: i64,
    pub gen2: i64,
}

impl Freed {
    fn add(&mut self, row: &Deallocation) {
        self.nursery_fresh += row.nursery_fresh;
        self.nursery_seen += row.nursery_seen;
        self.gen2 += row.gen2;
    }
}

#[derive(Serialize)]
pub struct FreedType<'a> {
    id: i64,
    pub name: &'a str,
    #[serde(flatten)]
    pub freed: Freed,
}

#[derive(Serialize)]
pub struct Deallocations<'a> {
    #[serde(flatten)]
    pub freed: Freed,
    pub top_types: Vec<FreedType<'a>>,
}

impl<'a> Deallocations<'a> {
    pub fn new(run: &'a Run, limit: usize) -> Self {
        let (mut freed, mut by_type) = (Freed::default(), BTreeMap::<i64, Freed>::new());
        for row in &run.tables.deallocations {
            freed.add(row);
            by_type.entry(row.type_id).or_default().add(row);
        }
        let named = |(id, freed): (i64, Freed)| {
            Some(FreedType { id, name: &run.kind(run.type_with_id(id)?).name, freed })
        };
        let mut top_types: Vec<FreedType<'a>> = by_type.into_iter().filter_map(named).collect();
        top_types.sort_by_key(|FreedType { freed, .. }| {
            Reverse(freed.nursery_fresh + freed.nursery_seen + freed.gen2)
        });
        top_types.truncate(limit);
        Self { freed, top_types }
    }
}
