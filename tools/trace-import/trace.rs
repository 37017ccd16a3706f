//! All that a trace holds for a profile. Its events come in any order, so it is read to its end.

use indexmap::IndexMap;
use profpipe_convert::redact_urls;
use profpipe_io::{Error, Result, plural};
use profpipe_json::{Json, Kind};
use profpipe_stream::{Profile, SliceSet, Thread, ValueType, lossy, typed_id};
use profpipe_v8::CallFrames;

use crate::async_spans::AsyncEvent;
use crate::events::Event;
use crate::samples::{Recording, SampleTable};
use crate::spans::Span;

/// The decimal places between a trace's microseconds and our nanoseconds.
pub const MICROS_TO_NANOS: u32 = 3;

pub type Map<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

typed_id!(
    /// An interned string of the trace: a name, or an id as it is written.
    pub NameId
);

/// A string or a number as it is written. Any other value is skipped.
#[inline]
pub fn scalar_or_empty(json: &mut Json) -> Result<&[u8]> {
    match json.next_kind()? {
        Some(Kind::String | Kind::Number) => json.scalar(),
        _ => json.skip().map(|()| &[][..]),
    }
}

/// A process and one of its threads.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub pid: NameId,
    pub tid: NameId,
}

/// What `trace-export` says of a trace whose spans are not real calls.
#[derive(Default)]
pub struct Exported {
    /// Set when a microsecond stands for 1 of something other than time.
    pub column: Option<ValueType>,
    /// The name of the span that stands for samples with no stack.
    pub frameless: Option<NameId>,
}

#[derive(Default)]
pub struct Names {
    interned: SliceSet<NameId, u8>,
    pub threads: Map<ThreadKey, NameId>,
    pub processes: Map<NameId, NameId>,
}

impl Names {
    /// The default id is that of the empty string.
    fn new() -> Self {
        let mut names = Self::default();
        names.interned.intern(b"");
        names
    }

    #[inline]
    pub fn intern(&mut self, bytes: &[u8]) -> NameId {
        self.interned.intern(bytes)
    }

    #[inline]
    pub fn bytes(&self, id: NameId) -> &[u8] {
        &self.interned[id]
    }

    /// Reads a value that is likely to be the same as the last time.
    #[inline]
    pub fn read_repeated(&mut self, json: &mut Json, last: &mut NameId) -> Result<NameId> {
        let bytes = scalar_or_empty(json)?;
        if bytes != self.bytes(*last) {
            *last = self.intern(bytes);
        }
        Ok(*last)
    }

    pub fn text(&self, id: NameId) -> String {
        redact_urls(&lossy(self.bytes(id))).into_owned()
    }

    pub fn thread(&self, key: ThreadKey) -> Thread {
        let name = self.threads.get(&key).or_else(|| self.processes.get(&key.pid));
        let name = self.text(name.copied().unwrap_or_default());
        Thread { pid: self.text(key.pid), tid: self.text(key.tid), name }
    }
}

#[derive(Default)]
pub struct Trace {
    pub names: Names,
    pub spans: Map<ThreadKey, Vec<Span>>,
    pub async_events: Vec<AsyncEvent>,
    /// Whether the input ends before the array of events does.
    is_cut: bool,
    /// By process and id.
    pub recordings: Map<(NameId, NameId), Recording>,
    pub table: SampleTable,
    pub exported: Option<Exported>,
    pub events: u64,
    /// How many events were skipped as bad, and where the first was.
    pub bad_events: u64,
    first_bad_event: Option<Error>,
}

impl Trace {
    pub fn read(json: &mut Json, frames: &mut CallFrames, profile: &mut Profile) -> Result<Self> {
        let mut trace = Self { names: Names::new(), ..Self::default() };
        let mut event = Event::default();
        let mut read_events = |trace: &mut Self, json: &mut Json| {
            let mut elements = 0_u64;
            json.array()?;
            while trace.has_more(json)?
                && json.element_despite_last_comma()?
                && trace.has_more(json)?
            {
                event.read(json, trace, frames, profile)?;
                elements += 1;
            }
            // Some producers end the array with `{}`.
            if trace.events == 0 && elements > 1 {
                return Err(Error::new("no event has a `ph`, so it is no Chrome trace"));
            }
            Ok(())
        };
        if json.next_kind()? == Some(Kind::Array) {
            return read_events(&mut trace, json).map(|()| trace);
        }
        let mut has_events = false;
        json.object()?;
        while let Some(key) = json.key()? {
            match key {
                b"traceEvents" => {
                    has_events = true;
                    read_events(&mut trace, json)?;
                }
                b"stackFrames" => trace.table.read_frames(json, &mut trace.names)?,
                b"samples" => json.each(|json| trace.table.read_sample(json, &mut trace.names))?,
                b"profpipe" => trace.exported = Some(read_exported(json, &mut trace.names)?),
                _ => json.skip()?,
            }
        }
        if !has_events && !trace.has_samples() {
            return Err(Error::new("it has no `traceEvents`, so it is no Chrome trace"));
        }
        Ok(trace)
    }

    #[inline]
    fn has_more(&mut self, json: &mut Json) -> Result<bool> {
        self.is_cut = json.next_kind()?.is_none();
        Ok(!self.is_cut)
    }

    pub fn skip_bad_event(&mut self, json: &Json, cause: &str) {
        self.bad_events += 1;
        self.first_bad_event.get_or_insert_with(|| json.error(cause));
    }

    /// Why the trace misses work. Bad events are an error if there is nothing else.
    pub fn gaps(&mut self) -> Result<Vec<String>> {
        let mut gaps = Vec::new();
        if let Some(first) = self.first_bad_event.take() {
            if self.spans.is_empty() && self.async_events.is_empty() && !self.has_samples() {
                return Err(first);
            }
            gaps.push(format!("{first}; skipped {} in all", plural(self.bad_events, "bad event")));
        }
        if self.is_cut {
            gaps.push("the trace has no closing bracket, so it may be cut short".to_owned());
        }
        Ok(gaps)
    }

    pub fn has_samples(&self) -> bool {
        !self.table.is_empty() || self.recordings.values().any(Recording::has_samples)
    }
}

fn read_exported(json: &mut Json, names: &mut Names) -> Result<Exported> {
    let mut exported = Exported::default();
    json.object()?;
    while let Some(key) = json.key()? {
        match key {
            b"sample_type" => exported.column.get_or_insert_default().name = json.text()?,
            b"unit" => exported.column.get_or_insert_default().unit = json.text()?,
            b"frameless" => exported.frameless = Some(names.intern(json.bytes()?)),
            _ => json.skip()?,
        }
    }
    Ok(exported)
}
