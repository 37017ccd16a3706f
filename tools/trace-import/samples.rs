//! The two kinds of samples in a trace: V8's chunks, and the table beside the events.

use std::ops::Range;

use profpipe_convert::{CallTree, Import};
use profpipe_io::{Error, Result, plural, warn_incomplete};
use profpipe_json::Json;
use profpipe_stream::Header;
use profpipe_v8::{CpuProfile, Gaps, Idle, Stalls, charge_in_time_order, cpu_header};

use crate::tasks::Tasks;
use crate::trace::{MICROS_TO_NANOS, Map, NameId, Names, ThreadKey, Trace};

/// Who started a profile, in the order in which DevTools prefers them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The tracing itself.
    Internal,
    /// `console.profile`, or a debugger.
    Inspector,
    #[default]
    Other,
}

impl Source {
    pub fn named(name: &[u8]) -> Self {
        match name {
            b"Internal" => Self::Internal,
            b"Inspector" => Self::Inspector,
            _ => Self::Other,
        }
    }
}

/// One V8 profile.
#[derive(Default)]
pub struct Recording {
    pub tid: NameId,
    pub source: Source,
    /// The time of the event that began it.
    pub start: Option<i64>,
    /// Each with its time.
    pub chunks: Vec<(i64, Box<CpuProfile>)>,
}

impl Recording {
    pub fn has_samples(&self) -> bool {
        self.chunks.iter().any(|(_, chunk)| chunk.sample_count() > 0)
    }
}

struct TableSample {
    time: i64,
    frame: NameId,
    weight: i64,
}

/// The top-level `stackFrames` and `samples`.
#[derive(Default)]
pub struct SampleTable {
    /// The name and the parent, by id.
    frames: Map<NameId, (NameId, Option<NameId>)>,
    samples: Map<ThreadKey, Vec<TableSample>>,
}

impl SampleTable {
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub fn read_frames(&mut self, json: &mut Json, names: &mut Names) -> Result<()> {
        json.object()?;
        while let Some(id) = json.key()? {
            let (id, mut name, mut parent) =
                (names.intern(id), NameId::default(), NameId::default());
            json.object()?;
            while let Some(key) = json.key()? {
                match key {
                    b"name" => name = names.intern(json.scalar()?),
                    b"parent" => parent = names.intern(json.scalar()?),
                    _ => json.skip()?,
                }
            }
            self.frames
                .insert(id, (name, Some(parent).filter(|&parent| parent != NameId::default())));
        }
        Ok(())
    }

    pub fn read_sample(&mut self, json: &mut Json, names: &mut Names) -> Result<()> {
        let mut sample = TableSample { time: 0, frame: NameId::default(), weight: 1 };
        let mut thread = ThreadKey::default();
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"ts" => sample.time = json.scaled(MICROS_TO_NANOS)?,
                b"sf" => sample.frame = names.intern(json.scalar()?),
                b"weight" => sample.weight = json.integer_or(1)?.max(0),
                b"pid" => thread.pid = names.intern(json.scalar()?),
                b"tid" => thread.tid = names.intern(json.scalar()?),
                _ => json.skip()?,
            }
        }
        self.samples.entry(thread).or_default().push(sample);
        Ok(())
    }

    fn write(&self, names: &Names, import: &mut Import, idle: Idle) -> Result<()> {
        let row_of = |id: NameId| {
            let missing = || Error::new(format!("`stackFrames` has no frame '{}'", names.text(id)));
            self.frames.get_index_of(&id).ok_or_else(missing)
        };
        let parents = self.frames.values().map(|&(_, parent)| parent.map(row_of).transpose());
        let parents: Vec<Option<usize>> = parents.collect::<Result<_>>()?;
        let mut all = CallTree::new(0);
        let frame = |row: usize| Some(import.profile.frame(&names.text(self.frames[row].0), "", 0));
        let calls = all.graft(parents.len(), |row| parents[row], frame)?;
        let start = self.samples.values().flatten().map(|sample| sample.time).min().unwrap_or(0);
        for (&thread, samples) in &self.samples {
            let mut tree = CallTree::with_timeline(2, import.timeline());
            let mut copies = Default::default();
            let mut nodes = Vec::new();
            for sample in samples {
                let is_stackless = sample.frame == NameId::default();
                let call =
                    if is_stackless { Default::default() } else { calls[row_of(sample.frame)?] };
                let node = tree.copy(&all, call, &mut copies)?;
                // `charge_in_time_order` adds the last 1.
                tree.add_at(node, 0, sample.weight - 1, sample.time.saturating_sub(start))?;
                nodes.push(node);
            }
            let first = if import.timeline().is_some() { start } else { samples[0].time };
            let times = samples.iter().map(|sample| sample.time.saturating_sub(first));
            charge_in_time_order(&mut tree, nodes.into_iter().map(Ok), times)?;
            idle.apply(&mut tree, &import.profile);
            let share = tree.cut_share_at_any_limit(&import.profile, |node| tree.values(node)[0]);
            import.count_cut_stacks(share);
            let labels = names.thread(thread).labels(&mut import.profile);
            tree.write(import, labels)?;
        }
        Ok(())
    }
}

pub fn write(trace: Trace, import: &mut Import, stalls: &mut Stalls, idle: Idle) -> Result<()> {
    let Trace { names, mut recordings, table, spans, .. } = trace;
    let mut header = cpu_header();
    let mut profiles: Vec<(ThreadKey, CpuProfile)> = Vec::new();
    let mut covered: Map<ThreadKey, Vec<Range<i64>>> = Map::default();
    recordings.sort_by(|_, a, _, b| a.source.cmp(&b.source));
    let first_start = recordings.values().filter_map(|recording| recording.start).min();
    for ((pid, _), Recording { tid, start, mut chunks, .. }) in recordings {
        chunks.sort_by_key(|&(time, _)| time);
        let mut whole = CpuProfile::default();
        chunks.into_iter().for_each(|(_, chunk)| whole.append(*chunk));
        // Two profiles of one thread at one time have the same work twice.
        if let Some(start) = start.filter(|_| whole.sample_count() > 0) {
            let time = start..start.saturating_add(whole.header().duration_nanos);
            let others = covered.entry(ThreadKey { pid, tid }).or_default();
            if others.iter().any(|other| other.start < time.end && time.start < other.end) {
                continue;
            }
            others.push(time);
            let tasks = spans.get(&ThreadKey { pid, tid }).map(|spans| Tasks::of(spans, &names));
            if let Some(tasks) = tasks.flatten() {
                let is_idle = |time: i64| !tasks.cover(start.saturating_add(time));
                whole.find_idle(&mut import.profile, is_idle);
            }
        }
        if let (Some(_), Some(start), Some(first)) = (import.timeline(), start, first_start) {
            whole.start = start.saturating_sub(first);
        }
        // Threads are recorded side by side, so their durations do not add up.
        let Header { duration_nanos, period, .. } = whole.header();
        header.duration_nanos = header.duration_nanos.max(duration_nanos);
        header.period = header.period.max(period);
        profiles.push((ThreadKey { pid, tid }, whole));
    }
    import.begin(header)?;
    let mut gaps = Gaps::Counted(0);
    for (thread, profile) in profiles {
        let labels = names.thread(thread).labels(&mut import.profile);
        stalls.add(&profile.deltas);
        profile.write(import, labels, &mut gaps, idle)?;
    }
    if let Gaps::Counted(count @ 1..) = gaps {
        let references = plural(count, "reference");
        let reason = format!("{references} to nodes that the trace has lost; their stacks are cut");
        warn_incomplete(&mut import.profile.header, reason);
    }
    table.write(&names, import, idle)
}
