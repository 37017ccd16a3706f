//! Records a program that is running already, through its inspector, and leaves it running.

mod connection;
mod discovery;
#[cfg(target_os = "linux")]
mod process;
mod session;

use std::io::Write;
use std::time::{Duration, Instant};

use profpipe_io::{
    Error, Output, Result, StreamOut, interrupt, note, plural, warn, warn_incomplete,
};
use profpipe_process::{NextTick, Recording, TaskId};
use profpipe_stream::{Outcome, Thread};
use serde_json::{Value, json};

use crate::Args;
use crate::collector::Collector;
use crate::plan::{Plan, SNAPSHOT_PRIMER};
use crate::process_list::SeenProcess;
use connection::{Connection, Message, Received, Route};
use discovery::Endpoint;
use session::{Runtime, SamplingState, Session, evaluation};

/// How long a thread gets to answer. One in a system call, or a page in a long task, cannot.
const PATIENCE: Duration = Duration::from_secs(10);
/// Evaluates to Node's pid, and fails in a page.
const NODE_PID: &str = "process.versions.node && process.pid";
const CHROMIUM_PATH: &str = "/devtools/";

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    args.refuse_grants()?;
    let (snapshot, collector) = (args.open_snapshot()?, Collector::new(args, out)?);
    // From here on, Ctrl-C must leave us the time to close an inspector that we open.
    interrupt::end_recording_on_first();
    let Some(pid) = args.pid else {
        let address = args.connect.as_deref().unwrap_or_default();
        return discovery::find(address, args.page.as_ref())
            .and_then(|endpoint| record_at(args, &endpoint, None, collector, snapshot))
            .map_err(|error| error.in_file(address));
    };
    record_process(args, TaskId(pid), collector, snapshot)
        .map_err(|error| error.in_file(format!("process {pid}")))
}

#[cfg(target_os = "linux")]
fn record_process(
    args: &Args,
    pid: TaskId,
    collector: Collector,
    snapshot: Option<Output>,
) -> Result<Outcome> {
    let inner_pid = process::check_is_node(pid)?;
    let (endpoint, opener) = process::inspector(pid)?;
    let result = record_at(args, &endpoint, Some(inner_pid), collector, snapshot);
    if opener == process::Opener::Recorder && !close_inspector(&endpoint) {
        warn(format!("process {pid} still has its inspector open at {}", endpoint.authority));
    }
    result
}

#[cfg(not(target_os = "linux"))]
fn record_process(_: &Args, _: TaskId, _: Collector, _: Option<Output>) -> Result<Outcome> {
    Err(Error::new("--pid needs Linux").remedy("use node --inspect and --connect"))
}

/// Waits for the main thread's answer, outside a session. `None` if the connection ends first.
fn call(connection: &mut Connection, expression: &str) -> Result<Option<Value>> {
    let id = connection.send(&Route::Main, "Runtime.evaluate", &evaluation(expression));
    let asked = Instant::now();
    while asked.elapsed() < PATIENCE {
        match connection.receive()? {
            Received::Message(_, message) if message.id == Some(id) => {
                return Ok(Some(message.value()["result"]["value"].take()));
            }
            Received::Closed => return Ok(None),
            Received::Message(..) | Received::Nothing => {}
        }
    }
    Err(Error::new("it does not answer; its main thread may be blocked, or paused in a debugger"))
}

/// Whether it is closed now. It takes a connection of its own, so that it works after any failure.
#[cfg(target_os = "linux")]
fn close_inspector(endpoint: &Endpoint) -> bool {
    let Ok(mut connection) = Connection::open(endpoint) else { return true };
    matches!(call(&mut connection, "process._debugEnd()"), Ok(None))
        || Connection::open(endpoint).is_err()
}

fn record_at(
    args: &Args,
    endpoint: &Endpoint,
    expected_pid: Option<TaskId>,
    collector: Collector,
    snapshot: Option<Output>,
) -> Result<Outcome> {
    let program =
        expected_pid.and_then(|pid| pid.program(args.command_lines.get())).unwrap_or_default();
    let mut connection = Connection::open(endpoint)?;
    // A page in a long task can be sampled, but evaluates nothing.
    let pid = if endpoint.path.starts_with(CHROMIUM_PATH) {
        None
    } else {
        let closed = || Error::new("it closed the connection");
        call(&mut connection, NODE_PID)?.ok_or_else(closed)?.as_u64()
    };
    if expected_pid.is_some_and(|expected| pid != Some(expected.0.into())) {
        let address = &endpoint.authority;
        return Err(Error::new(format!("the inspector at {address} belongs to another process")));
    }
    let runtime = if pid.is_some() { Runtime::Node } else { Runtime::Browser };
    let pid = args.pid.map(u64::from).or(pid).map(|pid| pid.to_string()).unwrap_or_default();
    let name = match (&*endpoint.title, runtime) {
        ("", Runtime::Node) => "node",
        ("", Runtime::Browser) => "page",
        (title, _) => title,
    };
    let recording = Recording::remote(args.duration)?;
    let mut session = Session::new(connection, collector, Plan::new(args), runtime, &recording);
    session.add(Route::Main, Thread { tid: pid.clone(), pid, name: name.to_owned() });
    if !args.main_thread {
        session.follow_workers(&Route::Main);
    }
    // A program that was started with --inspect-brk or --inspect-wait runs from here.
    session.connection.send(&Route::Main, "Runtime.runIfWaitingForDebugger", &json!({}));
    let ending = recording.wait(|_| {
        session.step()?;
        Ok(if session.is_over() { NextTick::Finished } else { NextTick::After(Duration::ZERO) })
    })?;
    ending.close(session.collector.header());
    session.stop_all();
    let asked = Instant::now();
    while !session.is_closed
        && asked.elapsed() < PATIENCE
        && session.targets.iter().any(|target| target.state == SamplingState::Stopping)
    {
        session.step()?;
    }
    if let Some(file) = snapshot {
        take_snapshot(&mut session, file)?;
    }
    report_gaps(args, &mut session);
    if runtime == Runtime::Browser && !args.main_thread {
        for url in discovery::shared_workers(endpoint) {
            let reason = format!("the shared worker {url} was not recorded; choose it with --page");
            warn_incomplete(session.collector.header(), reason);
        }
    }
    if args.no_deopt {
        note("a loop that V8 compiled before the recording may count as its function's caller");
    }
    let Session { connection, mut collector, targets, .. } = session;
    // A program that has ended waits for this.
    drop(connection);
    targets
        .iter()
        .try_for_each(|target| collector.write(&target.samples, &target.thread, &program))?;
    collector.finish().map(|()| ending.outcome)
}

/// Asks the main thread, and gives the messages before its answer to `on_event`. `None` if it
/// refuses, or the connection ends first.
fn request(
    session: &mut Session,
    method: &str,
    params: &Value,
    mut on_event: impl FnMut(&Message) -> Result<()>,
) -> Result<Option<Value>> {
    let id = session.connection.send(&Route::Main, method, params);
    while !session.is_closed {
        match session.step()? {
            Some(answer) if answer.id == Some(id) => {
                return Ok(answer.error.is_none().then(|| answer.value()));
            }
            Some(event) => on_event(&event)?,
            None => {}
        }
    }
    Ok(None)
}

fn take_snapshot(session: &mut Session, mut file: Output) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Part {
        chunk: String,
    }
    if session.targets[0].state == SamplingState::Stopped {
        let primer = json!({ "expression": SNAPSHOT_PRIMER, "silent": true });
        let primer = request(session, "Runtime.evaluate", &primer, |_| Ok(()))?.unwrap_or_default();
        let object = json!({ "objectId": primer["result"]["objectId"], "ownProperties": true });
        session.connection.send(&Route::Main, "Runtime.getProperties", &object);
        let write = |event: &Message| match &*event.method {
            "HeapProfiler.addHeapSnapshotChunk" => {
                Ok(file.write_all(event.params::<Part>()?.chunk.as_bytes())?)
            }
            _ => Ok(()),
        };
        if request(session, "HeapProfiler.takeHeapSnapshot", &json!({}), write)?.is_some() {
            return file.finish();
        }
    }
    warn("the program ended or stopped answering before it wrote a heap snapshot");
    Ok(())
}

fn report_gaps(args: &Args, session: &mut Session) {
    let mut reasons = Vec::new();
    let mut cut = session.targets.iter().filter(|target| target.state != SamplingState::Stopped);
    if let Some(target) = cut.next() {
        let others = match cut.count() as u64 {
            0 => String::new(),
            count => format!(", and the same goes for {}", plural(count, "other thread")),
        };
        reasons.push(format!(
            "{} ended or stopped answering, so its samples end {:.1}s into the recording{others}",
            target.thread.name,
            target.since.as_secs_f64()
        ));
    }
    if session.foreign_frames > 0 {
        let frames = plural(session.foreign_frames, "frame");
        reasons.push(format!("the page has {frames} in other processes; choose one with --page"));
    }
    let children =
        args.pid.filter(|_| !args.main_thread).map(|pid| TaskId(pid).tree()).unwrap_or_default();
    let is_node = |pid: &TaskId| SeenProcess::read(*pid).is_some_and(|process| process.is_node());
    let children = children.into_iter().skip(1).filter(|&pid| pid != TaskId::own());
    let children: Vec<String> = children.filter(is_node).map(|pid| pid.to_string()).collect();
    if !children.is_empty() {
        let pids = children.join(", ");
        reasons.push(format!("its Node children ({pids}) were not recorded; give each to --pid"));
    }
    reasons.into_iter().for_each(|reason| warn_incomplete(session.collector.header(), reason));
}
