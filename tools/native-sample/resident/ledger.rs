//! Follows the log, decides when to scan, and keeps the holders at the peak and at the latest moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Receiver;

use profpipe_process::TaskId;
use profpipe_stream::Id;

use super::super::system;
use super::estimate::Estimate;
use super::holders::{self, Tally};
use super::image::{Company, Image, ImageId};
use super::log::{Batch, End, Entry, Sizes};
use super::peak::Peak;
use super::report::Report;
use super::scan::{self, Scan, SeenPages, page_bytes};

/// A scan is due when the faults leave one part in this many of the memory unexplained.
const TOLERANCE: u64 = 50;
/// The same for a moment to count as known.
const DOUBTFUL_TOLERANCE: u64 = 20;
const LEAST_UNEXPLAINED_BYTES: u64 = 256 << 10;
/// It is also due when a process has had this many faults.
const MOST_FAULTS: usize = 1 << 18;
/// After a scan, the ledger waits this many times as long.
const PAUSE_PER_SCAN: u64 = 4;
/// After any fault at all, a scan is due in this many nanoseconds, or this many times as long as one takes.
const ROUTINE_NANOS: u64 = 100_000_000;
const ROUTINE_PAUSE_PER_SCAN: u64 = 40;
/// For this many nanoseconds after a process has ended, the latest moment stays the one before that.
/// So the end of `sh -c ./app` is that of the app, and not what the shell has in its last instant.
const LINGERING_NANOS: u64 = 30_000_000;

/// A reading of the sizes.
#[derive(Clone)]
struct Moment {
    /// Each process, with the number of its faults and what counted for it.
    parts: Vec<(ImageId, usize, u64)>,
    company: Company,
}

impl Moment {
    fn level(&self) -> u64 {
        self.parts.iter().map(|(.., level)| level).sum()
    }
}

pub struct Ledger {
    report: Report,
    /// Those that have ended stay until the next scan, since moments refer to them.
    images: BTreeMap<ImageId, Image>,
    running: BTreeMap<TaskId, ImageId>,
    image_count: usize,
    last_ended: Option<ImageId>,
    /// Whether a process has begun or ended since the last scan.
    has_changed: bool,
    /// What the sizes have fallen by since the last scan.
    given_back: u64,
    highest: Option<Moment>,
    /// The latest one before much was given back. If there is none, `current` stands.
    latest: Option<Moment>,
    /// A later one, which will do if what was given back has been touched again.
    doubtful: Option<Moment>,
    current: Tally,
    peak: Peak,
    time: u64,
    lingering_until: u64,
    next_scan: u64,
    next_routine_scan: u64,
    /// Whether there has been a fault since the last scan began.
    is_active: bool,
    end: Option<End>,
}

/// What the ledger's thread leaves.
pub struct Finished(Report, Tally, Peak, u64);

impl Finished {
    /// Sends the last rows.
    pub fn finish(self) -> Peak {
        let Self(mut report, current, peak, time) = self;
        report.send(time, [current, peak.tally()]);
        report.close();
        peak
    }
}

impl Ledger {
    pub fn new(report: Report) -> Self {
        Self {
            report,
            images: BTreeMap::new(),
            running: BTreeMap::new(),
            image_count: 0,
            last_ended: None,
            has_changed: false,
            given_back: 0,
            highest: None,
            latest: None,
            doubtful: None,
            current: Tally::new(),
            peak: Peak::default(),
            time: 0,
            lingering_until: 0,
            next_scan: 0,
            next_routine_scan: 0,
            is_active: false,
            end: None,
        }
    }

    pub fn run(mut self, batches: &Receiver<Batch>) -> Finished {
        while self.end.is_none()
            && let Ok(batch) = batches.recv()
        {
            [batch].into_iter().chain(batches.try_iter()).for_each(|batch| self.take(batch));
            if self.end.is_none() && self.time >= self.next_scan && self.is_scan_due() {
                self.scan(batches);
            }
            if let Some(time) = self.report.ended_interval(self.time) {
                self.settle(&BTreeMap::new());
                self.report.send(time, [self.current.clone(), self.peak.tally()]);
            }
        }
        match self.end {
            Some(End::Exited(highest)) => self.take_last_faults(highest),
            _ => self.scan(batches),
        }
        self.settle(&BTreeMap::new());
        Finished(self.report, self.current, self.peak, self.time)
    }

    fn begin(&mut self, process: TaskId, image: impl FnOnce(ImageId) -> Image) {
        let id = ImageId::from_index(self.image_count);
        self.images.insert(id, image(id));
        self.running.insert(process, id);
        (self.image_count, self.has_changed) = (self.image_count + 1, true);
    }

    fn image_of(&mut self, process: TaskId) -> Option<&mut Image> {
        self.images.get_mut(self.running.get(&process)?)
    }

    fn running_images(&self) -> impl Iterator<Item = &Image> {
        self.running.values().map(|id| &self.images[id])
    }

    /// Whether a page has been counted for `process`, and no other can have that very page.
    fn owns(&self, process: TaskId, page: u64) -> bool {
        self.running.get(&process).map(|id| &self.images[id]).is_some_and(|image| {
            let is_relative = |it: &Image| {
                it.ancestor == image.ancestor && !it.has_exited && !std::ptr::eq(it, image)
            };
            holders::run_at(&image.runs, page).is_some_and(|run| run.weight > 0)
                && !self.running_images().any(is_relative)
        })
    }

    fn take(&mut self, batch: Batch) {
        self.time = batch.time;
        self.end = self.end.take().or(batch.end);
        for entry in batch.entries {
            self.is_active |= matches!(entry, Entry::Fault(..));
            match entry {
                // A page that only becomes writable stays with the one who brought it in.
                Entry::Fault(process, fault)
                    if fault.was_present && self.owns(process, fault.page) => {}
                Entry::Fault(process, fault) => {
                    self.image_of(process).into_iter().for_each(|it| it.add_fault(fault))
                }
                Entry::Adopted(process) | Entry::Exec(process) => {
                    // Processes that were running before us may all be forks of one.
                    let is_adopted = matches!(entry, Entry::Adopted(_));
                    self.begin(process, |id| {
                        let mut image = Image::default();
                        (image.ancestor, image.baseline) = match is_adopted {
                            true => (ImageId::default(), None),
                            false => (id, Some((0, 0))),
                        };
                        image
                    });
                }
                Entry::Exit(process) => {
                    self.image_of(process).into_iter().for_each(|it| it.has_exited = true)
                }
                Entry::Forked { parent, child } => {
                    let image = self.image_of(parent).map(|it| it.fork()).unwrap_or_default();
                    self.begin(child, |_| image);
                }
                Entry::Mapped(process, range, kind) => self
                    .image_of(process)
                    .into_iter()
                    .for_each(|it| it.kinds.insert(range.clone(), kind, drop)),
                Entry::Stack(process, address) => {
                    self.image_of(process).into_iter().for_each(|it| it.add_stack(address))
                }
                Entry::Sizes(sizes) => self.take_sizes(sizes),
            }
        }
    }

    fn company(&self) -> Company {
        if self.running.len() > 1 { Company::WithOthers } else { Company::Alone }
    }

    fn offer(&mut self, moment: Moment) {
        if self.highest.as_ref().is_none_or(|it| moment.level() > it.level()) {
            self.highest = Some(moment);
        }
    }

    fn take_sizes(&mut self, sizes: Sizes) {
        for (process, _) in sizes.iter().filter(|(_, size)| size.is_none()) {
            self.last_ended = self.running.remove(process).or(self.last_ended);
            self.has_changed = true;
            if self.time >= self.lingering_until {
                self.lingering_until = self.time + LINGERING_NANOS;
            }
        }
        let (company, mut parts, mut spikes) = (self.company(), Vec::new(), Vec::new());
        for (process, size) in
            sizes.into_iter().filter_map(|(process, size)| Some((process, size?)))
        {
            let Some((&id, image)) =
                self.running.get(&process).and_then(|id| Some((id, self.images.get_mut(id)?)))
            else {
                continue;
            };
            let is_new_program = image.baseline == Some((0, 0));
            image.baseline.get_or_insert((size.total, size.anonymous));
            let (count, level) = (image.faults.len(), image.level(size, company));
            let before =
                image.reading.replace((size, count)).or(is_new_program.then(Default::default));
            if let Some((before, count_before)) = before {
                self.given_back += before.total.saturating_sub(size.total);
                // The kernel has seen a higher size between two readings.
                if size.highest > before.highest.max(size.total) {
                    let at_spike =
                        count_before + ((size.highest - before.total) / page_bytes()) as usize;
                    spikes.push((
                        parts.len(),
                        (id, at_spike.min(count), level + size.highest - size.total),
                    ));
                }
            }
            parts.push((id, count, level));
        }
        let moment = Moment { parts, company };
        for (index, part) in spikes {
            let mut spike = moment.clone();
            spike.parts[index] = part;
            self.offer(spike);
        }
        let is_known = self.given_back <= LEAST_UNEXPLAINED_BYTES.max(moment.level() / TOLERANCE);
        if self.time >= self.lingering_until && !moment.parts.is_empty() {
            self.doubtful = (!is_known).then(|| moment.clone());
            self.latest = is_known.then(|| moment.clone()).or(self.latest.take());
        }
        self.offer(moment);
    }

    /// The program has exited, and may have grown since its last reading. `highest` is its peak.
    fn take_last_faults(&mut self, highest: Option<u64>) {
        let last = self.running.values().next().copied().or(self.last_ended);
        let Some((id, image)) = last.and_then(|id| Some((id, self.images.get(&id)?))) else {
            return;
        };
        let (size, count) = image.reading.unwrap_or_default();
        let grown = holders::last_faults(&image.faults[count..]).len() as u64 * page_bytes();
        let level = (image.level(size, Company::Alone) + grown).min(highest.unwrap_or(u64::MAX));
        let at = |level: u64| Moment {
            parts: vec![(id, image.faults.len(), level)],
            company: Company::Alone,
        };
        let (at_end, at_highest) = (at(level), at(highest.unwrap_or(level)));
        if self.current.is_empty() && self.latest.is_none() {
            self.latest = Some(at_end);
        }
        self.settle(&BTreeMap::new());
        self.offer(at_highest);
    }

    fn is_scan_due(&self) -> bool {
        let size: u64 = self.running_images().filter_map(|it| Some(it.reading?.0.total)).sum();
        let unexplained =
            self.given_back + self.running_images().map(Image::unexplained).sum::<u64>();
        !self.running.is_empty()
            && (self.has_changed
                || self.is_active && self.time >= self.next_routine_scan
                || unexplained
                    > LEAST_UNEXPLAINED_BYTES.max(size / self.running.len() as u64 / TOLERANCE)
                || self.running_images().any(|it| it.faults.len() > MOST_FAULTS))
    }

    fn estimate(&self, moment: &Moment, later: &BTreeMap<ImageId, Tally>) -> Estimate {
        let mut estimate = Estimate::default();
        for &(id, count, level) in &moment.parts {
            estimate.add(&self.images[&id], count, level, moment.company, later.get(&id));
        }
        estimate
    }

    /// Works out the moments that have been kept. `later` has the results of a scan after them.
    fn settle(&mut self, later: &BTreeMap<ImageId, Tally>) {
        if let Some(moment) = self.highest.take().filter(|it| it.level() > self.peak.merit) {
            self.peak.offer(moment.level(), self.estimate(&moment, later));
        }
        let doubtful = self.doubtful.take().map(|it| (self.estimate(&it, later), it.level()));
        match (
            doubtful.filter(|(it, level)| it.fitted <= level / DOUBTFUL_TOLERANCE),
            self.latest.take(),
        ) {
            (Some((estimate, _)), _) => self.current = estimate.tally,
            (None, Some(moment)) => self.current = self.estimate(&moment, later).tally,
            (None, None) => {}
        }
    }

    fn scan(&mut self, batches: &Receiver<Batch>) {
        let used_before = system::own_cpu_time();
        self.scan_running(batches);
        let (now, cost) = (system::now(), system::own_cpu_time() - used_before);
        self.next_scan = now + cost * PAUSE_PER_SCAN;
        self.next_routine_scan = now + ROUTINE_NANOS.max(cost * ROUTINE_PAUSE_PER_SCAN);
    }

    fn scan_running(&mut self, batches: &Receiver<Batch>) {
        let company = self.company();
        let mut seen: SeenPages = (company == Company::WithOthers).then(Default::default);
        let mut scans: Vec<(ImageId, Scan, usize)> = Vec::new();
        // What several processes share counts for the oldest.
        let by_age: BTreeMap<ImageId, TaskId> =
            self.running.iter().map(|(&it, &id)| (id, it)).collect();
        for (id, process) in by_age {
            let image = &self.images[&id];
            if (image.ancestor == id || !process.has_parents_memory())
                && let Ok(scan) = Scan::read(process, image, &mut seen)
            {
                // The last fault of each thread may still be under way.
                scans.push((id, scan, image.faults.len().saturating_sub(image.stacks.len())));
            }
        }
        scan::count_other_generations(scans.iter_mut().map(|(_, scan, _)| scan).collect());
        if scans.is_empty() {
            return;
        }
        (self.has_changed, self.is_active, self.given_back) = (false, false, 0);
        // The faults of all pages that the scan has found must be known.
        let read_at = system::now();
        while self.time <= read_at
            && self.end.is_none()
            && let Ok(batch) = batches.recv()
        {
            self.take(batch);
        }
        scans.retain(|(id, ..)| self.running.values().any(|it| it == id));
        if scans.is_empty() {
            return;
        }
        let runs: Vec<_> =
            scans.iter().map(|(id, scan, _)| self.images[id].runs_in(scan)).collect();
        let tallies =
            scans.iter().zip(&runs).map(|((id, ..), runs)| (*id, holders::tally(runs))).collect();
        let is_lingering = self.time < self.lingering_until && self.end.is_none();
        let is_whole = scans.len() == self.running.len() && !is_lingering;
        if is_whole {
            (self.latest, self.doubtful) = (None, None);
        }
        self.settle(&tallies);
        let mut parts = Vec::new();
        for ((id, scan, first_late), runs) in scans.into_iter().zip(runs) {
            let Some(image) = self.images.get_mut(&id) else { continue };
            parts.push((id, 0, image.apply(&scan, runs, first_late)));
        }
        let moment = Moment { parts, company };
        self.latest = (!is_lingering).then(|| moment.clone());
        // A scan takes time, and can add up pages that were never there together.
        let is_possible = moment.level() <= self.peak.level || self.end.is_some();
        self.highest = is_possible.then_some(moment);
        self.settle(&BTreeMap::new());
        let running: BTreeSet<ImageId> = self.running.values().copied().collect();
        self.images.retain(|id, _| running.contains(id));
    }
}
