//! Gives each event's periods a column, and writes the samples.
//!
//! A stream names its columns before its first sample, and perf's text need not name its events at
//! all. So the first records are held back, until the events are known or a bound is reached.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use profpipe_io::{Error, Result, StreamOut, note, plural, warn};
use profpipe_stream::{Id, Label, LocationId, Profile, Sample, ValueType, keys, typed_id};

use crate::event_names::{best_match, column_type, samples_switches, stem, sum_over_cores};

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
    /// Its label on the timeline.
    pub time: Option<Label>,
}

#[derive(Default)]
struct Event {
    column: Option<usize>,
    /// On a hybrid processor, the column that it shares with the other kinds of core.
    sum_column: Option<usize>,
    /// Whether its columns have been looked for.
    is_placed: bool,
    /// Whether its column counts its samples, since they have no periods.
    is_counted: bool,
    with_period: u64,
    without_period: u64,
}

/// What has named the events.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Declaration {
    /// `perf script --header`. Each event gets a column, with samples or without.
    TextHeader,
    /// perf.data. An event gets none if it is known to have no samples.
    Recording,
}

/// Whether more records may come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    MayFollow,
    None,
}

/// The records that wait for the columns to be fixed, each with its number of frames.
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
    declaration: Declaration,
    /// The columns that add up several kinds of core, by name.
    sums: IndexMap<String, usize>,
    /// By [`EventId`], under their names as printed. The name is empty if it was not.
    events: IndexMap<String, Event>,
    /// The events that have records, in order of their first.
    seen: Vec<EventId>,
    sources: Vec<(EventId, Vec<Label>)>,
    /// `None` once the columns are fixed.
    held: Option<Held>,
    /// Whether the input can tell how long each wait was.
    pub has_ends_of_waits: bool,
    delay_column: Option<usize>,
    sample: Sample,
}

impl Columns {
    pub fn new(out: StreamOut, announced: Vec<String>) -> Self {
        Self {
            out,
            from_flags: announced.len(),
            announced,
            declaration: Declaration::TextHeader,
            sums: IndexMap::new(),
            events: IndexMap::new(),
            seen: Vec::new(),
            sources: Vec::new(),
            held: Some(Held { records: Vec::new(), frames: Vec::new(), since: None }),
            has_ends_of_waits: false,
            delay_column: None,
            sample: Sample::default(),
        }
    }

    /// Takes an event from a header. perf adds `dummy` to carry records that are not samples.
    pub fn declare(&mut self, event: &str, declaration: Declaration) {
        let is_new = !self.announced[self.from_flags..].iter().any(|known| known == event.trim());
        let has_room = self.held.is_some() && self.announced.len() < MAX_EVENT_COLUMNS;
        if has_room && is_new && stem(event) != "dummy" {
            self.announced.push(event.trim().to_owned());
            self.declaration = declaration;
        }
    }

    /// Interns comm, pid, tid and event. One that is empty is unknown.
    pub fn source(&mut self, profile: &mut Profile, fields: [&str; 4]) -> SourceId {
        if fields == [""; 4] && self.sources.last().is_some_and(|(_, labels)| labels.is_empty()) {
            return SourceId::from_index(self.sources.len() - 1);
        }
        let labels = ([keys::COMM, keys::PID, keys::TID, keys::EVENT].into_iter().zip(fields))
            .filter(|(_, text)| !text.is_empty())
            .map(|(key, text)| Label::text(key, profile.string(text)))
            .collect();
        let [.., event] = fields;
        let event = self.events.entry(event.to_owned());
        self.sources.push((EventId::from_index(event.index()), labels));
        event.or_default();
        SourceId::from_index(self.sources.len() - 1)
    }

    /// Counts a sample. `stack` is left with any content.
    #[inline]
    pub fn add(
        &mut self,
        profile: &mut Profile,
        record: Record,
        stack: &mut Vec<LocationId>,
    ) -> Result<()> {
        let id = self.sources[record.source.index()].0;
        let event = &mut self.events[id.index()];
        let is_first = event.with_period + event.without_period == 0;
        match record.period {
            Some(_) => event.with_period += 1,
            None => event.without_period += 1,
        }
        if is_first {
            self.seen.push(id);
            self.check_late_event(profile)?;
            crate::losses::report_missing_kernel(&mut profile.header, self.name_of(id));
        }
        std::mem::swap(stack, &mut self.sample.stack);
        let Some(held) = &mut self.held else { return self.write(profile, record) };

        held.since.get_or_insert_with(Instant::now);
        held.records.push((record, self.sample.stack.len()));
        held.frames.extend_from_slice(&self.sample.stack);
        let full =
            held.records.len() >= LOOK_AHEAD_RECORDS || held.frames.len() >= LOOK_AHEAD_FRAMES;
        let declared = self.announced.len() - self.from_flags;
        let awaits_ends = !self.has_ends_of_waits && self.has_only_switches();
        if full || (declared > 0 && self.seen.len() >= declared && !awaits_ends) {
            self.release(profile, Rest::MayFollow)
        } else {
            Ok(())
        }
    }

    fn name_of(&self, id: EventId) -> &str {
        self.events.get_index(id.index()).map_or("", |(name, _)| name)
    }

    /// The first two events so far that measure different things. Kinds of core do not count.
    fn different_events(&self) -> Option<[String; 2]> {
        let measured = |&id: &EventId| {
            self.sum_name(self.name_of(id)).unwrap_or_else(|| self.name_of(id).to_owned())
        };
        let first = measured(self.seen.first()?);
        let second = self.seen.iter().map(measured).find(|it| *it != first)?;
        Some([first, second])
    }

    /// Fails if it is too late to keep a second event out of the default column.
    #[cold]
    fn check_late_event(&self, profile: &Profile) -> Result<()> {
        let has_only_samples = self.held.is_none() && profile.header.sample_types.len() == 1;
        self.different_events().filter(|_| has_only_samples).map_or(Ok(()), |[first, second]| {
            Err(Error::new(format!("the event {second} comes late, and would be added to {first}"))
                .remedy(format!("name both, with --event {first} --event {second}")))
        })
    }

    fn has_only_switches(&self) -> bool {
        self.seen.iter().all(|&id| samples_switches(self.name_of(id)))
    }

    /// Whether the columns are still open.
    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// The column of the waits, once it is settled that there is one.
    pub fn delay_column(&self) -> Option<usize> {
        self.delay_column
    }

    /// Settles the columns, since no more records come.
    pub fn close(&mut self, profile: &mut Profile) -> Result<()> {
        self.release(profile, Rest::None)
    }

    pub fn idle(&mut self, profile: &mut Profile) -> Result<()> {
        let since = self.held.as_ref().and_then(|held| held.since);
        if since.is_some_and(|since| since.elapsed() >= LOOK_AHEAD_TIME) {
            self.release(profile, Rest::MayFollow)?;
        }
        self.out.idle()
    }

    /// The labels of a source.
    pub fn labels(&self, source: SourceId) -> &[Label] {
        &self.sources[source.index()].1
    }

    /// Writes a sample whose columns the caller has chosen.
    pub fn write_whole(&mut self, profile: &Profile, sample: &Sample) -> Result<()> {
        self.out.sample(profile, sample)
    }

    /// Ends a stream of such samples.
    pub fn finish_as_is(self, profile: &Profile) -> Result<()> {
        self.out.finish(profile)
    }

    pub fn finish(mut self, profile: &mut Profile) -> Result<()> {
        self.release(profile, Rest::None)?;
        self.explain(profile);
        self.out.finish(profile)
    }

    #[inline]
    fn write(&mut self, profile: &Profile, record: Record) -> Result<()> {
        let (event, labels) = &self.sources[record.source.index()];
        let event = event.index();
        if !self.events[event].is_placed && (record.period.is_some() || self.from_flags > 0) {
            let sum = self.events.get_index(event).and_then(|(name, _)| self.sum_name(name));
            let column =
                self.events[event].column.or_else(|| self.announced_column(profile, event));
            let event = &mut self.events[event];
            event.sum_column = sum.and_then(|name| self.sums.get(&name).copied());
            (event.column, event.is_placed) = (column, true);
            event.is_counted |= event.with_period == 0 && self.from_flags > 1;
        }
        let sample = &mut self.sample;
        sample.labels.clone_from(labels);
        sample.labels.extend(record.time);
        sample.values.clear();
        sample.values.resize(profile.header.sample_types.len(), 0);
        sample.values[0] = 1;
        let Event { column, sum_column, is_counted, .. } = self.events[event];
        for column in [column, sum_column].into_iter().flatten() {
            sample.values[column] = if is_counted { 1 } else { record.period.unwrap_or(0) };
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

    /// The event of each column but `samples`: as it is named, and its id if it has come.
    fn plan(&self, rest: Rest) -> Vec<(String, Option<EventId>)> {
        let name_of = |id: EventId| self.name_of(id);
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
            let may_come = rest == Rest::MayFollow || self.declaration == Declaration::TextHeader;
            let has_weights = self.seen.iter().any(|&id| has_periods(id));
            if claimed.is_some() || from_flag || (may_come && has_weights) {
                let printed = claimed.map(name_of).filter(|printed| !printed.is_empty());
                planned.push((printed.unwrap_or(name).to_owned(), claimed));
            }
        }
        planned.extend(unclaimed.iter().map(|&id| (name_of(id).to_owned(), Some(id))));
        // The samples of different events are never added up, so then each has a column to count in.
        let is_mixed = self.from_flags > 1 || self.different_events().is_some();
        planned.retain(|(_, id)| is_mixed || id.is_none_or(has_periods));
        planned.truncate(MAX_EVENT_COLUMNS);
        planned
    }

    /// The name of the column that adds `event` up over all kinds of core, if it needs one.
    fn sum_name(&self, event: &str) -> Option<String> {
        sum_over_cores(event, self.events.keys().chain(&self.announced).map(String::as_str))
    }

    /// Adds a column for each event of a hybrid processor, unless `--event` has asked for it.
    fn add_sums(&mut self, types: &mut Vec<ValueType>, planned: &[(String, Option<EventId>)]) {
        for (event, _) in planned {
            let Some(name) = self.sum_name(event).filter(|name| !self.sums.contains_key(name))
            else {
                continue;
            };
            let flagged =
                (1..).zip(planned).take(self.from_flags).filter(|(_, (_, id))| id.is_none());
            let asked_for =
                best_match(&name, flagged.map(|(column, (flag, _))| (column, flag.as_str())));
            let column = asked_for.unwrap_or(types.len());
            if asked_for.is_none() {
                types.push(column_type(&name, types));
            }
            self.sums.insert(name, column);
        }
    }

    /// Fixes the columns and writes what was held back. Afterwards `announced` names the event of
    /// each column but `samples` and the sums.
    fn release(&mut self, profile: &mut Profile, rest: Rest) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        let planned = self.plan(rest);
        let header = &mut profile.header;
        header.sample_types = vec![ValueType::samples()];
        let has_no_periods =
            !self.seen.is_empty() && self.events.values().all(|it| it.with_period == 0);
        for (event, id) in &planned {
            let mut column = column_type(event, &header.sample_types);
            if let Some(found) = id.map(|id| &mut self.events[id.index()]) {
                (found.column, found.is_counted) =
                    (Some(header.sample_types.len()), found.with_period == 0);
            }
            if id.map_or(has_no_periods, |id| self.events[id.index()].is_counted) {
                column = ValueType::new(format!("{event}:samples"), "count");
            }
            header.sample_types.push(column);
        }
        self.add_sums(&mut header.sample_types, &planned);
        // An event of the header that has no samples would make an empty default.
        let first = planned.iter().position(|(_, id)| id.is_some() || self.from_flags > 0);
        let sum =
            first.filter(|_| self.from_flags == 0).and_then(|at| self.sum_name(&planned[at].0));
        let default = sum.map_or(first.map_or(0, |index| index + 1), |name| self.sums[&name]);
        header.default_sample_type = header.sample_types[default].name.clone();
        // How often a thread left the CPU says nothing of how long it waited.
        if self.has_ends_of_waits && self.from_flags == 0 && self.has_only_switches() {
            self.delay_column = Some(header.sample_types.len());
            header.sample_types.push(ValueType::new("delay", "nanoseconds"));
            header.default_sample_type = "delay".to_owned();
        }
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
                None if event.with_period > 0 && event.sum_column.is_none() => {
                    format!("came late; name it with --event {shown}")
                }
                _ if event.without_period > 0
                    && !event.is_counted
                    && profile.header.sample_types.len() > 1 =>
                {
                    "has no printed period; use perf script -F +period".to_owned()
                }
                _ => continue,
            };
            let uncounted = event.without_period + event.column.map_or(event.with_period, |_| 0);
            let records = plural(uncounted, "record");
            warn(format!("only `samples` counts {records} of event {shown}, which {why}"));
        }
        for (column, name) in (1..).zip(&self.announced).take(self.from_flags) {
            if !self
                .events
                .values()
                .any(|event| [event.column, event.sum_column].contains(&Some(column)))
            {
                warn(format!("no record of event {name} has a period, so its column is empty"));
            }
        }
    }
}
