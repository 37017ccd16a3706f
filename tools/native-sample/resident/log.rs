//! The log of faults, processes and sizes, in order of time.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;
use profpipe_perf::live::{FaultParser, LiveStacks, PlaceId, THINNING, Trigger, Wanted};
use profpipe_perf::{Metadata, Mode, Record};
use profpipe_process::TaskId;
use profpipe_process::proc::ResidentSize;

use super::super::system::process_of;
use super::scan::{Kind, block_bytes, page_bytes};

/// From this many faults on, a site that no whole sample has met is unwound in the running thread.
const FAULTS_WORTH_A_STACK: u32 = 4;
/// Huge pages and files take so few faults that they may get no whole sample, however large they are.
/// From this size on, a part of their own stack is better than the whole of another.
const BYTES_WORTH_ANY_STACK: u64 = 1 << 20;
/// Faults are thinned out after this many in a row, each from the same site and at the next page.
const STRAIGHT_PAGES: u64 = 32 << 10;
/// A fault anywhere else takes this many off that count, which stays within a few such of the former.
const PAGES_PER_JUMP: u64 = 1 << 10;
const MOST_STRAIGHT_PAGES: u64 = STRAIGHT_PAGES + 3 * PAGES_PER_JUMP;
/// The sites are forgotten when there are this many.
const MOST_SITES: usize = 1 << 18;

/// What [`LiveStacks::site_of`] gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site(u32);

/// How a fault has come by its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    OwnStack,
    /// It is the latest of its site.
    Site,
    /// Its site has had none, so it is that of its thread's latest whole sample.
    Thread,
}

#[derive(Clone, Copy)]
pub struct Fault {
    pub page: u64,
    pub site: Site,
    pub place: Option<PlaceId>,
    pub source: Source,
    pub was_present: bool,
    /// How many faults it stands for besides itself, at pages that are not known.
    pub skipped: u16,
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
    /// Its main thread has ended. The sizes tell of its end only at their next reading.
    Exit(TaskId),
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
    /// The page of its last small sample, and that of a whole one since then.
    last_pages: [Option<u64>; 2],
    /// Whether that small sample was a thinned one.
    was_thinned: bool,
    last_site: Option<Site>,
    /// Its last sample, which the other event may be about to repeat, and where that is in the log.
    last: Option<(u64, Trigger, Option<usize>)>,
}

#[derive(Default)]
struct SiteState {
    latest: Option<PlaceId>,
    faults: u32,
    last_address: Option<u64>,
    /// The sum of the steps between its faults that one fault could have filled.
    covered: u64,
}

pub struct FaultLog {
    parser: FaultParser,
    entries: Vec<Entry>,
    /// Those that have not been seen to end.
    pub processes: BTreeSet<TaskId>,
    threads: HashMap<i32, ThreadState>,
    sites: HashMap<Site, SiteState>,
    straight_pages: u64,
    own: TaskId,
    /// How many samples there have been.
    pub count: u64,
}

impl FaultLog {
    pub fn new(parser: FaultParser) -> Self {
        Self {
            parser,
            entries: Vec::new(),
            processes: BTreeSet::new(),
            threads: HashMap::default(),
            sites: HashMap::default(),
            straight_pages: 0,
            own: TaskId::own(),
            count: 0,
        }
    }

    /// Whether the program has long been going straight through its memory.
    pub fn is_straight(&self) -> bool {
        self.straight_pages >= STRAIGHT_PAGES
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
        let process = process_of(sample.task.pid);
        // The program has inherited the events from us, and switching them on takes us in too.
        if process == self.own {
            return true;
        }
        let thread = self.threads.entry(sample.task.tid).or_insert_with(|| {
            self.entries.extend(sample.stack_pointer().map(|at| Entry::Stack(process, at)));
            ThreadState::default()
        });
        let is_whole = sample.trigger == Trigger::SomeFaults;
        let twin = thread
            .last
            .take()
            .filter(|&(address, by, _)| address == sample.address && by != sample.trigger);
        if self.sites.len() >= MOST_SITES {
            self.sites.clear();
        }
        let site = Site(stacks.site_of(&sample) as u32);
        let SiteState { latest, faults, last_address, covered } =
            self.sites.entry(site).or_default();
        *faults = faults.wrapping_add(1);
        let step = last_address.replace(sample.address).map(|it| it.abs_diff(sample.address));
        *covered +=
            step.filter(|it| (2 * page_bytes()..2 * block_bytes()).contains(it)).unwrap_or(0);
        let wanted = match *latest {
            _ if is_whole => Some(Wanted::AnyStack),
            None if *covered >= BYTES_WORTH_ANY_STACK => Some(Wanted::AnyStack),
            None if *faults >= FAULTS_WORTH_A_STACK && faults.is_power_of_two() => {
                Some(Wanted::WholeStack)
            }
            _ => None,
        };
        let own = wanted.and_then(|wanted| stacks.place_of(metadata, &sample, wanted));
        *latest = own.or(*latest);
        thread.latest = own.filter(|_| is_whole).or(thread.latest);
        let page = sample.address - sample.address % page_bytes();
        let source = if latest.is_some() { Source::Site } else { Source::Thread };
        let (place, was_present) = (latest.or(thread.latest), sample.was_present);
        let mut fault = Fault { page, site, place, source, was_present, skipped: 0 };
        if is_whole {
            (fault.source, thread.last_pages[1]) = (Source::OwnStack, Some(page));
        } else {
            let [before, whole] = std::mem::replace(&mut thread.last_pages, [Some(page), None]);
            let is_thinned = sample.trigger == Trigger::ThinnedFaults;
            let has_gap = std::mem::replace(&mut thread.was_thinned, is_thinned) || is_thinned;
            // Each CPU counts for itself, so the gap is up to twice as long when a thread moves.
            let longest = if has_gap { 2 * THINNING } else { 1 } * page_bytes();
            let is_same_site = thread.last_site.replace(site) == Some(site);
            if let Some(before) = before.filter(|it| is_same_site && it.abs_diff(page) <= longest) {
                let between =
                    (before.min(page)..before.max(page)).step_by(page_bytes() as usize).skip(1);
                let others = between.filter(|&page| Some(page) != whole);
                self.entries
                    .extend(others.map(|page| Entry::Fault(process, Fault { page, ..fault })));
                self.straight_pages = MOST_STRAIGHT_PAGES
                    .min(self.straight_pages + before.abs_diff(page) / page_bytes());
            } else {
                fault.skipped = if has_gap { THINNING as u16 } else { 0 };
                self.straight_pages = self.straight_pages.saturating_sub(PAGES_PER_JUMP);
            }
        }
        match twin.and_then(|(.., index)| self.entries.get_mut(index?)) {
            Some(Entry::Fault(_, first)) if is_whole => {
                *first = Fault { skipped: first.skipped, ..fault }
            }
            Some(Entry::Fault(_, first)) => first.skipped = fault.skipped,
            _ => {
                thread.last = Some((sample.address, sample.trigger, Some(self.entries.len())));
                self.entries.push(Entry::Fault(process, fault));
            }
        }
        self.count += 1;
        true
    }

    /// Takes what matters of any other record.
    pub fn note(&mut self, record: &Record<'_>) {
        match *record {
            Record::Fork { child, parent, .. } if child.is_main_thread() => {
                self.processes.insert(process_of(child.pid));
                self.entries.push(Entry::Forked {
                    parent: process_of(parent.pid),
                    child: process_of(child.pid),
                });
            }
            Record::Exec { task, .. } => {
                self.threads.remove(&task.tid);
                self.processes.insert(process_of(task.pid));
                self.entries.push(Entry::Exec(process_of(task.pid)));
            }
            Record::Exit(task) => {
                self.threads.remove(&task.tid);
                self.entries
                    .extend(task.is_main_thread().then(|| Entry::Exit(process_of(task.pid))));
            }
            Record::Mmap(ref mmap) if mmap.mode == Mode::User => {
                let range = mmap.start..mmap.start.saturating_add(mmap.len);
                self.entries.push(Entry::Mapped(
                    process_of(mmap.pid),
                    range,
                    Kind::of_path(mmap.path),
                ));
            }
            _ => {}
        }
    }

    /// The entries since the last call, with `sizes` at their end.
    pub fn take(&mut self, sizes: Option<Sizes>) -> Vec<Entry> {
        if let Some(mut sizes) = sizes {
            sizes.retain(|(process, _)| self.processes.contains(process));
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
