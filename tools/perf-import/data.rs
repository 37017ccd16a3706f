//! Imports perf.data. One thread reads and unwinds, several name the new frames, and this one
//! writes the samples.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use profpipe_io::{Error, Result, thread};
use profpipe_perf::{
    Entry, Handler, Locations, Metadata, Named, Namer, Origin, PerfData, Record, Recorder,
    RunningProcesses, Stacks, Summary, SymbolSources, Symbolize,
};
use profpipe_stream::{Id, LocationId, Profile};

use crate::columns::{Declaration, SourceId};
use crate::losses;
use crate::output::{Event, Output};

/// How many batches the reader may be ahead, while debug information is being loaded.
const BATCHES_AHEAD: usize = 256;
/// A live input that is silent for this long is idle.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Settings<'a> {
    pub roots: &'a [PathBuf],
    pub symbolize: Symbolize,
    pub threads: usize,
}

enum Message {
    /// The names of the events, before the first batch.
    /// Each is also given as its attributes spell it, with all its modifiers.
    Events(Vec<[String; 2]>),
    Batch(Named),
    /// The end, and why the recording is not whole if it is not.
    End(Result<(Summary, Option<&'static str>)>),
}

struct Reader {
    stacks: Stacks,
    namer: Namer,
    messages: SyncSender<Message>,
    has_sent_events: bool,
}

fn send(messages: &SyncSender<Message>, message: Message) -> Result<()> {
    messages.send(message).map_err(|_| Error::new("the writing thread stopped"))
}

impl Reader {
    fn send_batch(&mut self, metadata: &Metadata) -> Result<()> {
        let Some(batch) = self.stacks.take_batch() else { return Ok(()) };
        if !self.has_sent_events {
            self.has_sent_events = true;
            let names = metadata
                .events()
                .map(|it| [metadata.event_name(it), metadata.name_by_attributes(it)]);
            send(&self.messages, Message::Events(names.collect()))?;
        }
        send(&self.messages, Message::Batch(self.namer.name(batch)))
    }

    fn read(mut self, mut recording: PerfData) -> Result<(Summary, Option<&'static str>)> {
        let cut = recording.read(&mut self)?;
        self.stacks.stop_waiting();
        self.send_batch(&recording.metadata)?;
        Ok((self.stacks.summary(&recording.name), cut))
    }
}

impl Handler for Reader {
    #[inline]
    fn record(&mut self, metadata: &Metadata, record: Record<'_>) -> Result<()> {
        self.stacks.add(metadata, record);
        if self.stacks.has_full_batch() { self.send_batch(metadata) } else { Ok(()) }
    }

    fn idle(&mut self, metadata: &Metadata) -> Result<()> {
        self.send_batch(metadata)
    }
}

/// The thread is never joined: after an error, it may be waiting for input for ever.
fn start_reading(recording: PerfData, settings: &Settings<'_>) -> Result<Receiver<Message>> {
    let running: Option<Box<dyn RunningProcesses>> = cfg_select! {
        target_os = "linux" => {
            Some(Box::new(profpipe_running::ThisMachine(profpipe_process::CommandLines::LeftOut)))
        }
        _ => { None }
    };
    let sources =
        Arc::new(SymbolSources::new(&recording, settings.roots, settings.symbolize, running));
    // A naming thread often just waits for another that is loading the same object.
    let naming_threads = 2 * settings.threads - 1;
    let (messages, received) = sync_channel(BATCHES_AHEAD);
    thread::spawn(move || {
        let namer = Namer::start(&sources, naming_threads);
        let stacks = Stacks::new(sources);
        let reader = Reader { stacks, namer, messages: messages.clone(), has_sent_events: false };
        send(&messages, Message::End(reader.read(recording)))
    })?;
    Ok(received)
}

fn source_of(origin: &Origin, profile: &mut Profile, output: &mut Output) -> SourceId {
    let (pid, tid) =
        origin.ids.map(|(pid, tid)| (pid.to_string(), tid.to_string())).unwrap_or_default();
    output.source(profile, [&origin.comm, &pid, &tid, &origin.event_name])
}

pub fn import(
    recording: PerfData,
    settings: &Settings<'_>,
    profile: &mut Profile,
    output: &mut Output,
) -> Result<()> {
    let (name, is_live) = (recording.name.clone(), recording.is_live());
    let messages = start_reading(recording, settings)?;
    let (mut locations, mut sources) = (Locations::default(), Vec::<SourceId>::new());
    let (mut stack, mut has_callers) = (Vec::<LocationId>::new(), false);
    let (summary, cut) = loop {
        match messages.recv_timeout(PAUSE) {
            Ok(Message::Events(names)) => {
                for [name, by_attributes] in &names {
                    output.columns.declare(name, Declaration::Recording);
                    losses::report_missing_kernel(&mut profile.header, by_attributes);
                }
            }
            Ok(Message::Batch(named)) => {
                let batch = locations.learn(profile, named)?;
                sources.extend(batch.new_origins.iter().map(|it| source_of(it, profile, output)));
                for (Entry { origin, kind, period, time, .. }, frames) in batch.entries() {
                    let overflow = |_| Error::new("a period overflows 64 bits").in_file(&name);
                    let period = period.map(i64::try_from).transpose().map_err(overflow)?;
                    has_callers |= frames.len() > 1;
                    stack.clear();
                    stack.extend(frames.iter().map(|&frame| locations.of(frame)));
                    let event = Event { source: sources[origin.index()], kind, period, time };
                    output.add(profile, event, &mut stack)?;
                }
                if is_live {
                    output.idle(profile)?;
                }
            }
            Ok(Message::End(end)) => break end?,
            Err(RecvTimeoutError::Timeout) if is_live => output.idle(profile)?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new("the reading thread stopped"));
            }
        }
    };
    if summary.samples() == 0 && !output.has_waits() {
        return Err(Error::new(format!(
            "no samples: {}",
            cut.unwrap_or("the recording has only other records")
        ))
        .in_file(name)
        .remedy("record for longer, or where there are no counters, with -e cpu-clock"));
    }
    if !has_callers {
        profile.header.mark_stacks(profpipe_stream::StackFlaw::Absent);
    }
    summary.tell(Recorder::Perf, &mut profile.header);
    losses::report_lost(&mut profile.header, &name, summary.samples(), summary.lost());
    cut.into_iter().for_each(|why| losses::report_cut(&mut profile.header, &name, why));
    losses::add_duration(&mut profile.header, summary.duration());
    Ok(())
}
