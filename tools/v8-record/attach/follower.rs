//! Samples a program through an inspector of its own: its main thread, and each worker that appears.

use std::time::Duration;

use profpipe_io::{Output, Result, warn};
use profpipe_process::{NextTick, TaskId};
use profpipe_stream::Thread;
use serde_json::{Value, json};

use crate::inspector::{Connection, Host, Message, Recorded, Route, Runtime, Session, Target};

/// How long a thread gets to answer. One in a system call, or a page in a long task, cannot.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    session: Session<'a>,
    runtime: Runtime,
    /// How many frames of a page run in other processes.
    foreign_frames: u64,
    /// Whether the program is at its end, and waits for us to disconnect.
    is_exiting: bool,
    is_stopping: bool,
    /// The context of Deno's main thread, whose end is the program's.
    main_context: Option<u64>,
}

impl<'a> Follower<'a> {
    pub fn start(mut session: Session<'a>, labels: Thread, follows_workers: bool) -> Self {
        let (Host::Running(runtime) | Host::Waiting(runtime)) = session.host else {
            unreachable!("an agent has no follower")
        };
        // Node then waits at its exit until it has given its profile. A worker could be asked to
        // as well, but its parent would then wait for it and pass on none of our requests.
        if runtime != Runtime::Browser {
            let enabled = json!({ "enabled": true });
            session.connection.send(
                &Route::Main,
                "NodeRuntime.notifyWhenWaitingForDisconnect",
                &enabled,
            );
        }
        if runtime == Runtime::Deno {
            session.connection.send(&Route::Main, "Runtime.enable", &json!({}));
        }
        let main = session.recorded.process;
        session.add(Route::Main, labels, main);
        let mut follower = Self {
            session,
            runtime,
            foreign_frames: 0,
            is_exiting: false,
            is_stopping: false,
            main_context: None,
        };
        if follows_workers {
            follower.follow_workers(&Route::Main);
        }
        // A program that was started with --inspect-brk or --inspect-wait runs from here.
        follower.session.connection.send(
            &Route::Main,
            "Runtime.runIfWaitingForDebugger",
            &json!({}),
        );
        follower
    }

    /// Asks to hear of the workers under `route`, now and later.
    fn follow_workers(&mut self, route: &Route) {
        let mut params = json!({ "waitForDebuggerOnStart": false });
        if self.runtime == Runtime::Browser {
            (params["autoAttach"], params["flatten"]) = (true.into(), true.into());
            self.session.connection.send(route, "Target.setAutoAttach", &params);
        } else {
            self.session.connection.send(route, "NodeWorker.enable", &params);
        }
    }

    /// Does what is due.
    pub fn tick(&mut self) -> Result<NextTick> {
        self.session.serve()?;
        while let Some((route, event)) = self.session.events.pop_front() {
            self.event(&route, &event)?;
        }
        let is_over = self.is_exiting || self.session.is_settled();
        Ok(if is_over { NextTick::Finished } else { NextTick::After(Duration::ZERO) })
    }

    /// Whether the program has come to its end by itself.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub fn is_exiting(&self) -> bool {
        self.is_exiting || self.session.is_closed
    }

    fn event(&mut self, route: &Route, event: &Message) -> Result<()> {
        match &*event.method {
            "NodeWorker.attachedToWorker" | "Target.attachedToTarget" if !self.is_stopping => {
                self.add_worker(&event.params()?);
            }
            "Runtime.executionContextCreated"
                if *route == Route::Main && self.main_context.is_none() =>
            {
                self.main_context = event.params::<Value>()?["context"]["id"].as_u64();
            }
            "Runtime.executionContextDestroyed" if *route == Route::Main => {
                self.is_exiting |=
                    event.params::<Value>()?["executionContextId"].as_u64() == self.main_context;
            }
            "NodeRuntime.waitingForDisconnect" => self.is_exiting = true,
            _ => {}
        }
        Ok(())
    }

    fn add_worker(&mut self, params: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let session = text(&params["sessionId"]);
        let (route, info, id) = match self.runtime {
            Runtime::Browser => (Route::PageWorker(session), &params["targetInfo"], "targetId"),
            _ => (Route::NodeWorker(session), &params["workerInfo"], "workerId"),
        };
        self.foreign_frames += u64::from(info["type"] == "iframe");
        if self.runtime == Runtime::Browser {
            if info["type"] != "worker" && info["type"] != "service_worker" {
                return;
            }
            self.follow_workers(&route);
        }
        let url = text(&info["url"]);
        let name = url.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("worker");
        let pid = self.session.thread(Target::MAIN).labels.pid.clone();
        let system_id = self.thread_of_deno();
        self.session.add(route, Thread { pid, tid: text(&info[id]), name: name.into() }, system_id);
    }

    /// Deno would ask its user before it tells a thread's id. But it names the threads of its workers,
    /// and tells of them in the order of their start.
    fn thread_of_deno(&self) -> Option<TaskId> {
        let (recorded, is_deno) = (&self.session.recorded, self.runtime == Runtime::Deno);
        let is_new_worker = |id: &TaskId| {
            id.name().is_some_and(|name| name.starts_with(b"worker-"))
                && recorded.threads.iter().all(|known| known.system_id != Some(*id))
        };
        recorded.process.filter(|_| is_deno)?.threads().filter(is_new_worker).min()
    }

    /// Takes the last samples.
    pub fn stop(&mut self) -> Result<()> {
        self.is_stopping = true;
        self.session.stop_all(PATIENCE);
        while !self.session.is_settled() {
            self.tick()?;
        }
        self.session.list_threads();
        Ok(())
    }

    /// Takes a snapshot, if there is a file for it.
    pub fn finish(mut self, snapshot: Option<Output>) -> Result<(Connection, Recorded)> {
        if let Some(mut file) = snapshot {
            match self.session.take_snapshot(&mut file)? {
                true => file.finish()?,
                false => {
                    warn("the program ended or stopped answering before it wrote a heap snapshot")
                }
            }
        }
        if self.foreign_frames > 0 {
            let frames = profpipe_io::plural(self.foreign_frames, "frame");
            let reason =
                format!("the page has {frames} in other processes; choose one with --page");
            self.session.recorded.gaps.push(reason);
        }
        Ok(self.session.finish(None))
    }
}
