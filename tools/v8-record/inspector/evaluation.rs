//! The few expressions that are evaluated in a program that was running already. One that we start
//! has our agent to tell the same, and evaluates only `EXTERNAL_BYTES`, when its sampling is over.

use profpipe_io::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Connection, Message, Received, Route};

/// Evaluates to the system's id of a thread of Node.
pub const THREAD_ID: &str = "+(process.getBuiltinModule?.('fs') ?? process.mainModule.require('fs'))\
    .readlinkSync('/proc/thread-self').split('/').pop()";
/// A second profile keeps V8's profiler alive between checkpoints, as in `agent/agent.cjs`.
pub const KEEP_PROFILER: &str = "console.profile('v8-record'), true";
pub const RELEASE_PROFILER: &str = "console.profileEnd('v8-record')";
/// Evaluates to the bytes that a thread of Node has outside its heap.
pub const EXTERNAL_BYTES: &str = "process.memoryUsage().external";
/// Deno would ask its user before it tells a variable.
const FACTS: &str = "JSON.stringify(globalThis.Deno ? { runtime: 'deno', pid: Deno.pid } \
    : globalThis.process?.versions?.node ? { runtime: 'node', pid: process.pid, \
        flags: `${process.execArgv} ${process.env.NODE_OPTIONS}`.replaceAll('_', '-').split(/[ ,]/), \
        hasCoverageFolder: !!process.env.NODE_V8_COVERAGE } : {})";

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Runtime {
    Node,
    Deno,
    #[default]
    Browser,
}

/// What a program says of itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuntimeFacts {
    pub runtime: Runtime,
    pub pid: Option<u32>,
    flags: Vec<String>,
    has_coverage_folder: bool,
}

impl RuntimeFacts {
    /// Asks the main thread, and waits for as long as `may_wait` says.
    pub fn ask(connection: &mut Connection, may_wait: impl Fn() -> bool) -> Result<Self> {
        let id = connection.send(&Route::Main, "Runtime.evaluate", &evaluation(FACTS));
        while may_wait() {
            match connection.receive()? {
                Received::Message(route, answer) if answer.id == Some(id) => {
                    pass_on_termination(connection, &route, &answer);
                    let facts =
                        answer.value()["result"]["value"].as_str().map(serde_json::from_str);
                    return facts
                        .and_then(Result::ok)
                        .ok_or_else(|| Error::new("it does not tell what it is"));
                }
                Received::Closed => return Err(Error::new("it closed the connection")),
                Received::Message(..) | Received::Nothing => {}
            }
        }
        Err(Error::new(
            "it does not answer; its main thread may be blocked, or paused in a debugger",
        ))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|word| word.trim_matches('"') == flag)
    }

    pub fn measures_coverage(&self) -> bool {
        self.has_coverage_folder || self.has_flag("--experimental-test-coverage")
    }
}

/// Its samples are left out of the profile, by the name that it is given.
pub fn evaluation(expression: &str) -> Value {
    let expression = format!("{expression}\n//# sourceURL=v8-record:evaluation");
    json!({ "expression": expression, "silent": true })
}

/// A request to terminate the program's code ends our expression instead, if it comes while that
/// runs. V8 then says so, and the request is made again.
pub fn pass_on_termination(connection: &mut Connection, route: &Route, answer: &Message) {
    if answer.error.as_ref().is_some_and(|error| error.message.contains("Execution was terminated"))
    {
        connection.send(route, "Runtime.terminateExecution", &json!({}));
    }
}
