//! Gives each event's periods a column, and writes the samples.
//!
//! A stream names its columns before its first sample, and perf's text need not name its events at
//! all. So the first records are held back, until the events are known or a bound is reached.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use profpipe_io::{Result, StreamOut, note, plural, warn};
use profpipe_stream::{Id, Label, LocationId, Profile, Sample, ValueType, keys, lossy, typed_id};

use crate::stacks::Chain;

const LOOK_AHEAD_RECORDS: usize = 50_000;
const LOOK_AHEAD_FRAMES: usize = 2_000_000;
/// A live input that pauses is held back no longer than this.
const LOOK_AHEAD_TIME: Duration = Duration::from_secs(1);
/// Past this many, it is not a list of events that was misread as one.
const MAX_EVENT_COLUMNS: usize = 256;

typed_id!(
    /// A comm, pid, tid and event.
    pub SourceId
);
typed_id!(EventId);

/// What a record's header says.
#[derive(Clone, Copy)]
pub struct Record {
    pub source: SourceId,
    pub period: Option<i64>,
}

#[derive(Default)]
struct Event {
    column: Option<usize>,
    with_period: u64,
    without_period: u64,
}

struct Held {
    records: Vec<(Record, usize)>,
    frames: Vec<LocationId>,
    since: Option<Instant>,
}

pub struct Columns {
    out: StreamOut,
    /// The events of `--event`, then those of the header.
    announced: Vec<String>,
    from_flags: usize,
    /// By [`EventId`], under their names as printed. The name is empty if it was not.
    events: IndexMap<String, Event>,
    /// The events that have records, in order of their first.
    seen: Vec<EventId>,
    sources: Vec<(EventId, Vec<Label>)>,
    /// `None` once the columns are fixed.
    held: Option<Held>,
    sample: Sample,
}

/// An event without the terms that only say how it was sampled: `page-faults/period=100/u` is
/// `page-faults:u`, and `cpu/event=0x3c,period=100/` is `cpu/event=0x3c/`.
fn column_name(event: &str) -> String {
    let Some((name, (terms, modifiers))) =
        event.split_once('/').and_then(|(name, rest)| Some((name, rest.rsplit_once('/')?)))
    else {
        return event.to_owned();
    };
    let sampling = ["period=", "freq=", "call-graph=", "stack-size=", "max-stack="];
    let kept = terms.split(',').filter(|term| !sampling.iter().any(|key| term.starts_with(key)));
    match (kept.collect::<Vec<&str>>().join(",").as_str(), modifiers.trim_start_matches(':')) {
        ("", "") => name.to_owned(),
        ("", modifiers) => format!("{name}:{modifiers}"),
        (terms, _) => format!("{name}/{terms}/{modifiers}"),
    }
}

/// An event's name without its modifiers: `cycles` for `cycles:uppp`.
fn stem(event: &str) -> String {
    let name = column_name(event);
    let are_modifiers = |text: &str| text.bytes().all(|byte| b"ukhpPGHSDIWebR".contains(&byte));
    name.rsplit_once(':')
        .filter(|(_, tail)| are_modifiers(tail))
        .map_or(&*name, |(stem, _)| stem)
        .to_owned()
}

impl Columns {
    pub fn new(out: StreamOut, announced: Vec<String>) -> Self {
        Self {
            out,
            from_flags: announced.len(),
            announced,
            events: IndexMap::new(),
            seen: Vec::new(),
            sources: Vec::new(),
            held: Some(Held { records: Vec::new(), frames: Vec::new(), since: None }),
            sample: Sample::default(),
        }
    }

    /// Takes an event from the header. perf adds `dummy` to carry records that are not samples.
    pub fn declare(&mut self, event: &str) {
        if self.held.is_some() && stem(event) != "dummy" && self.announced.len() < MAX_EVENT_COLUMNS
        {
            self.announced.push(event.trim().to_owned());
        }
    }

    /// Interns comm, pid, tid and event, each ended by a line feed.
    pub fn source(&mut self, profile: &mut Profile, fields: &[u8]) -> SourceId {
        if fields.is_empty() && self.sources.last().is_some_and(|(_, labels)| labels.is_empty()) {
            return SourceId::from_index(self.sources.len() - 1);
        }
        let fields = lossy(fields);
        let labels =
            ([keys::COMM, keys::PID, keys::TID, keys::EVENT].into_iter().zip(fields.split('\n')))
                .filter(|(_, text)| !text.is_empty())
                .map(|(key, text)| Label::text(key, profile.string(text)))
                .collect();
        let event = self.events.entry(fields.split('\n').nth(3).unwrap_or("").to_owned());
        self.sources.push((EventId::from_index(event.index()), labels));
        event.or_default();
        SourceId::from_index(self.sources.len() - 1)
    }

    #[inline]
    pub fn add(&mut self, profile: &mut Profile, record: Record, chain: &mut Chain) -> Result<()> {
        let id = self.sources[record.source.index()].0;
        let event = &mut self.events[id.index()];
        let is_first = event.with_period + event.without_period == 0;
        *if record.period.is_some() {
            &mut event.with_period
        } else {
            &mut event.without_period
        } += 1;
        if is_first {
            self.seen.push(id);
        }
        chain.take(profile, &mut self.sample.stack);
        let Some(held) = &mut self.held else { return self.write(profile, record) };

        held.since.get_or_insert_with(Instant::now);
        held.records.push((record, self.sample.stack.len()));
        held.frames.extend_from_slice(&self.sample.stack);
        let full =
            held.records.len() >= LOOK_AHEAD_RECORDS || held.frames.len() >= LOOK_AHEAD_FRAMES;
        let declared = self.announced.len() - self.from_flags;
        if full || (declared > 0 && self.seen.len() >= declared) {
            self.release(profile)
        } else {
            Ok(())
        }
    }

    pub fn idle(&mut self, profile: &mut Profile) -> Result<()> {
        let since = self.held.as_ref().and_then(|held| held.since);
        if since.is_some_and(|since| since.elapsed() >= LOOK_AHEAD_TIME) {
            self.release(profile)?;
        }
        self.out.idle()
    }

    pub fn finish(mut self, profile: &mut Profile) -> Result<()> {
        self.release(profile)?;
        self.explain(profile);
        self.out.finish(profile)
    }

    #[inline]
    fn write(&mut self, profile: &Profile, record: Record) -> Result<()> {
        let (event, labels) = &self.sources[record.source.index()];
        let event = event.index();
        if self.events[event].column.is_none() && self.events[event].with_period == 1 {
            self.events[event].column = self.announced_column(profile, event);
        }
        let sample = &mut self.sample;
        sample.labels.clone_from(labels);
        sample.values.clear();
        sample.values.resize(profile.header.sample_types.len(), 0);
        sample.values[0] = 1;
        if let (Some(column), Some(period)) = (self.events[event].column, record.period) {
            sample.values[column] = period;
        }
        self.out.sample(profile, sample)
    }

    /// The column that was kept for an event which had not come yet.
    #[cold]
    fn announced_column(&self, profile: &Profile, event: usize) -> Option<usize> {
        let name = self.events.get_index(event)?.0;
        let taken = |column: usize| self.events.values().any(|event| event.column == Some(column));
        let columns = (1..profile.header.sample_types.len()).zip(&self.announced);
        let free: Vec<(usize, &String)> = columns.filter(|&(column, _)| !taken(column)).collect();
        best_match(name, free.iter().map(|&(column, announced)| (column, announced.as_str())))
    }

    /// Fixes the columns and writes what was held back. Afterwards `announced` names the event of
    /// each column but `samples`.
    fn release(&mut self, profile: &mut Profile) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        let name_of = |id: EventId| self.events.get_index(id.index()).map_or("", |(name, _)| name);
        let has_periods = |id: EventId| self.events[id.index()].with_period > 0;

        let mut unclaimed = self.seen.clone();
        let mut planned: Vec<(String, Option<EventId>)> = Vec::new();
        for (index, name) in self.announced.iter().enumerate() {
            let from_flag = index < self.from_flags;
            let flagged = planned.iter().take(self.from_flags).map(|(name, _)| ((), name.as_str()));
            if !from_flag && best_match(name, flagged).is_some() {
                continue;
            }
            let nameless = || unclaimed.iter().copied().find(|&id| name_of(id).is_empty());
            let claimed = best_match(name, unclaimed.iter().map(|&id| (id, name_of(id))))
                .or_else(|| nameless().filter(|_| self.announced.len() == 1));
            unclaimed.retain(|&id| Some(id) != claimed);
            if claimed.is_some() || from_flag || self.seen.iter().any(|&id| has_periods(id)) {
                let printed = claimed.map(name_of).filter(|printed| !printed.is_empty());
                planned.push((printed.unwrap_or(name).to_owned(), claimed));
            }
        }
        planned.extend(unclaimed.iter().map(|&id| (name_of(id).to_owned(), Some(id))));
        planned.retain(|(_, id)| id.is_none_or(has_periods));
        planned.truncate(MAX_EVENT_COLUMNS);

        let header = &mut profile.header;
        header.sample_types = vec![ValueType::samples()];
        for (event, id) in &planned {
            if let Some(id) = id {
                self.events[id.index()].column = Some(header.sample_types.len());
            }
            header.sample_types.push(column_type(event, &header.sample_types));
        }
        // An event of the header that has no samples would make an empty default.
        let default = planned.iter().position(|(_, id)| id.is_some() || self.from_flags > 0);
        header.default_sample_type =
            header.sample_types[default.map_or(0, |index| index + 1)].name.clone();
        self.announced = planned.into_iter().map(|(event, _)| event).collect();

        let mut frames = held.frames.as_slice();
        for (record, len) in held.records {
            self.sample.stack.clear();
            self.sample.stack.extend_from_slice(frames.split_off(..len).unwrap_or_default());
            self.write(profile, record)?;
        }
        Ok(())
    }

    fn explain(&self, profile: &Profile) {
        if self.events.values().all(|event| event.with_period == 0) {
            note(
                "no periods are printed, so samples are only counted; \
                 to weigh them, use: perf script -F +period",
            );
        }
        for (name, event) in self.seen.iter().filter_map(|id| self.events.get_index(id.index())) {
            let shown = if name.is_empty() { "(unnamed)" } else { name };
            let why = match event.column {
                None if event.with_period > 0 => format!("came late; name it with --event {shown}"),
                _ if event.without_period > 0 && profile.header.sample_types.len() > 1 => {
                    "has no printed period; use perf script -F +period".to_owned()
                }
                _ => continue,
            };
            let uncounted = event.without_period + event.column.map_or(event.with_period, |_| 0);
            let records = plural(uncounted, "record");
            warn(format!("only `samples` counts {records} of event {shown}, which {why}"));
        }
        for (column, name) in (1..).zip(&self.announced).take(self.from_flags) {
            if !self.events.values().any(|event| event.column == Some(column)) {
                warn(format!("no record of event {name} has a period, so its column is empty"));
            }
        }
    }
}

/// The candidate that is `name`, or else differs from it only in terms, or else in modifiers that
/// just one of the two has.
fn best_match<'a, T>(name: &str, candidates: impl Iterator<Item = (T, &'a str)>) -> Option<T> {
    let distance = |other: &str| {
        let (a, b) = (column_name(name), column_name(other));
        [name == other, a == b, a == stem(other) || stem(name) == b].iter().position(|&same| same)
    };
    let ranked = candidates.filter_map(|(candidate, other)| Some((distance(other)?, candidate)));
    ranked.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

fn column_type(event: &str, existing: &[ValueType]) -> ValueType {
    let is_clock = matches!(stem(event).as_str(), "cpu-clock" | "task-clock");
    let names = [
        if is_clock { "cpu".to_owned() } else { column_name(event) },
        column_name(event),
        if event.is_empty() { "period".to_owned() } else { event.to_owned() },
    ];
    let is_free = |name: &String| !name.is_empty() && existing.iter().all(|t| t.name != *name);
    let name =
        names.into_iter().find(is_free).unwrap_or_else(|| format!("{event}#{}", existing.len()));
    ValueType::new(name, if is_clock { "nanoseconds" } else { "count" })
}
