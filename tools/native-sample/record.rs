//! One recording, from the choice of a method to the end of the stream.

use std::process::Command;
use std::time::Duration;

use profpipe_io::{Error, Result, StreamOut, note, plural, warn_incomplete};
use profpipe_perf::live::{Holding, Identify, Reach, SamplingEvent, Start, Trigger};
use profpipe_perf::{Recorder, Stage};
use profpipe_process::proc::has_schedules;
use profpipe_process::{Ending, LaunchOptions, NextTick, Recording, StopTime, TaskId};
use profpipe_stream::Outcome;

use super::accounting::Accounting;
use super::feed::Feed;
use super::perf_events::PerfEvents;
use super::resident::{self, Report};
use super::sampler::Sampler;
use super::spans::SpanLog;
use super::system;
use super::threads::{Threads, Waits};
use super::tracer::Tracer;
use super::writer::{Writer, Written};
use crate::{Args, Method};

/// Samples are handed to the writer this often, so that a live report moves.
pub const HAND_OVER_NANOS: u64 = 20_000_000;
/// The longest sleep between two looks at the rings.
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A profile is incomplete if more than this share of its samples, in percent, may be in the wrong place.
const TOLERATED_DOUBT: u64 = 5;
/// How long the reader of a timeline may be kept waiting for the names of generated code. A program
/// that we have started may still write them as it exits.
const ATTACHED_PATIENCE: Duration = Duration::from_secs(5);
const LAUNCHED_PATIENCE: Duration = Duration::from_secs(60);
/// The shortest sleep before a visit, in nanoseconds. The program must get to run between two.
const LEAST_SLEEP: u64 = 20_000;

const NO_SCHEDULES: &str = "this kernel has no /proc/PID/schedstat, which --wall and ptrace need";
const PERF_REMEDY: &str = "allow perf_event_open: set kernel.perf_event_paranoid to 2 or less, \
    and in a container add the capability PERFMON";
const PTRACE_REMEDY: &str = "allow ptrace: run as the program's user or as root, \
    see kernel.yama.ptrace_scope, and in a container add the capability SYS_PTRACE";

fn choose_sampler(
    args: &Args,
    pids: &[TaskId],
    event: SamplingEvent,
    feed: &mut Feed,
) -> Result<Sampler> {
    let perf_trouble = match args.method {
        Some(Method::Ptrace) => None,
        Some(Method::Perf) | None => match PerfEvents::open(event, pids, feed) {
            Ok(events) => return Ok(Sampler::Perf(events)),
            Err(error) => Some(format!("perf_event_open is refused ({})", Error::from(error))),
        },
    };
    if let (Some(trouble), true) = (&perf_trouble, args.resident) {
        return Err(Error::new(format!("{trouble}, and --resident needs it")).remedy(PERF_REMEDY));
    }
    if let (Some(trouble), Some(Method::Perf)) = (&perf_trouble, args.method) {
        return Err(Error::new(trouble).remedy(format!("{PERF_REMEDY}; or use --method ptrace")));
    }
    if let (Some(trouble), false) = (&perf_trouble, has_schedules()) {
        return Err(Error::new(format!("{trouble}, and {NO_SCHEDULES}")).remedy(PERF_REMEDY));
    }
    let tracer = Tracer::new(pids, args.interval).map_err(|error| {
        let trouble = format!("ptrace is refused ({})", Error::from(error));
        match &perf_trouble {
            Some(first) => Error::new(format!("{first}, and {trouble}"))
                .remedy(format!("{PERF_REMEDY}; or {PTRACE_REMEDY}")),
            None => Error::new(trouble).remedy(PTRACE_REMEDY),
        }
    })?;
    if let Some(trouble) = perf_trouble {
        note(format!("{trouble}, so ptrace is used, which stops each running thread for a moment"));
    }
    Ok(Sampler::Ptrace(Box::new(tracer)))
}

/// Makes sure that `--pid` names a process that runs.
fn check_process(pid: TaskId) -> Result<()> {
    match pid.ancestry().filter(|_| pid.is_running()) {
        None => Err(Error::new(format!("there is no process {pid}"))),
        Some(ancestry) if ancestry.process == pid => Ok(()),
        Some(ancestry) => Err(Error::new(format!("{pid} is a thread"))
            .remedy(format!("use --pid {}", ancestry.process))),
    }
}

/// What a recording does each time that it wakes.
struct Sampling<'a> {
    recording: &'a Recording,
    interval: u64,
    sampler: Sampler,
    feed: Feed,
    /// They are visited for `--wall`, and for ptrace.
    threads: Option<Threads>,
    accounting: Accounting,
    next_visit: u64,
    /// Whether the last sleep was to last until that visit.
    is_visit_next: bool,
    next_hand_over: u64,
}

impl Sampling<'_> {
    fn take_samples(&mut self) {
        match (&mut self.sampler, &mut self.threads) {
            (Sampler::Perf(events), _) => events.drain(&mut self.feed),
            (Sampler::Ptrace(tracer), Some(it)) => tracer.collect(&mut it.threads, &mut self.feed),
            (Sampler::Ptrace(_), None) => {}
        }
    }

    fn until_visit(&self) -> Duration {
        Duration::from_nanos(self.next_visit.saturating_sub(system::now()).max(LEAST_SLEEP))
    }

    fn tick(&mut self) -> NextTick {
        let now = system::now();
        if self.feed.is_stalled() {
            if self.sampler.tracer().is_some() {
                self.take_samples();
            }
            return self
                .feed
                .hand_over(now)
                .map_or(NextTick::Finished, |()| NextTick::After(LONGEST_PAUSE));
        }
        if let Some(threads) = self.threads.as_mut().filter(|_| self.is_visit_next) {
            threads.visit(self.recording, &mut self.sampler, &mut self.feed);
            // At even times, the visits could keep step with the program.
            self.next_visit = now + self.interval / 2 + fastrand::u64(..=self.interval);
        }
        let measured = self
            .accounting
            .measure_if_due(|| self.sampler.cpu_time(self.recording.cpu_time()), now);
        self.take_samples();
        if let Some(measured) = measured {
            let traced = self.threads.as_ref().filter(|_| self.sampler.tracer().is_some());
            self.accounting.settle(measured, traced.map_or(0, Threads::left_over), &mut self.feed);
        }
        if now >= self.next_hand_over {
            self.next_hand_over = now + HAND_OVER_NANOS;
            // The writer tells why it has stopped when it is finished.
            if self.feed.hand_over(now).is_err() {
                return NextTick::Finished;
            }
        }
        let pause = self.sampler.longest_pause().min(LONGEST_PAUSE);
        self.is_visit_next = self.threads.is_some() && self.until_visit() <= pause;
        if !self.is_visit_next {
            return NextTick::After(pause);
        }
        self.sampler.tracer().into_iter().for_each(Tracer::prepare_visit);
        NextTick::After(self.until_visit())
    }
}

fn holding(args: &Args, out: &StreamOut) -> Holding {
    let patience = match args.timeline.get().filter(|_| out.is_live()) {
        None => Duration::MAX,
        Some(_) if args.pid.is_empty() => LAUNCHED_PATIENCE,
        Some(_) => ATTACHED_PATIENCE,
    };
    Holding {
        patience,
        shown_as: (out.is_live() && !args.resident).then_some(Stage::Preview),
        timeline: args.timeline.get(),
    }
}

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    profpipe_io::interrupt::end_recording_on_first();
    if (args.wall || args.method == Some(Method::Ptrace)) && !has_schedules() {
        return Err(Error::new(NO_SCHEDULES));
    }
    let pids: Vec<TaskId> = args.pid.iter().copied().map(TaskId).collect();
    pids.iter().copied().try_for_each(check_process)?;
    let (name, start) = match &pids[..] {
        [] => (args.command[0].display().to_string(), Start::OnExec),
        [pid] => (format!("process {pid}"), Start::Now),
        all => (format!("{} processes", all.len()), Start::Now),
    };
    let event = SamplingEvent {
        trigger: if args.resident { Trigger::SomeFaults } else { Trigger::Clock },
        interval: args.interval,
        stack_bytes: 0,
        reach: Reach::All,
        start,
        identify: Identify::ByBuildId,
    };
    let (holding, origin) = (holding(args, &out), system::now());
    // With too little memory for the log, the program still runs, as it does with no recorder.
    let spans = (pids.is_empty() && !args.resident).then(SpanLog::create).and_then(Result::ok);
    let (writer, messages) =
        Writer::start(args, out, origin, spans.as_ref().map(|it| &it.index.table))?;
    let mut feed = Feed::new(event.metadata(), holding, args.command_lines.get(), messages.clone());
    feed.spans = spans;
    let sampler = choose_sampler(args, &pids, event, &mut feed)?;
    let stop = if args.resident { StopTime::WhenAsked } else { StopTime::AtTheEnd };
    let recording = match start {
        Start::Now => Recording::attach(&pids, args.duration)?,
        Start::OnExec => {
            let mut program = Command::new(&args.command[0]);
            feed.spans.iter().for_each(|log| log.offer_to(&mut program));
            let options = LaunchOptions { stop, ..LaunchOptions::lasting(args.duration) };
            Recording::launch(program.args(&args.command[1..]), options)?
        }
    };
    system::allow_many_files();
    let sampler = match sampler {
        Sampler::Perf(events) if args.resident => {
            let report = Report::new(messages, args.timeline.get(), origin);
            return resident::record(recording, events, feed, report, writer, &name);
        }
        sampler => sampler,
    };
    drop(messages);
    let waits = if args.wall { Waits::Measured } else { Waits::Ignored };
    let reach = if let Sampler::Perf(events) = &sampler { Some(events.reach) } else { None };
    let mut sampling = Sampling {
        recording: &recording,
        interval: args.interval.as_nanos() as u64,
        sampler,
        feed,
        threads: (args.wall || reach.is_none())
            .then(|| Threads::new(&recording, start, args.interval, waits, args.timeline.get())),
        accounting: Accounting::new(reach, args.interval, args.timeline.get(), origin),
        next_visit: 0,
        is_visit_next: args.wall,
        next_hand_over: 0,
    };
    let ending = recording.wait(|_| Ok(sampling.tick()));
    let ended_at = system::now();
    sampling.is_visit_next = args.wall;
    sampling.tick();
    sampling.take_samples();
    let ending = ending.map(|it| Ending { cpu: sampling.sampler.cpu_time(it.cpu), ..it });

    let Sampling { mut sampler, mut feed, threads, mut accounting, .. } = sampling;
    let refused = threads.map_or(0, |threads| threads.finish(&mut feed));
    let doubtful = sampler.tracer().map_or(0, |tracer| tracer.doubtful_nanos);
    // A thread that ptrace still holds could not act on the signal that stops the program.
    drop(sampler);
    drop(recording);
    let ending = ending?;
    accounting.settle((ending.cpu, ended_at), 0, &mut feed);
    let sampled = feed.stacks.cpu_nanos().max(ending.cpu.total().as_nanos() as u64);
    let spans = feed.spans.take();
    let summary = feed.finish(&name, system::now());
    let Written { mut profile, out } = writer.finish()?;
    ending.close(&mut profile.header);

    spans.inspect(|log| log.mark_gaps(&mut profile.header));
    summary.tell(Recorder::Sampler, &mut profile.header);
    if doubtful * 100 > sampled * TOLERATED_DOUBT {
        let reason = format!(
            "{}% of the time may be in other places than the system calls that show it, since the recorder \
             got no CPU when it needed one; give it a core of its own, or allow perf_event_open",
            doubtful * 100 / sampled
        );
        warn_incomplete(&mut profile.header, reason);
    }
    if refused > 0 && args.wall {
        let threads = plural(refused, "thread");
        let reason = format!("the waits of {threads} are missing, for lack of permission");
        warn_incomplete(&mut profile.header, reason);
    }
    if summary.samples() == 0 {
        let advice = match (refused, args.wall) {
            (1.., _) => {
                "its threads could not be looked into, as when they are setuid or have a debugger"
            }
            (0, true) => "it ended too soon, so try a shorter --interval",
            (0, false) => "it used little CPU time, so try --wall or a shorter --interval",
        };
        note(format!("{name}: no sample was taken; {advice}"));
    }
    out.finish(&profile).map(|()| ending.outcome)
}
