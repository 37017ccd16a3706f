//! A process of its own between the recorder and an inspector's WebSocket.
//!
//! An inspector lets any local user run code in its process, so one that we have opened must be
//! closed however the recorder ends, even by SIGKILL, and however long the program is blocked. The
//! relay therefore does both the opening and the closing. It is in a session of its own, and sees
//! the recorder's end as that of the socket between them.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use profpipe_io::{Error, Result};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message as Frame, WebSocket};

use super::discovery::{Endpoint, TIMEOUT};
use crate::inspector::{Connection, Received, Route};

/// The name under which this program is the relay.
pub const NAME: &str = "inspector-relay";
/// A profile comes as one message. V8 cannot make a longer string than this.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// The id of the relay's own requests, which the recorder's never reach.
const OWN_ID: u32 = i32::MAX as u32;

/// Where the relay is to connect.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Endpoint(Endpoint),
    /// The inspector of this Node process, which is opened if need be.
    Process(u32),
}

/// The relay's first message.
#[derive(Serialize, Deserialize)]
enum Report {
    Connected(Endpoint),
    Failed { what: String, remedy: Option<String> },
}

/// Starts a relay, which waits for [`connect`].
pub fn start() -> Result<Connection> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(NAME).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: `setsid` may be called between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command
        .spawn()
        .map_err(|error| Error::new(format!("its helper cannot be started: {error}")))?;
    Connection::new(ours)
}

/// Has the relay connect. `None` if that takes longer than `may_wait` allows.
pub fn connect(
    relay: &mut Connection,
    order: &Order,
    may_wait: impl Fn() -> bool,
) -> Result<Option<Endpoint>> {
    relay.send(&Route::Main, "Relay.connect", &json!(order));
    while may_wait() {
        let report = match relay.receive()? {
            Received::Message(_, message) => message.params()?,
            Received::Closed => return Err(Error::new("its helper has ended")),
            Received::Nothing => continue,
        };
        return match report {
            Report::Connected(endpoint) => Ok(Some(endpoint)),
            Report::Failed { what, remedy } => {
                Err(remedy.into_iter().fold(Error::new(what), Error::remedy))
            }
        };
    }
    Ok(None)
}

fn open(Endpoint { authority, path, .. }: &Endpoint) -> Result<WebSocket<TcpStream>> {
    let connect = |address| TcpStream::connect_timeout(&address, TIMEOUT).ok();
    let stream = authority.to_socket_addrs()?.find_map(connect);
    let stream = stream.ok_or_else(|| Error::new("no inspector answers there"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let limit = Some(MAX_MESSAGE_BYTES);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let opened = tungstenite::client::client_with_config(
        format!("ws://{authority}{path}"),
        stream,
        Some(config),
    );
    Ok(opened.map_err(|error| Error::new(format!("it refuses the connection: {error}")))?.0)
}

fn send(inspector: &mut WebSocket<TcpStream>, method: &str, params: Value) {
    let request = json!({ "id": OWN_ID, "method": method, "params": params });
    let _ = inspector.send(Frame::text(request.to_string()));
}

/// The next text, or `None` if none has come in time.
fn receive(inspector: &mut WebSocket<TcpStream>) -> io::Result<Option<String>> {
    loop {
        match inspector.read() {
            Ok(Frame::Text(text)) => return Ok(Some(text.as_str().to_owned())),
            Err(tungstenite::Error::Io(error))
                if matches!(
                    error.kind(),
                    ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                ) =>
            {
                return Ok(None);
            }
            Ok(Frame::Close(_)) | Err(_) => return Err(ErrorKind::ConnectionAborted.into()),
            Ok(_) => {}
        }
    }
}

/// Passes messages on until either side ends. `workers` gets the sessions that Node opens with its workers.
fn pass_on(
    recorder: &mut BufReader<UnixStream>,
    inspector: &mut WebSocket<TcpStream>,
    workers: &mut Vec<Value>,
) -> io::Result<()> {
    loop {
        inspector.get_ref().set_nonblocking(true)?;
        while let Some(text) = receive(inspector)? {
            if text.starts_with("{\"method\":\"NodeWorker.attachedToWorker\"") {
                workers.push(serde_json::from_str::<Value>(&text)?["params"]["sessionId"].take());
            }
            recorder.get_mut().write_all((text.replace('\n', " ") + "\n").as_bytes())?;
        }
        inspector.get_ref().set_nonblocking(false)?;
        if recorder.buffer().is_empty() {
            let mut ready = [recorder.get_ref().as_fd(), inspector.get_ref().as_fd()]
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            if poll(&mut ready, None).is_err() || ready[0].revents().is_empty() {
                continue;
            }
        }
        let mut line = String::new();
        recorder.read_line(&mut line)?;
        let request = line.strip_suffix('\n').ok_or(ErrorKind::UnexpectedEof)?;
        inspector.send(Frame::text(request)).map_err(io::Error::other)?;
    }
}

/// Node keeps its sessions with workers after the connection ends, and their profilers with them.
fn detach(inspector: &mut WebSocket<TcpStream>, workers: Vec<Value>) -> io::Result<()> {
    inspector.get_ref().set_nonblocking(false)?;
    let (mut answers, asked) = (workers.len(), Instant::now());
    for session in workers {
        send(inspector, "NodeWorker.detach", json!({ "sessionId": session }));
    }
    while answers > 0 && asked.elapsed() < TIMEOUT {
        let is_ours = |text: String| text.starts_with(&format!("{{\"id\":{OWN_ID},"));
        answers -= usize::from(receive(inspector)?.is_some_and(is_ours));
    }
    Ok(())
}

fn relay(recorder: &mut BufReader<UnixStream>, found: Result<Endpoint>) {
    let opened = found.and_then(|endpoint| Ok((open(&endpoint)?, endpoint)));
    let report = match &opened {
        Ok((_, endpoint)) => Report::Connected(endpoint.clone()),
        Err(error) => {
            Report::Failed { what: error.to_string(), remedy: error.advice().map(str::to_owned) }
        }
    };
    let told =
        writeln!(recorder.get_mut(), "{}", json!({ "method": "Relay.report", "params": report }));
    if let (Ok((mut inspector, _)), Ok(())) = (opened, told) {
        let mut workers = Vec::new();
        let _ = pass_on(recorder, &mut inspector, &mut workers);
        let _ = detach(&mut inspector, workers);
    }
}

/// Closes Node's inspector, once its main thread is free to. Returns early if it cannot be reached.
#[cfg(target_os = "linux")]
pub fn close_inspector(endpoint: &Endpoint) {
    let Ok(mut inspector) = open(endpoint) else { return };
    send(
        &mut inspector,
        "Runtime.evaluate",
        json!({ "expression": "process._debugEnd()", "silent": true }),
    );
    while receive(&mut inspector).is_ok_and(|answer| answer.is_none()) {}
}

fn run() -> Result<()> {
    let mut recorder = BufReader::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut line = String::new();
    recorder.read_line(&mut line)?;
    let mut request: Value = serde_json::from_str(&line).map_err(Error::new)?;
    match serde_json::from_value(request["params"].take()).map_err(Error::new)? {
        Order::Endpoint(endpoint) => relay(&mut recorder, Ok(endpoint)),
        #[cfg(target_os = "linux")]
        Order::Process(pid) => {
            // So that `pkill v8-record` spares it.
            let _ = rustix::thread::set_name(c"inspector-relay");
            super::process::with_inspector(profpipe_process::TaskId(pid), |found| {
                relay(&mut recorder, found)
            });
        }
        #[cfg(not(target_os = "linux"))]
        Order::Process(_) => {}
    }
    Ok(())
}

pub fn main() -> ExitCode {
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
