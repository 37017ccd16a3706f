//! The thread that writes the stream, so that a slow reader or a slow name does not hold up sampling.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use foldhash::HashMap;
use profpipe_io::{Error, Result, StreamOut};
use profpipe_perf::{Entry, EntryKind, EventId, Locations, Named, Origin, live};
use profpipe_process::nanos;
use profpipe_stream::{Header, Id, Label, LocationId, Profile, Sample, Timeline, ValueType, keys};

use crate::Args;

/// This many batches, which is about a minute, may wait for a reader that has stalled.
const BATCHES_AHEAD: usize = 3000;

pub struct Written {
    pub profile: Profile,
    pub out: StreamOut,
    /// The sum of the column `cpu`.
    pub cpu_nanos: u64,
}

pub struct Writer(JoinHandle<Result<Written>>);

/// A thread in one of its states, with the labels of its samples.
struct LabeledThread {
    labels: Vec<Label>,
    event: EventId,
    tid: i32,
}

/// Where a thread was last seen.
#[derive(Default)]
struct LastSeen {
    running: Vec<LocationId>,
    blocked: Vec<LocationId>,
}

struct StreamWriter {
    written: Written,
    timeline: Option<Timeline>,
    /// The time at which the timeline starts.
    origin: u64,
    /// By thread, with `--wall`.
    last_seen: Option<HashMap<i32, LastSeen>>,
    threads: Vec<LabeledThread>,
    sample: Sample,
}

impl Writer {
    pub fn start(args: &Args, out: StreamOut, origin: u64) -> Result<(Self, SyncSender<Named>)> {
        let columns = [ValueType::samples(), ValueType::cpu()]
            .into_iter()
            .chain(args.wall.then(ValueType::wall));
        let header = Header {
            period_type: Some(ValueType::cpu()),
            period: nanos(args.interval),
            ..Header::new(columns)
        };
        let writer = StreamWriter {
            written: Written { profile: Profile::new(header), out, cpu_nanos: 0 },
            timeline: args.timeline.get(),
            origin,
            last_seen: args.wall.then(HashMap::default),
            threads: Vec::new(),
            sample: Sample::default(),
        };
        let (batches, received) = sync_channel(BATCHES_AHEAD);
        Ok((Self(profpipe_io::thread::spawn(move || writer.write_all(&received))?), batches))
    }

    /// Waits until all batches are written, which is when their sender is gone, or writing fails.
    pub fn finish(self) -> Result<Written> {
        self.0.join().unwrap_or_else(|_| Err(Error::new("the writing thread stopped")))
    }
}

impl StreamWriter {
    fn write_all(mut self, batches: &Receiver<Named>) -> Result<Written> {
        let mut locations = Locations::default();
        for named in batches {
            let batch = locations.learn(&mut self.written.profile, named)?;
            batch.new_origins.iter().for_each(|origin| self.add_thread(origin));
            for (entry, frames) in batch.entries() {
                self.sample.clear();
                self.sample.stack.extend(frames.iter().map(|&frame| locations.of(frame)));
                self.write(entry)?;
            }
            self.written.out.idle()?;
        }
        Ok(self.written)
    }

    fn add_thread(&mut self, origin: &Origin) {
        let profile = &mut self.written.profile;
        let (pid, tid) = origin.ids.unwrap_or_default();
        let texts = [
            (keys::COMM, origin.comm.clone()),
            (keys::PID, pid.to_string()),
            (keys::TID, tid.to_string()),
        ];
        let mut labels: Vec<Label> =
            texts.iter().map(|(key, text)| Label::text(*key, profile.string(text))).collect();
        if self.last_seen.is_some() {
            labels.push(Label::text(profile.string("state"), profile.string(&origin.event_name)));
        }
        self.threads.push(LabeledThread { labels, event: origin.event, tid });
    }

    /// Writes an entry whose frames are in `self.sample`.
    fn write(&mut self, entry: Entry) -> Result<()> {
        let (thread, sample) = (&self.threads[entry.origin.index()], &mut self.sample);
        let (nanos, is_running) = (entry.period.unwrap_or(0), thread.event == live::running());
        if let Some(last_seen) = &mut self.last_seen {
            let LastSeen { running, blocked } = last_seen.entry(thread.tid).or_default();
            // A thread waits for a CPU where it last ran, or where it woke if it has hardly run.
            let is_blocked = thread.event == live::blocked() || (running.is_empty() && !is_running);
            let place = if is_blocked { blocked } else { running };
            match entry.kind {
                EntryKind::Continuation => sample.stack.clone_from(place),
                _ => place.clone_from(&sample.stack),
            }
        }
        let Written { profile, out, cpu_nanos } = &mut self.written;
        *cpu_nanos += if is_running { nanos } else { 0 };
        let nanos = nanos.cast_signed();
        let is_counted = is_running && entry.kind != EntryKind::Continuation;
        let mut write = |nanos: i64, time: Option<Label>| {
            let values = [is_counted.into(), if is_running { nanos } else { 0 }, nanos];
            sample.values.clear();
            sample.values.extend(&values[..profile.header.sample_types.len()]);
            sample.labels.clear();
            sample.labels.extend(thread.labels.iter().copied().chain(time));
            out.sample(profile, sample)
        };
        // An entry covers the time up to its own.
        let end = entry.time.unwrap_or(0).saturating_sub(self.origin).cast_signed();
        match self.timeline {
            _ if nanos == 0 => Ok(()),
            None => write(nanos, None),
            Some(timeline) if is_running => write(nanos, Some(timeline.label(end))),
            Some(timeline) => (timeline.split(end - nanos..end))
                .try_for_each(|(end, nanos)| write(nanos, Some(Timeline::label_of_end(end)))),
        }
    }
}
