//! Turns the holders of memory into samples: once at the end, or their changes once an interval.

use std::collections::BTreeSet;
use std::sync::mpsc::{SyncSender, TrySendError};

use profpipe_io::Result;
use profpipe_io::cut_stacks::{CutShare, UNATTRIBUTED};
use profpipe_perf::live::PlaceId;
use profpipe_stream::{Header, IdMap, Label, Sample, Timeline, ValueType, keys};

use super::super::writer::{Message, Written};
use super::holders::{Holder, Tally};
use super::scan::page_bytes;

pub fn header() -> Header {
    let columns = ["resident_space", "peak_resident_space"];
    Header {
        default_sample_type: columns[1].to_owned(),
        period_type: Some(ValueType::new("space", "bytes")),
        period: page_bytes().cast_signed(),
        ..Header::new(columns.map(|name| ValueType::new(name, "bytes")))
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    holder: Holder,
    values: [i64; 2],
    time: Option<Label>,
}

/// The ledger's end of the way to the writer.
pub struct Report {
    messages: SyncSender<Message>,
    timeline: Option<Timeline>,
    /// The time at which the timeline starts, and the end of the interval that is being counted.
    origin: u64,
    due: u64,
    sent: [Tally; 2],
    /// What the writer has had no room for.
    unsent: Vec<Row>,
}

impl Report {
    pub fn new(messages: SyncSender<Message>, timeline: Option<Timeline>, origin: u64) -> Self {
        let due = timeline.map_or(u64::MAX, |it| origin + it.interval().cast_unsigned());
        Self { messages, timeline, origin, due, sent: Default::default(), unsent: Vec::new() }
    }

    /// The last nanosecond of an interval that has ended by `now`, once for each.
    pub fn ended_interval(&mut self, now: u64) -> Option<u64> {
        let interval = self.timeline.filter(|_| now >= self.due)?.interval().cast_unsigned();
        self.due = self.origin + (now + 1 - self.origin).next_multiple_of(interval);
        Some(self.due - interval - 1)
    }

    /// Sends what has changed in each column.
    pub fn send(&mut self, time: u64, columns: [Tally; 2]) {
        let time = self.timeline.map(|it| it.label(time.saturating_sub(self.origin).cast_signed()));
        let holders: BTreeSet<Holder> =
            columns.iter().chain(&self.sent).flat_map(Tally::keys).copied().collect();
        for holder in holders {
            let bytes = |tally: &Tally| tally.get(&holder).copied().unwrap_or(0);
            let values = [0, 1].map(|column| bytes(&columns[column]) - bytes(&self.sent[column]));
            self.unsent.extend((values != [0, 0]).then_some(Row { holder, values, time }));
        }
        self.sent = columns;
        let message = Message::Resident(std::mem::take(&mut self.unsent));
        if let Err(TrySendError::Full(Message::Resident(rows))) = self.messages.try_send(message) {
            self.unsent = rows;
        }
    }

    /// The writer tells why it has stopped, if it has.
    pub fn close(self) {
        let _ = self.messages.send(Message::Resident(self.unsent));
    }
}

/// The writer's end.
#[derive(Default)]
pub struct RowWriter {
    /// The stack and the labels of each.
    pub places: IdMap<PlaceId, Sample>,
    /// A place in generated code is described only when that code has its name.
    pub waiting: Vec<Row>,
    /// Of the peak.
    pub cut: CutShare,
}

impl RowWriter {
    pub fn write_ready(&mut self, Written { profile, out }: &mut Written) -> Result<()> {
        let is_ready =
            |row: &mut Row| row.holder.0.is_none_or(|place| self.places.get(place).is_some());
        for Row { holder: (place, kind), values, time } in self.waiting.extract_if(.., is_ready) {
            let mut sample =
                place.and_then(|it| self.places.get(it)).cloned().unwrap_or_else(|| Sample {
                    stack: vec![profile.frame(UNATTRIBUTED, "", 0)],
                    ..Sample::default()
                });
            self.cut.add(profile, &sample.stack, values[1]);
            sample.values = values.into();
            sample.labels.push(Label::text(keys::TYPE, profile.string(kind.name())));
            sample.labels.extend(time);
            out.sample(profile, &sample)?;
        }
        Ok(())
    }
}
