//! Samples the threads behind one connection. A blocked thread must not hold up the others, so no
//! request is waited for: each is noted with its purpose, and its answer is handled when it comes.

use std::collections::HashMap;
use std::time::Duration;

use profpipe_io::{Error, Result};
use profpipe_process::Recording;
use profpipe_stream::Thread;
use serde_json::{Value, json};

use super::connection::{Connection, Message, Received, RequestId, Route};
use crate::collector::{Collector, Samples};
use crate::plan::{Command, Plan};

/// Evaluates to the system's id of a thread of Node, if there is one.
const THREAD_ID: &str = "require('fs').readlinkSync('/proc/thread-self').split('/').pop()";
/// Evaluates to true if it has started a second profile. It starts none beside `node --cpu-prof`,
/// which would print that on the program's standard error.
const OPEN_BRIDGE: &str = "!/--cpu-prof/.test([globalThis.process?.execArgv, \
    globalThis.process?.env?.NODE_OPTIONS]) && (console.profile('v8-record'), true)";
const CLOSE_BRIDGE: &str = "console.profileEnd('v8-record')";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Browser,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SamplingState {
    Starting,
    Sampling {
        checkpoint_due: Duration,
    },
    Saving {
        asked: Duration,
    },
    Stopping,
    Stopped,
    /// It ended without giving its last samples.
    Lost,
}

pub struct SampledThread {
    route: Route,
    pub thread: Thread,
    pub state: SamplingState,
    pub samples: Samples,
    /// When the samples that V8 still holds began.
    pub since: Duration,
    began: Duration,
    has_system_id: bool,
}

#[derive(Clone, Copy)]
enum Purpose {
    ThreadId,
    Start,
    Bridge,
    Checkpoint,
    Stop,
}

pub struct Session<'a> {
    pub connection: Connection,
    pub collector: Collector,
    /// The main thread comes first.
    pub targets: Vec<SampledThread>,
    /// How many frames of a page run in other processes.
    pub foreign_frames: u64,
    pub is_closed: bool,
    plan: Plan,
    runtime: Runtime,
    recording: &'a Recording,
    pending: HashMap<RequestId, (usize, Purpose)>,
    is_stopping: bool,
    /// Whether Node is at its end, and waits for us to disconnect.
    is_exiting: bool,
}

/// Its samples are left out of the profile, by the name that it is given.
pub fn evaluation(expression: &str) -> Value {
    let expression = format!("{expression}\n//# sourceURL=v8-record:evaluation");
    json!({ "expression": expression, "silent": true, "includeCommandLineAPI": true })
}

impl<'a> Session<'a> {
    pub fn new(
        connection: Connection,
        collector: Collector,
        plan: Plan,
        runtime: Runtime,
        recording: &'a Recording,
    ) -> Self {
        Self {
            connection,
            collector,
            targets: Vec::new(),
            foreign_frames: 0,
            is_closed: false,
            plan,
            runtime,
            recording,
            pending: HashMap::new(),
            is_stopping: false,
            is_exiting: false,
        }
    }

    /// Starts to sample a thread.
    pub fn add(&mut self, route: Route, thread: Thread) {
        let (index, connection) = (self.targets.len(), &mut self.connection);
        for Command(method, params) in &self.plan.setup {
            connection.send(&route, method, params);
        }
        // Node then waits at its exit until it has given its profile. A worker could be asked to
        // as well, but it would wait forever if we were killed: its session outlives our connection.
        if self.runtime == Runtime::Node && route == Route::Main {
            let enabled = json!({ "enabled": true });
            connection.send(&route, "NodeRuntime.notifyWhenWaitingForDisconnect", &enabled);
        }
        let id = connection.send(&route, self.plan.start.0, &self.plan.start.1);
        self.pending.insert(id, (index, Purpose::Start));
        for Command(method, params) in &self.plan.after_attaching {
            connection.send(&route, method, params);
        }
        let (samples, since) = (self.collector.no_samples(), self.recording.elapsed());
        let state = SamplingState::Starting;
        let has_system_id = self.runtime == Runtime::Browser || route == Route::Main;
        self.targets.push(SampledThread {
            route,
            thread,
            state,
            samples,
            since,
            began: since,
            has_system_id,
        });
    }

    /// Asks to hear of the workers under `route`, now and later.
    pub fn follow_workers(&mut self, route: &Route) {
        let mut params = json!({ "waitForDebuggerOnStart": false });
        if self.runtime == Runtime::Node {
            self.connection.send(route, "NodeWorker.enable", &params);
        } else {
            (params["autoAttach"], params["flatten"]) = (true.into(), true.into());
            self.connection.send(route, "Target.setAutoAttach", &params);
        }
    }

    /// A worker that is still starting cannot tell, so it is asked again with each chunk.
    fn ask_for_thread_id(&mut self, index: usize) {
        let target = &self.targets[index];
        if !target.has_system_id {
            let id =
                self.connection.send(&target.route, "Runtime.evaluate", &evaluation(THREAD_ID));
            self.pending.insert(id, (index, Purpose::ThreadId));
        }
    }

    /// Chromium lets other requests overtake an evaluation, so the bridge's answer is waited for.
    fn checkpoint(&mut self, index: usize) {
        self.ask_for_thread_id(index);
        let target = &mut self.targets[index];
        target.state = SamplingState::Saving { asked: self.recording.elapsed() };
        if !self.plan.bridge {
            return self.ask_for_chunk(index);
        }
        let id = self.connection.send(&target.route, "Runtime.evaluate", &evaluation(OPEN_BRIDGE));
        self.pending.insert(id, (index, Purpose::Bridge));
    }

    fn ask_for_chunk(&mut self, index: usize) {
        let (Plan { peek, start, stop, bridge, .. }, route) =
            (&self.plan, &self.targets[index].route);
        let Command(method, params) = peek.as_ref().unwrap_or(stop);
        self.pending
            .insert(self.connection.send(route, method, params), (index, Purpose::Checkpoint));
        if peek.is_none() {
            self.connection.send(route, start.0, &start.1);
        }
        if *bridge {
            self.connection.send(route, "Runtime.evaluate", &evaluation(CLOSE_BRIDGE));
        }
    }

    fn stop(&mut self, index: usize) {
        if !matches!(
            self.targets[index].state,
            SamplingState::Stopping | SamplingState::Stopped | SamplingState::Lost
        ) {
            self.ask_for_thread_id(index);
            let (target, Command(method, params)) = (&mut self.targets[index], &self.plan.stop);
            let id = self.connection.send(&target.route, method, params);
            self.pending.insert(id, (index, Purpose::Stop));
            target.state = SamplingState::Stopping;
        }
    }

    /// Asks every thread for its last samples.
    pub fn stop_all(&mut self) {
        self.is_stopping = true;
        (0..self.targets.len()).rev().for_each(|index| self.stop(index));
    }

    /// Whether the program has ended, or the connection.
    pub fn is_over(&self) -> bool {
        self.is_closed || self.is_exiting || self.targets[0].state == SamplingState::Lost
    }

    /// Takes the checkpoints that are due, and handles one message, if one comes soon. It returns a
    /// message of the main thread that is not about sampling.
    pub fn step(&mut self) -> Result<Option<Message>> {
        let now = self.recording.elapsed();
        for index in 0..self.targets.len() {
            if matches!(self.targets[index].state, SamplingState::Sampling { checkpoint_due } if checkpoint_due <= now)
            {
                self.checkpoint(index);
            }
        }
        match self.connection.receive()? {
            Received::Nothing => {}
            Received::Closed => self.is_closed = true,
            Received::Message(route, message) => {
                if let Some((index, purpose)) = message.id.and_then(|id| self.pending.remove(&id)) {
                    self.answer(index, purpose, message)?;
                } else {
                    self.event(&route, &message)?;
                    return Ok(Some(message).filter(|_| route == Route::Main));
                }
            }
        }
        Ok(None)
    }

    fn answer(&mut self, index: usize, purpose: Purpose, message: Message) -> Result<()> {
        let (target, now) = (&mut self.targets[index], self.recording.elapsed());
        match (purpose, &message.error) {
            (Purpose::ThreadId, _) => {
                if let Some(tid) = message.value()["result"]["value"].as_str() {
                    (target.thread.tid, target.has_system_id) = (tid.to_owned(), true);
                }
                return Ok(());
            }
            // Without a bridge, the thread takes no more checkpoints.
            (Purpose::Bridge, _) => {
                let is_open = message.value()["result"]["value"] == true;
                if is_open && matches!(target.state, SamplingState::Saving { .. }) {
                    self.ask_for_chunk(index);
                }
                return Ok(());
            }
            (Purpose::Start, Some(refusal)) if index == 0 => {
                return Err(Error::new(format!("it refuses to sample: {}", refusal.message)));
            }
            (_, Some(_)) => {
                target.state = SamplingState::Lost;
                return Ok(());
            }
            (Purpose::Start, None) => {}
            (Purpose::Checkpoint | Purpose::Stop, None) => {
                let chunk = message.result.map(|result| result.get().as_bytes().to_vec());
                self.collector.add(&mut target.samples, chunk.unwrap_or_default(), target.since)?;
            }
        }
        target.since = now;
        let age = now - target.began;
        let due = |cost| SamplingState::Sampling {
            checkpoint_due: now + self.plan.checkpoints.wait(age, cost),
        };
        target.state = match (purpose, target.state) {
            (Purpose::Stop, _) => SamplingState::Stopped,
            (_, SamplingState::Starting) => due(Duration::ZERO),
            (_, SamplingState::Saving { asked }) => due(now - asked),
            (_, state) => state,
        };
        Ok(())
    }

    fn event(&mut self, route: &Route, message: &Message) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match &*message.method {
            "NodeWorker.attachedToWorker" | "Target.attachedToTarget" if !self.is_stopping => {
                let params: Value = message.params()?;
                let session = text(&params["sessionId"]);
                let (route, info, id) = match self.runtime {
                    Runtime::Node => {
                        (Route::NodeWorker(session), &params["workerInfo"], "workerId")
                    }
                    Runtime::Browser => {
                        (Route::PageWorker(session), &params["targetInfo"], "targetId")
                    }
                };
                if info["type"] == "iframe" {
                    self.foreign_frames += 1;
                } else if info["type"] == "worker" || info["type"] == "service_worker" {
                    if self.runtime == Runtime::Browser {
                        self.follow_workers(&route);
                    }
                    let url = text(&info["url"]);
                    let name = url.rsplit('/').next().filter(|name| !name.is_empty());
                    let (name, pid) = (name.unwrap_or("worker"), &self.targets[0].thread.pid);
                    let thread =
                        Thread { pid: pid.clone(), tid: text(&info[id]), name: name.into() };
                    self.add(route, thread);
                }
            }
            "NodeWorker.detachedFromWorker" | "Target.detachedFromTarget" => {
                let session = text(&message.params::<Value>()?["sessionId"]);
                let routes = [Route::NodeWorker(session.clone()), Route::PageWorker(session)];
                let gone = self.targets.iter_mut().find(|target| routes.contains(&target.route));
                if let Some(target) = gone.filter(|target| target.state != SamplingState::Stopped) {
                    target.state = SamplingState::Lost;
                }
            }
            "NodeRuntime.waitingForDisconnect" => self.is_exiting = true,
            "Inspector.targetCrashed" | "Inspector.detached" if *route == Route::Main => {
                self.is_closed = true;
            }
            _ => {}
        }
        Ok(())
    }
}
