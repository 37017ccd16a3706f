//! Joins the chunks of each thread's profile, and writes the threads as one stream.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::sync::Mutex;
use std::time::Duration;

use foldhash::HashMap;
use profpipe_convert::{CallId, CallTree, Import, Pruning};
use profpipe_io::cut_stacks::UNATTRIBUTED;
use profpipe_io::{Arrival, Error, Input, Result, StreamOut, warn_incomplete};
use profpipe_json::Json;
use profpipe_process::{Cause, nanos};
use profpipe_stream::{Header, Label, LocationId, Profile, Program, Thread, ValueType, keys};
use profpipe_v8::{
    CallFrames, CpuProfile, Document, Series, Stalls, heap_header, is_state, live_heap_header,
};

use crate::Args;
use crate::clocks::{Clock, lock};
use crate::plan::Measure;
use crate::samples::{Chunk, Samples};
use crate::sources::Sources;
use crate::spans::OpenSpans;
use crate::unattributed::{Evidence, Use};
use crate::weights::{Occupation, Weight, weigh};

const SAMPLES: usize = 0;
/// If a function is blocked for more of its time than this, in percent, its ticks do not tell which
/// of its lines use the CPU.
const MOST_BLOCKED_PERCENT: i64 = 20;
const BUFFERS: &str = "(buffers)";
const COLLECTOR: &str = "(garbage collector)";

/// Whether the CPU clocks of the program's threads can be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    CpuClocks,
    ElapsedOnly,
}

/// When a chunk was taken.
#[derive(Clone, Copy)]
pub enum ChunkTime<'a> {
    /// By its own stamps, which are `ahead` of the clock that has read `origin` at the recording's start.
    Stamped { origin: i64, ahead: i64, clock: Option<&'a Mutex<Clock>> },
    /// About this long after the recording began.
    After(Duration),
}

pub struct Collector {
    import: Import,
    pub frames: CallFrames,
    pub sources: Sources,
    pub evidence: Evidence,
    measure: Measure,
    cpu_column: Option<usize>,
    wall_column: Option<usize>,
    keeps_idle: bool,
    interval: i64,
    /// The number of samples and the nanoseconds that they cover, for the mean interval.
    sampled: (i64, i64),
    /// The CPU time of the samples that were written.
    written_cpu: i128,
    stalls: Stalls,
}

impl Collector {
    pub fn new(args: &Args, out: StreamOut, timing: Timing) -> Result<Self> {
        let (measure, timeline) = (Measure::of(args), args.timeline.get());
        let has_cpu = timing == Timing::CpuClocks;
        let times = [(ValueType::cpu(), has_cpu), (ValueType::wall(), args.wall || !has_cpu)];
        let times: Vec<ValueType> = times.into_iter().filter(|it| it.1).map(|it| it.0).collect();
        let period = args.sample_bytes.cast_signed();
        let header = match measure {
            Measure::Allocated => Header { period, ..heap_header() },
            Measure::Retained => Header { period, ..live_heap_header() },
            Measure::Cpu => Header {
                default_sample_type: times.last().map(|it| it.name.clone()).unwrap_or_default(),
                period_type: times.last().cloned(),
                ..Header::new([ValueType::samples()].into_iter().chain(times))
            },
        };
        let column = |wanted: ValueType| header.sample_types.iter().position(|it| *it == wanted);
        let (cpu_column, wall_column) = (column(ValueType::cpu()), column(ValueType::wall()));
        let mut import = Import::new(out).with_timeline(timeline);
        import.begin(header)?;
        Ok(Self {
            import,
            frames: CallFrames::for_timeline(timeline),
            sources: Sources::default(),
            evidence: Evidence::default(),
            measure,
            cpu_column,
            wall_column,
            keeps_idle: args.wall || measure != Measure::Cpu,
            interval: nanos(args.interval),
            sampled: (0, 0),
            written_cpu: 0,
            stalls: Stalls::with_interval(args.interval),
        })
    }

    pub fn header(&mut self) -> &mut Header {
        &mut self.import.profile.header
    }

    pub fn has_cpu_column(&self) -> bool {
        self.cpu_column.is_some()
    }

    fn new_tree(&self) -> CallTree {
        CallTree::with_timeline(
            self.import.profile.header.sample_types.len(),
            self.import.timeline(),
        )
    }

    /// Adds a profile in V8's JSON.
    pub fn add(
        &mut self,
        samples: &mut Samples,
        chunk: Vec<u8>,
        time: ChunkTime<'_>,
    ) -> Result<()> {
        let bytes = Box::new(Cursor::new(chunk));
        let input = Input { name: "V8's profile".to_owned(), arrival: Arrival::Stored, bytes };
        let mut json = Json::new(input.verbatim_text()?);
        let document = Document::read(&mut json, &mut self.frames, &mut self.import.profile)?;
        if document.heap_samples().is_some() == (self.measure == Measure::Cpu) {
            return Err(Error::new("V8 sent another kind of profile than was asked"));
        }
        if self.measure == Measure::Retained {
            samples.trees.clear();
        }
        if self.measure != Measure::Cpu {
            let tree = document.into_tree(&mut self.import.profile, None)?.1;
            return self.absorb(samples, OpenSpans::new(), &tree, 0);
        }
        self.weigh(document.0, time, samples)?;
        while samples.has_too_many_waiting() {
            self.label_oldest(samples)?;
        }
        Ok(())
    }

    /// Adds a tree whose last sample was taken at the time `end`, without the recorder's own work.
    fn absorb(
        &mut self,
        samples: &mut Samples,
        spans: OpenSpans,
        tree: &CallTree,
        end: i64,
    ) -> Result<()> {
        let sum = samples.trees.entry(spans).or_insert_with(|| self.new_tree());
        let cpu = |tree: &CallTree| self.cpu_column.map_or(0, |it| tree.sum(it, |_| true) as i64);
        let before = cpu(sum);
        sum.absorb(tree, |location| self.pruning(location))?;
        let ours = before + cpu(tree) - cpu(sum);
        self.evidence.add(Cause::Recorder, Use { time: end, nanos: ours });
        Ok(())
    }

    /// Makes a chunk of time wait for its spans.
    fn weigh(
        &mut self,
        mut chunk: CpuProfile,
        time: ChunkTime<'_>,
        thread: &mut Samples,
    ) -> Result<()> {
        // The samples get the times of our clock, of which `origin` is the recording's start.
        let (origin, ahead, clock) = match time {
            ChunkTime::Stamped { origin, ahead, clock } => {
                chunk.start = chunk.began - ahead;
                (origin, ahead, clock)
            }
            // We learn of a start a little late, so by our clock two chunks may seem to overlap.
            ChunkTime::After(since) => {
                chunk.start = nanos(since).max(thread.end);
                (0, 0, None)
            }
        };
        let (last, mut tree) = (chunk.start + chunk.duration, self.new_tree());
        thread.end = last - origin;
        let (mut samples, ticks) = chunk.into_samples(&mut tree)?;
        put_collector_under_stacks(&mut samples, &mut tree, &self.import.profile)?;
        let occupation = |node: CallId| match tree.call(node) {
            Some((_, leaf)) if self.is_waiting(leaf) => Occupation::Idle,
            _ => Occupation::Busy,
        };
        let occupations: Vec<_> =
            samples.iter().map(|&(time, node)| (time, occupation(node))).collect();
        let curve = clock.map(|clock| lock(clock).take_curve(last));
        let weights = weigh(&occupations, last, curve.as_ref(), self.interval);

        let mut stretches = Series::default();
        for weight in &weights {
            self.sampled = (self.sampled.0 + 1, self.sampled.1 + weight.wall);
            stretches.push(if self.wall_column.is_some() { weight.wall } else { weight.cpu });
        }
        self.stalls.add(&stretches);
        thread.log.read(samples.iter().map(|&(time, _)| time), ahead)?;
        let weighed = |((time, node), weight): ((i64, CallId), Weight)| {
            ((time - origin).max(0), node, weight)
        };
        let samples = samples.into_iter().zip(weights).map(weighed).collect();
        thread.waiting.push_back(Chunk { tree, samples, ticks, end: thread.end });
        Ok(())
    }

    fn label_oldest(&mut self, samples: &mut Samples) -> Result<()> {
        samples.take_oldest(|| self.new_tree())?.into_iter().try_for_each(|(spans, chunk)| {
            let end = chunk.end;
            let tree = self.fill(chunk)?;
            self.absorb(samples, spans, &tree, end)
        })
    }

    /// No more spans will be told of.
    fn label_all(&mut self, samples: &mut Samples) -> Result<()> {
        (0..samples.waiting.len()).try_for_each(|_| self.label_oldest(samples))
    }

    /// The tree of a chunk, with its weights.
    fn fill(&mut self, Chunk { mut tree, samples, ticks, .. }: Chunk) -> Result<CallTree> {
        let mut by_node = HashMap::<CallId, Weight>::default();
        for (time, node, weight) in samples {
            let is_asleep = weight.blocked * 4 > weight.wall * 3;
            tree.add_at(node, SAMPLES, (!is_asleep || self.wall_column.is_some()).into(), time)?;
            self.cpu_column.map_or(Ok(()), |it| tree.add_at(node, it, weight.cpu, time))?;
            self.wall_column
                .map_or(Ok(()), |it| tree.add_span(node, it, time..time + weight.wall))?;
            let sums = by_node.entry(node).or_default();
            (sums.wall, sums.blocked) = (sums.wall + weight.wall, sums.blocked + weight.blocked);
        }
        let is_mostly_running = |node: CallId| {
            by_node.get(&node).is_none_or(|it| it.blocked * 100 <= it.wall * MOST_BLOCKED_PERCENT)
        };
        let wall = self.wall_column;
        ticks.share(&mut tree, &mut self.import.profile, |node, column| {
            Some(column) == wall || is_mostly_running(node)
        })?;
        Ok(tree)
    }

    /// The second waits for a child, whose work has samples of its own.
    fn is_waiting(&self, location: LocationId) -> bool {
        matches!(
            name_and_file(&self.import.profile, location),
            ("(idle)", "") | ("spawnSync", "node:internal/child_process")
        )
    }

    fn pruning(&self, location: LocationId) -> Pruning {
        match name_and_file(&self.import.profile, location).1 {
            // The program's own work runs under these.
            "v8-record:wasm-host.cjs" => Pruning::Keep,
            "v8-record:hooks.cjs" | "v8-record:scripts.cjs" => Pruning::SkipFrame,
            file if file.starts_with("v8-record:") => Pruning::DropStacks,
            _ if self.is_waiting(location) && !self.keeps_idle => Pruning::DropStacks,
            _ => Pruning::Keep,
        }
    }

    /// The scripts and modules of a thread that only its inspector can tell about.
    pub fn missing_sources(&mut self, samples: &mut Samples) -> Result<BTreeSet<String>> {
        self.label_all(samples)?;
        Ok(self
            .sources
            .missing(&self.import.profile, samples.trees.values().flat_map(CallTree::locations)))
    }

    pub fn write(
        &mut self,
        samples: &mut Samples,
        thread: &Thread,
        program: &Program,
    ) -> Result<()> {
        self.label_all(samples)?;
        if samples.log.was_late {
            warn_incomplete(
                self.header(),
                "a performance.measure began so long ago that its first samples have no label",
            );
        }
        if samples.buffer_bytes > 0 {
            let tree = samples.trees.entry(OpenSpans::new()).or_insert_with(|| self.new_tree());
            let mut frames = [UNATTRIBUTED, BUFFERS]
                .map(|name| self.import.profile.frame(name, "", 0))
                .into_iter();
            let node = frames.try_fold(CallId::default(), |node, it| tree.callee(node, it))?;
            tree.add_at(node, 0, samples.buffer_bytes, 0)?;
        }
        for (spans, recorded) in &samples.trees {
            let (mut tree, profile) = (self.new_tree(), &mut self.import.profile);
            tree.absorb(recorded, |it| Pruning::Replace(self.sources.original(profile, it)))?;
            self.written_cpu += self.cpu_column.map_or(0, |column| tree.sum(column, |_| true));
            let mut labels = thread.labels(profile);
            labels.extend(program.labels(profile));
            labels.extend(spans.iter().map(|name| Label::text(keys::SPAN, profile.string(name))));
            profpipe_v8::write_tree(&tree, &mut self.import, labels)?;
        }
        Ok(())
    }

    /// Brings the total up to the CPU time that was `measured` for all that was to be recorded.
    pub fn finish(mut self, measured: Duration) -> Result<()> {
        if self.measure == Measure::Cpu {
            self.header().period = self.sampled.1 / self.sampled.0.max(1);
            self.stalls.report();
        }
        if let Some(column) = self.cpu_column {
            let (measured, sampled) = (nanos(measured).cast_unsigned(), self.written_cpu as u64);
            self.evidence.settle(&mut self.import, column, measured, sampled)?;
        }
        self.sources.warn();
        self.import.finish()
    }
}

/// V8 takes no stack during a collection. The sample before has the one that it interrupted.
fn put_collector_under_stacks(
    samples: &mut [(i64, CallId)],
    tree: &mut CallTree,
    profile: &Profile,
) -> Result<()> {
    let mut interrupted = CallId::default();
    for (_, node) in samples {
        let Some((_, leaf)) = tree.call(*node) else { continue };
        if is_state(profile, leaf, COLLECTOR) {
            *node = tree.callee(interrupted, leaf)?;
        } else {
            let has_stack = !["(idle)", "(program)"].iter().any(|it| is_state(profile, leaf, it));
            interrupted = if has_stack { *node } else { CallId::default() };
        }
    }
    Ok(())
}

fn name_and_file(profile: &Profile, location: LocationId) -> (&str, &str) {
    profile[location].lines.first().map_or(("", ""), |line| {
        let function = &profile[line.function];
        (&profile[function.name], &profile[function.file])
    })
}
