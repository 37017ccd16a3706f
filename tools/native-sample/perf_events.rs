//! Sampling through perf_event_open.
//!
//! An event that children inherit must be opened for each CPU, and each CPU has one ring. To start
//! a program, the events are opened on our own thread, switched off; the child inherits them, and
//! its exec switches them on. To attach, they are opened on every thread that exists.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Duration;

use profpipe_perf::live::{self, FaultParser, Identify, Reach, SamplingEvent, Trigger};
use profpipe_perf::{Record, Task};
use profpipe_process::TaskId;

use super::feed::Feed;
use super::resident::FaultLog;
use super::ring::{Records, Ring};
use super::system::{self, CodeMappings, id_of};

const FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const IOCTL_ENABLE: libc::Ioctl = 0x2400;
const IOCTL_DISABLE: libc::Ioctl = 0x2401;
const IOCTL_SET_OUTPUT: libc::Ioctl = 0x2405;
/// The sizes of a ring that are tried in turn, each with how much of a stack a sample then copies.
/// Any user may lock 512 KiB for each CPU, which all of that user's recordings share.
const SIZES: [(usize, u16); 8] = [
    (4 << 20, 62 << 10),
    (2 << 20, 62 << 10),
    (1 << 20, 48 << 10),
    (512 << 10, 32 << 10),
    (256 << 10, 16 << 10),
    (128 << 10, 8 << 10),
    (64 << 10, 4 << 10),
    (32 << 10, 4 << 10),
];
/// All rings together take no more than this, unless that would make them smaller than anyone may have.
const ALL_RINGS_BYTES: usize = 64 << 20;
const GRANTED_RING_BYTES: usize = 512 << 10;
/// The rings are emptied this many times in the time that it takes to fill one.
const DRAINS_PER_FILL: u32 = 8;
/// Page faults get whole stacks so seldom that those take this long to fill a ring.
const FILL_TIME_OF_FAULTS: Duration = Duration::from_millis(48);
/// The events that go with the whole samples of page faults. One of them is on at a time.
const SMALL_FAULTS: [Trigger; 2] = [Trigger::EveryFault, Trigger::ThinnedFaults];
/// Threads that start while we attach are looked for this many times.
const ATTACH_ROUNDS: usize = 4;

struct Cpu {
    number: i32,
    /// The event that owns the ring.
    event: File,
    ring: Ring,
}

pub struct PerfEvents {
    pub reach: Reach,
    event: SamplingEvent,
    ring_bytes: usize,
    cpus: Vec<Cpu>,
    /// The events of other threads, which write into the same rings.
    others: Vec<(Trigger, File)>,
}

/// The thread 0 is this one.
fn open_event(event: SamplingEvent, tid: i32, cpu: i32) -> io::Result<File> {
    let mut attr = event.attr();
    // SAFETY: the attributes are as long as they say, and a descriptor that is returned is new.
    unsafe {
        match libc::syscall(
            libc::SYS_perf_event_open,
            attr.as_mut_ptr(),
            tid,
            cpu,
            -1,
            FLAG_FD_CLOEXEC,
        ) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor as i32)),
        }
    }
}

/// The numbers of the CPUs that are online, from a list such as `0-3,8`.
fn online_cpus() -> Vec<i32> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let listed: Vec<i32> = list.trim().split(',').filter_map(range).flatten().collect();
    // SAFETY: the call takes only an integer.
    let configured = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32;
    if listed.is_empty() { (0..configured).collect() } else { listed }
}

/// The time between the whole samples of page faults. The kernel refuses a rate above its limit.
fn interval_of_faults(samples_in_ring: usize) -> Duration {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    let limit: Option<u32> = limit.ok().and_then(|it| it.trim().parse().ok());
    let shortest = limit.and_then(|it| Duration::from_secs(2).checked_div(it));
    (FILL_TIME_OF_FAULTS / samples_in_ring as u32).max(shortest.unwrap_or_default())
}

/// The most that this kernel lets this user have of `wanted`.
fn permitted(wanted: SamplingEvent, tid: i32, cpu: i32) -> io::Result<SamplingEvent> {
    let mut event = wanted;
    loop {
        match open_event(event, tid, cpu).map_err(|error| (error.raw_os_error(), error)) {
            Ok(_) => return Ok(event),
            Err((Some(libc::EINVAL), _)) if event.identify == Identify::ByBuildId => {
                event.identify = Identify::ByInode
            }
            Err((Some(libc::EACCES | libc::EPERM), _)) if event.reach == Reach::All => {
                event.reach = Reach::UserOnly
            }
            Err((_, error)) => return Err(error),
        }
    }
}

impl PerfEvents {
    /// Opens the events for the processes `pids`, or for the program that this thread starts next.
    pub fn open(wanted: SamplingEvent, pids: &[TaskId], feed: &mut Feed) -> io::Result<Self> {
        let numbers = online_cpus();
        let first = pids.first().map_or(0, |pid| pid.living_thread().0.cast_signed());
        let event = permitted(wanted, first, numbers.first().copied().unwrap_or(0))?;
        let fits = |&(bytes, _): &(usize, u16)| {
            bytes <= GRANTED_RING_BYTES || bytes * numbers.len() <= ALL_RINGS_BYTES
        };
        let mut opened = Err(io::ErrorKind::Unsupported.into());
        for (ring_bytes, stack_bytes) in SIZES.into_iter().filter(fits) {
            let mut event = SamplingEvent { stack_bytes, ..event };
            if event.trigger != Trigger::Clock {
                event.interval = interval_of_faults(ring_bytes / usize::from(stack_bytes));
            }
            let open_cpu = |&number: &i32| {
                let event = open_event(event, first, number)?;
                Ok(Cpu { number, ring: Ring::map(&event, ring_bytes)?, event })
            };
            let cpus: io::Result<Vec<Cpu>> = numbers.iter().map(open_cpu).collect();
            opened = cpus.map(|cpus| Self {
                reach: event.reach,
                event,
                ring_bytes,
                cpus,
                others: Vec::new(),
            });
            if opened.is_ok() {
                break;
            }
        }
        let mut events = opened?;
        if event.trigger != Trigger::Clock {
            feed.faults = Some(FaultLog::new(FaultParser::new(event)));
            SMALL_FAULTS.into_iter().try_for_each(|trigger| events.follow(first, trigger))?;
        }
        if !pids.is_empty() {
            events.attach(pids, first, feed)?;
        }
        Ok(events)
    }

    /// Opens events on all threads of the processes and their descendants but `first`, which has them.
    fn attach(&mut self, pids: &[TaskId], first: i32, feed: &mut Feed) -> io::Result<()> {
        system::allow_many_files();
        let (mut followed, mut described) = (HashSet::new(), HashSet::new());
        for _ in 0..ATTACH_ROUNDS {
            let mut tasks: Vec<Task> =
                TaskId::trees(pids).into_iter().flat_map(system::threads_of).collect();
            // A thread that a followed one has started has inherited the events, and must not get
            // them twice. Its fork is in a ring by now.
            if !described.is_empty() {
                self.drain_noting(feed, |child| _ = followed.insert(child.tid));
            } else {
                self.cpus.iter_mut().for_each(|cpu| discard(&mut cpu.ring, feed, &mut followed));
            }
            let is_first_round = described.is_empty();
            tasks.retain(|task| is_first_round || !followed.contains(&task.tid));
            for &task in &tasks {
                if followed.insert(task.tid) && task.tid != first {
                    let is_descendant = !pids.contains(&system::process_of(task.pid));
                    let also = (self.event.trigger != Trigger::Clock)
                        .then_some(SMALL_FAULTS)
                        .into_iter()
                        .flatten();
                    match [self.event.trigger]
                        .into_iter()
                        .chain(also)
                        .try_for_each(|it| self.follow(task.tid, it))
                    {
                        // What such a child uses is in the kernel's account, and so is unattributed.
                        Err(error)
                            if is_descendant && error.kind() == io::ErrorKind::PermissionDenied => {
                        }
                        other => other?,
                    }
                }
                feed.add(Record::Comm { task, name: &id_of(task).name().unwrap_or_default() });
                if !described.contains(&task.pid)
                    && let Some(code) = CodeMappings::read(task)
                {
                    code.announce(task, None, feed);
                    described.insert(task.pid);
                }
            }
            if tasks.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn follow(&mut self, tid: i32, trigger: Trigger) -> io::Result<()> {
        for cpu in &self.cpus {
            let event = match open_event(SamplingEvent { trigger, ..self.event }, tid, cpu.number) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
                other => other?,
            };
            // SAFETY: both descriptors are open, and the call takes only integers.
            if unsafe { libc::ioctl(event.as_raw_fd(), IOCTL_SET_OUTPUT, cpu.event.as_raw_fd()) }
                != 0
            {
                return Err(io::Error::last_os_error());
            }
            self.others.push((trigger, event));
        }
        Ok(())
    }

    /// The CPU time that the clock events have counted. It has that of processes which nobody waits for.
    pub fn cpu_time(&self) -> Duration {
        let count = |mut event: &File| {
            let mut bytes = [0; 8];
            event.read_exact(&mut bytes).map_or(0, |()| u64::from_ne_bytes(bytes))
        };
        Duration::from_nanos(
            self.cpus
                .iter()
                .map(|cpu| &cpu.event)
                .chain(self.others.iter().map(|(_, event)| event))
                .map(count)
                .sum(),
        )
    }

    /// How long the rings may be left alone.
    pub fn drain_period(&self) -> Duration {
        let samples = self.ring_bytes / usize::from(self.event.stack_bytes);
        self.event.interval.saturating_mul(samples as u32) / DRAINS_PER_FILL
    }

    pub fn drain(&mut self, feed: &mut Feed) {
        self.drain_noting(feed, drop);
    }

    fn drain_noting(&mut self, feed: &mut Feed, forked: impl FnMut(Task)) {
        let mut rings: Vec<&mut Ring> = self.cpus.iter_mut().map(|cpu| &mut cpu.ring).collect();
        merge(&mut rings, system::now(), feed, forked);
    }

    /// Switches to the other of [`SMALL_FAULTS`], in all threads that have inherited them too.
    pub fn switch_to(&self, wanted: Trigger) {
        let is_unwanted = |trigger: Trigger| trigger != wanted && SMALL_FAULTS.contains(&trigger);
        let on = self.others.iter().filter(|it| it.0 == wanted).map(|it| (&it.1, IOCTL_ENABLE));
        let off =
            self.others.iter().filter(|it| is_unwanted(it.0)).map(|it| (&it.1, IOCTL_DISABLE));
        for (event, request) in on.chain(off) {
            // SAFETY: the descriptor is open, and the call takes only integers.
            unsafe { libc::ioctl(event.as_raw_fd(), request, 0) };
        }
    }

    /// Empties each ring, without looking at its records.
    pub fn take_all(&mut self) -> Vec<Vec<u8>> {
        self.cpus.iter_mut().map(|cpu| cpu.ring.take_all()).collect()
    }
}

/// Feeds the records up to `until` from all CPUs, in order of time. A mapping is in its ring before its
/// code can run, so no sample that is taken here comes before its mapping.
pub fn merge<R: Records>(
    cpus: &mut [&mut R],
    until: u64,
    feed: &mut Feed,
    mut forked: impl FnMut(Task),
) {
    let next_time = |cpu: &mut R, feed: &Feed| {
        let time = live::time_of(&feed.metadata, cpu.peek()?).unwrap_or(0);
        (time <= until).then_some(time)
    };
    let mut times: Vec<Option<u64>> = cpus.iter_mut().map(|cpu| next_time(cpu, feed)).collect();
    while let Some((time, index)) =
        times.iter().zip(0..).filter_map(|(time, index)| Some(((*time)?, index))).min()
    {
        let cpu: &mut R = cpus[index];
        feed.stacks.set_delay(system::now().saturating_sub(time));
        cpu.peek().and_then(|bytes| feed.add_from_ring(bytes)).into_iter().for_each(&mut forked);
        cpu.advance();
        times[index] = next_time(cpu, feed);
    }
}

/// Drops what has come before the mappings are known, and notes which threads have been started.
fn discard(ring: &mut Ring, feed: &Feed, followed: &mut HashSet<i32>) {
    while let Some(bytes) = ring.peek() {
        if let Some(Record::Fork { child, .. }) = live::parse(&feed.metadata, bytes) {
            followed.insert(child.tid);
        }
        ring.advance();
    }
}
