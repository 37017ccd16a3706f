//! Where all records go: it finds their frames, starts naming the new ones, and hands them on.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SendError, SyncSender};

use profpipe_perf::{
    EventId, Metadata, Named, Namer, Record, Stacks, Summary, SymbolSources, Task, live,
};

/// Naming competes with the program for the CPU, so it gets few threads.
const NAMING_THREADS: usize = 2;

pub struct Feed {
    pub metadata: Metadata,
    stacks: Stacks,
    namer: Namer,
    batches: SyncSender<Named>,
}

impl Feed {
    /// Files are looked for under `roots` first.
    pub fn new(metadata: Metadata, roots: &[PathBuf], batches: SyncSender<Named>) -> Self {
        let sources = Arc::new(SymbolSources::live(roots));
        let namer = Namer::start(&sources, NAMING_THREADS);
        let mut feed = Self { metadata, stacks: Stacks::new(sources), namer, batches };
        feed.add(live::kernel_mapping());
        feed
    }

    pub fn add(&mut self, record: Record<'_>) {
        self.stacks.add(&self.metadata, record);
    }

    /// Adds time to a thread that is where it was last seen.
    pub fn continue_thread(&mut self, task: Task, event: EventId, time: u64, nanos: u64) {
        self.stacks.continue_thread(&self.metadata, task, event, time, nanos);
    }

    /// Sends the samples so far to the writer. It fails if the writer has stopped.
    pub fn hand_over(&mut self) -> Result<(), SendError<()>> {
        let Some(batch) = self.stacks.take_batch() else { return Ok(()) };
        self.batches.send(self.namer.name(batch)).map_err(|_| SendError(()))
    }

    /// Lets the writer come to its end.
    pub fn finish(self, name: &str) -> Summary {
        self.stacks.summary(name)
    }
}
