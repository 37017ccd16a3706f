//! Follows the spans that the guest marks, so that each sample can name the innermost.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;
use profpipe_cli as cli;
use profpipe_stream::{Id, IdMap, Label, Profile, keys, limits, typed_id};
use profpipe_wasm::{Host, Probe, SpanEvent};
use wasmtime::{Instance, Store, format_err};

use crate::ring::Ring;

typed_id!(
    /// A span's name.
    pub SpanName
);

#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<IndexSet<String>>>);

impl Names {
    fn lock(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn label(
        &self,
        profile: &mut Profile,
        known: &mut IdMap<SpanName, Label>,
        name: SpanName,
    ) -> Label {
        known.memo(name, || Label::text(keys::SPAN, profile.string(&self.lock()[name.index()])))
    }
}

/// The sampler, with the guest's spans noted in its ring.
pub struct WithSpans<P> {
    pub sampler: P,
    pub ring: &'static Ring,
    pub names: Names,
}

impl<P: Probe> Probe for WithSpans<P> {
    fn begin(&mut self) -> cli::Result<()> {
        self.sampler.begin()
    }

    fn attach(&mut self, store: &mut Store<Host>, _: Instance) -> wasmtime::Result<()> {
        let (ring, names, mut open) = (self.ring, self.names.clone(), Vec::<SpanName>::new());
        store.data_mut().listen_to_spans(move |event| {
            match event {
                SpanEvent::End => _ = open.pop(),
                SpanEvent::Begin(name) => {
                    let mut names = names.lock();
                    let index = names
                        .get_index_of(name)
                        .unwrap_or_else(|| names.insert_full(name.to_owned()).0);
                    if index >= limits::SPAN_LABELS || open.len() >= limits::STACK_DEPTH {
                        return Err(format_err!(
                            "it has too many names of spans, or too many spans open"
                        ));
                    }
                    open.push(SpanName::from_index(index));
                }
            }
            ring.set_span(open.last().copied());
            Ok(())
        });
        Ok(())
    }

    fn detach(&mut self) {
        self.ring.set_span(None);
    }
}
