//! What is known of the memory of one process, from its start or its exec.

use std::collections::BTreeSet;
use std::rc::Rc;

use profpipe_perf::AddressMap;
use profpipe_process::proc::ResidentSize;
use profpipe_stream::typed_id;

use super::holders::{self, Keepers, Run, Tally};
use super::log::{Fault, Source};
use super::moves;
use super::scan::{Kind, Scan, page_bytes};

typed_id!(pub ImageId);

/// Whether pages of files can be counted by the kernel's figure, or may be another process's too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Company {
    Alone,
    WithOthers,
}

#[derive(Default)]
pub struct Image {
    /// The image that it is a fork of, through any number of forks, or else itself.
    pub ancestor: ImageId,
    /// At its last scan. Before its first, they are those of its parent.
    pub runs: Rc<[Run]>,
    /// What counted for it then.
    pub tally: Tally,
    counted: u64,
    /// Its total and its anonymous bytes then, or when it was first seen with memory that was not its own.
    pub baseline: Option<(u64, u64)>,
    pub is_scanned: bool,
    /// Whether it has exited, and so shares no more pages with its relatives.
    pub has_exited: bool,
    /// Since then.
    pub faults: Vec<Fault>,
    /// Those of its parent that no scan had taken when it was forked.
    inherited: Rc<[Fault]>,
    /// Nearly all of those two, which its own children share.
    bequest: Rc<[Fault]>,
    /// How many pages they have brought in, and how many they have copied.
    new_pages: u64,
    copies: u64,
    keepers: Keepers,
    pub kinds: AddressMap<Kind>,
    pub stacks: BTreeSet<u64>,
    /// Its latest size, and the number of its faults by then.
    pub reading: Option<(ResidentSize, usize)>,
}

impl Image {
    pub fn fork(&mut self) -> Self {
        if (self.inherited.len() + self.faults.len()) * 9 > self.bequest.len() * 10 {
            self.bequest = [&self.inherited[..], &self.faults].concat().into();
        }
        Self {
            ancestor: self.ancestor,
            runs: Rc::clone(&self.runs),
            inherited: Rc::clone(&self.bequest),
            kinds: self.kinds.clone(),
            stacks: self.stacks.clone(),
            ..Self::default()
        }
    }

    /// Takes the stack pointer of a thread's first fault. A new thread begins near the top of its stack.
    pub fn add_stack(&mut self, address: u64) {
        const NEAR_BYTES: u64 = 32 << 10;
        self.stacks.insert(address);
        if let Some((range, Kind::Anonymous)) = self.kinds.get(address)
            && range.end - address < NEAR_BYTES
        {
            self.kinds.insert(range, Kind::Stack, drop);
        }
    }

    pub fn add_fault(&mut self, fault: Fault) {
        let count = if fault.was_present { &mut self.copies } else { &mut self.new_pages };
        *count += 1 + u64::from(fault.skipped);
        self.faults.push(fault);
    }

    /// What counts for it at this size.
    pub fn level(&self, size: ResidentSize, company: Company) -> u64 {
        let (total, anonymous) = self.baseline.unwrap_or((size.total, size.anonymous));
        match company {
            Company::Alone => (self.counted + size.total).saturating_sub(total),
            Company::WithOthers => (self.counted + size.anonymous).saturating_sub(anonymous),
        }
    }

    /// How far its size is from what its faults alone would give. Copies of pages change no size.
    pub fn unexplained(&self) -> u64 {
        let Some(((size, _), (total, _))) = self.reading.zip(self.baseline) else { return 0 };
        size.total.abs_diff(total + self.new_pages * page_bytes()) + self.copies * page_bytes()
    }

    pub fn runs_in(&self, scan: &Scan) -> Vec<Run> {
        let faults = [&self.inherited[..], &self.faults].concat();
        let (runs, lost) = holders::find(&scan.extents, &self.runs, &faults, &self.keepers);
        moves::follow(runs, lost)
    }

    /// Takes a scan and its runs, and returns what counts. The faults from `first_late` on may have
    /// come after it.
    pub fn apply(&mut self, scan: &Scan, runs: Vec<Run>, first_late: usize) -> u64 {
        self.runs = runs.into();
        let last = holders::last_faults(&self.faults).into_iter();
        let kept = last.filter(|it| {
            it.source == Source::OwnStack && holders::has_page(&scan.extents, it.page)
        });
        self.keepers.extend(kept.map(|it| (it.site, it.place)));
        self.tally = holders::tally(&self.runs);
        self.counted = self.tally.values().sum::<i64>().cast_unsigned();
        let mut late = std::mem::take(&mut self.faults).split_off(first_late);
        late.retain(|fault| !holders::has_page(&scan.extents, fault.page));
        (self.baseline, self.is_scanned) = (Some((scan.total, scan.anonymous)), true);
        (self.inherited, self.bequest, self.new_pages, self.copies) = Default::default();
        late.into_iter().for_each(|fault| self.add_fault(fault));
        self.reading.iter_mut().for_each(|(_, count)| *count = self.faults.len());
        self.counted
    }
}
