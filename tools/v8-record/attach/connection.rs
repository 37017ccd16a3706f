//! The inspector's protocol over a WebSocket: JSON requests, their answers, and events.

use std::io::ErrorKind;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use profpipe_io::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message as Frame, WebSocket};

use super::discovery::{Endpoint, TIMEOUT};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A profile comes as one message. V8 cannot make a longer string than this.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// The way to a thread. A worker is reached through the main thread, by the id of a session.
#[derive(Clone, PartialEq, Eq)]
pub enum Route {
    Main,
    NodeWorker(String),
    PageWorker(String),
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
    socket: WebSocket<TcpStream>,
    last_id: u32,
    /// The sessions with workers that Node has opened for us.
    workers: Vec<String>,
}

impl Connection {
    pub fn open(Endpoint { authority, path, .. }: &Endpoint) -> Result<Self> {
        let connect = |address| TcpStream::connect_timeout(&address, TIMEOUT).ok();
        let stream = authority.to_socket_addrs()?.find_map(connect);
        let stream = stream.ok_or_else(|| Error::new("no inspector answers there"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let limit = Some(MAX_MESSAGE_BYTES);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let url = format!("ws://{authority}{path}");
        let (socket, _) = tungstenite::client::client_with_config(url, stream, Some(config))
            .map_err(|error| Error::new(format!("it refuses the connection: {error}")))?;
        socket.get_ref().set_read_timeout(Some(POLL_INTERVAL))?;
        Ok(Self { socket, last_id: 0, workers: Vec::new() })
    }

    /// Sends a request without waiting. If the connection is lost, [`Self::receive`] says so.
    pub fn send(&mut self, route: &Route, method: &str, params: &Value) -> RequestId {
        self.last_id += 1;
        let id = RequestId(self.last_id);
        let mut request = json!({ "id": id.0, "method": method, "params": params });
        match route {
            Route::Main => {}
            Route::PageWorker(session) => request["sessionId"] = session.as_str().into(),
            Route::NodeWorker(session) => {
                let wrapped = json!({ "sessionId": session, "message": request.to_string() });
                self.send(&Route::Main, "NodeWorker.sendMessageToWorker", &wrapped);
                return id;
            }
        }
        let _ = self.socket.send(Frame::text(request.to_string()));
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
        let mut message: Message = match self.socket.read() {
            Ok(Frame::Text(text)) => parse(&text)?,
            Err(tungstenite::Error::Io(error)) if is_timeout(error.kind()) => {
                return Ok(Received::Nothing);
            }
            Ok(Frame::Close(_)) | Err(_) => return Ok(Received::Closed),
            Ok(_) => return Ok(Received::Nothing),
        };
        if message.method == "NodeWorker.receivedMessageFromWorker" {
            let Wrapped { session_id, message } = message.params()?;
            return Ok(Received::Message(Route::NodeWorker(session_id), parse(&message)?));
        }
        if message.method == "NodeWorker.attachedToWorker" {
            self.workers.push(message.params::<Wrapped>()?.session_id);
        }
        let route = message.session_id.take().map_or(Route::Main, Route::PageWorker);
        Ok(Received::Message(route, message))
    }
}

impl Drop for Connection {
    /// Node keeps its sessions with workers after the connection ends, and their profilers with them.
    fn drop(&mut self) {
        if self.workers.is_empty() {
            return;
        }
        for session in std::mem::take(&mut self.workers) {
            self.send(&Route::Main, "NodeWorker.detach", &json!({ "sessionId": session }));
        }
        let (last, asked) =
            (self.send(&Route::Main, "NodeWorker.disable", &json!({})), Instant::now());
        while asked.elapsed() < TIMEOUT {
            match self.receive() {
                Ok(Received::Message(_, message)) if message.id == Some(last) => break,
                Ok(Received::Closed) | Err(_) => break,
                Ok(_) => {}
            }
        }
    }
}
