//! Follows the spans that the guest marks, so that each sample can name those that are open.

use profpipe_wasm::sampling::Ring;
use profpipe_wasm::{Host, OpenSpans, Probe};
use wasmtime::Store;

/// Notes the guest's spans in the sampler's ring.
pub struct SpanTracker(pub &'static Ring);

impl Probe for SpanTracker {
    /// A module's start function may mark spans already.
    fn prepare_store(&mut self, store: &mut Store<Host>) {
        let ring = self.0;
        store.data_mut().follow_spans(|spans| ring.set_spans(spans));
    }

    fn detach(&mut self) {
        self.0.set_spans(OpenSpans::NONE);
    }
}
