//! Where all records go: it finds their frames, starts naming the new ones, and hands them on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SendError, SyncSender, TrySendError};

use profpipe_perf::live::{self, Holding, LiveStacks};
use profpipe_perf::{EventId, Metadata, Namer, Protection, Record, Summary, SymbolSources, Task};
use profpipe_process::{CommandLines, Unattributed};
use profpipe_running::ThisMachine;

use super::resident::FaultLog;
use super::spans::SpanLog;
use super::writer::Message;

/// Naming competes with the program for the CPU, so it gets few threads.
const NAMING_THREADS: usize = 2;

pub struct Feed {
    pub metadata: Metadata,
    pub stacks: LiveStacks,
    /// It takes the samples, if they are page faults.
    pub faults: Option<FaultLog>,
    /// Only a program that we start can be told of it.
    pub spans: Option<SpanLog>,
    namer: Namer,
    messages: SyncSender<Message>,
    /// What the writer has had no room for. Waiting for it could leave a traced thread stopped.
    backlog: VecDeque<Message>,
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
        let mut feed = Self {
            metadata,
            stacks: LiveStacks::new(sources, holding),
            faults: None,
            spans: None,
            namer,
            messages,
            backlog: VecDeque::new(),
        };
        feed.add(live::kernel_mapping());
        feed
    }

    pub fn add(&mut self, record: Record<'_>) {
        match (&mut self.spans, &record, live::moment_of(&record)) {
            (Some(log), _, Some((task, time))) => self.stacks.spans = log.at(task.tid, time).0,
            (Some(log), Record::Exit(task), _) => log.release(task.tid),
            _ => {}
        }
        self.stacks.add(&self.metadata, record);
    }

    /// Adds a record of a ring, and returns the thread that it says has been started, if any.
    pub fn add_from_ring(&mut self, bytes: &[u8]) -> Option<Task> {
        if self
            .faults
            .as_mut()
            .is_some_and(|log| log.add_fault(bytes, &mut self.stacks, &self.metadata))
        {
            return None;
        }
        let record = live::parse(&self.metadata, bytes)?;
        let started = if let Record::Fork { child, .. } = record { Some(child) } else { None };
        if let (Some(log), Record::Exec { task, .. }) = (&mut self.spans, &record) {
            log.note_exec(task.tid, live::time_of(&self.metadata, bytes).unwrap_or(0));
        }
        self.faults.iter_mut().for_each(|log| log.note(&record));
        if !matches!(&record, Record::Mmap(mmap) if mmap.protection == Protection::Data) {
            self.add(record);
        }
        started
    }

    /// Adds time to a thread that is where it was last seen.
    pub fn continue_thread(&mut self, task: Task, event: EventId, time: u64, nanos: u64) {
        self.stacks.continue_thread(&self.metadata, task, event, time, nanos);
    }

    /// Adds CPU time that no sample explains, and that was used up to `time`.
    pub fn add_unattributed(&mut self, row: Unattributed, time: u64) {
        self.backlog.push_back(Message::Unattributed(row, time));
    }

    /// Whether the reader has stalled for so long that no more samples should be taken.
    pub fn is_stalled(&self) -> bool {
        self.backlog.iter().any(|message| matches!(message, Message::Batch(_)))
    }

    /// Sends the samples so far to the writer. It fails if the writer has stopped.
    pub fn hand_over(&mut self, now: u64) -> Result<(), SendError<()>> {
        let batch = self.stacks.take_batch(&self.metadata, now);
        self.backlog.extend(batch.map(|batch| Message::Batch(self.namer.name(batch))));
        while let Some(message) = self.backlog.pop_front() {
            match self.messages.try_send(message) {
                Ok(()) => {}
                Err(TrySendError::Full(message)) => {
                    self.backlog.push_front(message);
                    break;
                }
                Err(TrySendError::Disconnected(_)) => return Err(SendError(())),
            }
        }
        Ok(())
    }

    /// Sends the last samples, and lets the writer come to its end.
    pub fn finish(mut self, name: &str, now: u64) -> Summary {
        self.stacks.stop_holding();
        let _ = self.hand_over(now);
        let _ = self
            .backlog
            .into_iter()
            .try_for_each(|message| self.messages.send(message).ok().ok_or(()));
        self.stacks.summary(name)
    }
}
