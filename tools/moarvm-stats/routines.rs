//! The figures of each routine.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profpipe_moarvm::{Routine, RoutineRow, Run};
use profpipe_stream::Id;
use serde::Serialize;

use crate::totals::Counters;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    Exclusive,
    Inclusive,
    Entries,
}

/// A routine, with how often it called or allocated something.
#[derive(Clone, Serialize)]
pub struct Site<'a> {
    #[serde(skip)]
    pub routine: &'a Routine,
    name: &'a str,
    file: &'a str,
    line: i64,
    pub count: i64,
}

/// The `limit` largest.
pub fn top_sites<'a>(
    run: &'a Run,
    counts: &BTreeMap<RoutineRow, i64>,
    limit: usize,
) -> Vec<Site<'a>> {
    let site = |(routine, count): (&'a Routine, i64)| Site {
        routine,
        name: &routine.name,
        file: &routine.file,
        line: routine.line,
        count,
    };
    let mut sites: Vec<Site<'a>> =
        counts.iter().map(|(&row, &count)| site((run.routine(row), count))).collect();
    sites.sort_by_key(|site| Reverse(site.count));
    sites.truncate(limit);
    sites
}

#[derive(Clone, Serialize)]
pub struct RoutineFigures<'a> {
    #[serde(skip)]
    pub routine: &'a Routine,
    id: i64,
    name: &'a str,
    file: &'a str,
    line: i64,
    #[serde(flatten)]
    pub counters: Counters,
    /// Of its outermost calls, so that recursion counts once.
    pub inclusive_time: i64,
    inclusive_time_if_recursion_is_recounted: i128,
    /// What `moarvm-import | pprof-top` gives as cum.
    exclusive_time_of_subtrees: i64,
    /// The number of stacks on which it was called.
    pub call_nodes: u64,
    pub top_callers: Vec<Site<'a>>,
}

/// Those that ran and are selected, in order.
pub fn all<'a>(
    run: &'a Run,
    is_selected: impl Fn(&Routine) -> bool,
    sort: Sort,
    sites: usize,
) -> Vec<RoutineFigures<'a>> {
    let blank = |routine: &'a Routine| RoutineFigures {
        routine,
        id: routine.id,
        name: &routine.name,
        file: &routine.file,
        line: routine.line,
        counters: Counters::default(),
        inclusive_time: 0,
        inclusive_time_if_recursion_is_recounted: 0,
        exclusive_time_of_subtrees: 0,
        call_nodes: 0,
        top_callers: Vec::new(),
    };
    let mut all: Vec<(RoutineFigures<'a>, BTreeMap<RoutineRow, i64>)> =
        run.tables.routines.iter().map(|routine| (blank(routine), BTreeMap::new())).collect();
    let mut subtrees = vec![0; run.tables.calls.len()];
    for (row, call, parent, routine) in run.calls().rev() {
        let ((figures, callers), subtree) =
            (&mut all[routine.index()], subtrees[row.index()] + call.exclusive_time);
        figures.counters.add(call);
        figures.call_nodes += 1;
        figures.inclusive_time_if_recursion_is_recounted += i128::from(call.inclusive_time);
        if call.rec_depth == 0 {
            figures.inclusive_time += call.inclusive_time;
            figures.exclusive_time_of_subtrees += subtree;
        }
        if let Some(parent) = parent {
            subtrees[parent.index()] += subtree;
            *callers.entry(run.routine_of(parent)).or_default() += call.entries;
        }
    }
    let selected = all
        .into_iter()
        .filter(|(figures, _)| figures.call_nodes > 0 && is_selected(figures.routine));
    let mut all: Vec<_> = selected
        .map(|(figures, callers)| RoutineFigures {
            top_callers: top_sites(run, &callers, sites),
            ..figures
        })
        .collect();
    all.sort_by_key(|figures| match sort {
        Sort::Exclusive => Reverse(figures.counters.exclusive_time),
        Sort::Inclusive => Reverse(figures.inclusive_time),
        Sort::Entries => Reverse(figures.counters.entries),
    });
    all
}
