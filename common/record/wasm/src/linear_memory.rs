//! How far a program's linear memory has grown, by the engine's own account.

use std::sync::{Arc, Mutex, PoisonError};

use wasmtime::{Instance, Memory, Store};

use crate::{Host, Probe};

/// The exports that [`Additions::export_memories`](crate::Additions::export_memories) adds begin with this.
pub(crate) const MEMORY_EXPORT: &str = "profpipe:memory";

/// The bytes of all memories of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Growth {
    pub initial: u64,
    pub largest: u64,
}

/// Measures the memories that a rewrite has exported. Its clones share the result.
#[derive(Clone, Default)]
pub struct LinearMemory {
    /// Those of the running instances, with their first sizes.
    memories: Vec<(Memory, u64)>,
    growth: Arc<Mutex<Option<Growth>>>,
}

impl LinearMemory {
    /// That of the largest run that has come to an end.
    pub fn growth(&self) -> Option<Growth> {
        *self.growth.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Probe for LinearMemory {
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let ours = instance.exports(&mut *store).filter(|it| it.name().starts_with(MEMORY_EXPORT));
        for memory in ours.filter_map(|it| it.into_memory()).collect::<Vec<_>>() {
            // The modules of a component share one.
            let address = memory.data_ptr(&*store);
            if self.memories.iter().all(|(known, _)| known.data_ptr(&*store) != address) {
                self.memories.push((memory, memory.data_size(&*store) as u64));
            }
        }
        Ok(())
    }

    fn after_run(&mut self, store: &mut Store<Host>) {
        let initial = self.memories.iter().map(|it| it.1).sum();
        let largest = self.memories.drain(..).map(|(it, _)| it.data_size(&*store) as u64).sum();
        let mut growth = self.growth.lock().unwrap_or_else(PoisonError::into_inner);
        if largest > growth.map_or(0, |it| it.largest) {
            *growth = Some(Growth { initial, largest });
        }
    }
}
