//! The log of faults, processes and sizes, in order of time.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use profpipe_perf::live::{FaultParser, LiveStacks, PlaceId, Trigger};
use profpipe_perf::{Metadata, Mode, Pid, Record};
use profpipe_process::TaskId;
use profpipe_process::proc::ResidentSize;

use super::super::system;
use super::scan::{Kind, page_bytes};

/// While no fault comes, the sizes are read once in this many nanoseconds.
const IDLE_READING_NANOS: u64 = 5_000_000;
/// After reading the sizes, the recorder waits this many times as long.
const PAUSE_PER_READING: u64 = 10;
/// From this many faults on, a site that no whole sample has met is unwound in the running thread.
const FAULTS_WORTH_A_STACK: u32 = 4;
/// The sites are forgotten when there are this many.
const MOST_SITES: usize = 1 << 18;

/// What [`LiveStacks::site_of`] gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(u32);

/// How a fault has come by its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    OwnStack,
    /// It is that of the latest whole sample at its site, or else in its thread.
    Guess,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub page: u64,
    pub site: Site,
    pub place: Option<PlaceId>,
    pub source: Source,
    pub was_present: bool,
}

pub enum Entry {
    Fault(TaskId, Fault),
    /// A process that was running before us.
    Adopted(TaskId),
    Forked {
        parent: TaskId,
        child: TaskId,
    },
    Exec(TaskId),
    Mapped(TaskId, Range<u64>, Kind),
    /// An address on the stack of one of its threads.
    Stack(TaskId, u64),
    /// Those of all processes. One that has ended has none.
    Sizes(Sizes),
}

pub type Sizes = Vec<(TaskId, Option<ResidentSize>)>;

pub enum End {
    /// With the kernel's figure for its peak, if that can be believed.
    Exited(Option<u64>),
    StillRunning,
}

pub struct Batch {
    /// It has everything that happened before this.
    pub time: u64,
    pub entries: Vec<Entry>,
    pub end: Option<End>,
}

#[derive(Default)]
struct ThreadState {
    latest: Option<PlaceId>,
    /// Its last sample, which the other event may be about to repeat, and where that is in the log.
    last: Option<(u64, Trigger, Option<usize>)>,
}

pub struct FaultLog {
    parser: FaultParser,
    entries: Vec<Entry>,
    processes: BTreeSet<TaskId>,
    threads: HashMap<i32, ThreadState>,
    /// The latest place of each, and its number of faults.
    sites: HashMap<Site, (Option<PlaceId>, u32)>,
    /// The times from which the sizes may be read, and must be.
    next_reading: Range<u64>,
    count_at_reading: u64,
    /// How many faults there have been.
    pub count: u64,
}

fn id_of(Pid(pid): Pid) -> TaskId {
    TaskId(pid.cast_unsigned())
}

impl FaultLog {
    pub fn new(parser: FaultParser) -> Self {
        Self {
            parser,
            entries: Vec::new(),
            processes: BTreeSet::new(),
            threads: HashMap::default(),
            sites: HashMap::default(),
            next_reading: 0..0,
            count_at_reading: 0,
            count: 0,
        }
    }

    pub fn adopt(&mut self, processes: &[TaskId]) {
        let new = processes.iter().copied().filter(|&it| self.processes.insert(it));
        self.entries.extend(new.map(Entry::Adopted));
    }

    /// Takes a record of a ring if it is a fault, and returns whether it was.
    pub fn add_fault(
        &mut self,
        bytes: &[u8],
        stacks: &mut LiveStacks,
        metadata: &Metadata,
    ) -> bool {
        let Some(sample) = self.parser.parse(bytes) else { return false };
        let process = id_of(sample.task.pid);
        let thread = self.threads.entry(sample.task.tid).or_insert_with(|| {
            self.entries.extend(sample.stack_pointer().map(|at| Entry::Stack(process, at)));
            ThreadState::default()
        });
        let is_whole = sample.trigger == Trigger::SomeFaults;
        let twin = thread
            .last
            .take()
            .filter(|&(address, by, _)| address == sample.address && by != sample.trigger);
        if twin.is_some() && !is_whole {
            return true;
        }
        if self.sites.len() >= MOST_SITES {
            self.sites.clear();
        }
        let site = Site(stacks.site_of(&sample) as u32);
        let (latest, count) = self.sites.entry(site).or_default();
        *count = count.wrapping_add(1);
        let is_worth_trying =
            latest.is_none() && *count >= FAULTS_WORTH_A_STACK && count.is_power_of_two();
        let own =
            (is_whole || is_worth_trying).then(|| stacks.place_of(metadata, &sample)).flatten();
        *latest = own.or(*latest);
        thread.latest = own.filter(|_| is_whole).or(thread.latest);
        let entry = Entry::Fault(
            process,
            Fault {
                page: sample.address - sample.address % page_bytes(),
                site,
                place: latest.or(thread.latest),
                source: if own.is_some() { Source::OwnStack } else { Source::Guess },
                was_present: sample.was_present,
            },
        );
        match twin {
            Some((.., Some(index))) => self.entries[index] = entry,
            Some(_) => self.entries.push(entry),
            None => {
                thread.last = Some((sample.address, sample.trigger, Some(self.entries.len())));
                self.entries.push(entry);
                self.count += 1;
            }
        }
        true
    }

    /// Takes what matters of any other record.
    pub fn note(&mut self, record: &Record<'_>) {
        match *record {
            Record::Fork { child, parent, .. } if child.is_main_thread() => {
                self.processes.insert(id_of(child.pid));
                self.entries
                    .push(Entry::Forked { parent: id_of(parent.pid), child: id_of(child.pid) });
            }
            Record::Exec { task, .. } => {
                self.threads.remove(&task.tid);
                self.processes.insert(id_of(task.pid));
                self.entries.push(Entry::Exec(id_of(task.pid)));
            }
            Record::Exit(task) => _ = self.threads.remove(&task.tid),
            Record::Mmap(ref mmap) if mmap.mode == Mode::User => {
                let range = mmap.start..mmap.start.saturating_add(mmap.len);
                self.entries.push(Entry::Mapped(id_of(mmap.pid), range, Kind::of_path(mmap.path)));
            }
            _ => {}
        }
    }

    /// Reads the sizes if that is due. Then drain the rings, so that the faults behind them come first.
    pub fn read_sizes(&mut self, now: u64) -> Option<Sizes> {
        let Range { start, end } = self.next_reading;
        if now < start || (now < end && self.count == self.count_at_reading) {
            return None;
        }
        let used_before = system::own_cpu_time();
        let sizes = self.processes.iter().map(|&it| (it, it.resident_size())).collect();
        let earliest = now + (system::own_cpu_time() - used_before) * PAUSE_PER_READING;
        (self.next_reading, self.count_at_reading) =
            (earliest..now + IDLE_READING_NANOS, self.count);
        Some(sizes)
    }

    /// The entries since the last call, with `sizes` at their end.
    pub fn take(&mut self, sizes: Option<Sizes>) -> Vec<Entry> {
        if let Some(mut sizes) = sizes {
            // Such a size may be that of the program before.
            for entry in &self.entries {
                if let Entry::Exec(process) = entry {
                    sizes.retain(|(other, _)| other != process);
                }
            }
            for (ended, _) in sizes.iter().filter(|(_, size)| size.is_none()) {
                self.processes.remove(ended);
            }
            self.entries.push(Entry::Sizes(sizes));
        }
        for (.., index) in self.threads.values_mut().filter_map(|it| it.last.as_mut()) {
            *index = None;
        }
        let room = Vec::with_capacity(self.entries.len());
        std::mem::replace(&mut self.entries, room)
    }
}
