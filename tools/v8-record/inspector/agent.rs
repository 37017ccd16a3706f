//! Serves the agent in one Node process that we have started. `agent/agent.cjs` describes its side.
//!
//! A thread that starts or ends waits until its question, which has a ticket, is answered.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use profpipe_classify::file_name;
use profpipe_io::Result;
use profpipe_process::TaskId;
use profpipe_stream::{Program, Thread};
use profpipe_v8::file_of_script;
use serde::Deserialize;
use serde_json::{Value, json};

use super::thread::{Checkpoints, SamplingState};
use super::{Connection, Host, Message, Recorded, Route, Session, Shared, Target};
use crate::clocks::lock;
use crate::sources::Compiled;

/// A thread in a system call cannot answer, and is given up after this long.
const PATIENCE: Duration = Duration::from_secs(2);
/// A worker is reached only through the main thread, which may be in such a call. One that starts
/// waits this long for it, and one that ends that long.
const PATIENCE_AT_START: Duration = Duration::from_secs(1);
const PATIENCE_AT_END: Duration = Duration::from_secs(10);
/// A worker that has used more than this before its profiler started has missed some of its work.
const NOTABLE_NANOS: i64 = 100_000_000;

/// Node's `threadId`, which is 0 for the main thread.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct NodeThread(u64);

impl NodeThread {
    const MAIN: Self = Self(0);
}

/// What the agent says. Each event has some of these.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Notice {
    ticket: u64,
    thread: NodeThread,
    parent: NodeThread,
    tid: Option<u32>,
    name: String,
    executable: String,
    /// It is empty unless the user has asked for it.
    command: String,
    has_heap_profiler: bool,
    /// The bytes that the thread has outside its heap, if allocations are sampled.
    external: Option<i64>,
    /// The file in which the thread logs its spans.
    spans: Option<std::path::PathBuf>,
    /// Whether the thread that ends is the one that waits.
    is_waiting: bool,
    why: String,
    url: String,
    text: String,
    start_line: i64,
    start_column: i64,
}

/// What the recorder and the sessions of all processes tell each other.
#[derive(Default)]
pub struct Control {
    /// Set by the recorder: all threads are to give their last samples.
    pub must_stop: AtomicBool,
    /// Set by the recorder: the connections are to be closed.
    pub must_leave: AtomicBool,
    /// How many sessions have not yet done as `must_stop` asks.
    pub sampling: AtomicUsize,
    pub handles_signals: AtomicBool,
    /// Why our host for WebAssembly has failed.
    pub failure: Mutex<Option<String>>,
    pub snapshot: Mutex<SnapshotState>,
}

#[derive(Default, PartialEq, Eq)]
pub enum SnapshotState {
    #[default]
    Unwanted,
    Wanted,
    /// The first process is to take it.
    Claimed,
    /// By the script of this name.
    Written(String),
}

#[derive(Default)]
struct KnownThread {
    announcement: Option<Notice>,
    /// The way to it, and its script.
    address: Option<(Route, String)>,
    target: Option<Target>,
    /// The ticket with which it waits to start, and since when.
    waiting: Option<(u64, Duration)>,
    /// It may be told to end before it has told of its start.
    is_ending: bool,
}

struct Agent<'a> {
    session: Session<'a>,
    control: &'a Control,
    threads: BTreeMap<NodeThread, KnownThread>,
    /// The tickets that wait for some threads to end.
    endings: Vec<(u64, Vec<Target>)>,
    watcher: Option<TaskId>,
    owes_snapshot: bool,
    is_stopping: bool,
}

/// Records the process at the other end of `socket`, until it or the recording ends.
pub fn serve(
    socket: UnixStream,
    shared: &Shared,
    control: &Control,
    follows_workers: bool,
) -> Result<Recorded> {
    let process = profpipe_process::peer_of(&socket);
    let mut session = Session::new(Connection::new(socket)?, shared, Host::Agent, process);
    if follows_workers {
        let params = json!({ "waitForDebuggerOnStart": false });
        session.connection.send(&Route::Main, "NodeWorker.enable", &params);
    }
    let mut snapshot = lock(&control.snapshot);
    let owes_snapshot = *snapshot == SnapshotState::Wanted;
    if owes_snapshot {
        *snapshot = SnapshotState::Claimed;
    }
    drop(snapshot);
    let main =
        KnownThread { address: Some((Route::Main, String::new())), ..KnownThread::default() };
    let threads = BTreeMap::from([(NodeThread::MAIN, main)]);
    let mut agent = Agent {
        session,
        control,
        threads,
        endings: Vec::new(),
        watcher: None,
        owes_snapshot,
        is_stopping: false,
    };
    control.sampling.fetch_add(1, SeqCst);
    let sampled = agent.sample();
    control.sampling.fetch_sub(1, SeqCst);
    sampled?;
    while !agent.session.is_closed && !control.must_leave.load(SeqCst) {
        agent.serve()?;
    }
    Ok(agent.session.finish(agent.watcher).1)
}

impl Agent<'_> {
    fn sample(&mut self) -> Result<()> {
        while !self.session.is_closed && !self.control.must_stop.load(SeqCst) {
            self.serve()?;
        }
        self.is_stopping = true;
        self.session.stop_all(PATIENCE);
        while !self.session.is_settled() {
            self.serve()?;
        }
        self.take_snapshot()?;
        if !self.session.recorded.threads.is_empty() {
            let ask = ("Agent.handlesSignals", json!({}));
            let answer = self.session.request_within(PATIENCE, Target::MAIN, ask, |_| Ok(false))?;
            self.control
                .handles_signals
                .fetch_or(answer.is_some_and(|it| it["value"] == true), SeqCst);
        }
        Ok(())
    }

    fn serve(&mut self) -> Result<()> {
        self.session.serve()?;
        while let Some((_, event)) = self.session.events.pop_front() {
            self.event(&event)?;
        }
        self.answer_starts();
        let now = self.session.shared.elapsed();
        for (ticket, targets) in std::mem::take(&mut self.endings) {
            if !targets.iter().all(|&target| self.session.thread(target).is_settled(now)) {
                self.endings.push((ticket, targets));
                continue;
            }
            if targets.contains(&Target::MAIN) {
                self.take_snapshot()?;
                self.session.list_threads();
            }
            self.answer(ticket, true);
        }
        Ok(())
    }

    fn take_snapshot(&mut self) -> Result<()> {
        if std::mem::take(&mut self.owes_snapshot) && self.session.have_snapshot_written()? {
            let name = self.session.thread(Target::MAIN).labels.name.clone();
            *lock(&self.control.snapshot) = SnapshotState::Written(name);
        }
        Ok(())
    }

    fn answer(&mut self, ticket: u64, is_done: bool) {
        let params = json!({ "ticket": ticket, "isDone": is_done });
        self.session.connection.send(&Route::Main, "Agent.answer", &params);
    }

    /// Lets the threads go on whose profilers run, or will not run soon.
    fn answer_starts(&mut self) {
        let (now, mut answers) = (self.session.shared.elapsed(), Vec::new());
        for (&id, thread) in &mut self.threads {
            let Some((ticket, since)) = thread.waiting else { continue };
            let state = thread.target.map(|target| self.session.thread(target).state);
            let is_hopeful = match state {
                None => thread.address.is_none() && !self.is_stopping,
                Some(state) => state == SamplingState::Starting,
            };
            if !is_hopeful || (id != NodeThread::MAIN && now > since + PATIENCE_AT_START) {
                thread.waiting = None;
                answers.push((ticket, matches!(state, Some(SamplingState::Sampling { .. }))));
            }
        }
        answers.into_iter().for_each(|(ticket, is_done)| self.answer(ticket, is_done));
    }

    /// Starts a thread's profiler, if both it and Node have told of it.
    fn start(&mut self, id: NodeThread) {
        let is_ending =
            self.ancestors(id).any(|it| self.threads.get(&it).is_some_and(|it| it.is_ending));
        let thread = self.threads.entry(id).or_default();
        let (Some(notice), Some((route, script))) = (&thread.announcement, &thread.address) else {
            return;
        };
        if self.is_stopping || is_ending {
            return;
        }
        let names = [
            file_name(script),
            &notice.name,
            if id == NodeThread::MAIN { "node" } else { "worker" },
        ];
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or_default().to_owned();
        let pid = self.session.recorded.process.map(|it| it.to_string()).unwrap_or_default();
        let labels = Thread { name, tid: format!("{pid}.{}", id.0), pid };
        thread.target = self.session.add(route.clone(), labels, notice.tid.map(TaskId));
        if let Some(target) = thread.target {
            self.session.thread(target).samples.log.path.clone_from(&notice.spans);
            self.session.thread(target).first_external = notice.external;
        }
        let used = thread.target.map_or(0, |target| self.session.thread(target).first_reading);
        if thread.waiting.is_none() && used > NOTABLE_NANOS {
            let reason = "a worker started while the main thread was blocked, and its first samples are missing";
            self.session.recorded.gaps.push(reason.to_owned());
        }
    }

    /// A thread, the one that has started it, and so on.
    fn ancestors(&self, id: NodeThread) -> impl Iterator<Item = NodeThread> {
        std::iter::successors(Some(id), |id| {
            Some(self.threads.get(id)?.announcement.as_ref()?.parent).filter(|it| it < id)
        })
    }

    /// The sampled threads among `root` and all under it, which end with it.
    fn family(&self, root: NodeThread) -> Vec<Target> {
        let under = self.threads.iter().filter(|(id, _)| self.ancestors(**id).any(|it| it == root));
        under.filter_map(|(_, thread)| thread.target).collect()
    }

    fn event(&mut self, event: &Message) -> Result<()> {
        if event.method == "NodeWorker.attachedToWorker" {
            let params: Value = event.params()?;
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            // Its title is like `[worker 3] name`. The `workerId` counts in another order.
            let title = text(&params["workerInfo"]["title"]);
            let number = title.split([' ', ']']).nth(1).and_then(|it| it.parse().ok());
            let id = NodeThread(number.unwrap_or(u64::MAX));
            let script = file_of_script(&text(&params["workerInfo"]["url"]));
            self.threads.entry(id).or_default().address =
                Some((Route::NodeWorker(text(&params["sessionId"])), script));
            self.start(id);
        }
        let Some(kind) = event.method.strip_prefix("Agent.") else { return Ok(()) };
        let notice: Notice = event.params()?;
        let (id, shared) = (notice.thread, self.session.shared);
        match kind {
            "watching" => {
                let process = self.session.recorded.process;
                self.watcher =
                    process.zip(notice.tid).and_then(|(it, tid)| it.thread_known_as(TaskId(tid)));
            }
            "threadStarted" => {
                if id == NodeThread::MAIN {
                    let (name, command) =
                        (file_name(&notice.executable).to_owned(), notice.command.clone());
                    self.session.recorded.program = Program { name, command };
                    self.session.shares_heap_sampler = notice.has_heap_profiler;
                }
                let thread = self.threads.entry(id).or_default();
                (thread.waiting, thread.announcement) =
                    (Some((notice.ticket, shared.elapsed())), Some(notice));
                self.start(id);
            }
            "keepsProfiler" => {
                if let Some(target) = self.threads.get(&id).and_then(|thread| thread.target) {
                    self.session.thread(target).checkpoints = Checkpoints::Allowed;
                }
            }
            "threadEnding" => {
                let (family, own) =
                    (self.family(id), self.threads.get(&id).and_then(|it| it.target));
                self.is_stopping |= id == NodeThread::MAIN;
                for &target in family.iter().rev() {
                    let is_waiting = notice.is_waiting && Some(target) == own;
                    self.session.stop(target, if is_waiting { PATIENCE_AT_END } else { PATIENCE });
                }
                let thread = self.threads.entry(id).or_default();
                thread.is_ending = true;
                if thread.announcement.is_some()
                    && thread.waiting.is_none()
                    && thread.address.is_none()
                {
                    let reason =
                        "a worker ran while the main thread was blocked, and could not be recorded";
                    self.session.recorded.gaps.push(reason.to_owned());
                }
                self.endings.push((notice.ticket, family));
            }
            "script" => {
                let (file, start) =
                    (file_of_script(&notice.url), (notice.start_line, notice.start_column));
                lock(&shared.collector).sources.add_script(Compiled {
                    file,
                    text: notice.text,
                    start,
                    map: None,
                });
            }
            "failure" => *lock(&self.control.failure) = Some(notice.why),
            _ => {}
        }
        Ok(())
    }
}
