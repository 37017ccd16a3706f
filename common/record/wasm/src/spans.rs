//! The imports with which a guest marks its spans.
//!
//! Any module may import `span_begin`, `span_end`, `span_pause` and `span_resume` from `profpipe`.
//! The MoonBit package must also run under hosts that lack those. It imports the clock's function a
//! second time, with a request and a value after its parameter, which JavaScript hosts pass over.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;
use profpipe_io::warn_incomplete;
pub use profpipe_marks::table::OpenSpans;
use profpipe_marks::table::{NAME_BYTES, SpanTable};
use profpipe_stream::{Header, Id, Label, Profile, limits, typed_id};
use wasmtime::{Extern, Result, Val, format_err};

use crate::moonbit::{Call, Import, Reply};
use crate::{FuncIndex, Guest, Host};

const CLOCK: (&str, &str) = ("__moonbit_time_unstable", "instant_elapsed_as_secs_f64");
const REQUEST_PARAMS: usize = 3;

/// A tool records one program, and needs the table until it ends.
static TABLE: LazyLock<Box<SpanTable>> = LazyLock::new(|| {
    // SAFETY: a table is only atomics, and begins as zeros.
    unsafe { Box::new_zeroed().assume_init() }
});

/// The labels of a sample that was taken while `spans` were open.
pub fn span_labels(profile: &mut Profile, spans: OpenSpans) -> Vec<Label> {
    if spans == OpenSpans::NONE {
        Vec::new()
    } else {
        profpipe_marks::labels(profile, TABLE.names(spans))
    }
}

/// Marks the profile if some spans have got no label.
pub fn mark_lost_spans(header: &mut Header) {
    if LazyLock::get(&TABLE).is_some_and(|table| table.was_full()) {
        warn_incomplete(header, profpipe_marks::TOO_MANY_SPANS);
    }
}

typed_id!(
    /// An entry of [`SpanNames`].
    pub SpanName
);

/// The names of a guest's spans. Its clones share them, so any thread can look one up.
#[derive(Clone, Default)]
pub struct SpanNames(Arc<Mutex<IndexSet<String>>>);

impl SpanNames {
    fn lock(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The text of a name.
    pub fn text(&self, name: SpanName) -> String {
        self.lock()[name.index()].clone()
    }

    fn intern(&self, name: &str) -> Result<SpanName> {
        let (index, _) =
            self.lock().insert_full(name[..name.floor_char_boundary(NAME_BYTES)].to_owned());
        let name = (index < limits::SPAN_LABELS).then(|| SpanName::from_index(index));
        name.ok_or_else(|| format_err!("it has too many names of spans"))
    }
}

/// What a guest says about its spans.
#[derive(Clone, Copy, Debug)]
pub enum SpanEvent {
    /// One begins, inside the one that is open.
    Begin(SpanName),
    /// The innermost one ends, if there is one.
    End,
}

/// What a recorder wants to hear.
enum Callback {
    Events(Box<dyn FnMut(SpanEvent) + Send>),
    Labels(Box<dyn FnMut(OpenSpans) + Send>),
}

pub(crate) struct Listener {
    names: SpanNames,
    /// For each open span, it and those around it.
    open: Vec<OpenSpans>,
    /// The name that is being sent.
    units: Vec<u16>,
    callback: Callback,
}

impl Host {
    /// Calls `on_event` when a span of this instance begins or ends. The names go into `names`.
    pub fn listen_to_spans(
        &mut self,
        names: SpanNames,
        on_event: impl FnMut(SpanEvent) + Send + 'static,
    ) {
        self.listen(names, Callback::Events(Box::new(on_event)));
    }

    /// Calls `on_change` with the spans that are open from then on, or with [`OpenSpans::PAUSED`].
    pub fn follow_spans(&mut self, on_change: impl FnMut(OpenSpans) + Send + 'static) {
        self.listen(SpanNames::default(), Callback::Labels(Box::new(on_change)));
    }

    fn listen(&mut self, names: SpanNames, callback: Callback) {
        self.span_listener =
            Some(Listener { names, open: Vec::new(), units: Vec::new(), callback });
    }
}

impl Listener {
    fn current(&self) -> OpenSpans {
        self.open.last().copied().unwrap_or_default()
    }

    fn begin(&mut self, name: SpanName) -> Result<()> {
        if self.open.len() >= limits::STACK_DEPTH {
            return Err(format_err!("it has too many spans open"));
        }
        let (outer, names) = (self.current(), self.names.lock());
        let text = names
            .get_index(name.index())
            .ok_or_else(|| format_err!("it has named no such span"))?;
        self.open.push(if let Callback::Labels(_) = self.callback {
            TABLE.open(outer, text.as_bytes())
        } else {
            outer
        });
        drop(names);
        self.tell(Some(SpanEvent::Begin(name)), self.current());
        Ok(())
    }

    fn end(&mut self) {
        self.open.pop();
        self.tell(Some(SpanEvent::End), self.current());
    }

    fn tell(&mut self, event: Option<SpanEvent>, spans: OpenSpans) {
        match &mut self.callback {
            Callback::Events(on_event) => event.into_iter().for_each(on_event),
            Callback::Labels(on_change) => on_change(spans),
        }
    }

    /// The requests are those of `marks_wasm.mbt`, in the package.
    fn answer(&mut self, request: i64, value: i64) -> Result<f64> {
        match request {
            0 => return Ok(-1.0),
            1 => self.units.extend((self.units.len() < NAME_BYTES).then_some(value as u16)),
            2 => {
                let name = String::from_utf16_lossy(&std::mem::take(&mut self.units));
                return Ok(self.names.intern(&name)?.index() as f64);
            }
            3 => self.begin(SpanName::from_index((value as usize).min(limits::SPAN_LABELS)))?,
            4 => {
                self.end();
                self.tell(None, OpenSpans::PAUSED);
            }
            5 => self.tell(None, OpenSpans::PAUSED),
            6 => self.tell(None, self.current()),
            _ => {}
        }
        Ok(0.0)
    }
}

fn name(call: &mut Call<'_, '_>) -> Result<String> {
    match *call.params {
        [Val::I32(number)] => Ok(format!("span {number}")),
        [Val::I32(address), Val::I32(len)] => {
            let memory = call.caller.get_export("memory").and_then(Extern::into_memory);
            let memory = memory.ok_or_else(|| {
                format_err!("span_begin was given an address, and no memory is exported")
            })?;
            let rest = memory.data(&*call.caller).get(address.cast_unsigned() as usize..);
            let bytes =
                rest.and_then(|rest| rest.get(..NAME_BYTES.min(len.cast_unsigned() as usize)));
            let bytes = bytes
                .ok_or_else(|| format_err!("span_begin was given an address outside the memory"))?;
            Ok(profpipe_stream::lossy(bytes).into_owned())
        }
        _ => call.text(0),
    }
}

/// Runs `action` if a recorder listens.
fn with_listener(
    call: &mut Call<'_, '_>,
    action: impl FnOnce(&mut Listener) -> Result<()>,
) -> Result<Reply> {
    call.caller.data_mut().span_listener.as_mut().map_or(Ok(()), action).map(|()| Reply::Nothing)
}

fn request(call: &mut Call<'_, '_>) -> Result<Reply> {
    let (request, value) = (call.int(1)?, call.int(2)?);
    let listener = call.caller.data_mut().span_listener.as_mut();
    listener.map_or(Ok(0.0), |it| it.answer(request, value)).map(Reply::Float)
}

/// The import with this name and so many parameters.
pub(crate) fn find(module: &str, import: &str, params: usize) -> Option<Import> {
    Some(match (module, import) {
        ("profpipe", "span_begin") => |call| {
            let name = name(call)?;
            with_listener(call, |it| it.begin(it.names.intern(&name)?))
        },
        ("profpipe", "span_end") => |call| {
            with_listener(call, |it| {
                it.end();
                Ok(())
            })
        },
        ("profpipe", "span_pause") => |call| with_listener(call, |it| it.answer(5, 0).map(drop)),
        ("profpipe", "span_resume") => |call| with_listener(call, |it| it.answer(6, 0).map(drop)),
        CLOCK if params == REQUEST_PARAMS => request,
        _ => return None,
    })
}

impl Guest {
    /// The imports with which it marks spans.
    pub fn span_imports(&self) -> impl Iterator<Item = FuncIndex> {
        (0..self.sections.imports.len()).map(FuncIndex::from_index).filter(|&function| {
            let names = self.import(function).and_then(|it| it.split_once('.'));
            names.is_some_and(|(module, name)| {
                find(module, name, self.signature(function).params().len()).is_some()
            })
        })
    }
}
