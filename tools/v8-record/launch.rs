//! Records a program that we start. `agent/agent.cjs` describes what happens inside Node. We talk
//! to it through files: the plan and the request to stop go in, and each thread's records come out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use profpipe_cli::OutputPath;
use profpipe_io::{Error, Launch, Output, Result, StreamOut, note, plural, warn, warn_incomplete};
use profpipe_process::node_preload::{ENTRY, HOOKS, INHERIT, Preload};
use profpipe_process::{Program, Stopwatch, survivors};
use profpipe_stream::{Header, Outcome};

use crate::Args;
use crate::census::{Census, is_running};
use crate::collector::Collector;
use crate::command::{self, Kind};
use crate::plan::{Plan, SNAPSHOT_PRIMER};
use crate::records::{self, Progress, Summary, ThreadFile};

const SCRIPTS: [(&str, &str); 7] = [
    (ENTRY, include_str!("agent/preload.cjs")),
    ("agent.cjs", include_str!("agent/agent.cjs")),
    ("hooks.cjs", HOOKS),
    ("inherit.cjs", INHERIT),
    ("sampler.cjs", include_str!("agent/sampler.cjs")),
    ("threads.cjs", include_str!("agent/threads.cjs")),
    ("watcher.cjs", include_str!("agent/watcher.cjs")),
];
/// The file that asks every thread to end its recording.
const STOP: &str = "stop";
/// The status with which the WebAssembly host says that it cannot run a module.
const CANNOT_RUN: i32 = 126;
/// How long a thread gets to begin writing its last samples.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long children get to end by themselves after the program has ended.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The samples and the true CPU time are said to disagree if they are further apart than this.
const NOTABLE_DIFFERENCE: Duration = Duration::from_millis(500);

fn prepare(args: &Args) -> Result<Preload> {
    let preload = Preload::new()?;
    for (name, text) in SCRIPTS {
        preload.add(name, text)?;
    }
    let mut plan = serde_json::json!(Plan::new(args));
    plan["option"] = preload.option().into();
    plan["records"] = preload.records().to_string_lossy().into();
    plan["mainThreadOnly"] = args.main_thread.into();
    plan["snapshotPrimer"] = args.heap_snapshot.as_ref().map(|_| SNAPSHOT_PRIMER).into();
    preload.add("plan", &plan.to_string())?;
    Ok(preload)
}

/// Waits until the program ends or should be stopped.
fn wait(program: &mut Program, stopwatch: &Stopwatch, census: &mut Census) -> io::Result<Outcome> {
    loop {
        match (program.wait(stopwatch.pause(None))?, stopwatch.reason_to_stop()) {
            // Ctrl-C reaches the program too, and may end it before we hear of it.
            (_, Some(Outcome::Interrupted)) => return Ok(Outcome::Interrupted),
            (Some(outcome), _) | (None, Some(outcome)) => return Ok(outcome),
            (None, None) => census.poll(),
        }
    }
}

/// The recorded processes that are still running after a short wait.
fn stragglers(preload: &Preload) -> io::Result<BTreeSet<u32>> {
    let mut pids: BTreeSet<u32> = records::list(preload)?.iter().map(|file| file.pid).collect();
    let began = Instant::now();
    loop {
        pids.retain(|&pid| is_running(pid));
        if pids.is_empty() || began.elapsed() > STRAGGLER_TIMEOUT {
            return Ok(pids);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Asks the threads that still run for their last samples, and waits for those.
fn end_recordings(preload: &Preload) -> io::Result<()> {
    preload.add(STOP, "")?;
    let (asked, mut waiting) = (Instant::now(), records::list(preload)?);
    loop {
        waiting.retain(|file| match file.progress(preload) {
            Ok(Progress::Ended) | Err(_) => false,
            // A heap snapshot takes as long as it takes.
            Ok(Progress::Ending) if file.thread_id == 0 => is_running(file.pid),
            // A thread that is blocked in a system call does not notice the request.
            Ok(_) => asked.elapsed() < STOP_TIMEOUT && is_running(file.pid),
        });
        if waiting.is_empty() {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// What is known when the program has ended.
struct Run {
    outcome: Outcome,
    census: Census,
    /// The recorded processes that outlive it.
    stragglers: BTreeSet<u32>,
}

fn run(
    args: &Args,
    path: &Path,
    kind: Kind,
    preload: &Preload,
    header: &mut Header,
) -> Result<Run> {
    let mut command = command::command(args, path, kind, preload)?;
    let (stopwatch, mut census) = (Stopwatch::start(args.duration), Census::new());
    let mut program = Program::start(&mut command).map_err(|error| match kind {
        Kind::Executable => error
            .in_file(path.display())
            .remedy("name a script, a module or a command, as in: v8-record -- npm test"),
        Kind::Script | Kind::Wasm => error
            .in_file(command::node(args).display())
            .remedy("install Node.js, or name it with --node"),
    })?;
    let mut outcome = wait(&mut program, &stopwatch, &mut census)?;
    let is_cut_short = matches!(outcome, Outcome::Interrupted | Outcome::Stopped);
    let stragglers = if is_cut_short { BTreeSet::new() } else { stragglers(preload)? };
    census.close();
    end_recordings(preload)?;
    if let Ok(mut failure) = preload.open_record("failure") {
        let mut why = String::new();
        failure.read_to_string(&mut why)?;
        if outcome == Outcome::Exited(CANNOT_RUN) {
            return Err(Error::new(why).launch(Launch::Impossible).in_file(path.display()));
        }
        outcome = Outcome::Trapped(why);
    }
    stopwatch.close(header, outcome.clone());
    if is_cut_short {
        // A script with no handler of its own has nothing to do after Ctrl-C, and gets no time.
        let may_clean_up =
            kind == Kind::Executable || preload.open_record("handles-signals").is_ok();
        program.stop(if may_clean_up { &outcome } else { &Outcome::Stopped })?;
    }
    Ok(Run { outcome, census, stragglers })
}

pub fn record(args: &Args, path: &Path, out: StreamOut) -> Result<Outcome> {
    let kind = Kind::of(path).map_err(|error| Error::of_launch(error).in_file(path.display()))?;
    let snapshot = args.heap_snapshot.clone().map(|path| OutputPath { path: Some(path) }.open());
    let snapshot = snapshot.transpose()?;
    let preload = prepare(args)?;
    let mut collector = Collector::new(args, out)?;
    collector.frames.module = (kind == Kind::Wasm).then(|| path.display().to_string());
    collector.frames.hidden = Some(preload.scripts().display().to_string());
    let result = run(args, path, kind, &preload, collector.header()).and_then(|run| {
        let threads = collect(&preload, &mut collector)?;
        if threads.is_empty() && kind != Kind::Executable && run.outcome == Outcome::Exited(0) {
            return Err(Error::new("it ended without writing a profile")
                .in_file(command::node(args).display())
                .remedy("it needs Node 18 or later, with the inspector"));
        }
        report_gaps(args, &run, &threads, &mut collector);
        snapshot.map_or(Ok(()), |file| copy_snapshot(&preload, &threads, &run.outcome, file))?;
        collector.finish().map(|()| run.outcome)
    });
    if survivors() > 0 {
        // The profile is whole, so files that a survivor is still writing are no reason to fail.
        let _ = preload.abandon(&[STOP]);
    }
    result
}

fn collect(preload: &Preload, collector: &mut Collector) -> Result<Vec<(ThreadFile, Summary)>> {
    let origin = Duration::from_nanos(collector.header().time_nanos.cast_unsigned());
    let read = |file: ThreadFile| {
        let summary = file.collect(preload, origin, collector)?;
        Ok((file, summary))
    };
    records::list(preload)?.into_iter().map(read).collect()
}

/// Marks the profile as incomplete for each kind of work that it lacks.
fn report_gaps(args: &Args, run: &Run, threads: &[(ThreadFile, Summary)], into: &mut Collector) {
    let mut reasons = Vec::new();
    let mut cut = threads.iter().filter(|(_, summary)| summary.progress != Progress::Ended);
    if let Some((_, Summary { thread, saved_until, .. })) = cut.next() {
        let others = match cut.count() as u64 {
            0 => String::new(),
            count => format!(", and the same goes for {}", plural(count, "other thread")),
        };
        let kept = saved_until.map_or("it has no samples".to_owned(), |until| {
            format!("its samples end {:.1}s into the recording", until.as_secs_f64())
        });
        reasons.push(format!(
            "{} (pid {}) was killed or blocked before it could finish its profile, so {kept}{others}",
            thread.name, thread.pid
        ));
    }
    let recorded: BTreeSet<(u32, u64)> =
        threads.iter().map(|(file, _)| (file.pid, file.thread_id)).collect();
    let workers =
        threads.iter().flat_map(|(file, summary)| summary.workers.iter().map(|&id| (file.pid, id)));
    if let count @ 1.. = workers.filter(|worker| !recorded.contains(worker)).count() {
        reasons.push(format!("{} could not be recorded", plural(count as u64, "worker thread")));
    }
    if let Some(pid) = run.stragglers.first() {
        reasons.push(format!("process {pid} outlives the program, and is recorded no further"));
    }
    let mut cpu_by_process: BTreeMap<u32, Duration> = BTreeMap::new();
    for (file, summary) in threads {
        let cpu = cpu_by_process.entry(file.pid).or_default();
        *cpu = summary.process_cpu.max(*cpu);
    }
    if threads.is_empty() {
        let outcome = &run.outcome;
        reasons.push(format!(
            "the program {outcome} before any Node under it was recorded, so there are no samples"
        ));
    } else if !args.main_thread {
        reasons.extend(run.census.missed_work(&cpu_by_process));
    }
    if let Some(sampled) = into.busy_time().filter(|_| reasons.is_empty() && !args.main_thread) {
        compare_with_cpu_time(sampled, cpu_by_process.values().sum());
    }
    reasons.into_iter().for_each(|reason| warn_incomplete(into.header(), reason));
}

/// V8 samples by the wall clock, and only the threads that run JavaScript. Its own threads for
/// compiling and collecting garbage often use as much time again, which needs no note.
fn compare_with_cpu_time(sampled: Duration, used: Duration) {
    let explanation = if sampled > used + NOTABLE_DIFFERENCE.max(used / 4) {
        "the rest was spent in blocking calls, or waiting for a core"
    } else if used > sampled * 3 + NOTABLE_DIFFERENCE * 4 {
        "the rest was outside JavaScript's threads, which native-sample shows"
    } else {
        return;
    };
    note(format!(
        "the samples cover {:.1}s, and Node used {:.1}s of CPU time; {explanation}",
        sampled.as_secs_f64(),
        used.as_secs_f64()
    ));
}

fn copy_snapshot(
    preload: &Preload,
    threads: &[(ThreadFile, Summary)],
    outcome: &Outcome,
    mut file: Output,
) -> Result<()> {
    let taker = threads.iter().find(|(_, summary)| summary.takes_snapshot);
    let Some((taker, summary)) = taker.filter(|(_, summary)| summary.progress == Progress::Ended)
    else {
        warn(format!("Node {outcome} before it wrote a heap snapshot"));
        return Ok(());
    };
    if threads.iter().any(|(other, _)| other.pid != taker.pid) {
        note(format!(
            "the heap snapshot is of the first Node process, {}; for another, run it directly or use --pid",
            summary.thread.name
        ));
    }
    io::copy(&mut preload.open_record("snapshot")?, &mut file)?;
    file.finish()
}
