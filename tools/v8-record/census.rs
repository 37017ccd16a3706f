//! The CPU time of all processes under the recorder. It shows what the recording has missed: a
//! program that is not Node, or a Node that did not load the preload.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use profpipe_process::process_tree;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The unit of the times in /proc, which is the same on all of Linux's usual architectures.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// Less CPU time than this may be a process between `fork` and `exec`, or `node --version`.
const NOTABLE_TIME: Duration = Duration::from_millis(50);
/// Other programs count as missed work if they have more than this share of the CPU time.
const NOTABLE_PERCENT: u32 = 5;
/// A recorded process still works after its last record, mostly to free its heap. It is allowed
/// [`NOTABLE_TIME`] and this share of its time for that.
const EXIT_PERCENT: u32 = 10;

pub struct Process {
    /// The file name of its program.
    pub name: String,
    pub cpu: Duration,
}

impl Process {
    /// `None` if it has ended, or the system does not tell.
    pub fn read(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (comm, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        // The state comes first, and the user and system time are the 12th and 13th after the name.
        let ticks = fields.split(' ').skip(11).take(2).filter_map(|it| it.parse::<u32>().ok());
        let cpu = ticks.map(|ticks| CLOCK_TICK * ticks).sum();
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok();
        let name = program.as_deref().and_then(|path| path.file_name()?.to_str()).unwrap_or(comm);
        // Node's test runner has no inspector, so it is like any other program. Its children have.
        let is_test_runner = || {
            let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.split(|&byte| byte == 0).any(|word| word == b"--test")
        };
        let name = if name == "node" && is_test_runner() { "node --test" } else { name };
        (!fields.starts_with('Z')).then(|| Self { name: name.to_owned(), cpu })
    }

    pub fn is_node(&self) -> bool {
        self.name == "node" || self.name == "nodejs"
    }
}

/// Whether a process exists and has not ended.
pub fn is_running(pid: u32) -> bool {
    Process::read(pid).is_some() || profpipe_process::is_running(pid)
}

pub struct Census {
    polled: Instant,
    processes: BTreeMap<u32, Process>,
    /// The time of all that have ended and were waited for, also those too brief to be seen.
    reaped: Duration,
}

fn time_of_reaped_children() -> Duration {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let duration = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    duration(usage.ru_utime) + duration(usage.ru_stime)
}

impl Census {
    pub fn new() -> Self {
        // A shell that has replaced itself with us leaves us the time of its earlier children.
        let reaped = time_of_reaped_children();
        Self { polled: Instant::now(), processes: BTreeMap::new(), reaped }
    }

    /// Looks at the processes, unless it has just done so or the system does not tell their times.
    pub fn poll(&mut self) {
        if self.polled.elapsed() >= POLL_INTERVAL && cfg!(target_os = "linux") {
            self.look();
        }
    }

    fn look(&mut self) {
        self.polled = Instant::now();
        for pid in process_tree(std::process::id()).into_iter().skip(1) {
            self.processes.extend(Process::read(pid).map(|process| (pid, process)));
        }
    }

    /// Call it once, when the recording ends.
    pub fn close(&mut self) {
        self.look();
        self.reaped = time_of_reaped_children().saturating_sub(self.reaped);
    }

    /// Why the recording is incomplete, given the CPU time that each recorded process reported.
    pub fn missed_work(&self, recorded: &BTreeMap<u32, Duration>) -> Option<String> {
        let mut by_name: BTreeMap<&str, Duration> = BTreeMap::new();
        let mut missed_node = false;
        for (_, process) in self.processes.iter().filter(|(pid, _)| !recorded.contains_key(pid)) {
            *by_name.entry(&process.name).or_default() += process.cpu;
            missed_node |= process.is_node() && process.cpu >= NOTABLE_TIME;
        }
        let seen = |pid| self.processes.get(pid).map_or(Duration::ZERO, |process| process.cpu);
        let followed: Duration = recorded.iter().map(|(pid, &cpu)| cpu.max(seen(pid))).sum();
        let allowance = followed * EXIT_PERCENT / 100 + NOTABLE_TIME * recorded.len() as u32;
        let (polled, unexplained) =
            (by_name.values().sum::<Duration>(), self.reaped.saturating_sub(followed));
        let certain = polled.max(unexplained.saturating_sub(allowance));
        let is_notable =
            certain >= NOTABLE_TIME && certain * 100 > (certain + followed) * NOTABLE_PERCENT;
        if !is_notable && !missed_node {
            return None;
        }
        let mut names: Vec<(&str, Duration)> = by_name.into_iter().collect();
        names.retain(|(_, cpu)| !cpu.is_zero());
        names.sort_by_key(|&(_, cpu)| std::cmp::Reverse(cpu));
        let names: Vec<&str> = names.into_iter().take(3).map(|(name, _)| name).collect();
        Some(format!(
            "processes that were not recorded{} used about {:.2}s of CPU time, and the recorded ones {:.2}s; {}",
            if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) },
            polled.max(unexplained).as_secs_f64(),
            followed.as_secs_f64(),
            if missed_node {
                "a command that sets NODE_OPTIONS must keep what is in it already"
            } else {
                "native-sample records any program"
            }
        ))
    }
}
