//! The two codecs that are written by hand, beside the libraries that could replace them.
//!
//! Both sides of a row get the same bytes in memory and must give the same result. They run in
//! turn, and are timed by this thread's CPU time.

use std::hint::black_box;
use std::io::{BufReader, Cursor, Read};
use std::sync::Arc;

use profpipe_io::{Arrival, Input, Result};
use profpipe_json::Json;
use profpipe_stream::{
    Decoder, Event, Id, Label, LabelValue, LocationId, Profile, Sample, StringId, Writer, read_all,
};
use prost::Message;
use prost::encoding::{self, DecodeContext};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cases::Reading;
use crate::rounds::Ratio;
use crate::support::{Scratch, data};

const ROUNDS: usize = 9;

pub fn rows(scratch: &Scratch, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let make = |script: &str| -> Arc<[u8]> {
        scratch.ok(&format!("DATA={}; {script}", data().display()));
        scratch.read("codec.input").into()
    };
    let mut rows = Vec::new();
    if is_wanted("codecs: samples, prost") {
        let stream =
            make("zstd -qdc $DATA/bench/go-build.perf.zst | perf-import --no-gzip > codec.input");
        rows.extend(sample_rows(&stream));
    }
    if is_wanted("codecs: JSON, serde_json") {
        let text = make("node $TESTS/bench/record-large.cjs cpuprofile codec.input 20");
        rows.extend(json_rows("a CPU profile", &text, read_cpu_profile));
        let text = make("node $DATA/heapsnapshot/make-large.mjs 20 codec.input shallow");
        rows.extend(json_rows("a heap snapshot", &text, read_heap_snapshot));
    }
    rows
}

fn cpu_nanos<T>(work: &mut impl FnMut() -> T) -> f64 {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a live local.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let start = now();
    let _result = black_box(work());
    now() - start
}

fn row<T: PartialEq>(
    title: &str,
    mut ours: impl FnMut() -> T,
    mut library: impl FnMut() -> T,
) -> String {
    assert!(ours() == library(), "{title}: the two sides disagree");
    let (our_times, library_times): (Vec<f64>, Vec<f64>) =
        (0..ROUNDS).map(|_| (cpu_nanos(&mut ours), cpu_nanos(&mut library))).unzip();
    let ratio = Ratio::of(&our_times, &library_times, Reading::Speedup).text();
    format!("{title}: {ratio} times as fast; the target is 1.5")
}

const SAMPLE_FIELD: u32 = 2;
/// The samples are repeated, so that they outweigh the tables, which only our side handles.
const REPEATS: usize = 20;

#[derive(Message)]
struct ProstSample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<ProstLabel>,
}

#[derive(Message)]
struct ProstLabel {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
    #[prost(int64, tag = "3")]
    number: i64,
    #[prost(uint64, tag = "4")]
    unit: u64,
}

/// Long enough for any id in the profile.
const ID_TABLE_LEN: usize = 1 << 18;

/// The frames, the sum of the values, and the labels of all samples.
#[derive(Default, PartialEq)]
struct Seen(usize, i64, usize);

impl Seen {
    fn add(&mut self, sample: &Sample) {
        let sample = black_box(sample);
        self.0 += sample.stack.len();
        self.1 += sample.values.iter().sum::<i64>();
        self.2 += sample.labels.len();
    }
}

fn sample_rows(stream: &Arc<[u8]>) -> [String; 2] {
    let (profile, samples) = read_all(Cursor::new(Arc::clone(stream))).unwrap();
    let samples = || std::iter::repeat_n(&samples, REPEATS).flatten();
    let write = |out: &mut dyn std::io::Write| {
        let mut writer = Writer::start(out).unwrap();
        samples().for_each(|sample| writer.sample(&profile, sample).unwrap());
        writer.finish(&profile).unwrap();
    };
    let mut stream = Vec::new();
    write(&mut stream);
    let stream: Arc<[u8]> = stream.into();
    [
        row("reading samples, prost", || decode(&stream), || decode_with_prost(&stream)),
        row("writing samples, prost", || write(&mut Discard), || encode_with_prost(samples())),
    ]
}

/// Unlike `io::sink`, it keeps the optimizer from dropping the work.
struct Discard;

impl std::io::Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Ok(black_box(bytes).len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn decode(stream: &Arc<[u8]>) -> Seen {
    let mut decoder = Decoder::new(Cursor::new(Arc::clone(stream)));
    let (mut profile, mut sample, mut seen) = <(Profile, Sample, Seen)>::default();
    loop {
        match decoder.next(&mut profile, &mut sample).unwrap() {
            Event::Sample => seen.add(&sample),
            Event::Done => return seen,
            _ => {}
        }
    }
}

/// The best use of prost: one message is reused, and its ids are translated through flat tables.
fn decode_with_prost(mut stream: &[u8]) -> Seen {
    let locations: Vec<LocationId> = (0..ID_TABLE_LEN).map(LocationId::from_index).collect();
    let strings: Vec<StringId> = (0..ID_TABLE_LEN).map(StringId::from_index).collect();
    let string = |index: u64| strings[index as usize];
    let (mut message, mut sample, mut seen) = <(ProstSample, Sample, Seen)>::default();
    while !stream.is_empty() {
        let (field, wire_type) = encoding::decode_key(&mut stream).unwrap();
        if field != SAMPLE_FIELD {
            encoding::skip_field(wire_type, field, &mut stream, DecodeContext::default()).unwrap();
            continue;
        }
        message.clear();
        message.merge_length_delimited(&mut stream).unwrap();
        sample.clear();
        sample.stack.extend(message.locations.iter().map(|&id| locations[id as usize]));
        sample.values.extend(&message.values);
        sample.labels.extend(message.labels.iter().map(|label| match label.text {
            0 => Label::number(string(label.key), label.number, string(label.unit)),
            text => Label::text(string(label.key), string(text)),
        }));
        seen.add(&sample);
    }
    seen
}

fn encode_with_prost<'a>(samples: impl Iterator<Item = &'a Sample>) {
    const BATCH_BYTES: usize = 128 << 10;
    let numbers: Vec<u64> = (1..=ID_TABLE_LEN as u64).collect();
    let number = |id: StringId| numbers[id.index()];
    let mut message = ProstSample::default();
    let mut batch = Vec::new();
    for sample in samples {
        message.clear();
        message.locations.extend(sample.stack.iter().map(|id| numbers[id.index()]));
        message.values.extend(&sample.values);
        message.labels.extend(sample.labels.iter().map(|label| {
            let key = number(label.key);
            match label.value {
                LabelValue::Text(text) => {
                    ProstLabel { key, text: number(text), number: 0, unit: 0 }
                }
                LabelValue::Number { value, unit } => {
                    ProstLabel { key, text: 0, number: value, unit: number(unit) }
                }
            }
        }));
        encoding::message::encode(SAMPLE_FIELD, &message, &mut batch);
        if batch.len() >= BATCH_BYTES {
            black_box(&mut batch).clear();
        }
    }
}

/// serde_json is measured twice: streaming, as the tools must, and with the whole text in memory.
fn json_rows<T: DeserializeOwned + PartialEq>(
    subject: &str,
    text: &Arc<[u8]>,
    read: fn(&mut Json) -> Result<T>,
) -> [String; 2] {
    const BUFFER_BYTES: usize = 128 << 10;
    let reader = || -> Box<dyn Read + Send> { Box::new(Cursor::new(Arc::clone(text))) };
    let ours = || {
        let input = Input { name: subject.to_owned(), arrival: Arrival::Stored, bytes: reader() };
        read(&mut Json::new(input.verbatim_text().unwrap())).unwrap()
    };
    let streaming = || serde_json::from_reader(BufReader::with_capacity(BUFFER_BYTES, reader()));
    let in_memory = || serde_json::from_slice(text).unwrap();
    [
        row(&format!("parsing {subject}, serde_json streaming"), ours, || streaming().unwrap()),
        row(&format!("parsing {subject}, serde_json in memory"), ours, in_memory),
    ]
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct CpuProfile {
    nodes: Vec<Node>,
    samples: Vec<i64>,
    time_deltas: Vec<i64>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    id: i64,
    call_frame: CallFrame,
    children: Vec<i64>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
    line_number: i64,
}

fn read_cpu_profile(json: &mut Json) -> Result<CpuProfile> {
    let mut profile = CpuProfile::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"nodes" => profile.nodes = json.list(read_node)?,
            b"samples" => profile.samples = json.list(Json::integer)?,
            b"timeDeltas" => profile.time_deltas = json.list(Json::integer)?,
            _ => json.skip()?,
        }
    }
    Ok(profile)
}

fn read_node(json: &mut Json) -> Result<Node> {
    let mut node = Node::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"id" => node.id = json.integer()?,
            b"callFrame" => node.call_frame = read_call_frame(json)?,
            b"children" => node.children = json.list(Json::integer)?,
            _ => json.skip()?,
        }
    }
    Ok(node)
}

fn read_call_frame(json: &mut Json) -> Result<CallFrame> {
    let mut frame = CallFrame::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"functionName" => frame.function_name = json.string()?.to_owned(),
            b"url" => frame.url = json.string()?.to_owned(),
            b"lineNumber" => frame.line_number = json.integer()?,
            _ => json.skip()?,
        }
    }
    Ok(frame)
}

#[derive(Default, Deserialize, PartialEq)]
struct HeapSnapshot {
    nodes: Vec<u64>,
    edges: Vec<u64>,
    strings: Vec<String>,
}

fn read_heap_snapshot(json: &mut Json) -> Result<HeapSnapshot> {
    let numbers = |json: &mut Json| -> Result<Vec<u64>> {
        let mut all = Vec::new();
        json.naturals("numbers", 1, |batch| {
            all.extend_from_slice(batch);
            Ok(())
        })?;
        Ok(all)
    };
    let mut snapshot = HeapSnapshot::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"nodes" => snapshot.nodes = numbers(json)?,
            b"edges" => snapshot.edges = numbers(json)?,
            b"strings" => snapshot.strings = json.list(|json| json.string().map(str::to_owned))?,
            _ => json.skip()?,
        }
    }
    Ok(snapshot)
}
