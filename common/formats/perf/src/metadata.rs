//! What a recording says about itself: its events, its objects' build ids and its machine. A file
//! has these in its header and in feature sections at its end, and a pipe in its first records.

use foldhash::HashMap;
use profpipe_stream::{Id, lossy, typed_id};
use profpipe_symbols::hex;

use crate::attr::{Attr, TYPE_TRACEPOINT, field, flag};
use crate::cursor::{Cursor, Endian};
use crate::record::{Header, Task, kind};
use crate::switch::{SCHED_SWITCH, SwitchLayout};

/// The feature sections that matter here.
pub mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OS_RELEASE: u64 = 4;
    pub const ARCH: u64 = 6;
    pub const EVENT_DESC: u64 = 12;
    pub const DIR_FORMAT: u64 = 24;
}

const UPDATE_NAME: u64 = 2;
const MISC_BUILD_ID_SIZE: u16 = 1 << 15;
const BUILD_ID_BYTES: usize = 20;
/// The name of the event of `perf record --off-cpu`.
const OFF_CPU: &str = "offcpu-time";

typed_id!(
    /// An event of a recording, in the order of its declaration.
    pub EventId
);

pub(crate) struct Event {
    pub attr: Attr,
    pub name: Option<String>,
}

impl Event {
    pub fn is_sched_switch(&self) -> bool {
        self.name.as_deref().is_some_and(|name| name.starts_with(SCHED_SWITCH))
    }

    /// Since Linux 6.16, a BPF program writes these samples into the raw data of its own.
    pub fn is_embedded_off_cpu(&self) -> bool {
        self.attr.has(field::RAW) && self.name.as_deref() == Some(OFF_CPU)
    }
}

/// What is known so far. Texts that the recording does not give are empty.
#[derive(Default)]
pub struct Metadata {
    pub(crate) endian: Endian,
    pub(crate) events: Vec<Event>,
    by_id: HashMap<u64, EventId>,
    /// By path. It is empty for a path that has two, since either could be meant.
    build_ids: HashMap<Vec<u8>, String>,
    pub(crate) hostname: String,
    pub(crate) os_release: String,
    pub(crate) arch: String,
    pub(crate) switch_layout: Option<SwitchLayout>,
}

impl Metadata {
    /// The events.
    pub fn events(&self) -> impl Iterator<Item = EventId> + use<> {
        (0..self.events.len()).map(EventId::from_index)
    }

    /// An event's name, as perf prints it.
    pub fn event_name(&self, event: EventId) -> String {
        let event = &self.events[event.index()];
        event.name.clone().unwrap_or_else(|| event.attr.name())
    }

    /// The name that says what an event really counted, whatever the user called it.
    pub fn name_by_attributes(&self, event: EventId) -> String {
        self.events[event.index()].attr.name()
    }

    pub(crate) fn build_id(&self, path: &[u8]) -> &str {
        self.build_ids.get(path).map_or("", String::as_str)
    }

    /// The event that has the id of a sample or of a counter.
    #[inline]
    pub(crate) fn event_with(&self, id: u64) -> Option<EventId> {
        self.by_id.get(&id).copied()
    }

    /// The event of a record of the kernel's. All events agree on where records have their id.
    #[inline]
    pub(crate) fn event_of(&self, header: Header, body: Cursor<'_>) -> Option<EventId> {
        let attr = &self.events.first()?.attr;
        let is_sample = header.kind == kind::SAMPLE;
        if self.events.len() == 1 || !(is_sample || attr.is(flag::SAMPLE_ID_ALL)) {
            return Some(EventId::default());
        }
        let words = body.rest.len() / 8;
        let index = match (attr.has(field::IDENTIFIER), attr.has(field::ID), is_sample) {
            (true, _, true) => 0,
            (true, _, false) => words.checked_sub(1)?,
            (false, true, true) => attr.count(field::IP | field::TID | field::TIME | field::ADDR),
            (false, true, false) => {
                words.checked_sub(1 + attr.count(field::STREAM_ID | field::CPU))?
            }
            (false, false, _) => return Some(EventId::default()),
        };
        // perf gives the id 0 to the records that it makes up for running processes.
        match body.word(index)? {
            0 => Some(EventId::default()),
            id => self.event_with(id).or((!is_sample).then(EventId::default)),
        }
    }

    /// The time of a record of the kernel's, if it has one.
    #[inline]
    pub(crate) fn time_of(&self, header: Header, body: Cursor<'_>) -> Option<u64> {
        let attr = &self.events[self.event_of(header, body)?.index()].attr;
        let index = if header.kind == kind::SAMPLE {
            attr.count(field::IDENTIFIER | field::IP | field::TID)
        } else if attr.is(flag::SAMPLE_ID_ALL) {
            let after = attr.count(field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER);
            (body.rest.len() / 8).checked_sub(1 + after)?
        } else {
            return None;
        };
        body.word(index).filter(|&time| attr.has(field::TIME) && time != 0 && time != u64::MAX)
    }

    /// The thread of a record that is no sample. It is the first of the fields that end the record.
    pub(crate) fn task_of(&self, header: Header, mut body: Cursor<'_>) -> Option<Task> {
        let attr = &self.events[self.event_of(header, body)?.index()].attr;
        let others = field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;
        body.part_of_words((body.rest.len() / 8).checked_sub(1 + attr.count(others))? as u64)?;
        Task::parse(&mut body).filter(|_| attr.is(flag::SAMPLE_ID_ALL) && attr.has(field::TID))
    }

    pub(crate) fn add_event(&mut self, attr: Attr, ids: Cursor<'_>) {
        let event = EventId::from_index(self.events.len());
        self.by_id.extend(ids.words().map(|id| (id, event)));
        self.events.push(Event { attr, name: None });
    }

    /// Learns from a record of perf's own. `None` means that it is damaged.
    pub(crate) fn read_record(&mut self, header: Header, mut body: Cursor<'_>) -> Option<()> {
        match header.kind {
            kind::HEADER_ATTR => {
                let attr = Attr::parse(&mut body)?;
                self.add_event(attr, body);
            }
            kind::HEADER_FEATURE => self.read_feature(body.u64()?, body)?,
            kind::HEADER_BUILD_ID => self.read_build_id(header, body)?,
            kind::EVENT_UPDATE => {
                if let (UPDATE_NAME, Some(event)) = (body.u64()?, self.event_with(body.u64()?)) {
                    self.events[event.index()].name = Some(lossy(body.text()).into_owned());
                }
            }
            kind::HEADER_EVENT_TYPE => {
                let config = body.u64()?;
                let is_meant = |event: &&mut Event| {
                    event.attr.kind == TYPE_TRACEPOINT && event.attr.config == config
                };
                for event in self.events.iter_mut().filter(is_meant) {
                    event.name = Some(lossy(body.text()).into_owned());
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Learns from a feature section. `None` means that it is damaged.
    pub(crate) fn read_feature(&mut self, feature: u64, mut section: Cursor<'_>) -> Option<()> {
        match feature {
            feature::TRACING_DATA => self.switch_layout = SwitchLayout::find(section.rest),
            feature::HOSTNAME => self.hostname = lossy(section.sized_text()?).into_owned(),
            feature::OS_RELEASE => self.os_release = lossy(section.sized_text()?).into_owned(),
            feature::ARCH => self.arch = lossy(section.sized_text()?).into_owned(),
            feature::BUILD_ID => {
                while let Some(header) = Header::parse(&mut section) {
                    self.read_build_id(header, section.part(header.body_len()?)?)?;
                }
            }
            feature::EVENT_DESC => {
                let (count, attr_bytes) = (section.u32()?, section.u32()?);
                for index in 0..count as usize {
                    section.part(attr_bytes.into())?;
                    let (id_count, name) = (section.u32()?, section.sized_text()?);
                    let first_id = section.part_of_words(id_count.into())?.u64();
                    let event = first_id.and_then(|id| self.event_with(id));
                    if let Some(event) = self.events.get_mut(event.map_or(index, EventId::index)) {
                        event.name = Some(lossy(name).into_owned());
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    fn read_build_id(&mut self, header: Header, mut body: Cursor<'_>) -> Option<()> {
        let (_pid, id) = (body.u32()?, body.part(24)?.rest);
        let has_size = header.misc & MISC_BUILD_ID_SIZE != 0;
        let len = if has_size { usize::from(id[BUILD_ID_BYTES]) } else { BUILD_ID_BYTES };
        let id = hex(&id[..len.min(BUILD_ID_BYTES)]);
        if !header.is_guests() && id.contains(|digit| digit != '0') {
            let known = self.build_ids.entry(body.text().to_vec()).or_insert_with(|| id.clone());
            if *known != id {
                known.clear();
            }
        }
        Some(())
    }
}
