//! Records a program that we start. Each Node process under it connects to a socket of ours, and gets
//! a thread that serves it.

use std::collections::BTreeMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Scope;
use std::time::Duration;

use profpipe_io::{Error, Launch, Output, Result, StreamOut, note, thread, warn, warn_incomplete};
use profpipe_process::node_preload::{ENTRY, HOOKS, INHERIT, Preload};
use profpipe_process::{
    CommandLines, Ending, LaunchOptions, NextTick, Patience, Recording, StopTime, TaskId,
};
use profpipe_stream::Outcome;
use rustix::event::{PollFd, PollFlags, poll};

use crate::Args;
use crate::clocks::lock;
use crate::collector::{Collector, Timing};
use crate::command::{self, ProgramKind};
use crate::inspector::agent::{self, Control, SnapshotState};
use crate::inspector::{Recorded, Shared};
use crate::process_list::ProcessList;

const SCRIPTS: [(&str, &str); 8] = [
    (ENTRY, include_str!("agent/preload.cjs")),
    ("agent.cjs", include_str!("agent/agent.cjs")),
    ("hooks.cjs", HOOKS),
    ("inherit.cjs", INHERIT),
    ("scripts.cjs", include_str!("agent/scripts.cjs")),
    ("shared.cjs", include_str!("agent/shared.cjs")),
    ("spans.cjs", include_str!("agent/spans.cjs")),
    ("watcher.cjs", include_str!("agent/watcher.cjs")),
];
/// The status with which the WebAssembly host says that it cannot run a module.
const CANNOT_RUN: i32 = 126;
/// The processes under the program are listed this often.
pub const LIST_INTERVAL: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

fn prepare(args: &Args) -> Result<Preload> {
    let preload = Preload::new()?;
    for (name, text) in SCRIPTS {
        preload.add(name, text)?;
    }
    let plan = serde_json::json!({
        "option": preload.option(),
        "mainThreadOnly": args.main_thread,
        "commandLines": args.command_lines.get() == CommandLines::Recorded,
        "samplesCpu": !args.alloc,
    });
    preload.add("plan", &plan.to_string())?;
    Ok(preload)
}

/// Serves each process that connects, until `alarm` is closed at its other end.
fn serve_all<'scope>(
    scope: &'scope Scope<'scope, '_>,
    (listener, alarm): (UnixListener, UnixStream),
    serve: &'scope (impl Fn(UnixStream) -> Result<Recorded> + Sync),
) -> Result<Vec<Recorded>> {
    let mut sessions = Vec::new();
    loop {
        let mut ready = [PollFd::new(&listener, PollFlags::IN), PollFd::new(&alarm, PollFlags::IN)];
        if poll(&mut ready, None).is_ok() && !ready[1].revents().is_empty() {
            break;
        }
        if !ready[0].revents().is_empty() {
            let socket = listener.accept()?.0;
            sessions.push(thread::spawn_scoped(scope, || serve(socket))?);
        }
    }
    drop(listener);
    sessions.into_iter().map(|it| it.join().expect("a panic ends the process")).collect()
}

/// Runs the program until it has ended or been stopped.
fn run(
    args: &Args,
    (path, kind): (&Path, ProgramKind),
    preload: &Preload,
    control: &Control,
) -> Result<(Ending, ProcessList)> {
    let mut command = command::command(args, path, kind, preload)?;
    let options =
        LaunchOptions { stop: StopTime::WhenAsked, ..LaunchOptions::lasting(args.duration) };
    let recording = Recording::launch(&mut command, options).map_err(|error| match kind {
        _ if error.launch_failure().is_none() => error,
        ProgramKind::Script | ProgramKind::Wasm => {
            error.remedy("install Node.js, or name it with --node")
        }
        _ => error.remedy("name a script, a module or a command, as in: v8-record -- npm test"),
    })?;
    let mut processes = ProcessList::default();
    let mut ending = recording.wait(|_| {
        processes.look(&recording);
        Ok(NextTick::After(LIST_INTERVAL))
    })?;
    processes.look(&recording);
    control.must_stop.store(true, SeqCst);
    while control.sampling.load(SeqCst) > 0 {
        std::thread::sleep(POLL_INTERVAL);
    }
    (ending.elapsed, ending.cpu) = (recording.elapsed(), recording.cpu_time());
    if let Some(why) = lock(&control.failure).take() {
        if ending.outcome == Outcome::Exited(CANNOT_RUN) {
            return Err(Error::new(why).launch(Launch::Impossible).in_file(path.display()));
        }
        ending.outcome = Outcome::Trapped(why);
    }
    // A script with no handler of its own has nothing to do after Ctrl-C, and gets no time.
    let may_clean_up = kind == ProgramKind::Executable || control.handles_signals.load(SeqCst);
    recording.stop(if may_clean_up { Patience::AfterCtrlC } else { Patience::None });
    Ok((ending, processes))
}

pub fn record(args: &Args, path: &Path, out: StreamOut) -> Result<Outcome> {
    let kind =
        ProgramKind::of(path).map_err(|error| Error::of_launch(error).in_file(path.display()))?;
    if kind != ProgramKind::Wasm {
        args.refuse_grants()?;
    }
    match kind {
        ProgramKind::Bun => return Err(command::refusal_of_bun().in_file(path.display())),
        #[cfg(target_os = "linux")]
        ProgramKind::Deno => return crate::deno::record(args, path, out),
        _ => {}
    }
    let (snapshot, preload, control) = (args.open_snapshot()?, prepare(args)?, Control::default());
    if snapshot.is_some() {
        *lock(&control.snapshot) = SnapshotState::Wanted;
    }
    let shared = Shared::new(args, out, Timing::CpuClocks)?;
    let module = (kind == ProgramKind::Wasm).then(|| path.display().to_string());
    lock(&shared.collector).frames.module = module;
    lock(&shared.collector).frames.hidden = Some(preload.scripts().display().to_string());
    let (listener, (alarm, bell)) = (preload.listen("socket")?, UnixStream::pair()?);
    let serve = |socket| agent::serve(socket, &shared, &control, !args.main_thread);
    let ((mut ending, processes), mut recorded) = std::thread::scope(|scope| {
        let server = thread::spawn_scoped(scope, || serve_all(scope, (listener, alarm), &serve))?;
        let ran = run(args, (path, kind), &preload, &control);
        [&control.must_stop, &control.must_leave].iter().for_each(|flag| flag.store(true, SeqCst));
        drop(bell);
        Ok::<_, Error>((ran?, server.join().expect("a panic ends the process")?))
    })?;
    recorded.iter_mut().take(1).for_each(|it| it.gaps.extend(preload.lack_of_room()));
    let copy = |file| {
        copy_snapshot(&preload, &lock(&control.snapshot), (&recorded, &ending.outcome), file)
    };
    let copied = snapshot.map_or(Ok(()), copy);
    if !ending.left_running.is_empty() {
        // The profile is whole, so a failure to tidy up after a survivor is no reason to fail.
        let _ = preload.abandon();
    }
    copied?;
    // Other programs are not recorded anyway, and count only by the CPU time that they use.
    ending.left_running.retain(|&pid| recorded.iter().any(|it| it.process == Some(pid)));
    if recorded.is_empty()
        && kind != ProgramKind::Executable
        && ending.outcome == Outcome::Exited(0)
    {
        return Err(Error::new("it ended without writing a profile")
            .in_file(command::node(args).display())
            .remedy("it needs Node 18 or later, with the inspector"));
    }
    let mut collector = shared.into_collector();
    if args.alloc && kind == ProgramKind::Wasm {
        let reason = "V8's heap sampler misses linear memory and most objects of wasm-gc; wasm-alloc counts them all";
        warn_incomplete(collector.header(), reason);
    }
    deliver(args, ending, &processes, &mut recorded, collector)
}

/// Writes the profile of a program that we have started.
pub fn deliver(
    args: &Args,
    ending: Ending,
    processes: &ProcessList,
    recorded: &mut [Recorded],
    mut collector: Collector,
) -> Result<Outcome> {
    ending.close(collector.header());
    let mut cpu_by_process: BTreeMap<TaskId, Duration> = BTreeMap::new();
    cpu_by_process.extend(recorded.iter().filter_map(|it| Some((it.process?, it.cpu))));
    if recorded.is_empty() {
        let outcome = &ending.outcome;
        let reason = format!(
            "the program {outcome} before any Node under it was recorded, so there are no samples"
        );
        warn_incomplete(collector.header(), reason);
    } else if !args.main_thread {
        processes.tell(&cpu_by_process, ending.cpu.total(), &mut collector);
    }
    Recorded::write(recorded, &mut collector)?;
    let measured = if args.main_thread { Duration::ZERO } else { ending.cpu.total() };
    collector.finish(measured).map(|()| ending.outcome)
}

fn copy_snapshot(
    preload: &Preload,
    state: &SnapshotState,
    (recorded, outcome): (&[Recorded], &Outcome),
    mut file: Output,
) -> Result<()> {
    let SnapshotState::Written(name) = state else {
        warn(format!("Node {outcome} before it wrote a heap snapshot"));
        return Ok(());
    };
    if recorded.len() > 1 {
        note(format!(
            "the heap snapshot is of the first Node process, {name}; for another, run it directly or use --pid"
        ));
    }
    std::io::copy(&mut preload.open_record("snapshot")?, &mut file)?;
    file.finish()
}
