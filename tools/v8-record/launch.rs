//! Records a program that we start. `agent/agent.cjs` describes what happens inside Node. We talk
//! to it through files: the plan and the request to stop go in, and each thread's records come out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use profpipe_io::{Error, Launch, Output, Result, StreamOut, note, plural, warn, warn_incomplete};
use profpipe_process::node_preload::{ENTRY, HOOKS, INHERIT, Preload};
use profpipe_process::{
    CommandLines, Ending, LaunchOptions, NextTick, Patience, Recording, StopTime, TaskId,
};
use profpipe_stream::Outcome;

use crate::Args;
use crate::collector::Collector;
use crate::command::{self, ProgramKind};
use crate::plan::{Plan, SNAPSHOT_PRIMER};
use crate::process_list::ProcessList;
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
/// The processes under the program are listed this often.
const LIST_INTERVAL: Duration = Duration::from_millis(100);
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
    plan["commandLines"] = (args.command_lines.get() == CommandLines::Recorded).into();
    plan["snapshotPrimer"] = args.heap_snapshot.as_ref().map(|_| SNAPSHOT_PRIMER).into();
    preload.add("plan", &plan.to_string())?;
    Ok(preload)
}

/// Asks the threads that still run for their last samples, and waits for those.
fn end_recordings(preload: &Preload) -> Result<()> {
    preload.add(STOP, "")?;
    let (asked, mut waiting) = (Instant::now(), records::list(preload)?);
    loop {
        waiting.retain(|file| match file.progress(preload) {
            Ok(Progress::Ended) | Err(_) => false,
            // A heap snapshot takes as long as it takes.
            Ok(Progress::Ending) if file.thread_id == 0 => file.pid.is_running(),
            // A thread that is blocked in a system call does not notice the request.
            Ok(_) => asked.elapsed() < STOP_TIMEOUT && file.pid.is_running(),
        });
        if waiting.is_empty() {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn run(
    args: &Args,
    path: &Path,
    kind: ProgramKind,
    preload: &Preload,
) -> Result<(Ending, ProcessList)> {
    let mut command = command::command(args, path, kind, preload)?;
    let options =
        LaunchOptions { stop: StopTime::WhenAsked, ..LaunchOptions::lasting(args.duration) };
    let recording = Recording::launch(&mut command, options).map_err(|error| match kind {
        _ if error.launch_failure().is_none() => error,
        ProgramKind::Executable => {
            error.remedy("name a script, a module or a command, as in: v8-record -- npm test")
        }
        ProgramKind::Script | ProgramKind::Wasm => {
            error.remedy("install Node.js, or name it with --node")
        }
    })?;
    let mut processes = ProcessList::default();
    let mut ending = recording.wait(|_| {
        processes.look(&recording);
        Ok(NextTick::After(LIST_INTERVAL))
    })?;
    processes.look(&recording);
    end_recordings(preload)?;
    ending.elapsed = recording.elapsed();
    if let Ok(mut failure) = preload.open_record("failure") {
        let mut why = String::new();
        failure.read_to_string(&mut why)?;
        if ending.outcome == Outcome::Exited(CANNOT_RUN) {
            return Err(Error::new(why).launch(Launch::Impossible).in_file(path.display()));
        }
        ending.outcome = Outcome::Trapped(why);
    }
    // A script with no handler of its own has nothing to do after Ctrl-C, and gets no time.
    let may_clean_up =
        kind == ProgramKind::Executable || preload.open_record("handles-signals").is_ok();
    recording.stop(if may_clean_up { Patience::AfterCtrlC } else { Patience::None });
    Ok((ending, processes))
}

pub fn record(args: &Args, path: &Path, out: StreamOut) -> Result<Outcome> {
    let kind =
        ProgramKind::of(path).map_err(|error| Error::of_launch(error).in_file(path.display()))?;
    if kind != ProgramKind::Wasm {
        args.refuse_grants()?;
    }
    let snapshot = args.open_snapshot()?;
    let preload = prepare(args)?;
    let mut collector = Collector::new(args, out)?;
    collector.frames.module = (kind == ProgramKind::Wasm).then(|| path.display().to_string());
    collector.frames.hidden = Some(preload.scripts().display().to_string());
    let (mut ending, processes) = run(args, path, kind, &preload)?;
    let has_survivors = !ending.left_running.is_empty();
    let result = records::list(&preload).map_err(Error::from).and_then(|files| {
        // Other programs are not recorded anyway, and count only by the CPU time that they use.
        ending.left_running.retain(|&pid| files.iter().any(|file| file.pid == pid));
        ending.close(collector.header());
        let read = |file: ThreadFile| {
            let summary = file.collect(&preload, ending.began, &mut collector)?;
            Ok((file, summary))
        };
        let threads: Vec<(ThreadFile, Summary)> =
            files.into_iter().map(read).collect::<Result<_>>()?;
        if let Some(reason) = preload.lack_of_room() {
            warn_incomplete(collector.header(), reason);
        } else if threads.is_empty()
            && kind != ProgramKind::Executable
            && ending.outcome == Outcome::Exited(0)
        {
            return Err(Error::new("it ended without writing a profile")
                .in_file(command::node(args).display())
                .remedy("it needs Node 18 or later, with the inspector"));
        } else {
            report_gaps(args, &ending, &processes, &threads, &mut collector);
        }
        snapshot.map_or(Ok(()), |file| copy_snapshot(&preload, &threads, &ending.outcome, file))?;
        collector.finish().map(|()| ending.outcome)
    });
    if has_survivors {
        // The profile is whole, so files that a survivor is still writing are no reason to fail.
        let _ = preload.abandon(&[STOP]);
    }
    result
}

/// Marks the profile as incomplete for each kind of work that it lacks.
fn report_gaps(
    args: &Args,
    ending: &Ending,
    processes: &ProcessList,
    threads: &[(ThreadFile, Summary)],
    into: &mut Collector,
) {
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
    let recorded: BTreeSet<(TaskId, u64)> =
        threads.iter().map(|(file, _)| (file.pid, file.thread_id)).collect();
    let workers =
        threads.iter().flat_map(|(file, summary)| summary.workers.iter().map(|&id| (file.pid, id)));
    if let count @ 1.. = workers.filter(|worker| !recorded.contains(worker)).count() {
        reasons.push(format!("{} could not be recorded", plural(count as u64, "worker thread")));
    }
    let mut cpu_by_process: BTreeMap<TaskId, Duration> = BTreeMap::new();
    for (file, summary) in threads {
        let cpu = cpu_by_process.entry(file.pid).or_default();
        *cpu = summary.process_cpu.max(*cpu);
    }
    if threads.is_empty() {
        let outcome = &ending.outcome;
        reasons.push(format!(
            "the program {outcome} before any Node under it was recorded, so there are no samples"
        ));
    } else if !args.main_thread {
        reasons.extend(processes.missed_work(&cpu_by_process, ending.cpu.total()));
    }
    if let Some(sampled) = into
        .busy_time()
        .filter(|_| reasons.is_empty() && ending.left_running.is_empty() && !args.main_thread)
    {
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
