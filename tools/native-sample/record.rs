//! One recording, from the choice of a method to the end of the stream.

use std::time::Duration;

use profpipe_io::{Error, Result, StreamOut, note, plural, warn};
use profpipe_perf::live::{ClockEvent, Identify, Reach, Start};
use profpipe_perf::{Recorder, Summary};
use profpipe_process::Stopwatch;
use profpipe_stream::units::Scale;
use profpipe_stream::{Header, Outcome};

use super::feed::Feed;
use super::perf_events::PerfEvents;
use super::procfs::{self, CpuTime};
use super::ptrace::Tracer;
use super::sampler::Sampler;
use super::target::Target;
use super::threads::{Threads, Waits};
use super::writer::{Writer, Written};
use crate::{Args, Method};

/// Samples are handed to the writer this often, so that a live report moves.
const HAND_OVER_NANOS: u64 = 20_000_000;
/// The longest sleep, after which the end of the program is noticed.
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
        Some(Method::Perf) | None => match PerfEvents::open(event, args.pid, feed) {
            Ok(events) => return Ok(Sampler::Perf(events)),
            Err(error) => Some(format!("perf_event_open is refused ({})", Error::from(error))),
        },
    };
    if let (Some(trouble), Some(Method::Perf)) = (&perf_trouble, args.method) {
        return Err(Error::new(trouble).remedy(format!("{PERF_REMEDY}; or use --method ptrace")));
    }
    if let (Some(trouble), false) = (&perf_trouble, procfs::has_schedules()) {
        return Err(Error::new(format!("{trouble}, and {NO_SCHEDULES}")).remedy(PERF_REMEDY));
    }
    let tracer = Tracer::new(args.pid).map_err(|error| {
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

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    profpipe_io::interrupt::end_recording_on_first();
    if (args.wall || args.method == Some(Method::Ptrace)) && !procfs::has_schedules() {
        return Err(Error::new(NO_SCHEDULES));
    }
    let attached = args.pid.map(Target::attach).transpose()?;
    let start = if attached.is_some() { Start::Now } else { Start::OnExec };
    let event = ClockEvent {
        interval: args.interval,
        stack_bytes: 0,
        reach: Reach::All,
        start,
        identify: Identify::ByBuildId,
    };
    // The other threads are started before any event is opened, or they would inherit it.
    let (writer, batches) = Writer::start(args, out, procfs::now());
    let roots: Vec<_> = args.pid.and_then(procfs::other_root).into_iter().collect();
    let mut feed = Feed::new(event.metadata(), &roots, batches);
    let mut sampler = choose_sampler(args, event, &mut feed)?;
    let mut target = attached.map_or_else(|| Target::launch(&args.command), Ok)?;
    procfs::allow_many_files();
    let waits = if args.wall { Waits::Measured } else { Waits::Ignored };
    let is_polling = args.wall || matches!(sampler, Sampler::Ptrace(_));
    let mut threads =
        is_polling.then(|| Threads::new(&target, args.interval, waits, args.timeline.get()));
    let stopwatch = Stopwatch::start(args.duration);

    let (mut next_tick, mut next_hand_over) = (procfs::now(), 0);
    let outcome = loop {
        let ended = target.poll();
        let now = procfs::now();
        if let Sampler::Perf(events) = &mut sampler {
            events.drain(&mut feed);
        }
        if let Some(threads) = &mut threads {
            if now >= next_tick {
                threads.visit(&target, &mut sampler, &mut feed);
                next_tick = (next_tick + args.interval.as_nanos() as u64).max(now);
            } else if let Some(tracer) = sampler.tracer() {
                threads.collect(tracer, &mut feed);
            }
        }
        // Ctrl-C reaches the program too, and may end it before we hear of it.
        match (stopwatch.reason_to_stop(), ended) {
            (Some(Outcome::Interrupted), _) => break Outcome::Interrupted,
            (_, Some(outcome)) | (Some(outcome), None) => break outcome,
            (None, None) => {}
        }
        if now >= next_hand_over {
            next_hand_over = now + HAND_OVER_NANOS;
            if feed.hand_over().is_err() {
                return writer.finish().map(|_| Outcome::Stopped);
            }
        }
        let pause = sampler.longest_pause();
        let until_tick =
            threads.as_ref().map(|_| Duration::from_nanos(next_tick.saturating_sub(procfs::now())));
        std::thread::sleep(pause.min(LONGEST_PAUSE).min(until_tick.unwrap_or(Duration::MAX)));
    };

    let mut header = Header::default();
    stopwatch.close(&mut header, outcome.clone());
    let reach = if let Sampler::Perf(events) = &sampler { Some(events.reach) } else { None };
    let refused = threads.map_or(0, |threads| threads.finish(&mut feed));
    drop(sampler);
    let used = target.cpu_time();
    let survivors = target.finish(&outcome);
    let _ = feed.hand_over();
    let summary = feed.finish(&target.name);
    let Written { mut profile, out, cpu_nanos } = writer.finish()?;
    (profile.header.time_nanos, profile.header.duration_nanos) =
        (header.time_nanos, header.duration_nanos);
    profile.header.outcome = header.outcome;

    summary.tell(Recorder::Sampler, &mut profile.header);
    let mut gaps = gaps_in(&summary, reach, used, cpu_nanos);
    if refused > 0 {
        gaps.push(format!(
            "{} could not be looked into, for lack of permission",
            plural(refused, "thread")
        ));
    }
    if survivors > 0 {
        gaps.push("it left processes running, which are recorded no further".to_owned());
    }
    for gap in gaps {
        warn(format!("{}: {gap}", target.name));
        profile.header.mark_incomplete(gap);
    }
    if summary.samples() == 0 {
        let advice = if args.wall {
            "it ended too soon, so try"
        } else {
            "it used little CPU time, so try --wall or"
        };
        note(format!("{}: no sample was taken; {advice} a shorter --interval", target.name));
    }
    out.finish(&profile).map(|()| outcome)
}

/// Tells of the CPU time that was not sampled, and returns what makes the profile incomplete.
/// `reach` is that of the perf events, if they were used.
fn gaps_in(summary: &Summary, reach: Option<Reach>, used: CpuTime, sampled: u64) -> Vec<String> {
    let time = |amount: u64| Scale::auto("ns").format(amount);
    let total = used.user + used.system;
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
    if reach == Some(Reach::UserOnly) && used.system > 0 {
        note(format!(
            "{} was in the kernel, and is not in the profile; run as root, or use --method ptrace to see who called it",
            of_total(used.system)
        ));
    }
    let visible = if reach == Some(Reach::UserOnly) { used.user } else { total };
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
