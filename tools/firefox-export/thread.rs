//! One thread's tables. The format joins columns of equal length by index:
//! a sample has a stack, a stack has a frame and a caller's stack, and a frame has a function.

use indexmap::{IndexMap, IndexSet};
use profpipe_classify::{Kind, Kinds};
use profpipe_stream::{Id, IdMap, LocationId, Profile, Sample, Thread, Timeline, typed_id};
use profpipe_totals::{Frames, Granularity, NodeId};
use serde::Serialize;
use serde_json::{Value, json};

type Hasher = foldhash::fast::RandomState;

/// The name and the colour of each category. The viewer takes the grey one for its default.
pub const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("Program", "orange"),
    ("Library", "blue"),
    ("Kernel", "brown"),
    ("Memory management", "purple"),
];
const NANOS_PER_MILLISECOND: f64 = 1e6;

typed_id!(
    /// An entry of [`Describer::frames`].
    FrameId
);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Function {
    name: NodeId,
    file: String,
    first_line: i64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Frame {
    function: Function,
    line: i64,
    inline_depth: usize,
    category: usize,
}

/// Turns locations into frames, once for all threads.
pub struct Describer {
    names: Frames,
    kinds: Kinds,
    frames: IndexSet<Frame, Hasher>,
    /// Outermost first.
    of_location: IdMap<LocationId, Box<[FrameId]>>,
}

impl Default for Describer {
    fn default() -> Self {
        let names = Frames::new(Granularity::Name).keeping_empty_names();
        Self {
            names,
            kinds: Kinds::default(),
            frames: IndexSet::default(),
            of_location: IdMap::default(),
        }
    }
}

impl Describer {
    fn frames_of(&mut self, profile: &Profile, location: LocationId) -> &[FrameId] {
        self.of_location.get_or_insert_with(location, || {
            let names = self.names.of(profile, location);
            let frame = |(inline_depth, (depth, &name)): (usize, (usize, &NodeId))| {
                let line = profile[location].lines.get(depth);
                let function = line.map(|line| profile[line.function]).unwrap_or_default();
                let function = Function {
                    name,
                    file: profile[function.file].to_owned(),
                    first_line: function.start_line,
                };
                let category = match self.kinds.of(profile, location, depth) {
                    Kind::Own => 1,
                    Kind::Library | Kind::Standard => 2,
                    Kind::Kernel => 3,
                    Kind::Memory => 4,
                };
                let frame = Frame {
                    function,
                    line: line.map_or(0, |line| line.line),
                    inline_depth,
                    category,
                };
                FrameId::from_index(self.frames.insert_full(frame).0)
            };
            names.iter().enumerate().rev().enumerate().map(frame).collect()
        })
    }
}

/// What a sample's weight is.
#[derive(Clone, Copy)]
pub enum Weights {
    /// Each unit of the column has this many nanoseconds.
    Time {
        nanos: i64,
    },
    Bytes,
    Count,
}

/// Where samples are placed in time.
pub enum Axis {
    /// In their intervals, which are those of the timeline, or else lie between these ends.
    Real(Option<Timeline>, Vec<i64>),
    EndToEnd,
}

#[derive(Default)]
pub struct ThreadTables {
    /// The caller's stack, and the frame.
    stacks: IndexSet<(Option<usize>, FrameId), Hasher>,
    /// By the end of the interval, and by stack.
    sums: IndexMap<(Option<i64>, Option<usize>), i64, Hasher>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StackTable {
    length: usize,
    prefix: Vec<Option<usize>>,
    frame: Vec<usize>,
    category: Vec<usize>,
    subcategory: Vec<u8>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SampleTable {
    length: usize,
    weight_type: &'static str,
    stack: Vec<Option<usize>>,
    time: Vec<f64>,
    weight: Vec<serde_json::Number>,
}

/// The two large tables have types of their own, which take far less memory than a `Value`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ThreadJson<'a> {
    #[serde(flatten)]
    rest: Value,
    samples: SampleTable,
    stack_table: StackTable,
    string_array: Vec<&'a str>,
}

impl ThreadTables {
    pub fn add(
        &mut self,
        describer: &mut Describer,
        profile: &Profile,
        sample: &Sample,
        value: i64,
    ) {
        let mut stack = None;
        for &location in sample.stack.iter().rev() {
            for &frame in describer.frames_of(profile, location) {
                stack = Some(self.stacks.insert_full((stack, frame)).0);
            }
        }
        *self.sums.entry((Timeline::time_of(profile, sample), stack)).or_default() += value;
    }

    pub fn interval_ends(&self) -> impl Iterator<Item = Option<i64>> {
        self.sums.keys().map(|&(end, _)| end)
    }

    /// The samples of an interval share it by their weights.
    fn samples(&self, weights: Weights, axis: &Axis) -> SampleTable {
        let nanos = if let Weights::Time { nanos } = weights {
            nanos as f64
        } else {
            NANOS_PER_MILLISECOND
        };
        let mut rows: Vec<_> = self
            .sums
            .iter()
            .map(|(&(end, stack), &sum)| {
                (end.filter(|_| matches!(axis, Axis::Real(..))), stack, sum)
            })
            .collect();
        rows.sort_unstable();
        let mut time = Vec::new();
        for interval in rows.chunk_by(|a, b| a.0 == b.0) {
            let total: f64 = interval.iter().map(|row| row.2.abs() as f64).sum::<f64>().max(1.0);
            let (start, length) = match (axis, interval[0].0) {
                (Axis::Real(timeline, ends), Some(end)) => {
                    let previous =
                        ends[..ends.partition_point(|&other| other < end)].last().copied();
                    let start = timeline
                        .map_or(previous.unwrap_or(0), |it| it.end_of(end - 1) - it.interval());
                    (start as f64, end.saturating_sub(start) as f64)
                }
                _ if matches!(weights, Weights::Time { .. }) => (0.0, total * nanos),
                _ => (0.0, interval.len() as f64 * nanos),
            };
            let mut before = 0.0;
            for &(.., sum) in interval {
                time.push((start + length * before / total).floor() / NANOS_PER_MILLISECOND);
                before += sum.abs() as f64;
            }
        }
        let weight = |&(.., sum): &(_, _, i64)| match weights {
            Weights::Time { .. } => {
                serde_json::Number::from_f64(sum as f64 * nanos / NANOS_PER_MILLISECOND)
                    .unwrap_or(0.into())
            }
            Weights::Bytes | Weights::Count => sum.into(),
        };
        let weight_type = match weights {
            Weights::Time { .. } => "tracing-ms",
            Weights::Bytes => "bytes",
            Weights::Count => "samples",
        };
        SampleTable {
            length: rows.len(),
            weight_type,
            stack: rows.iter().map(|row| row.1).collect(),
            time,
            weight: rows.iter().map(weight).collect(),
        }
    }

    pub fn json<'a>(
        &self,
        thread: &Thread,
        describer: &'a Describer,
        weights: Weights,
        axis: &Axis,
    ) -> ThreadJson<'a> {
        let mut used: IndexSet<FrameId, Hasher> = IndexSet::default();
        let stack_table = StackTable {
            length: self.stacks.len(),
            prefix: self.stacks.iter().map(|&(prefix, _)| prefix).collect(),
            frame: self.stacks.iter().map(|&(_, frame)| used.insert_full(frame).0).collect(),
            category: self
                .stacks
                .iter()
                .map(|&(_, frame)| describer.frames[frame.index()].category)
                .collect(),
            subcategory: vec![0; self.stacks.len()],
        };
        let frames: Vec<&Frame> =
            used.iter().map(|frame| &describer.frames[frame.index()]).collect();
        let mut functions: IndexSet<&Function, Hasher> = IndexSet::default();
        let mut strings: IndexSet<&str, Hasher> = IndexSet::default();
        let of_frames =
            |field: fn(&Frame) -> Value| frames.iter().copied().map(field).collect::<Value>();
        let func: Vec<usize> =
            frames.iter().map(|frame| functions.insert_full(&frame.function).0).collect();
        let names: Vec<usize> = functions
            .iter()
            .map(|it| strings.insert_full(describer.names.name(it.name)).0)
            .collect();
        let files: Vec<Option<usize>> = functions
            .iter()
            .map(|it| (!it.file.is_empty()).then(|| strings.insert_full(&it.file).0))
            .collect();
        let first_lines: Vec<Option<i64>> =
            functions.iter().map(|it| Some(it.first_line).filter(|&line| line > 0)).collect();
        let for_frames = |value: Value| vec![value; frames.len()];
        let for_functions = |value: Value| vec![value; functions.len()];
        let rest = json!({
            "name": thread.name,
            "pid": thread.pid,
            "tid": thread.tid,
            "isMainThread": thread.pid == thread.tid,
            "processType": "default",
            "processName": thread.name,
            "processStartupTime": 0,
            "processShutdownTime": null,
            "registerTime": 0,
            "unregisterTime": null,
            "pausedRanges": [],
            "markers": {"length": 0, "category": [], "data": [], "name": [], "startTime": [], "endTime": [], "phase": []},
            "resourceTable": {"length": 0, "lib": [], "name": [], "host": [], "type": []},
            "nativeSymbols": {"length": 0, "libIndex": [], "address": [], "name": [], "functionSize": []},
            "frameTable": {
                "length": frames.len(),
                "func": func,
                "line": of_frames(|frame| json!(Some(frame.line).filter(|&line| line > 0))),
                "inlineDepth": of_frames(|frame| json!(frame.inline_depth)),
                "category": of_frames(|frame| json!(frame.category)),
                "subcategory": for_frames(json!(0)),
                "address": for_frames(json!(-1)),
                "column": for_frames(Value::Null),
                "nativeSymbol": for_frames(Value::Null),
                "innerWindowID": for_frames(Value::Null),
                "implementation": for_frames(Value::Null),
            },
            "funcTable": {
                "length": functions.len(),
                "name": names,
                "fileName": files,
                "lineNumber": first_lines,
                "columnNumber": for_functions(Value::Null),
                "resource": for_functions(json!(-1)),
                "isJS": for_functions(json!(false)),
                "relevantForJS": for_functions(json!(false)),
            },
        });
        ThreadJson {
            rest,
            samples: self.samples(weights, axis),
            stack_table,
            string_array: strings.into_iter().collect(),
        }
    }
}
