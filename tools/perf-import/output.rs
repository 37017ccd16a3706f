//! Takes the records of both kinds of input, and writes them as samples or, for `--off-cpu`, as waits.

use profpipe_io::{Error, Result, StreamOut, note, warn};
use profpipe_perf::{Departure, EntryKind, SCHED_SWITCH};
use profpipe_stream::{Id, Label, LocationId, Profile, Sample, Timeline, ValueType, keys, limits};

use crate::columns::{Columns, Record, SourceId};
use crate::event_names::{samples_switches, stem};
use crate::off_cpu::{OffCpu, Wait};

/// A share of the waiting time, in percent, from which a doubt about it is mentioned.
const NOTABLE_PERCENT: i128 = 5;
const RECORD_WAITS: &str = "record with: perf record -g -e context-switches -c 1 --switch-events";

/// What the profile is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Its samples. If they are all of context switches, it has their waits too.
    Samples,
    /// Only the waits.
    Waits,
}

/// A record of the input.
#[derive(Clone, Copy)]
pub struct Event {
    pub source: SourceId,
    pub kind: EntryKind,
    pub period: Option<i64>,
    pub time: Option<u64>,
}

/// What is known of a source besides its labels.
#[derive(Clone, Copy)]
struct SourceFacts {
    tid: Option<i32>,
    /// Whether its samples are taken when the thread leaves the CPU.
    samples_switches: bool,
    /// Whether its event is `sched:sched_switch`.
    is_tracepoint: bool,
}

/// The nanoseconds that have been written as waits.
#[derive(Default)]
struct Waited {
    all: i128,
    without_stack: i128,
}

pub struct Output {
    pub columns: Columns,
    timeline: Option<Timeline>,
    subject: Subject,
    /// It is there for as long as the profile may have waits.
    off_cpu: Option<OffCpu>,
    sources: Vec<SourceFacts>,
    /// The time of the first record of the current input.
    origin: Option<u64>,
    has_switches: bool,
    /// Whether the current input has had a sample of `sched:sched_switch`.
    has_tracepoint: bool,
    waited: Waited,
}

impl Output {
    pub fn new(
        out: StreamOut,
        events: Vec<String>,
        timeline: Option<Timeline>,
        subject: Subject,
    ) -> Self {
        Self {
            columns: Columns::new(out, events),
            timeline,
            subject,
            off_cpu: Some(OffCpu::default()),
            sources: Vec::new(),
            origin: None,
            has_switches: false,
            has_tracepoint: false,
            waited: Waited::default(),
        }
    }

    /// Interns comm, pid, tid and event. One that is empty is unknown.
    pub fn source(&mut self, profile: &mut Profile, fields: [&str; 4]) -> SourceId {
        let [.., tid, event] = fields;
        let source = self.columns.source(profile, fields);
        let (is_tracepoint, samples_switches) =
            (stem(event) == SCHED_SWITCH, samples_switches(event));
        let facts = SourceFacts { tid: tid.parse().ok(), samples_switches, is_tracepoint };
        self.sources.resize(source.index() + 1, facts);
        source
    }

    /// Takes a record. `stack` is left with any content.
    #[inline]
    pub fn add(
        &mut self,
        profile: &mut Profile,
        event: Event,
        stack: &mut Vec<LocationId>,
    ) -> Result<()> {
        let facts = self.sources[event.source.index()];
        let is_sample = matches!(event.kind, EntryKind::Sample(_));
        self.has_switches |= facts.samples_switches || !is_sample;
        // Text need not be in order of time, so a record may be a little before the first.
        let time = event
            .time
            .map(|time| time.wrapping_sub(*self.origin.get_or_insert(time)).cast_signed());
        if self.subject == Subject::Waits {
            return self.add_to_waits(profile, event, time, stack);
        }
        if self.off_cpu.is_some() {
            let is_other_event = is_sample && !facts.samples_switches && self.columns.is_holding();
            if is_other_event || facts.tid.is_none() || time.is_none() {
                (self.off_cpu, self.columns.has_ends_of_waits) = (None, false);
            } else {
                self.columns.has_ends_of_waits |= facts.is_tracepoint || !is_sample;
                self.add_to_waits(profile, event, time, stack)?;
            }
        }
        if !is_sample {
            return Ok(());
        }
        let untimed = || {
            Error::new("a sample has no time")
                .remedy("leave out --timeline, or use perf script -F +time")
        };
        let label = self.timeline.map(|it| time.map(|time| it.label(time)).ok_or_else(untimed));
        let record =
            Record { source: event.source, period: event.period, time: label.transpose()? };
        self.columns.add(profile, record, stack)
    }

    fn add_to_waits(
        &mut self,
        profile: &mut Profile,
        event: Event,
        time: Option<i64>,
        stack: &[LocationId],
    ) -> Result<()> {
        let facts = self.sources[event.source.index()];
        let (Some(off_cpu), Some(tid), Some(time)) = (&mut self.off_cpu, facts.tid, time) else {
            return Err(Error::new("--off-cpu needs the thread and the time of each record")
                .remedy("use perf script -F +tid,+time"));
        };
        let time = time.max(0);
        match event.kind {
            // Where both events are recorded, each switch is sampled twice. The tracepoint says more.
            EntryKind::Sample(_)
                if facts.samples_switches && !facts.is_tracepoint && self.has_tracepoint => {}
            EntryKind::Sample(switch) if facts.samples_switches => {
                self.has_tracepoint |= facts.is_tracepoint;
                off_cpu.leaves_at(tid, event.source, time, switch, stack)
            }
            EntryKind::Sample(_) | EntryKind::Continuation => off_cpu.seen_running(tid, time),
            EntryKind::SwitchOut(departure) => {
                off_cpu.switch_out(tid, event.source, time, departure)
            }
            EntryKind::SwitchIn => off_cpu.switch_in(tid, time),
        }
        self.write_waits(profile)
    }

    fn write_waits(&mut self, profile: &mut Profile) -> Result<()> {
        // Beside the samples, which count the switches already, a wait has only its length.
        let (counted, delay_column) = match (self.subject, self.columns.delay_column()) {
            (Subject::Waits, _) => (1, 1),
            (Subject::Samples, Some(column)) => (0, column),
            (Subject::Samples, None) => {
                self.off_cpu.take_if(|_| !self.columns.is_holding());
                return Ok(());
            }
        };
        let Some(off_cpu) = &mut self.off_cpu else { return Ok(()) };
        if profile.header.sample_types.is_empty() {
            profile.header.sample_types =
                vec![ValueType::samples(), ValueType::new("delay", "nanoseconds")];
        }
        let values = |count: i64, nanos: i64| {
            let mut values = vec![0; delay_column + 1];
            (values[0], values[delay_column]) = (count, nanos);
            values
        };
        for Wait { source, departure, time, stack } in off_cpu.finished.drain(..) {
            let state = match departure {
                Departure::Blocked => "blocked",
                Departure::Preempted => "preempted",
                Departure::Ended => continue,
            };
            let length = time.end - time.start;
            self.waited.all += i128::from(length);
            self.waited.without_stack += if stack.is_none() { length.into() } else { 0 };
            let stack = stack.unwrap_or_else(|| vec![profile.frame("(no stack)", "", 0)]);
            let mut labels = self.columns.labels(source).to_vec();
            labels.retain(|label| label.key != keys::EVENT);
            labels.push(Label::text(profile.string("state"), profile.string(state)));
            let mut sample = Sample { stack, values: values(counted, length), labels };
            let Some(timeline) = self.timeline else {
                self.columns.write_whole(profile, &sample)?;
                continue;
            };
            if length / timeline.interval() > limits::TIMED_STACKS as i64 {
                return Err(Error::new("a wait lasts for too many intervals")
                    .remedy("use a longer --timeline"));
            }
            // A wait is counted in the interval in which it begins.
            for (index, (end, nanos)) in timeline.split(time).enumerate() {
                sample.values = values(if index == 0 { counted } else { 0 }, nanos);
                sample.labels.push(Timeline::label_of_end(end));
                self.columns.write_whole(profile, &sample)?;
                sample.labels.pop();
            }
        }
        Ok(())
    }

    /// Whether there are waits to measure, which takes no samples.
    pub fn has_waits(&self) -> bool {
        self.subject == Subject::Waits && self.has_switches
    }

    pub fn idle(&mut self, profile: &mut Profile) -> Result<()> {
        self.columns.idle(profile)
    }

    /// Ends one input. The times of the next count from its own start.
    pub fn end_input(&mut self, profile: &mut Profile) -> Result<()> {
        (self.origin, self.has_tracepoint) = (None, false);
        self.off_cpu.iter_mut().for_each(OffCpu::close);
        self.write_waits(profile)
    }

    pub fn finish(mut self, profile: &mut Profile) -> Result<()> {
        if self.subject == Subject::Samples {
            self.columns.close(profile)?;
            self.write_waits(profile)?;
        }
        let Some(off_cpu) = &self.off_cpu else {
            if self.sources.iter().all(|it| it.samples_switches) && !self.columns.has_ends_of_waits
            {
                note(format!(
                    "the count of context switches says nothing of how long a thread waited; for that, {RECORD_WAITS}"
                ));
            }
            return self.columns.finish(profile);
        };
        if !self.has_switches {
            return Err(Error::new("--off-cpu needs context switches, and there are none").remedy(
                format!("{RECORD_WAITS}; for text, add --show-switch-events to perf script"),
            ));
        }
        let share = |nanos: i128| nanos * 100 / self.waited.all.max(1);
        if let percent @ NOTABLE_PERCENT.. = share(self.waited.without_stack) {
            warn(format!(
                "{percent}% of the waiting has no stack, since switch records have none; {RECORD_WAITS}"
            ));
            profile.header.mark_incomplete("the stacks of waits were not recorded");
        }
        if let percent @ NOTABLE_PERCENT.. = share(off_cpu.estimated.into()) {
            warn(format!(
                "{percent}% of the waiting has no recorded end, and is counted up to the thread's next sample, which is too long; \
                 record with --switch-events, and for text add --show-switch-events to perf script"
            ));
            profile.header.mark_incomplete("the ends of waits were not recorded");
        }
        match self.subject {
            Subject::Samples => self.columns.finish(profile),
            Subject::Waits => self.columns.finish_as_is(profile),
        }
    }
}
