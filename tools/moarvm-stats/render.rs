//! The findings, for people.

use std::io::{self, Write};

use profpipe_cli::{Cell, Table, Tone};
use profpipe_io::{Output, plural};
use profpipe_moarvm::Routine;
use profpipe_stream::units::{Scale, percent, share};

use crate::Findings;
use crate::memory::Freed;
use crate::routines::Site;
use crate::totals::{Allocations, Counters};

fn time(micros: i64) -> String {
    Scale::auto("us").format(micros)
}

fn bytes(size: impl Into<i128>) -> String {
    Scale::auto("bytes").format(size)
}

fn part(part: i64, whole: i64) -> String {
    format!("{part} ({})", percent(share(part, whole)))
}

fn place(routine: &Routine) -> String {
    match routine {
        Routine { name, file, line, .. } if !name.is_empty() && !file.is_empty() => {
            format!("{name}  {}:{line}", routine.path())
        }
        _ => routine.label(),
    }
}

/// How most of a routine's entries ran.
fn mode(counters: &Counters) -> String {
    let modes = [
        (counters.interpreted_entries, "interp"),
        (counters.spesh_entries, "spesh"),
        (counters.jit_entries, "jit"),
    ];
    let (entries, name) = modes.into_iter().max_by_key(|mode| mode.0).unwrap_or_default();
    format!("{name} {:.0}%", share(entries, counters.entries))
}

fn summary(
    out: &mut Output,
    Findings { totals, gc, deallocations, .. }: &Findings<'_>,
) -> io::Result<()> {
    let (total, calls) = (totals.total_time, &totals.calls);
    let of_run = |micros: i64| format!("{} ({})", time(micros), percent(share(micros, total)));
    writeln!(
        out,
        "time: {} of wall clock, on {}",
        time(total),
        plural(totals.threads.len() as u64, "thread")
    )?;
    writeln!(
        out,
        "collector: {} in {}, {} of them major",
        of_run(gc.wall_time),
        plural(gc.collections as u64, "collection"),
        gc.major
    )?;
    writeln!(out, "optimizer: {}, on a thread beside the program", of_run(totals.spesh_time))?;
    let of_entries = |entries: i64| part(entries, calls.entries);
    writeln!(
        out,
        "calls: {} of {}; {} entered a frame, {} were inlined",
        calls.entries,
        plural(totals.rows["routines"] as u64, "routine"),
        of_entries(calls.frames_entered),
        of_entries(calls.inlined_entries)
    )?;
    writeln!(
        out,
        "modes: {} interpreted, {} specialized, {} JIT-compiled",
        of_entries(calls.interpreted_entries),
        of_entries(calls.spesh_entries),
        of_entries(calls.jit_entries)
    )?;
    writeln!(
        out,
        "on-stack replacements: {}; deoptimizations: {} local, {} global",
        calls.osr, calls.deopt_one, calls.deopt_all
    )?;
    let Allocations { count, replaced, managed_bytes, .. } = totals.allocations;
    let size = managed_bytes
        .map(|size| format!(" of {} without their storage", bytes(size)))
        .unwrap_or_default();
    writeln!(
        out,
        "allocations: {count}{size}; scalar replacement saved {}",
        part(replaced, count + replaced)
    )?;
    let Freed { nursery_fresh, nursery_seen, gen2 } = deallocations.freed;
    writeln!(
        out,
        "freed: {nursery_fresh} fresh, {nursery_seen} seen once, {gen2} old; {} cleared, {} promoted",
        bytes(gc.cleared_bytes),
        bytes(gc.promoted_bytes)
    )
}

fn table<const N: usize>(
    out: &mut Output,
    title: &str,
    headings: [&str; N],
    rows: Vec<[Cell; N]>,
) -> io::Result<()> {
    let mut table = Table::numbers_then(&headings[..N - 1], headings[N - 1]);
    let is_empty = rows.is_empty();
    rows.into_iter().for_each(|row| table.row(row));
    if is_empty { Ok(()) } else { table.write_titled(out, title) }
}

/// A row below another, with only a count and a routine.
fn site_row<const N: usize>(word: &str, site: &Site<'_>) -> [Cell; N] {
    let mut row: [Cell; N] = std::array::from_fn(|_| Cell::default());
    (row[0], row[N - 1]) = (
        Cell(site.count.to_string(), Tone::Faint),
        Cell(format!("  {word} {}", place(site.routine)), Tone::Faint),
    );
    row
}

pub fn write(out: &mut Output, findings: &Findings<'_>) -> io::Result<()> {
    summary(out, findings)?;
    let all = findings.totals.calls.exclusive_time;
    let routines = findings.top_routines.iter().flat_map(|row| {
        let Counters { entries, exclusive_time, inlined_entries, .. } = row.counters;
        let inlined = format!("{:.0}%", share(inlined_entries, entries));
        let own = [
            entries.to_string(),
            time(row.inclusive_time),
            time(exclusive_time),
            percent(share(exclusive_time, all)),
            mode(&row.counters),
            inlined,
            row.call_nodes.to_string(),
            place(row.routine),
        ];
        [own.map(Cell::from)]
            .into_iter()
            .chain(row.top_callers.iter().map(|site| site_row("from", site)))
    });
    table(
        out,
        "Routines",
        ["entries", "inclusive", "exclusive", "excl%", "mode", "inlined", "stacks", "routine"],
        routines.collect(),
    )?;

    let types = findings.top_types.iter().flat_map(|row| {
        let size = row
            .managed_size
            .map_or("-".to_owned(), |size| bytes(i128::from(size) * i128::from(row.count)));
        let own = [
            row.count.to_string(),
            percent(share(row.count, findings.totals.allocations.count)),
            size,
            row.replaced.to_string(),
            row.name.to_owned(),
        ];
        [own.map(Cell::from)]
            .into_iter()
            .chain(row.top_sites.iter().map(|site| site_row("in", site)))
    });
    table(
        out,
        "Allocated types",
        ["count", "count%", "bytes", "replaced", "type"],
        types.collect(),
    )?;

    let kinds = [("minor", &findings.gc.minor_pauses), ("major", &findings.gc.major_pauses)];
    let pauses = kinds.into_iter().filter(|_| findings.gc.collections > 0).map(|(kind, pauses)| {
        let known = |micros: Option<i64>| micros.map_or("-".to_owned(), time);
        let [average, min, max] = [pauses.average, pauses.min, pauses.max].map(known);
        [pauses.count.to_string(), time(pauses.total), average, min, max, kind.to_owned()]
            .map(Cell::from)
    });
    table(
        out,
        "Collections",
        ["count", "total", "average", "min", "max", "kind"],
        pauses.collect(),
    )?;

    let collections = findings.gc.slowest.iter().map(|gc| {
        let kind = if gc.full == 0 { "minor" } else { "major" };
        let sizes = [gc.retained_bytes, gc.promoted_bytes, gc.cleared_bytes].map(bytes);
        let [retained, promoted, cleared] = sizes;
        [
            time(gc.wall_time),
            time(gc.start_time),
            gc.threads.to_string(),
            retained,
            promoted,
            cleared,
            gc.gen2_roots.to_string(),
            format!("{}, {kind}", gc.sequence_num),
        ]
        .map(Cell::from)
    });
    table(
        out,
        "Slowest collections",
        ["time", "at", "threads", "retained", "promoted", "cleared", "gen2 roots", "collection"],
        collections.collect(),
    )?;

    let freed = findings.deallocations.top_types.iter().map(|row| {
        let Freed { nursery_fresh, nursery_seen, gen2 } = row.freed;
        [nursery_fresh.to_string(), nursery_seen.to_string(), gen2.to_string(), row.name.to_owned()]
            .map(Cell::from)
    });
    table(out, "Deallocated types", ["fresh", "seen once", "old", "type"], freed.collect())?;

    let threads = findings.totals.threads.iter().map(|thread| {
        let parent = if thread.parent_thread_id == 0 {
            String::new()
        } else {
            format!(", started by {}", thread.parent_thread_id)
        };
        let in_calls = thread.root_inclusive_time.map_or("-".to_owned(), time);
        [
            time(thread.first_entry_time),
            time(thread.total_time),
            in_calls,
            time(thread.gc_time),
            format!("{}{parent}", thread.thread_id),
        ]
        .map(Cell::from)
    });
    table(out, "Threads", ["from", "total", "in calls", "in GC", "thread"], threads.collect())
}
