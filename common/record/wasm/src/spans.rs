//! The imports `profpipe.span_begin` and `profpipe.span_end`, with which a guest marks its spans.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;
use profpipe_stream::{Id, limits, typed_id};
use wasmtime::{Extern, Result, Val, format_err};

use crate::Host;
use crate::moonbit::{Call, Import, Reply};

/// A longer name is cut.
const NAME_BYTES: usize = 1024;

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
}

/// What a guest says about its spans.
#[derive(Clone, Copy, Debug)]
pub enum SpanEvent {
    /// One begins, inside the one that is open.
    Begin(SpanName),
    /// The innermost one ends, if there is one.
    End,
}

pub(crate) struct Listener {
    names: SpanNames,
    open: usize,
    on_event: Box<dyn FnMut(SpanEvent) + Send>,
}

impl Host {
    /// Calls `on_event` when a span of this instance begins or ends. The names go into `names`.
    pub fn listen_to_spans(
        &mut self,
        names: SpanNames,
        on_event: impl FnMut(SpanEvent) + Send + 'static,
    ) {
        self.span_listener = Some(Listener { names, open: 0, on_event: Box::new(on_event) });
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
        _ => call.text(0).map(|text| text[..text.floor_char_boundary(NAME_BYTES)].to_owned()),
    }
}

fn begin(call: &mut Call<'_, '_>) -> Result<Reply> {
    let name = name(call)?;
    if let Some(Listener { names, open, on_event }) = &mut call.caller.data_mut().span_listener {
        let (index, _) = names.lock().insert_full(name);
        if index >= limits::SPAN_LABELS || *open >= limits::STACK_DEPTH {
            return Err(format_err!("it has too many names of spans, or too many spans open"));
        }
        *open += 1;
        on_event(SpanEvent::Begin(SpanName::from_index(index)));
    }
    Ok(Reply::Nothing)
}

fn end(call: &mut Call<'_, '_>) -> Result<Reply> {
    if let Some(Listener { open, on_event, .. }) = &mut call.caller.data_mut().span_listener {
        *open = open.saturating_sub(1);
        on_event(SpanEvent::End);
    }
    Ok(Reply::Nothing)
}

pub(crate) fn find(module: &str, import: &str) -> Option<Import> {
    match (module, import) {
        ("profpipe", "span_begin") => Some(begin),
        ("profpipe", "span_end") => Some(end),
        _ => None,
    }
}
