//! The inspector's protocol: JSON requests, their answers, and events, each on a line of a socket. At
//! its other end is the watcher inside a program that we started, or else our relay.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Only a process that has been stopped takes nothing for so long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// The way to a thread. A worker is reached through the main thread, by the id of a session.
#[derive(Clone, PartialEq, Eq)]
pub enum Route {
    Main,
    NodeWorker(String),
    PageWorker(String),
    /// The worker has ended.
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub struct RequestId(u32);

#[derive(Deserialize)]
pub struct Refusal {
    pub message: String,
}

/// An answer, which has an `id`, or an event, which has a `method`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Message {
    pub id: Option<RequestId>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<Refusal>,
    pub method: String,
    params: Option<Box<RawValue>>,
    session_id: Option<String>,
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::new(format!("the inspector's message makes no sense: {error}")))
}

impl Message {
    pub fn params<T: DeserializeOwned>(&self) -> Result<T> {
        parse(self.params.as_deref().map_or("{}", RawValue::get))
    }

    /// The result, or null if it has none.
    pub fn value(&self) -> Value {
        self.result.as_deref().and_then(|result| parse(result.get()).ok()).unwrap_or_default()
    }
}

pub enum Received {
    Message(Route, Message),
    Nothing,
    Closed,
}

pub struct Connection {
    socket: BufReader<UnixStream>,
    /// What has come of the next line.
    line: Vec<u8>,
    last_id: u32,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(POLL_INTERVAL))?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { socket: BufReader::with_capacity(1 << 16, socket), line: Vec::new(), last_id: 0 })
    }

    /// Sends nothing more. Returns whether the other side has closed too within `patience`.
    pub fn close(mut self, patience: Duration) -> bool {
        let (_, asked) = (self.socket.get_ref().shutdown(Shutdown::Write), Instant::now());
        while asked.elapsed() < patience {
            if matches!(self.receive(), Ok(Received::Closed)) {
                return true;
            }
        }
        false
    }

    /// Sends a request without waiting. If the connection is lost, [`Self::receive`] says so.
    pub fn send(&mut self, route: &Route, method: &str, params: &Value) -> RequestId {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        let mut request = json!({ "id": id.0, "method": method, "params": params });
        match route {
            Route::Main => {}
            Route::Gone => return id,
            Route::PageWorker(session) => request["sessionId"] = session.as_str().into(),
            Route::NodeWorker(session) => {
                let wrapped = json!({ "sessionId": session, "message": request.to_string() });
                self.send(&Route::Main, "NodeWorker.sendMessageToWorker", &wrapped);
                return id;
            }
        }
        let _ = self.socket.get_mut().write_all(format!("{request}\n").as_bytes());
        id
    }

    /// Waits briefly for the next message.
    pub fn receive(&mut self) -> Result<Received> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Wrapped {
            session_id: String,
            #[serde(default)]
            message: String,
        }
        let is_timeout = |kind| {
            matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
        };
        match self.socket.read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => {}
            Err(error) if is_timeout(error.kind()) => return Ok(Received::Nothing),
            _ => return Ok(Received::Closed),
        }
        let mut message: Message =
            parse(&String::from_utf8_lossy(&std::mem::take(&mut self.line)))?;
        if message.method == "NodeWorker.receivedMessageFromWorker" {
            let Wrapped { session_id, message } = message.params()?;
            return Ok(Received::Message(Route::NodeWorker(session_id), parse(&message)?));
        }
        let route = message.session_id.take().map_or(Route::Main, Route::PageWorker);
        Ok(Received::Message(route, message))
    }
}
