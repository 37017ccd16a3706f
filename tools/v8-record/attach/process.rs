//! Finds the inspector of a running Node process, and has Node open it if it is closed.
//!
//! Node opens its inspector on SIGUSR1, which ends most other programs. So the process must prove
//! to be Node first. And only a port that the process itself listens on is ever contacted.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use object::read::ReadCache;
use object::{Object, ObjectSymbol};
use profpipe_io::{Error, Result, interrupt};

use super::discovery::{self, Endpoint, TIMEOUT};

const DEFAULT_PORT: u16 = 9229;
/// `node::Start`, which Node's `main` calls. Deno and Bun imitate other parts of Node, but not this.
const NODE_SYMBOL: &[u8] = b"_ZN4node5StartEiPPc";
/// The state of a listening socket in /proc/net/tcp.
const LISTENING: &str = "0A";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Who opened an inspector, and so who should close it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opener {
    Recorder,
    User,
}

pub struct NodeProcess {
    pid: u32,
    /// The text of /proc/PID/status.
    status: String,
}

impl NodeProcess {
    pub fn new(pid: u32) -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(Error::new("--pid needs Linux").remedy("use node --inspect and --connect"));
        }
        let status = fs::read_to_string(format!("/proc/{pid}/status"))
            .map_err(|_| Error::new("there is no such process"))?;
        let process = Self { pid, status };
        if let Some(leader) = process.field("Tgid").filter(|leader| *leader != pid.to_string()) {
            return Err(Error::new(format!("it is a thread of process {leader}")));
        }
        let program = File::open(process.file("exe")).map_err(|error| {
            Error::new(format!("its program cannot be read: {error}"))
                .remedy("run this as the user that owns the process")
        })?;
        let data = ReadCache::new(program);
        let is_node = object::File::parse(&data).is_ok_and(|file| {
            file.dynamic_symbols().any(|symbol| symbol.name_bytes() == Ok(NODE_SYMBOL))
        });
        if !is_node {
            let name = process.field("Name").unwrap_or_default();
            return Err(Error::new(format!("it is {name}, and not Node, so it was left alone"))
                .remedy("use --connect for another runtime's inspector, or native-sample --pid"));
        }
        if fs::read_link(process.file("ns/net")).ok() != fs::read_link("/proc/self/ns/net").ok() {
            return Err(Error::new("it has a network of its own, as in a container")
                .remedy("run this in there, as with: nsenter --net --target PID v8-record ..."));
        }
        Ok(process)
    }

    fn file(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.pid)
    }

    /// The last word of a line of its status.
    fn field(&self, key: &str) -> Option<&str> {
        let value = self.status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value?.rsplit('\t').next()
    }

    /// Its `process.pid`, which is another number in a namespace of its own.
    pub fn own_pid(&self) -> u32 {
        self.field("NSpid").and_then(|pid| pid.parse().ok()).unwrap_or(self.pid)
    }

    fn listeners(&self) -> BTreeSet<SocketAddr> {
        let descriptors = fs::read_dir(self.file("fd")).into_iter().flatten().flatten();
        let links: BTreeSet<_> =
            descriptors.filter_map(|fd| fs::read_link(fd.path()).ok()).collect();
        let tables = ["net/tcp", "net/tcp6"]
            .map(|table| fs::read_to_string(self.file(table)).unwrap_or_default());
        let listener = |row: &str| {
            let columns: Vec<&str> = row.split_whitespace().collect();
            let (address, state, inode) = (columns.get(1)?, columns.get(3)?, columns.get(9)?);
            let is_own = || links.contains(std::path::Path::new(&format!("socket:[{inode}]")));
            (*state == LISTENING && is_own()).then(|| socket_address(address))?
        };
        tables.iter().flat_map(|table| table.lines()).filter_map(listener).collect()
    }

    /// The port in its last `--inspect` flag. 0 stands for any.
    fn configured_port(&self) -> u16 {
        let read = |name| {
            String::from_utf8_lossy(&fs::read(self.file(name)).unwrap_or_default()).into_owned()
        };
        let (environment, command_line) = (read("environ"), read("cmdline"));
        let options = environment.split('\0').find_map(|pair| pair.strip_prefix("NODE_OPTIONS="));
        let words = options.unwrap_or_default().split(' ').chain(command_line.split('\0'));
        let ports = words.filter(|word| word.starts_with("--inspect"));
        let mut ports = ports.filter_map(|flag| flag.rsplit(['=', ':']).next()?.parse().ok());
        ports.next_back().unwrap_or(DEFAULT_PORT)
    }

    /// Sends SIGUSR1, unless that would end the process.
    fn ask_to_open(&self) -> Result<()> {
        let caught = self.field("SigCgt").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        if caught.is_none_or(|mask| mask & (1 << (libc::SIGUSR1 - 1)) == 0) {
            return Err(Error::new("it does not open its inspector on SIGUSR1")
                .remedy("start it with --inspect, and use --connect"));
        }
        // SAFETY: the call takes only integers.
        match unsafe { libc::kill(self.pid.cast_signed(), libc::SIGUSR1) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error().into()),
        }
    }

    pub fn inspector(&self) -> Result<(Endpoint, Opener)> {
        let inspector_at = |address: &SocketAddr| discovery::find(&address.to_string(), None).ok();
        let (before, port) = (self.listeners(), self.configured_port());
        if let Some(open) = before.iter().filter(|it| it.port() == port).find_map(inspector_at) {
            return Ok((open, Opener::User));
        }
        self.ask_to_open()?;
        let (asked, mut tried) = (Instant::now(), before.clone());
        while asked.elapsed() < TIMEOUT / 2 {
            std::thread::sleep(POLL_INTERVAL);
            let mut fresh = self.listeners().into_iter().filter(|&address| tried.insert(address));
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
}

/// The kernel prints an address as 32-bit words in the machine's byte order. A socket that listens
/// on all addresses is reached through the loopback.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok([0, 0, 0, 0]) => Ipv4Addr::LOCALHOST.into(),
        Ok(octets) => IpAddr::from(octets),
        Err(_) if bytes == [0; 16] => Ipv6Addr::LOCALHOST.into(),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::socket_address;

    #[test]
    #[cfg(target_endian = "little")]
    fn the_kernels_addresses_are_read() {
        for (text, address) in [
            ("0100007F:240D", Some("127.0.0.1:9229")),
            ("00000000:0050", Some("127.0.0.1:80")),
            ("00000000000000000000000001000000:240D", Some("[::1]:9229")),
            ("local_address", None),
            ("0100:1", None),
        ] {
            assert_eq!(socket_address(text).map(|it| it.to_string()).as_deref(), address);
        }
    }
}
