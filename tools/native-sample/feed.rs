//! Where all records go: it finds their frames, starts naming the new ones, and hands them on.

use std::sync::Arc;
use std::sync::mpsc::{SendError, SyncSender};

use profpipe_perf::live::{self, Holding, LiveStacks};
use profpipe_perf::{EventId, Metadata, Namer, Record, Summary, SymbolSources, Task};
use profpipe_process::{CommandLines, Unattributed};
use profpipe_running::ThisMachine;

use super::writer::Message;

/// Naming competes with the program for the CPU, so it gets few threads.
const NAMING_THREADS: usize = 2;

pub struct Feed {
    pub metadata: Metadata,
    pub stacks: LiveStacks,
    namer: Namer,
    messages: SyncSender<Message>,
}

impl Feed {
    pub fn new(
        metadata: Metadata,
        holding: Holding,
        command_lines: CommandLines,
        messages: SyncSender<Message>,
    ) -> Self {
        let sources = Arc::new(SymbolSources::live(Some(Box::new(ThisMachine(command_lines)))));
        let namer = Namer::start(&sources, NAMING_THREADS);
        let mut feed =
            Self { metadata, stacks: LiveStacks::new(sources, holding), namer, messages };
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

    /// Adds CPU time that no sample explains, and that was used up to `time`.
    pub fn add_unattributed(&mut self, row: Unattributed, time: u64) {
        // If the writer has stopped, the next hand-over finds that out.
        let _ = self.messages.send(Message::Unattributed(row, time));
    }

    /// Sends the samples so far to the writer. It fails if the writer has stopped.
    pub fn hand_over(&mut self, now: u64) -> Result<(), SendError<()>> {
        let Some(batch) = self.stacks.take_batch(&self.metadata, now) else { return Ok(()) };
        self.messages.send(Message::Batch(self.namer.name(batch))).map_err(|_| SendError(()))
    }

    /// Sends the last samples, and lets the writer come to its end.
    pub fn finish(mut self, name: &str, now: u64) -> Summary {
        self.stacks.stop_holding();
        let _ = self.hand_over(now);
        self.stacks.summary(name)
    }
}
