//! Counts from events, for a component or for Node. The columns mean what they do in `counters`.

use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexMap;
use profpipe_heap::{Allocations, Ledger, Usage};
use profpipe_io::Result;
use profpipe_io::cut_stacks::UNKNOWN_CALLERS;
use profpipe_stream::{Id, Label, Profile, Sample, keys, typed_id};
use profpipe_wasm::events::{Event, Frame, InstanceId, Listener, Origin, Seen, ThreadId};
use profpipe_wasm::{Guest, ModuleId};

use crate::plan::Plan;
use crate::rewrite::{Rewritten, Site};

typed_id!(
    /// An entry of [`Heap::accounts`].
    pub AccountId
);

/// What one stack has done.
#[derive(Default)]
struct Account {
    usage: Usage,
    /// The size of the peak for which `usage.at_peak` was saved. That happens just before the first
    /// change after a peak, so a stack that has not saved holds now what it held then.
    saved_for: u64,
    /// Whether it makes blocks whose frees are followed. Nothing else is part of a peak.
    has_blocks: bool,
}

#[derive(Default)]
struct Heap {
    /// By the module that allocated, and where.
    accounts: IndexMap<(ModuleId, Origin), Account, foldhash::fast::RandomState>,
    blocks: HashMap<(InstanceId, u32), (AccountId, Allocations)>,
    /// The block from the last event, if that was an allocation.
    newest: Option<(InstanceId, u32)>,
    in_use: u64,
    peak: u64,
    /// The highest total in this interval of the timeline.
    highest: u64,
}

pub struct HeapListener<'a> {
    pub plan: Plan<'a>,
    pub ledger: Ledger<AccountId>,
    follows_frees: bool,
    /// By module.
    rewritten: Vec<Option<Rewritten>>,
    heap: Heap,
    /// How many instances have had their global initializers counted.
    initialized: usize,
    pub was_full: bool,
    pub was_sampled: bool,
}

impl Account {
    fn at_peak(&self, peak: u64) -> Allocations {
        let counts = self.usage.counts;
        let (objects, bytes) = (
            counts.allocated.objects - counts.freed.objects,
            counts.allocated.bytes - counts.freed.bytes,
        );
        if self.saved_for == peak || !self.has_blocks {
            self.usage.at_peak
        } else {
            Allocations { objects, bytes }
        }
    }
}

impl Heap {
    fn account_of(&mut self, module: ModuleId, origin: Origin) -> AccountId {
        let entry = self.accounts.entry((module, origin));
        let id = AccountId::from_index(entry.index());
        entry.or_default();
        id
    }

    fn about_to_change(&mut self, id: AccountId) -> &mut Usage {
        let account = &mut self.accounts[id.index()];
        (account.usage.at_peak, account.saved_for) = (account.at_peak(self.peak), self.peak);
        account.has_blocks = true;
        &mut account.usage
    }

    fn follow(&mut self, block: (InstanceId, u32), account: AccountId, counts: Allocations) {
        // An arena reuses an address without a free.
        self.newest = None;
        self.free(block);
        self.about_to_change(account).counts.allocated += counts;
        self.blocks.insert(block, (account, counts));
        self.newest = Some(block);
        self.in_use = self.in_use.saturating_add(counts.bytes.cast_unsigned());
        (self.peak, self.highest) = (self.peak.max(self.in_use), self.highest.max(self.in_use));
    }

    fn free(&mut self, block: (InstanceId, u32)) {
        let Some((account, counts)) = self.blocks.remove(&block) else { return };
        let is_temporary = self.newest.take() == Some(block);
        let usage = self.about_to_change(account);
        usage.counts.freed += counts;
        if is_temporary {
            usage.temporary += counts;
        }
        self.in_use = self.in_use.saturating_sub(counts.bytes.cast_unsigned());
    }

    fn count(&mut self, account: AccountId, allocated: Allocations) {
        self.accounts[account.index()].usage.counts.allocated += allocated;
    }
}

/// Fills in the stack and the type of what `module` has allocated at `origin`.
fn describe(
    seen: &Seen,
    rewritten: &[Option<Rewritten>],
    (module, origin): (ModuleId, Origin),
    profile: &mut Profile,
    sample: &mut Sample,
) {
    let site_at = |module: ModuleId, offset: usize| {
        let rewritten = rewritten.get(module.index())?.as_ref()?;
        Some(&rewritten.sites[rewritten.site_at(offset)?.index()])
    };
    let leaf = match origin {
        Origin::Site(site) => {
            let site =
                rewritten[module.index()].as_ref().and_then(|it| it.sites.get(site as usize));
            sample
                .stack
                .extend(site.map(|site| site.location(profile, &seen.symbols[module.index()])));
            site
        }
        Origin::Stack(stack) => {
            let frames = &seen.stacks[stack.index()];
            sample.stack.extend(frames.iter().filter_map(|frame| {
                seen.location(profile, frame, |profile, module, function, offset| {
                    let symbols = &seen.symbols[module.index()];
                    match rewritten[module.index()] {
                        Some(_) => Some(site_at(module, offset)?.location(profile, symbols)),
                        None => Some(symbols.location(profile, function, Some(offset))),
                    }
                })
            }));
            frames.iter().find_map(|frame| match *frame {
                Frame::Wasm { module, offset, .. } => site_at(module, offset),
                Frame::Script { .. } => None,
            })
        }
    };
    if sample.stack.is_empty()
        || matches!((origin, leaf), (Origin::Site(_), Some(Site::Code { .. })))
    {
        sample.stack.push(profile.frame(UNKNOWN_CALLERS, "", 0));
    }
    sample.labels.extend(
        leaf.and_then(Site::type_name).map(|name| Label::text(keys::TYPE, profile.string(name))),
    );
}

impl<'a> HeapListener<'a> {
    pub fn new(plan: Plan<'a>, ledger: Ledger<AccountId>, follows_frees: bool) -> Self {
        Self {
            plan,
            ledger,
            follows_frees,
            rewritten: Vec::new(),
            heap: Heap::default(),
            initialized: 0,
            was_full: false,
            was_sampled: false,
        }
    }

    /// What the heap has held at most: its peak if frees are followed, and else all that was allocated.
    pub fn largest_heap(&self) -> Allocations {
        let (heap, mut sum) = (&self.heap, Allocations::default());
        for account in heap.accounts.values() {
            sum += if self.follows_frees {
                account.at_peak(heap.peak)
            } else {
                account.usage.counts.allocated
            };
        }
        sum
    }

    /// Whether a block may have been freed by another instance than the one that allocated it.
    pub fn may_miss_frees(&self, seen: &Seen) -> bool {
        let shares_heap = |module: &&ModuleId| {
            self.rewritten[module.index()].as_ref().is_some_and(|it| it.shares_memory)
        };
        self.follows_frees && seen.instances.iter().filter(shares_heap).count() > 1
    }

    /// The most instances that one module has had, of those whose frees are followed.
    pub fn most_instances(&self, seen: &Seen) -> usize {
        let mut counts = vec![0; self.rewritten.len()];
        for module in seen.instances.iter().filter(|_| self.follows_frees) {
            counts[module.index()] += usize::from(self.rewritten[module.index()].is_some());
        }
        counts.into_iter().max().unwrap_or(0)
    }

    /// Writes what has been counted since the last report.
    pub fn report(&mut self, seen: &Seen, now: Duration) -> Result<()> {
        let heap = &mut self.heap;
        for &module in
            &seen.instances[std::mem::replace(&mut self.initialized, seen.instances.len())..]
        {
            for &(site, allocated) in
                self.rewritten[module.index()].iter().flat_map(|it| &it.at_instantiation)
            {
                let account = heap.account_of(module, Origin::Site(site.index() as u32));
                heap.count(account, allocated);
            }
        }
        let highest = std::mem::replace(&mut heap.highest, heap.in_use);
        let usages = heap.accounts.values().enumerate().map(|(index, account)| {
            (
                AccountId::from_index(index),
                Usage { at_peak: account.at_peak(heap.peak), ..account.usage },
            )
        });
        self.ledger.write_usage(now, highest, usages, |profile, id, sample| {
            let (&key, _) = heap.accounts.get_index(id.index()).expect("the id is of this map");
            describe(seen, &self.rewritten, key, profile, sample);
        })
    }
}

impl Listener for HeapListener<'_> {
    fn instrument(&mut self, guest: &'static Guest) -> Result<Option<Vec<u8>>> {
        let mut rewritten = self.plan.add(guest)?;
        let bytes = rewritten.as_mut().map(|it| std::mem::take(&mut it.bytes));
        self.rewritten.push(rewritten);
        Ok(bytes)
    }

    fn event(&mut self, seen: &Seen, _: ThreadId, event: Event) {
        let heap = &mut self.heap;
        match event {
            Event::Allocated { weight: 0, .. } => (heap.newest, self.was_sampled) = (None, true),
            Event::Allocated { instance, origin, pointer, size, weight } => {
                let objects = i64::from(weight);
                let counts =
                    Allocations { objects, bytes: size.cast_signed().saturating_mul(objects) };
                self.was_sampled |= weight > 1;
                self.was_full |= matches!(origin, Origin::Site(_));
                let account = heap.account_of(seen.instances[instance.index()], origin);
                if self.follows_frees && pointer != 0 {
                    heap.follow((instance, pointer), account, counts);
                } else {
                    heap.count(account, counts);
                }
            }
            Event::Freed { instance, pointer } => heap.free((instance, pointer)),
            // The blocks of an earlier instance were freed with its memory.
            Event::Restarted => {
                heap.newest = None;
                heap.blocks
                    .keys()
                    .copied()
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|block| heap.free(block));
            }
            Event::Entered { .. }
            | Event::Called { .. }
            | Event::Returned { .. }
            | Event::Executed { .. } => {}
        }
    }

    fn tick(&mut self, seen: &Seen, now: Duration) -> Result<()> {
        if self.ledger.is_due(now) { self.report(seen, now) } else { Ok(()) }
    }
}
