//! Records a program that is running already, through its inspector, and leaves it running.

pub mod discovery;
pub mod follower;
#[cfg(target_os = "linux")]
mod process;
pub mod relay;

use std::time::{Duration, Instant};

use profpipe_io::{Error, Result, StreamOut, interrupt, note};
use profpipe_process::{Cause, Recording, TaskId, nanos};
use profpipe_stream::{Outcome, Thread};

use crate::Args;
use crate::collector::Timing;
use crate::inspector::{Host, Recorded, Runtime, RuntimeFacts, Session, Shared};
use crate::process_list::SeenProcess;
use crate::unattributed::Use;
use discovery::Endpoint;
use follower::{Follower, PATIENCE};
use relay::Order;

const CHROMIUM_PATH: &str = "/devtools/";
/// How long we wait for the relay to close an inspector. It goes on without us.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub fn record(args: &Args, out: StreamOut) -> Result<Outcome> {
    args.refuse_grants()?;
    interrupt::end_recording_on_first();
    let Some(pid) = args.pid else {
        let address = args.connect.as_deref().unwrap_or_default();
        return discovery::find(address, args.page.as_ref())
            .and_then(|endpoint| record_at(args, &Order::Endpoint(endpoint), out))
            .map_err(|error| error.in_file(address));
    };
    let checked: Result<()> = cfg_select! {
        target_os = "linux" => { process::check_is_node(TaskId(pid)) }
        _ => { Err(Error::new("--pid needs Linux").remedy("use node --inspect and --connect")) }
    };
    checked
        .and_then(|()| record_at(args, &Order::Process(pid), out))
        .map_err(|error| error.in_file(format!("process {pid}")))
}

/// The process of this machine that has the inspector at `endpoint`, and says that it is `pid`.
fn local_process(endpoint: &Endpoint, pid: Option<u32>) -> Option<TaskId> {
    cfg_select! {
        target_os = "linux" => {
            use std::net::ToSocketAddrs;
            let address = endpoint.authority.to_socket_addrs().ok()?.find(|it| it.ip().is_loopback())?;
            let has_port = |it: &TaskId| it.listeners().iter().any(|own| own.address.port() == address.port());
            pid.map(TaskId).filter(has_port)
        }
        _ => { (endpoint, pid, None).2 }
    }
}

/// Fails where recording would spoil what the program measures of itself.
fn check_is_harmless(args: &Args, facts: &RuntimeFacts) -> Result<()> {
    if facts.measures_coverage() && !args.alloc {
        return Err(Error::new("it measures code coverage, which V8 would drop when we detach")
            .remedy("start it under v8-record instead"));
    }
    if facts.has_flag("--heap-prof") && args.alloc && !args.retained {
        return Err(Error::new("it runs with --heap-prof, and V8 has only one heap sampler")
            .remedy("use --retained, which reads that sampler"));
    }
    Ok(())
}

fn record_at(args: &Args, order: &Order, out: StreamOut) -> Result<Outcome> {
    let (snapshot, mut connection) = (args.open_snapshot()?, relay::start()?);
    let asked = Instant::now();
    let may_wait = || asked.elapsed() < PATIENCE && !interrupt::happened();
    let endpoint = relay::connect(&mut connection, order, may_wait)?.ok_or_else(|| {
        Error::new("it opens no inspector: its main thread may be blocked, and an inspector that it opens later is closed at once")
            .remedy("try again; if the program has opened one by itself, use --connect")
    })?;
    // A page in a long task can be sampled, but evaluates nothing.
    let facts = match endpoint.path.starts_with(CHROMIUM_PATH) {
        true => Ok(RuntimeFacts::default()),
        false => RuntimeFacts::ask(&mut connection, may_wait),
    };
    let facts = match facts.and_then(|facts| check_is_harmless(args, &facts).map(|()| facts)) {
        Ok(facts) => facts,
        Err(error) => return (connection.close(CLOSING_TIME), Err(error)).1,
    };
    let process = args.pid.map(TaskId).or_else(|| local_process(&endpoint, facts.pid));
    let shared =
        Shared::new(args, out, process.map_or(Timing::ElapsedOnly, |_| Timing::CpuClocks))?;
    let recording = match process {
        Some(process) => Recording::attach(&[process], args.duration)?,
        None => Recording::remote(args.duration)?,
    };
    let own_cpu = process.and_then(TaskId::status).map_or(Duration::ZERO, |it| it.cpu.total());
    let mut session = Session::new(connection, &shared, Host::Running(facts.runtime), process);
    session.recorded.program =
        process.and_then(|it| it.program(args.command_lines.get())).unwrap_or_default();
    session.shares_heap_sampler = facts.has_flag("--heap-prof");
    session.may_keep_profiler = !facts.has_flag("--cpu-prof");
    let mut follower = Follower::start(session, labels(args, &endpoint, &facts), !args.main_thread);
    let mut ending = recording.wait(|_| follower.tick())?;
    follower.stop()?;
    (ending.elapsed, ending.cpu) = (recording.elapsed(), recording.cpu_time());
    let (connection, mut recorded) = follower.finish(snapshot)?;
    // A program that has ended waits for this.
    if !connection.close(CLOSING_TIME) && args.pid.is_some() {
        note(
            "an inspector that we have opened is closed as soon as its main thread answers, and no other recording needs it",
        );
    }
    if !args.main_thread {
        recorded.gaps.extend(missed_workers(&endpoint, facts.runtime, process));
    }
    if args.no_deopt {
        note("a loop that V8 compiled before the recording may count as its function's caller");
    }
    let mut collector = shared.into_collector();
    ending.close(collector.header());
    let others = ending.cpu.total().saturating_sub(recorded.cpu.saturating_sub(own_cpu));
    collector
        .evidence
        .add(Cause::OtherPrograms, Use { time: nanos(ending.elapsed) / 2, nanos: nanos(others) });
    Recorded::write(&mut [recorded], &mut collector)?;
    let measured = if args.main_thread { Duration::ZERO } else { ending.cpu.total() };
    collector.finish(measured).map(|()| ending.outcome)
}

fn labels(args: &Args, endpoint: &Endpoint, facts: &RuntimeFacts) -> Thread {
    let pid = args.pid.or(facts.pid).map(|pid| pid.to_string()).unwrap_or_default();
    let name = match (&*endpoint.title, facts.runtime) {
        ("", Runtime::Browser) => "page",
        ("", _) => "node",
        (title, _) => title,
    };
    Thread { tid: pid.clone(), pid, name: name.to_owned() }
}

/// Why some JavaScript that belongs to the program was not recorded.
fn missed_workers(endpoint: &Endpoint, runtime: Runtime, process: Option<TaskId>) -> Vec<String> {
    if runtime == Runtime::Browser {
        let reason =
            |url| format!("the shared worker {url} was not recorded; choose it with --page");
        return discovery::shared_workers(endpoint).into_iter().map(reason).collect();
    }
    let is_node = |pid: &TaskId| SeenProcess::read(*pid).is_some_and(|process| process.is_node());
    let children = process.map(TaskId::tree).unwrap_or_default().into_iter().skip(1);
    let pids: Vec<String> = children.filter(is_node).map(|pid| pid.to_string()).collect();
    let reason =
        format!("its Node children ({}) were not recorded; give each to --pid", pids.join(", "));
    Vec::from_iter((!pids.is_empty()).then_some(reason))
}
