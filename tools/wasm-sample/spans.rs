//! Follows the spans that the guest marks, so that each sample can name the innermost.

use profpipe_wasm::sampling::Ring;
use profpipe_wasm::{Host, Probe, SpanEvent, SpanName, SpanNames};
use wasmtime::{Instance, Store};

/// Notes the guest's spans in the sampler's ring.
pub struct SpanTracker {
    pub ring: &'static Ring,
    pub names: SpanNames,
}

impl Probe for SpanTracker {
    fn attach(&mut self, store: &mut Store<Host>, _: Instance) -> wasmtime::Result<()> {
        let ring = self.ring;
        let mut open: Vec<SpanName> = Vec::new();
        store.data_mut().listen_to_spans(self.names.clone(), move |event| {
            match event {
                SpanEvent::Begin(name) => open.push(name),
                SpanEvent::End => {
                    open.pop();
                }
            }
            ring.set_span(open.last().copied());
        });
        Ok(())
    }

    fn detach(&mut self) {
        self.ring.set_span(None);
    }
}
