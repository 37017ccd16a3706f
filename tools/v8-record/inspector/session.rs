//! Samples the threads behind one connection. A blocked thread must not hold up the others, so no
//! request of the sampling is waited for: each is noted with its purpose, and its answer is handled
//! when it comes.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use profpipe_io::{Error, Result};
use profpipe_process::{Cause, TaskId, nanos};
use profpipe_stream::Thread;
use serde_json::{Value, json};

use super::buffers::bytes_in;
use super::connection::{Connection, Message, Received, RequestId, Route};
use super::evaluation::{self, Runtime, evaluation, pass_on_termination};
use super::scripts::Parsed;
use super::thread::{Checkpoints, SampledThread, SamplingState};
use super::{Recorded, Shared, Target};
use crate::clocks::lock;
use crate::collector::ChunkTime;
use crate::plan::{Command, Measure};
use crate::unattributed::{ThreadList, Use};

/// How long a thread gets to answer, once it is known not to be blocked.
const LONG_PATIENCE: Duration = Duration::from_secs(120);
/// The threads of the process are listed this often.
const LIST_INTERVAL: Duration = Duration::from_millis(100);

/// How the program came to be recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// We started it with our agent inside.
    Agent,
    /// It has waited for us at its start.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Waiting(Runtime),
    /// It was running already.
    Running(Runtime),
}

#[derive(Clone, Copy)]
enum Purpose {
    ThreadId,
    FirstExternal,
    Start,
    KeepProfiler,
    Checkpoint,
    /// Its answer shows that the thread is not blocked.
    Ping,
    Stop,
    /// An evaluation whose value does not matter.
    Effect,
}

pub struct Session<'a> {
    pub connection: Connection,
    pub shared: &'a Shared,
    pub host: Host,
    pub recorded: Recorded,
    /// The events that are not about sampling.
    pub events: VecDeque<(Route, Message)>,
    pub is_closed: bool,
    /// Whether Node's own `--heap-prof` has V8's one heap sampler.
    pub shares_heap_sampler: bool,
    /// Whether a second profile may be started, of which Node's own profilers would print the news.
    pub may_keep_profiler: bool,
    /// Those with a source map, and the modules, of which the debugger has told.
    pub(super) scripts: Vec<(Route, Parsed)>,
    pending: HashMap<RequestId, (Target, Purpose)>,
    list: ThreadList,
    listed: Duration,
    /// How far the process's monotonic clock is ahead of ours.
    ahead: i64,
}

impl<'a> Session<'a> {
    /// `process` is known if it runs on this machine.
    pub fn new(
        connection: Connection,
        shared: &'a Shared,
        host: Host,
        process: Option<TaskId>,
    ) -> Self {
        let mut list = ThreadList::default();
        if let (Some(process), Host::Running(_)) = (process, host) {
            list.begin_now(process);
        }
        Self {
            connection,
            shared,
            host,
            recorded: Recorded { process, ..Recorded::default() },
            events: VecDeque::new(),
            is_closed: false,
            shares_heap_sampler: false,
            may_keep_profiler: host != Host::Agent,
            scripts: Vec::new(),
            pending: HashMap::new(),
            list,
            listed: Duration::ZERO,
            ahead: process.map_or(0, |it| it.monotonic_offset() - TaskId::own().monotonic_offset()),
        }
    }

    pub fn thread(&mut self, target: Target) -> &mut SampledThread {
        &mut self.recorded.threads[target.0]
    }

    pub fn targets(&self) -> impl DoubleEndedIterator<Item = Target> + use<> {
        (0..self.recorded.threads.len()).map(Target)
    }

    fn ask(&mut self, target: Target, purpose: Purpose, Command(method, params): &Command) {
        let id = self.connection.send(&self.recorded.threads[target.0].route, method, params);
        self.pending.insert(id, (target, purpose));
    }

    fn evaluate(&mut self, target: Target, purpose: Purpose, expression: &str) {
        self.ask(target, purpose, &Command("Runtime.evaluate", evaluation(expression)));
    }

    /// Starts to sample a thread, unless that would spoil the program's own heap profile.
    pub fn add(
        &mut self,
        route: Route,
        labels: Thread,
        system_id: Option<TaskId>,
    ) -> Option<Target> {
        let (plan, since) = (&self.shared.plan, self.shared.elapsed());
        if self.shares_heap_sampler && plan.measure == Measure::Allocated {
            let reason = "a Node that runs with --heap-prof was not recorded, since V8 has only one heap sampler";
            self.recorded.gaps.push(reason.to_owned());
            return None;
        }
        self.hear_of_scripts(&route);
        for Command(method, params) in &plan.setup {
            self.connection.send(&route, method, params);
        }
        let target = Target(self.recorded.threads.len());
        self.recorded.threads.push(SampledThread {
            route: route.clone(),
            labels,
            state: SamplingState::Starting,
            checkpoints: if plan.measure == Measure::Cpu {
                Checkpoints::Harmful
            } else {
                Checkpoints::Allowed
            },
            last_cost: Duration::ZERO,
            samples: Default::default(),
            since,
            began: since,
            system_id: None,
            clock: None,
            first_reading: 0,
            first_external: None,
        });
        system_id.into_iter().for_each(|id| self.identify(target, id));
        if plan.measure != Measure::Cpu && self.host != Host::Agent {
            if matches!(self.host, Host::Running(_)) {
                self.collect_garbage(&route);
            }
            self.evaluate(target, Purpose::FirstExternal, evaluation::EXTERNAL_BYTES);
            self.ask(target, Purpose::FirstExternal, &Command("Runtime.getHeapUsage", json!({})));
        }
        match plan.peek.as_ref().filter(|_| self.shares_heap_sampler) {
            Some(peek) => self.ask(target, Purpose::Start, peek),
            None => self.ask(target, Purpose::Start, &plan.start),
        }
        if matches!(self.host, Host::Running(_)) {
            for Command(method, params) in &plan.after_attaching {
                self.connection.send(&route, method, params);
            }
        }
        Some(target)
    }

    /// Learns the id by which a thread knows itself, and so its clock.
    fn identify(&mut self, target: Target, id: TaskId) {
        let id = self.recorded.process.map_or(Some(id), |process| process.thread_known_as(id));
        let (shared, host, thread) = (self.shared, self.host, self.thread(target));
        let Some(id) = id else { return };
        (thread.labels.tid, thread.system_id) = (id.to_string(), Some(id));
        thread.clock = shared.clocks.as_ref().map(|clocks| clocks.follow(id));
        let first = thread.clock.as_ref().and_then(|clock| lock(clock).read());
        thread.first_reading = first.unwrap_or_default().running;
        if !matches!(host, Host::Running(_)) {
            let used = Use { time: nanos(thread.began), nanos: thread.first_reading };
            lock(&shared.collector).evidence.add(Cause::Startup, used);
        }
    }

    /// A worker that is still starting cannot tell, so this is asked again until it has.
    fn ask_for_what_is_unknown(&mut self, target: Target) {
        let (is_for_time, host) = (self.shared.plan.measure == Measure::Cpu, self.host);
        if self.thread(target).system_id.is_none() && host == Host::Running(Runtime::Node) {
            self.evaluate(target, Purpose::ThreadId, evaluation::THREAD_ID);
        }
        if is_for_time
            && self.may_keep_profiler
            && self.thread(target).checkpoints == Checkpoints::Harmful
        {
            self.evaluate(target, Purpose::KeepProfiler, evaluation::KEEP_PROFILER);
        }
    }

    fn checkpoint(&mut self, target: Target) {
        let (plan, asked) = (&self.shared.plan, self.shared.elapsed());
        if self.thread(target).system_id.is_none() {
            self.ask_for_what_is_unknown(target);
        }
        self.thread(target).state = SamplingState::Saving { asked };
        self.ask(target, Purpose::Checkpoint, plan.peek.as_ref().unwrap_or(&plan.stop));
        if plan.peek.is_none() {
            self.connection.send(
                &self.recorded.threads[target.0].route,
                plan.start.0,
                &plan.start.1,
            );
        }
    }

    /// Asks a thread for its last samples. It has `patience` to show that it is not blocked.
    pub fn stop(&mut self, target: Target, patience: Duration) {
        use SamplingState::{Sampling, Saving, Starting};
        if !matches!(self.thread(target).state, Starting | Sampling { .. } | Saving { .. }) {
            return;
        }
        self.list_threads();
        let (plan, deadline) = (&self.shared.plan, self.shared.elapsed() + patience);
        self.thread(target).state = SamplingState::Stopping { deadline };
        self.ask(target, Purpose::Ping, &Command("Runtime.getIsolateId", json!({})));
        let last = plan.peek.as_ref().filter(|_| self.shares_heap_sampler).unwrap_or(&plan.stop);
        self.ask(target, Purpose::Stop, last);
        // Another debugger may have started that profile too, and would keep it for good.
        let is_kept =
            plan.measure == Measure::Cpu && self.thread(target).checkpoints == Checkpoints::Allowed;
        if is_kept && matches!(self.host, Host::Running(_)) {
            self.evaluate(target, Purpose::Effect, evaluation::RELEASE_PROFILER);
        }
    }

    pub fn stop_all(&mut self, patience: Duration) {
        self.targets().rev().for_each(|target| self.stop(target, patience));
    }

    /// Whether every thread has given all that it will.
    pub fn is_settled(&self) -> bool {
        let now = self.shared.elapsed();
        self.is_closed || self.recorded.threads.iter().all(|thread| thread.is_settled(now))
    }

    pub fn list_threads(&mut self) {
        self.listed = self.shared.elapsed();
        let Some(process) = self.recorded.process else { return };
        if self.shared.clocks.is_some() {
            self.list.look(process, nanos(self.listed));
        }
        self.recorded.cpu = process.status().map_or(self.recorded.cpu, |it| it.cpu.total());
    }

    /// Takes the checkpoints that are due, handles a message if one comes soon, and asks the threads
    /// that have stopped for their scripts.
    pub fn serve(&mut self) -> Result<()> {
        self.step()?;
        while let Some(target) =
            self.targets().find(|&it| self.thread(it).state == SamplingState::Stopped)
        {
            self.weigh_buffers(target)?;
            self.fetch_scripts(target)?;
            let thread = self.thread(target);
            (thread.state, thread.clock) = (SamplingState::Complete, None);
        }
        Ok(())
    }

    /// Returns a message that is an answer, but not to a request of the sampling.
    fn step(&mut self) -> Result<Option<Message>> {
        let now = self.shared.elapsed();
        for target in self.targets() {
            let thread = self.thread(target);
            let is_due = matches!(thread.state, SamplingState::Sampling { checkpoint_due } if checkpoint_due <= now);
            if is_due && thread.checkpoints == Checkpoints::Allowed {
                self.checkpoint(target);
            }
        }
        if now >= self.listed + LIST_INTERVAL {
            self.list_threads();
        }
        match self.connection.receive()? {
            Received::Nothing => {}
            Received::Closed => self.is_closed = true,
            Received::Message(route, message) => {
                match message.id.map(|id| self.pending.remove(&id)) {
                    Some(Some((target, purpose))) => self.answer(target, purpose, message)?,
                    Some(None) => return Ok(Some(message)),
                    None => self.event(route, message)?,
                }
            }
        }
        Ok(None)
    }

    /// Asks a thread and waits, while the others are served. `on_event` gets the events meanwhile,
    /// and says whether it has used each up. `None` if the thread refuses, ends or falls silent.
    pub fn request(
        &mut self,
        target: Target,
        request: (&str, Value),
        on_event: impl FnMut(&Message) -> Result<bool>,
    ) -> Result<Option<Value>> {
        self.request_within(LONG_PATIENCE, target, request, on_event)
    }

    /// As [`request`](Self::request), where the thread may be silent for as long as `patience`.
    pub fn request_within(
        &mut self,
        patience: Duration,
        target: Target,
        (method, params): (&str, Value),
        mut on_event: impl FnMut(&Message) -> Result<bool>,
    ) -> Result<Option<Value>> {
        let route = self.thread(target).route.clone();
        let (id, mut heard) =
            (self.connection.send(&route, method, &params), self.shared.elapsed());
        while !self.is_closed
            && self.thread(target).route == route
            && self.shared.elapsed() - heard < patience
        {
            let known = self.events.len();
            if let Some(answer) = self.step()?.filter(|answer| answer.id == Some(id)) {
                pass_on_termination(&mut self.connection, &route, &answer);
                return Ok(answer.error.is_none().then(|| answer.value()));
            }
            if let Some((_, event)) = self.events.get(known).filter(|(from, _)| *from == route)
                && on_event(event)?
            {
                self.events.pop_back();
                heard = self.shared.elapsed();
            }
        }
        Ok(None)
    }

    fn answer(&mut self, target: Target, purpose: Purpose, message: Message) -> Result<()> {
        let (shared, now, ahead) = (self.shared, self.shared.elapsed(), self.ahead);
        let (route, is_local) =
            (self.thread(target).route.clone(), self.recorded.process.is_some());
        pass_on_termination(&mut self.connection, &route, &message);
        let (thread, value) = (self.thread(target), || message.value()["result"]["value"].take());
        let due = |thread: &SampledThread, cost: Duration| SamplingState::Sampling {
            checkpoint_due: now + shared.plan.checkpoints.wait(now - thread.began, cost),
        };
        match (purpose, thread.state, &message.error) {
            (Purpose::ThreadId, ..) => {
                if let Some(id) = value().as_u64().filter(|_| thread.system_id.is_none()) {
                    self.identify(target, TaskId(id as u32));
                }
            }
            (Purpose::FirstExternal, ..) => {
                thread.first_external = bytes_in(&message.value()).or(thread.first_external);
            }
            (Purpose::KeepProfiler, ..) if value() == true => {
                thread.checkpoints = Checkpoints::Allowed
            }
            (Purpose::Ping, SamplingState::Stopping { .. }, _) => {
                thread.state = SamplingState::Stopping { deadline: now + LONG_PATIENCE };
            }
            (Purpose::KeepProfiler | Purpose::Ping | Purpose::Effect, ..) => {}
            (Purpose::Start, _, Some(refusal)) if target == Target::MAIN => {
                return Err(Error::new(format!("it refuses to sample: {}", refusal.message)));
            }
            (.., Some(_)) => thread.state = SamplingState::Lost,
            (Purpose::Start, state, None) => {
                (thread.since, thread.began) = (now, now);
                if state == SamplingState::Starting {
                    thread.state = due(thread, Duration::ZERO);
                    self.ask_for_what_is_unknown(target);
                }
            }
            (Purpose::Checkpoint | Purpose::Stop, state, None) => {
                let time = match is_local {
                    true => ChunkTime::Stamped {
                        origin: shared.origin,
                        ahead,
                        clock: thread.clock.as_deref(),
                    },
                    false => ChunkTime::After(thread.since),
                };
                let chunk = message.result.map(|result| result.get().as_bytes().to_vec());
                lock(&shared.collector).add(
                    &mut thread.samples,
                    chunk.unwrap_or_default(),
                    time,
                )?;
                thread.since = now;
                thread.state = match (purpose, state) {
                    (Purpose::Stop, _) => SamplingState::Stopped,
                    (_, SamplingState::Saving { asked }) => {
                        // A checkpoint that was slow only once has waited for a core.
                        let before = std::mem::replace(&mut thread.last_cost, now - asked);
                        due(thread, before.min(now - asked))
                    }
                    _ => state,
                };
            }
        }
        Ok(())
    }

    fn event(&mut self, route: Route, message: Message) -> Result<()> {
        match &*message.method {
            "NodeWorker.detachedFromWorker" | "Target.detachedFromTarget" => {
                let session =
                    message.params::<Value>()?["sessionId"].as_str().unwrap_or_default().to_owned();
                let routes = [Route::NodeWorker(session.clone()), Route::PageWorker(session)];
                if let Some(thread) =
                    self.recorded.threads.iter_mut().find(|it| routes.contains(&it.route))
                {
                    (thread.route, thread.clock) = (Route::Gone, None);
                    thread.state = if thread.has_given_all() {
                        SamplingState::Complete
                    } else {
                        SamplingState::Lost
                    };
                }
            }
            "Inspector.targetCrashed" | "Inspector.detached" if route == Route::Main => {
                self.is_closed = true
            }
            "Debugger.scriptParsed" => self.note_script(route, &message)?,
            "Debugger.paused" => _ = self.connection.send(&route, "Debugger.resume", &json!({})),
            _ => self.events.push_back((route, message)),
        }
        Ok(())
    }

    /// `watcher` is the thread of our agent, if there is one.
    pub fn finish(self, watcher: Option<TaskId>) -> (Connection, Recorded) {
        let sampled: Vec<TaskId> =
            self.recorded.threads.iter().filter_map(|it| it.system_id).collect();
        self.list.tell(&sampled, watcher, &mut lock(&self.shared.collector).evidence);
        (self.connection, self.recorded)
    }
}
