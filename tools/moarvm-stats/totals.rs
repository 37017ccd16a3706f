//! The figures of the whole run, and of each thread.

use std::collections::BTreeMap;

use profpipe_moarvm::{Call, Run, Thread};
use profpipe_stream::Id;
use serde::Serialize;

/// What the calls of a run, or of a routine, add up to.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counters {
    pub entries: i64,
    pub exclusive_time: i64,
    /// These three add up to `entries`.
    pub interpreted_entries: i64,
    pub spesh_entries: i64,
    pub jit_entries: i64,
    /// These two also add up to `entries`.
    pub inlined_entries: i64,
    pub frames_entered: i64,
    pub osr: i64,
    pub deopt_one: i64,
    pub deopt_all: i64,
    pub max_rec_depth: i64,
}

impl Counters {
    pub fn add(&mut self, call: &Call) {
        self.entries += call.entries;
        self.exclusive_time += call.exclusive_time;
        self.interpreted_entries += call.entries - call.spesh_entries - call.jit_entries;
        self.spesh_entries += call.spesh_entries;
        self.jit_entries += call.jit_entries;
        self.inlined_entries += call.inlined_entries;
        self.frames_entered += call.entries - call.inlined_entries;
        self.osr += call.osr;
        self.deopt_one += call.deopt_one;
        self.deopt_all += call.deopt_all;
        self.max_rec_depth = self.max_rec_depth.max(call.rec_depth);
    }
}

#[derive(Serialize)]
pub struct ThreadFigures {
    pub thread_id: i64,
    pub parent_thread_id: i64,
    pub total_time: i64,
    spesh_time: i64,
    pub first_entry_time: i64,
    /// These three are null for a thread that ran no code.
    root_node: Option<i64>,
    pub root_inclusive_time: Option<i64>,
    exclusive_time: Option<i64>,
    pub gc_time: i64,
}

#[derive(Default, Serialize)]
pub struct Allocations {
    /// It includes `spesh` and `jit`, and not `replaced`.
    pub count: i64,
    pub spesh: i64,
    pub jit: i64,
    pub replaced: i64,
    pub managed_bytes: Option<i128>,
}

#[derive(Serialize)]
pub struct Totals {
    time_unit: &'static str,
    /// Of the main thread. The others overlap it.
    pub total_time: i64,
    pub spesh_time: i64,
    pub threads: Vec<ThreadFigures>,
    pub rows: BTreeMap<&'static str, usize>,
    pub calls: Counters,
    pub allocations: Allocations,
}

impl Totals {
    pub fn new(run: &Run) -> Self {
        let (tables, mut calls, mut allocations) =
            (&run.tables, Counters::default(), Allocations::default());
        let (mut exclusive, mut gc) =
            (BTreeMap::<Option<i64>, i64>::new(), BTreeMap::<i64, i64>::new());
        for (call, thread) in tables.calls.iter().zip(run.threads_of_calls()) {
            calls.add(call);
            *exclusive.entry(thread).or_default() += call.exclusive_time;
        }
        tables.gcs.iter().for_each(|row| *gc.entry(row.thread_id).or_default() += row.time);
        let sizes: Vec<Option<i64>> = tables.types.iter().map(|kind| kind.managed_size()).collect();
        for (row, _, kind) in run.allocations() {
            let Allocations { count, spesh, jit, replaced, managed_bytes } = &mut allocations;
            *count += row.count;
            *spesh += row.spesh;
            *jit += row.jit;
            *replaced += row.replaced;
            if let Some(size) = sizes[kind.index()] {
                *managed_bytes.get_or_insert(0) += i128::from(size) * i128::from(row.count);
            }
        }
        let thread = |&Thread {
                          total_time,
                          spesh_time,
                          thread_id,
                          parent_thread_id,
                          root_node,
                          first_entry_time,
                      }: &Thread| ThreadFigures {
            thread_id,
            parent_thread_id,
            total_time,
            spesh_time,
            first_entry_time,
            root_node,
            root_inclusive_time: root_node
                .and_then(|id| run.call_with_id(id))
                .map(|row| tables.calls[row.index()].inclusive_time),
            exclusive_time: exclusive.get(&Some(thread_id)).copied(),
            gc_time: gc.get(&thread_id).copied().unwrap_or(0),
        };
        Self {
            time_unit: "microseconds",
            total_time: tables.profile[0].total_time,
            spesh_time: tables.profile.iter().map(|thread| thread.spesh_time).sum(),
            threads: tables.profile.iter().map(thread).collect(),
            rows: BTreeMap::from([
                ("routines", tables.routines.len()),
                ("types", tables.types.len()),
                ("calls", tables.calls.len()),
                ("allocations", tables.allocations.len()),
                ("gcs", tables.gcs.len()),
                ("deallocations", tables.deallocations.len()),
            ]),
            calls,
            allocations,
        }
    }
}
