//! One recording, from the choice of a method to the end of the stream.

use std::process::Command;
use std::time::Duration;

use profpipe_io::{Error, Result, StreamOut, note, plural, warn};
use profpipe_perf::live::{ClockEvent, Identify, Reach, Start};
use profpipe_perf::{Recorder, Summary};
use profpipe_process::proc::has_schedules;
use profpipe_process::{CpuTime, LaunchOptions, NextTick, Recording, TaskId, nanos};
use profpipe_stream::Outcome;
use profpipe_stream::units::Scale;

use super::feed::Feed;
use super::perf_events::PerfEvents;
use super::sampler::Sampler;
use super::system;
use super::threads::{Threads, Waits};
use super::tracer::Tracer;
use super::writer::{Writer, Written};
use crate::{Args, Method};

/// Samples are handed to the writer this often, so that a live report moves.
const HAND_OVER_NANOS: u64 = 20_000_000;
/// The longest sleep between two looks at the rings.
const LONGEST_PAUSE: Duration = Duration::from_millis(5);
/// A profile that misses more than this share of the CPU time, in percent, is incomplete.
const TOLERATED_LOSS: u64 = 5;
/// The kernel counts a process's CPU time in ticks, so less than this many nanoseconds means nothing.
const LEAST_NOTABLE_NANOS: u64 = 30_000_000;

const NO_SCHEDULES: &str = "this kernel has no /proc/PID/schedstat, which --wall and ptrace need";
const PERF_REMEDY: &str = "allow perf_event_open: set kernel.perf_event_paranoid to 2 or less, \
    and in a container add the capability PERFMON";
const PTRACE_REMEDY: &str = "allow ptrace: run as the program's user or as root, \
    see kernel.yama.ptrace_scope, and in a container add the capability SYS_PTRACE";

fn choose_sampler(args: &Args, event: ClockEvent, feed: &mut Feed) -> Result<Sampler> {
    let perf_trouble = match args.method {
        Some(Method::Ptrace) => None,
        Some(Method::Perf) | None => match PerfEvents::open(event, args.pid.map(TaskId), feed) {
            Ok(events) => return Ok(Sampler::Perf(events)),
            Err(error) => Some(format!("perf_event_open is refused ({})", Error::from(error))),
        },
    };
    if let (Some(trouble), Some(Method::Perf)) = (&perf_trouble, args.method) {
        return Err(Error::new(trouble).remedy(format!("{PERF_REMEDY}; or use --method ptrace")));
    }
    if let (Some(trouble), false) = (&perf_trouble, has_schedules()) {
        return Err(Error::new(format!("{trouble}, and {NO_SCHEDULES}")).remedy(PERF_REMEDY));
    }
    let tracer = Tracer::new(args.pid.map(TaskId)).map_err(|error| {
        let trouble = format!("ptrace is refused ({})", Error::from(error));
        match &perf_trouble {
            Some(first) => Error::new(format!("{first}, and {trouble}"))
                .remedy(format!("{PERF_REMEDY}; or {PTRACE_REMEDY}")),
            None => Error::new(trouble).remedy(PTRACE_REMEDY),
        }
    })?;
    if let Some(trouble) = perf_trouble {
        note(format!(
            "{trouble}, so ptrace is used: it shows no kernel frames, slows the program by a few percent, \
             and can now and then make a system call return early, as a signal would"
        ));
    }
    Ok(Sampler::Ptrace(tracer))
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

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    profpipe_io::interrupt::end_recording_on_first();
    if (args.wall || args.method == Some(Method::Ptrace)) && !has_schedules() {
        return Err(Error::new(NO_SCHEDULES));
    }
    let attached = args.pid.map(TaskId);
    attached.map_or(Ok(()), check_process)?;
    let name = attached
        .map_or_else(|| args.command[0].display().to_string(), |pid| format!("process {pid}"));
    let start = if attached.is_some() { Start::Now } else { Start::OnExec };
    let event = ClockEvent {
        interval: args.interval,
        stack_bytes: 0,
        reach: Reach::All,
        start,
        identify: Identify::ByBuildId,
    };
    let (writer, batches) = Writer::start(args, out, system::now())?;
    let roots: Vec<_> = attached.and_then(TaskId::other_root).into_iter().collect();
    let mut feed = Feed::new(event.metadata(), &roots, batches);
    let mut sampler = choose_sampler(args, event, &mut feed)?;
    let recording = match attached {
        Some(pid) => Recording::attach(pid, args.duration)?,
        None => Recording::launch(
            Command::new(&args.command[0]).args(&args.command[1..]),
            LaunchOptions::lasting(args.duration),
        )?,
    };
    system::allow_many_files();
    let waits = if args.wall { Waits::Measured } else { Waits::Ignored };
    let is_polling = args.wall || matches!(sampler, Sampler::Ptrace(_));
    let mut threads = is_polling
        .then(|| Threads::new(&recording, start, args.interval, waits, args.timeline.get()));

    let (mut next_visit, mut next_hand_over) = (system::now(), 0);
    let mut tick = |_: Duration| {
        let now = system::now();
        if let Sampler::Perf(events) = &mut sampler {
            events.drain(&mut feed);
        }
        if let Some(threads) = &mut threads {
            if now >= next_visit {
                threads.visit(&recording, &mut sampler, &mut feed);
                next_visit = (next_visit + args.interval.as_nanos() as u64).max(now);
            } else if let Some(tracer) = sampler.tracer() {
                threads.collect(tracer, &mut feed);
            }
        }
        if now >= next_hand_over {
            next_hand_over = now + HAND_OVER_NANOS;
            // The writer tells why it has stopped when it is finished.
            if feed.hand_over().is_err() {
                return Ok(NextTick::Finished);
            }
        }
        let until_visit =
            if is_polling { next_visit.saturating_sub(system::now()) } else { u64::MAX };
        let pause = sampler.longest_pause().min(LONGEST_PAUSE);
        Ok(NextTick::After(pause.min(Duration::from_nanos(until_visit))))
    };
    let ending = recording.wait(&mut tick).and_then(|ending| tick(ending.elapsed).and(Ok(ending)));

    let reach = if let Sampler::Perf(events) = &sampler { Some(events.reach) } else { None };
    let refused = threads.map_or(0, |threads| threads.finish(&mut feed));
    // A thread that ptrace still holds could not act on the signal that stops the program.
    drop((sampler, recording));
    let ending = ending?;
    let _ = feed.hand_over();
    let summary = feed.finish(&name);
    let Written { mut profile, out, cpu_nanos } = writer.finish()?;
    ending.close(&mut profile.header);

    summary.tell(Recorder::Sampler, &mut profile.header);
    let mut gaps = gaps_in(&summary, reach, ending.cpu, cpu_nanos);
    if refused > 0 {
        gaps.push(format!(
            "{} could not be looked into, for lack of permission",
            plural(refused, "thread")
        ));
    }
    for gap in gaps {
        profpipe_io::warn_of_mark(format!("{name}: {gap}"));
        profile.header.mark_incomplete(gap);
    }
    if summary.samples() == 0 {
        let advice = if args.wall {
            "it ended too soon, so try"
        } else {
            "it used little CPU time, so try --wall or"
        };
        note(format!("{name}: no sample was taken; {advice} a shorter --interval"));
    }
    out.finish(&profile).map(|()| ending.outcome)
}

/// Every program spends a moment in the kernel. Less than this, or than a twentieth, gets no note.
const NOTABLE_KERNEL_NANOS: u64 = 20_000_000;

/// Tells of the CPU time that was not sampled, and returns what makes the profile incomplete.
/// `reach` is that of the perf events, if they were used.
fn gaps_in(summary: &Summary, reach: Option<Reach>, used: CpuTime, sampled: u64) -> Vec<String> {
    let time = |amount: u64| Scale::auto("ns").format(amount);
    let [user, system] = [used.user, used.system].map(|time| nanos(time).cast_unsigned());
    let total = user + system;
    let of_total = |part: u64| {
        format!("about {} ({}% of the CPU time)", time(part), part * 100 / total.max(1))
    };
    let mut gaps = Vec::new();
    let (lost, all) = (summary.lost(), summary.lost() + summary.samples());
    if lost > 0 {
        let what = format!(
            "{} of {all} did not fit into the buffers; use a longer --interval",
            plural(lost, "sample")
        );
        if lost * 100 > all * TOLERATED_LOSS { gaps.push(what) } else { warn(what) }
    }
    if reach == Some(Reach::UserOnly) && system > NOTABLE_KERNEL_NANOS.max(total / 20) {
        note(format!(
            "{} was in the kernel, and is not in the profile; run as root, or use --method ptrace to see who called it",
            of_total(system)
        ));
    }
    let visible = if reach == Some(Reach::UserOnly) { user } else { total };
    let missed = visible.saturating_sub(sampled);
    // The kernel's split into user and system time is itself sampled, and so is rough.
    let tolerated =
        if reach == Some(Reach::UserOnly) { 4 * TOLERATED_LOSS } else { TOLERATED_LOSS };
    if lost == 0 && missed > LEAST_NOTABLE_NANOS && missed * 100 > total * tolerated {
        gaps.push(format!(
            "{} was not sampled, such as that of setuid programs, or of threads and processes that ran for less than --interval",
            of_total(missed)
        ));
    }
    gaps
}
