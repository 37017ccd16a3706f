//! Finds the inspector of a running Node process, and has Node open it if it is closed.
//!
//! Node opens its inspector on SIGUSR1, which ends most other programs. So the process must prove
//! to be Node first. And only a port that the process itself listens on is ever contacted.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use object::read::ReadCache;
use object::{Object, ObjectSymbol};
use profpipe_io::{Error, Result, interrupt};
use profpipe_process::TaskId;
use rustix::process::Signal;

use super::discovery::{self, Endpoint, TIMEOUT};

const DEFAULT_PORT: u16 = 9229;
/// `node::Start`, which Node's `main` calls. Deno and Bun imitate other parts of Node, but not this.
const NODE_SYMBOL: &[u8] = b"_ZN4node5StartEiPPc";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Who opened an inspector, and so who should close it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opener {
    Recorder,
    User,
}

/// Returns its `process.pid`, which is another number in a namespace of its own.
pub fn check_is_node(pid: TaskId) -> Result<TaskId> {
    let ancestry = pid.ancestry().ok_or_else(|| Error::new("there is no such process"))?;
    if ancestry.process != pid {
        return Err(Error::new(format!("it is a thread of process {}", ancestry.process)));
    }
    let program = pid.open_executable().map_err(|error| {
        Error::new(format!("its program cannot be read: {error}"))
            .remedy("run this as the user that owns the process")
    })?;
    let data = ReadCache::new(program);
    let is_node = object::File::parse(&data).is_ok_and(|file| {
        file.dynamic_symbols().any(|symbol| symbol.name_bytes() == Ok(NODE_SYMBOL))
    });
    if !is_node {
        let name = pid.status().map(|status| status.name).unwrap_or_default();
        return Err(Error::new(format!("it is {name}, and not Node, so it was left alone"))
            .remedy("use --connect for another runtime's inspector, or native-sample --pid"));
    }
    if pid.has_other_network() {
        return Err(Error::new("it has a network of its own, as in a container")
            .remedy("run this in there, as with: nsenter --net --target PID v8-record ..."));
    }
    Ok(ancestry.inner_id)
}

/// A socket that listens on all addresses is reached through the loopback.
fn listeners(pid: TaskId) -> BTreeSet<SocketAddr> {
    let reachable = |address: SocketAddr| match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    };
    pid.listeners().into_iter().map(reachable).collect()
}

/// The port in its last `--inspect` flag. 0 stands for any.
fn configured_port(pid: TaskId) -> u16 {
    let (options, arguments) = (pid.variable("NODE_OPTIONS").unwrap_or_default(), pid.arguments());
    let words = options.split(' ').chain(arguments.iter().filter_map(|word| word.to_str()));
    let ports = words.filter(|word| word.starts_with("--inspect"));
    let mut ports = ports.filter_map(|flag| flag.rsplit(['=', ':']).next()?.parse().ok());
    ports.next_back().unwrap_or(DEFAULT_PORT)
}

/// Sends SIGUSR1, unless that would end the process.
fn ask_to_open(pid: TaskId) -> Result<()> {
    if !pid.catches(Signal::USR1) {
        return Err(Error::new("it does not open its inspector on SIGUSR1")
            .remedy("start it with --inspect, and use --connect"));
    }
    Ok(pid.signal(Signal::USR1)?)
}

/// The process must have passed [`check_is_node`].
pub fn inspector(pid: TaskId) -> Result<(Endpoint, Opener)> {
    let inspector_at = |address: &SocketAddr| discovery::find(&address.to_string(), None).ok();
    let (before, port) = (listeners(pid), configured_port(pid));
    if let Some(open) = before.iter().filter(|it| it.port() == port).find_map(inspector_at) {
        return Ok((open, Opener::User));
    }
    ask_to_open(pid)?;
    let (asked, mut tried) = (Instant::now(), before.clone());
    while asked.elapsed() < TIMEOUT / 2 {
        std::thread::sleep(POLL_INTERVAL);
        let mut fresh = listeners(pid).into_iter().filter(|&address| tried.insert(address));
        if let Some(opened) = fresh.find_map(|address| inspector_at(&address)) {
            return Ok((opened, Opener::Recorder));
        }
    }
    // It may be open on a port that the program or the system chose. This comes last, since it
    // sends a request to the program's own servers too.
    let mut local = before.iter().filter(|it| it.ip().is_loopback() && !interrupt::happened());
    local.find_map(inspector_at).map(|open| (open, Opener::User)).ok_or_else(|| {
        Error::new(format!(
            "it opened no inspector on SIGUSR1: port {port} may be taken, or the program \
                 listens for that signal, or it is blocked and will open one later"
        ))
        .remedy("start it with --inspect-port=0, or with --inspect for --connect")
    })
}
