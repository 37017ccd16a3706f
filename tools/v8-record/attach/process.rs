//! Finds the inspector of a running Node process, and has Node open it if it is closed.
//!
//! Node opens its inspector on SIGUSR1, which ends most other programs. So the process must prove
//! to be Node first. A port is contacted only if it is the inspector's by one of these signs:
//!
//! - It is the one that Node is set to use.
//! - Node was told to open any port at its start, and this is the first that it has opened.
//! - It has appeared after our signal, together with an event loop of its own.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use object::read::ReadCache;
use object::{Object, ObjectSymbol};
use profpipe_io::{Error, Result};
use profpipe_process::TaskId;
use profpipe_process::proc::{Listener, ThreadFiles, has_schedules};
use rustix::process::Signal;

use super::discovery::{self, Endpoint};
use super::relay::close_inspector;

const DEFAULT_PORT: u16 = 9229;
/// `node::Start`, which Node's `main` calls. Deno and Bun imitate other parts of Node, but not this.
const NODE_SYMBOL: &[u8] = b"_ZN4node5StartEiPPc";
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Node's own handler has passed a signal on within this time, if it has got it.
const HANDLER_TIME: Duration = Duration::from_millis(2500);

pub fn check_is_node(pid: TaskId) -> Result<()> {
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
        if name == "bun" {
            return Err(crate::command::refusal_of_bun());
        }
        return Err(Error::new(format!("it is {name}, and not Node, so it was left alone"))
            .remedy("use --connect for another runtime's inspector, or native-sample --pid"));
    }
    if pid.has_other_network() {
        return Err(Error::new("it has a network of its own, as in a container")
            .remedy("run this in there, as with: nsenter --net --target PID v8-record ..."));
    }
    if pid.is_stopped() {
        return Err(Error::new("it is stopped, so it was left alone")
            .remedy("let it go on first, as with: kill -CONT PID"));
    }
    Ok(())
}

/// A socket that listens on all addresses is reached through the loopback.
fn inspector_at(Listener { address, .. }: Listener) -> Result<Endpoint> {
    let address: SocketAddr = match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    };
    discovery::find(&address.to_string(), None)
}

/// Its flags that begin with `--inspect`.
fn inspector_flags(pid: TaskId) -> Vec<String> {
    let (options, arguments) = (pid.variable("NODE_OPTIONS").unwrap_or_default(), pid.arguments());
    let words = options.split(' ').chain(arguments.iter().filter_map(|word| word.to_str()));
    words.filter(|word| word.starts_with("--inspect")).map(str::to_owned).collect()
}

/// How often the threads that take no signals have run. One of them is woken by Node's own handler
/// of SIGUSR1, and by nothing else.
fn turns_of_deaf_threads(pid: TaskId) -> u64 {
    let deaf = pid.threads().filter(|it| it.blocks(Signal::USR1) && it.blocks(Signal::TERM));
    deaf.filter_map(|thread| ThreadFiles::of(thread).schedule()).map(|it| it.turns).sum()
}

/// Sends SIGUSR1, and waits for as long as that may still open the inspector.
fn open(pid: TaskId, port: u16) -> Result<Listener> {
    let remedy = "start it with --inspect, and use --connect";
    if !pid.catches(Signal::USR1) {
        return Err(Error::new("it does not open its inspector on SIGUSR1").remedy(remedy));
    }
    if port != 0 && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_err() {
        return Err(Error::new(format!(
            "another process has port {port}, which its inspector needs"
        ))
        .remedy("start it with --inspect-port=0"));
    }
    let (listeners, loops, turns) =
        (pid.listeners(), pid.event_loops(), turns_of_deaf_threads(pid));
    // The counters that wake a loop all have one inode.
    let is_new =
        |watched: &BTreeSet<u64>| loops.iter().all(|old| old.intersection(watched).count() <= 1);
    let is_inspectors = |it: &Listener| {
        let has_own_loop = || {
            pid.event_loops().iter().any(|watched| watched.contains(&it.inode) && is_new(watched))
        };
        !listeners.contains(it) && (it.address.port() == port || has_own_loop())
    };
    pid.signal(Signal::USR1)?;
    let (asked, mut taken) = (Instant::now(), Instant::now());
    while pid.is_running() {
        std::thread::sleep((asked.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        if let Some(opened) = pid.listeners().into_iter().find(is_inspectors) {
            return Ok(opened);
        }
        if pid.has_pending(Signal::USR1) || pid.is_stopped() {
            taken = Instant::now();
        } else if taken.elapsed() > HANDLER_TIME
            && has_schedules()
            && turns_of_deaf_threads(pid) == turns
        {
            return Err(Error::new("it listens for SIGUSR1 itself, and so opens no inspector")
                .remedy(remedy));
        }
    }
    Err(Error::new("it has ended"))
}

/// Calls `work` with the inspector, and then closes that unless it was open before. The process must
/// have passed [`check_is_node`].
pub fn with_inspector(pid: TaskId, work: impl FnOnce(Result<Endpoint>)) {
    // Recordings of one process may overlap. They lock a file of it that only its owner can open.
    let users = pid.open_environment().ok().inspect(|file| _ = file.lock_shared());
    let flags = inspector_flags(pid);
    let mut ports = flags.iter().filter_map(|flag| flag.rsplit(['=', ':']).next()?.parse().ok());
    let port = ports.next_back().unwrap_or(DEFAULT_PORT);
    let opens = |flag: &String| {
        matches!(flag.split('=').next(), Some("--inspect" | "--inspect-brk" | "--inspect-wait"))
    };
    let is_open =
        |it: &Listener| it.address.port() == port || (port == 0 && flags.iter().any(opens));
    if let Some(listener) = pid.listeners().into_iter().find(is_open) {
        return work(inspector_at(listener));
    }
    let listener = match open(pid, port) {
        Ok(listener) => listener,
        Err(error) => return work(Err(error)),
    };
    work(inspector_at(listener));
    users.iter().for_each(|file| _ = file.lock());
    while pid.listeners().contains(&listener) {
        inspector_at(listener).iter().for_each(close_inspector);
        std::thread::sleep(SHORTEST_PAUSE);
    }
}
