//! One event. Its keys come in any order, so its kind is known only at its end.

use profpipe_io::Result;
use profpipe_json::{Json, Kind};
use profpipe_stream::{Profile, limits};
use profpipe_v8::{CallFrames, CpuProfile, Document, Series};

use crate::async_spans::{AsyncEvent, Edge, TrackKey};
use crate::samples::Source;
use crate::spans::{Phase, Span};
use crate::trace::{MICROS_TO_NANOS, NameId, ThreadKey, Trace, scalar_or_empty};

const NO_TIME: &str = "the span that ends here has no `ts` that is a number";

/// The parts of `args` that some event needs.
#[derive(Default)]
struct Arguments {
    name: Vec<u8>,
    /// In clang's trace, the header that an event is about.
    detail: Vec<u8>,
    /// Whether it has the key of clang's `Total` rows.
    has_average: bool,
    source: Source,
    chunk: Option<Box<CpuProfile>>,
    deltas: Series,
}

/// Its memory is reused from one event to the next.
#[derive(Default)]
pub struct Event {
    name: Vec<u8>,
    id: Vec<u8>,
    has_global_id: bool,
    arguments: Arguments,
    last_thread: ThreadKey,
}

impl Event {
    pub fn read(
        &mut self,
        json: &mut Json,
        trace: &mut Trace,
        frames: &mut CallFrames,
        profile: &mut Profile,
    ) -> Result<()> {
        let (mut phase, mut time, mut duration, mut thread_duration) = (None, None, None, None);
        let (mut thread, mut has_bad_duration) = (ThreadKey::default(), false);
        [&mut self.name, &mut self.id].into_iter().for_each(Vec::clear);
        self.has_global_id = false;
        self.arguments.clear();
        let micros = |json: &mut Json| json.scaled_or_skip(MICROS_TO_NANOS);
        if !json.is_or_skip(Kind::Object)? {
            trace.skip_bad_event(json, "the event that ends here is no object");
            return Ok(());
        }
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"name" => scalar_or_empty(json)?.clone_into(&mut self.name),
                b"ph" => phase = scalar_or_empty(json)?.first().copied(),
                b"ts" => time = micros(json)?,
                b"dur" => {
                    duration = micros(json)?;
                    has_bad_duration = duration.is_none();
                }
                b"tdur" if duration.is_none() => thread_duration = micros(json)?,
                b"pid" => {
                    thread.pid = trace.names.read_repeated(json, &mut self.last_thread.pid)?
                }
                b"tid" => {
                    thread.tid = trace.names.read_repeated(json, &mut self.last_thread.tid)?
                }
                b"id" => scalar_or_empty(json)?.clone_into(&mut self.id),
                b"id2" => self.read_scoped_id(json)?,
                b"args" => self.arguments.read(json, frames, profile)?,
                _ => json.skip()?,
            }
        }
        trace.events += u64::from(phase.is_some());
        let phase = match (phase, &self.name[..]) {
            (Some(b'b' | b'e' | b'S' | b'F'), _) if time.is_none() => {
                trace.skip_bad_event(json, NO_TIME);
                return Ok(());
            }
            (Some(b'B'), _) => Phase::Begin,
            (Some(b'E'), _) => Phase::End,
            // clang sums up its other spans in these.
            (Some(b'X'), name) if name.starts_with(b"Total ") && self.arguments.has_average => {
                return Ok(());
            }
            (Some(b'X'), _) if has_bad_duration => {
                trace.skip_bad_event(json, "the span that ends here has a `dur` that is no number");
                return Ok(());
            }
            (Some(b'X'), _) if self.arguments.chunk.is_none() => match duration {
                Some(0..) => Phase::Complete,
                _ => Phase::Unfinished,
            },
            _ => {
                self.read_other(trace, phase, thread, time.unwrap_or(0));
                return Ok(());
            }
        };
        (self.arguments.chunk, self.arguments.deltas) = Default::default();
        let Some(start) = time else {
            trace.skip_bad_event(json, NO_TIME);
            return Ok(());
        };
        let duration = duration.or(thread_duration).unwrap_or(0).max(0);
        let spans = trace.spans.entry(thread).or_default();
        if spans.len() == limits::THREAD_SPANS {
            let limit = limits::THREAD_SPANS;
            return Err(json.error(format!("a thread has more spans than the limit of {limit}")));
        }
        let name = trace.names.intern(&self.name);
        spans.push(Span::new(
            phase,
            name,
            start,
            start.saturating_add(duration),
            spans.len() as u32,
        ));
        Ok(())
    }

    /// Reads `{"local": ID}` or `{"global": ID}`.
    fn read_scoped_id(&mut self, json: &mut Json) -> Result<()> {
        if json.is_or_skip(Kind::Object)? {
            json.object()?;
            while let Some(key) = json.key()? {
                self.has_global_id = key == b"global";
                scalar_or_empty(json)?.clone_into(&mut self.id);
            }
        }
        Ok(())
    }

    fn add_async(&self, trace: &mut Trace, edge: Edge, thread: ThreadKey, time: i64) {
        let (names, header) = (&mut trace.names, &self.arguments.detail);
        let is_include = self.name == b"Source" && self.id == b"0" && !header.is_empty();
        let edge = match edge {
            Edge::Begin if is_include => {
                Edge::Include(names.intern(&[b"Source ", &header[..]].concat()))
            }
            _ => edge,
        };
        let track = TrackKey {
            scope: if self.has_global_id { NameId::default() } else { thread.pid },
            id: names.intern(&self.id),
        };
        let name = names.intern(&self.name);
        trace.async_events.push(AsyncEvent { edge, time, name, thread, track });
    }

    /// Handles an event that is not one of its thread's spans: an async event, a name, or a part of
    /// a CPU profile.
    fn read_other(&mut self, trace: &mut Trace, phase: Option<u8>, thread: ThreadKey, time: i64) {
        let (chunk, deltas) =
            (self.arguments.chunk.take(), std::mem::take(&mut self.arguments.deltas));
        let names = &mut trace.names;
        let id: NameId = match (phase, &self.name[..]) {
            // `S` and `F` are the older form.
            (Some(b'b' | b'S'), _) => return self.add_async(trace, Edge::Begin, thread, time),
            (Some(b'e' | b'F'), _) => return self.add_async(trace, Edge::End, thread, time),
            (Some(b'M'), b"thread_name") => {
                let name = names.intern(&self.arguments.name);
                names.threads.insert(thread, name);
                return;
            }
            (Some(b'M'), b"process_name") => {
                let name = names.intern(&self.arguments.name);
                names.processes.insert(thread.pid, name);
                return;
            }
            (_, b"Profile" | b"ProfileChunk") => names.intern(&self.id),
            // Each is a whole profile, and has no id.
            (_, b"CpuProfile") => names.intern(format!("whole {}", trace.events).as_bytes()),
            _ => return,
        };
        let recording = trace.recordings.entry((thread.pid, id)).or_default();
        recording.source = recording.source.min(self.arguments.source);
        // A chunk has the profiler's thread, not the one that was sampled.
        if self.name != b"ProfileChunk" {
            recording.tid = thread.tid;
        }
        if self.name == b"Profile" {
            recording.start = Some(time);
        }
        if let Some(mut chunk) = chunk {
            if chunk.deltas.is_empty() {
                chunk.deltas = deltas;
            }
            recording.chunks.push((time, chunk));
        }
    }
}

impl Arguments {
    fn clear(&mut self) {
        self.name.clear();
        self.detail.clear();
        (self.has_average, self.source) = Default::default();
    }

    /// Any event may use these keys for something else, so a value of another kind is skipped.
    #[inline]
    fn read(
        &mut self,
        json: &mut Json,
        frames: &mut CallFrames,
        profile: &mut Profile,
    ) -> Result<()> {
        if !json.is_or_skip(Kind::Object)? {
            return Ok(());
        }
        json.object()?;
        while let Some(key) = json.key()? {
            let (is_name, is_data) = (key == b"name", key == b"data");
            let is_detail = key == b"detail";
            self.has_average |= key == b"avg ms";
            match json.next_kind()? {
                Some(Kind::String) if is_detail => json.bytes()?.clone_into(&mut self.detail),
                Some(Kind::String) if is_name => json.bytes()?.clone_into(&mut self.name),
                Some(Kind::Object) if is_data => self.read_data(json, frames, profile)?,
                _ => json.skip()?,
            }
        }
        Ok(())
    }

    fn read_data(
        &mut self,
        json: &mut Json,
        frames: &mut CallFrames,
        profile: &mut Profile,
    ) -> Result<()> {
        json.object()?;
        while let Some(key) = json.key()? {
            let (is_chunk, is_deltas) = (key == b"cpuProfile", key == b"timeDeltas");
            let is_source = key == b"source";
            match json.next_kind()? {
                Some(Kind::String) if is_source => self.source = Source::named(json.bytes()?),
                Some(Kind::Object) if is_chunk => {
                    self.chunk = Some(Box::new(Document::read(json, frames, profile)?.0));
                }
                Some(Kind::Array) if is_deltas => {
                    json.each(|json| {
                        json.scaled(MICROS_TO_NANOS).map(|delta| self.deltas.push(delta))
                    })?;
                }
                _ => json.skip()?,
            }
        }
        Ok(())
    }
}
