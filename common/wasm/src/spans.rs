//! The imports `profpipe.span_begin` and `profpipe.span_end`, with which a guest marks its spans.

use wasmtime::{Extern, Result, Val, format_err};

use crate::Host;
use crate::moonbit::{Call, Import, Reply};

/// A longer name is cut.
const NAME_BYTES: usize = 1024;

/// What a guest says about its spans.
#[derive(Clone, Copy, Debug)]
pub enum SpanEvent<'a> {
    /// One with this name begins, inside the one that is open.
    Begin(&'a str),
    /// The innermost one ends.
    End,
}

pub(crate) type Listener = Box<dyn FnMut(SpanEvent<'_>) -> Result<()> + Send>;

impl Host {
    /// Has `listener` hear of this instance's spans. Its error is a trap.
    pub fn listen_to_spans(
        &mut self,
        listener: impl FnMut(SpanEvent<'_>) -> Result<()> + Send + 'static,
    ) {
        self.span_listener = Some(Box::new(listener));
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
            Ok(profpipe_stream::lossy(bytes.ok_or_else(|| {
                format_err!("span_begin was given an address outside the memory")
            })?)
            .into_owned())
        }
        _ => call.text(0).map(|text| text[..text.floor_char_boundary(NAME_BYTES)].to_owned()),
    }
}

fn tell(call: &mut Call<'_, '_>, event: SpanEvent<'_>) -> Result<Reply> {
    call.caller
        .data_mut()
        .span_listener
        .iter_mut()
        .try_for_each(|listener| listener(event))
        .map(|()| Reply::Nothing)
}

pub(crate) fn find(module: &str, import: &str) -> Option<Import> {
    Some(match (module, import) {
        ("profpipe", "span_begin") => {
            |call| name(call).and_then(|name| tell(call, SpanEvent::Begin(&name)))
        }
        ("profpipe", "span_end") => |call| tell(call, SpanEvent::End),
        _ => return None,
    })
}
