//! The thread that writes the stream, so that a slow reader or a slow name does not hold up sampling.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use profpipe_io::{Error, Result, StreamOut};
use profpipe_marks::table::{OpenSpans, SpanTable};
use profpipe_perf::{Entry, EntryKind, EventId, Locations, Named, Origin, Stage, live};
use profpipe_process::{Unattributed, nanos};
use profpipe_stream::{Header, Id, Label, Profile, Sample, Thread, Timeline, ValueType, pending};

use super::resident::{self, Row, RowWriter};
use super::system;
use crate::Args;

/// This many messages, which is about a minute, may wait for a reader that has stalled.
const MESSAGES_AHEAD: usize = 3000;
/// The reader of a timeline is told that time goes on when there has been no sample for this long.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);

pub enum Message {
    Batch(Named),
    /// With the time up to which it was used.
    Unattributed(Unattributed, u64),
    Resident(Vec<Row>),
}

pub struct Written {
    pub profile: Profile,
    pub out: StreamOut,
}

pub struct Writer(JoinHandle<Result<Written>>);

/// A thread in one of its states, with the labels of its samples.
struct LabeledThread {
    labels: Vec<Label>,
    event: EventId,
}

struct StreamWriter {
    written: Written,
    timeline: Option<Timeline>,
    /// The time at which the timeline starts.
    origin: u64,
    threads: Vec<LabeledThread>,
    sample: Sample,
    /// With `--resident`, entries only describe the places that its rows refer to.
    rows: Option<RowWriter>,
    spans: Option<&'static SpanTable>,
}

impl Writer {
    pub fn start(
        args: &Args,
        out: StreamOut,
        origin: u64,
        spans: Option<&'static SpanTable>,
    ) -> Result<(Self, SyncSender<Message>)> {
        let columns = [ValueType::samples(), ValueType::cpu()]
            .into_iter()
            .chain(args.wall.then(ValueType::wall));
        let header = Header {
            period_type: Some(ValueType::cpu()),
            period: nanos(args.interval),
            ..Header::new(columns)
        };
        let writer = StreamWriter {
            written: Written {
                profile: Profile::new(if args.resident { resident::header() } else { header }),
                out,
            },
            timeline: args.timeline.get(),
            origin,
            threads: Vec::new(),
            sample: Sample::default(),
            rows: args.resident.then(RowWriter::default),
            spans,
        };
        let (messages, received) = sync_channel(MESSAGES_AHEAD);
        Ok((Self(profpipe_io::thread::spawn(move || writer.write_all(&received))?), messages))
    }

    /// Waits until all messages are written, which is when their sender is gone, or writing fails.
    pub fn finish(self) -> Result<Written> {
        self.0.join().unwrap_or_else(|_| Err(Error::new("the writing thread stopped")))
    }
}

impl Written {
    /// Writes `sample` with the `values` of all possible columns, and the label of its interval.
    fn write(
        &mut self,
        sample: &mut Sample,
        values: [i64; 3],
        time: Option<Label>,
        stage: Stage,
    ) -> Result<()> {
        let (labels, sign) = (sample.labels.len(), if stage == Stage::Withdrawal { -1 } else { 1 });
        sample.labels.extend(time);
        sample.values.clear();
        sample
            .values
            .extend(values[..self.profile.header.sample_types.len()].iter().map(|it| sign * it));
        if stage != Stage::Final {
            pending::conceal(&mut self.profile, sample);
        }
        self.out.sample(&self.profile, sample)?;
        sample.labels.truncate(labels);
        Ok(())
    }

    /// The label of a thread's state, which only a profile with waits has.
    fn state(&mut self, name: &str) -> Option<Label> {
        let has_waits = self.profile.header.sample_types.contains(&ValueType::wall());
        has_waits.then(|| Label::text(self.profile.string("state"), self.profile.string(name)))
    }
}

impl StreamWriter {
    fn write_all(mut self, messages: &Receiver<Message>) -> Result<Written> {
        let mut locations = Locations::default();
        loop {
            self.sample.clear();
            match messages.recv_timeout(LONGEST_SILENCE) {
                Ok(Message::Batch(named)) => {
                    let batch = locations.learn(&mut self.written.profile, named)?;
                    self.threads.truncate(batch.first_new_origin);
                    batch.new_origins.iter().for_each(|origin| self.add_thread(origin));
                    for (entry, frames) in batch.entries() {
                        self.sample.clear();
                        self.sample.stack.extend(frames.iter().map(|&frame| locations.of(frame)));
                        self.write(entry)?;
                    }
                }
                Ok(Message::Unattributed(row, time)) => {
                    self.sample.stack = row.stack(&mut self.written.profile);
                    self.sample.labels.extend(self.written.state("running"));
                    let (nanos, time) = (row.nanos.cast_signed(), self.label_of(time));
                    self.written.write(&mut self.sample, [0, nanos, nanos], time, Stage::Final)?;
                }
                Ok(Message::Resident(new)) => {
                    self.rows.iter_mut().for_each(|it| it.waiting.extend(&new))
                }
                Err(RecvTimeoutError::Timeout) => {
                    if let Some(now) =
                        self.label_of(system::now()).filter(|_| self.written.out.is_live())
                    {
                        self.written.write(&mut self.sample, [0; 3], Some(now), Stage::Preview)?;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let header = &mut self.written.profile.header;
                    self.rows
                        .iter()
                        .for_each(|it| it.cut.tell(header, "that end in (unknown callers)"));
                    return Ok(self.written);
                }
            }
            if let Some(rows) = &mut self.rows {
                rows.write_ready(&mut self.written)?;
            }
            self.written.out.idle()?;
        }
    }

    fn label_of(&self, time: u64) -> Option<Label> {
        Some(self.timeline?.label(time.saturating_sub(self.origin).cast_signed()))
    }

    fn add_thread(&mut self, origin: &Origin) {
        let (pid, tid) = origin.ids.unwrap_or_default();
        let thread =
            Thread { pid: pid.to_string(), tid: tid.to_string(), name: origin.comm.clone() };
        let mut labels = thread.labels(&mut self.written.profile);
        labels.extend(origin.program.labels(&mut self.written.profile));
        labels.extend(self.written.state(&origin.event_name));
        let spans = self.spans.iter().flat_map(|table| table.names(OpenSpans(origin.spans)));
        labels.extend(profpipe_marks::labels(&mut self.written.profile, spans));
        self.threads.push(LabeledThread { labels, event: origin.event });
    }

    /// Writes an entry whose frames are in `self.sample`. It covers the time up to its own.
    fn write(&mut self, entry: Entry) -> Result<()> {
        let thread = &self.threads[entry.origin.index()];
        let (nanos, time) = (entry.period.unwrap_or(0).cast_signed(), entry.time.unwrap_or(0));
        self.sample.labels.clone_from(&thread.labels);
        if nanos == 0 {
            return Ok(());
        }
        if let Some(rows) = &mut self.rows {
            rows.places.insert(live::PlaceId::from_index(nanos as usize - 1), self.sample.clone());
            return Ok(());
        }
        if thread.event == live::running() {
            let count = if entry.kind == EntryKind::Continuation { 0 } else { entry.count.into() };
            let time = self.label_of(time);
            return self.written.write(&mut self.sample, [count, nanos, nanos], time, entry.stage);
        }
        let end = time.saturating_sub(self.origin).cast_signed();
        let mut write = |nanos: i64, time: Option<Label>| {
            self.written.write(&mut self.sample, [0, 0, nanos], time, entry.stage)
        };
        match self.timeline {
            None => write(nanos, None),
            Some(timeline) => (timeline.split(end - nanos..end))
                .try_for_each(|(end, nanos)| write(nanos, Some(Timeline::label_of_end(end)))),
        }
    }
}
