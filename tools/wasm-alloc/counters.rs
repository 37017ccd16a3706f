//! The host's side of the counting. It takes a backtrace for each new slot, and reads the slots.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use indexmap::IndexSet;
use profpipe_heap::{Allocations, Ledger, Usage};
use profpipe_io::Result;
use profpipe_stream::{Id, IdMap, Label, LocationId, SliceSet, keys, typed_id};
use profpipe_wasm::{Host, OpenSpans, Probe, RecorderFailure, SharedMemory, Symbols, span_labels};
use wasmtime::{Caller, Func, Instance, Ref, Store, Val, WasmBacktrace, format_err};

use crate::counting::CONTEXT_EXPORT;
use crate::rewrite::{Rewritten, Site, SiteId};
use crate::runtime::{
    ALLOCATED, BYTES, COUNTERS_EXPORT, FREED, FULL_FLAG, HIGHEST, HOST_EXPORT, HostCall, IN_USE,
    MAX_STACKS, PEAK, SAVED, SAVED_PEAK, SITE_SLOTS, SLOT_BYTES, SPANS_HASH, TEMPORARY,
};

/// A deeper stack keeps its innermost frames.
pub const MAX_DEPTH: usize = 1024;
/// Backtraces take time and memory by the frame, so their frames together are bounded too.
const MAX_FRAMES: usize = 4 << 20;

typed_id!(pub StackId);
typed_id!(PathId);

/// Reads a pair of counters, while the guest is paused.
fn read_pair(memory: &SharedMemory, pair: u32) -> Allocations {
    let read = |offset: u32| memory.word(offset).load(Ordering::Relaxed).cast_signed();
    Allocations { objects: read(pair), bytes: read(pair + BYTES) }
}

#[derive(Default)]
struct CounterTable {
    /// The counters of the running instance.
    memory: Option<SharedMemory>,
    /// The sites of each stack, leaf first.
    paths: SliceSet<PathId, SiteId>,
    /// Each stack under each set of spans.
    stacks: IndexSet<(PathId, OpenSpans)>,
    /// The spans that are open.
    spans: OpenSpans,
    /// The address and stack of each slot that the running instance uses.
    slots: Vec<(u32, StackId)>,
    /// The frames in all backtraces of the running instance.
    frames_taken: usize,
    /// By pointer: the shadow entry of each live block that is not in the shadow memory.
    unaligned: HashMap<u32, u64>,
    /// By stack: the counts that are in no slot, from earlier instances and constant expressions.
    settled: Vec<Usage>,
    /// The highest peak of those earlier instances, to which `settled` belongs.
    settled_peak: u64,
    /// The highest total so far in this interval of the timeline, apart from the guest's own word.
    highest: u64,
    locations: IdMap<SiteId, LocationId>,
    was_full: bool,
}

#[derive(Clone)]
pub struct Counters {
    module: Arc<Rewritten>,
    state: Arc<Mutex<CounterTable>>,
}

/// The first site of every module is [`Site::UnknownCallers`].
fn unknown_callers() -> SiteId {
    SiteId::from_index(0)
}

fn site_slot(site: usize) -> u32 {
    SITE_SLOTS + site as u32 * SLOT_BYTES
}

/// What a slot held at the peak of this size.
fn read_at_peak(memory: &SharedMemory, slot: u32, peak: u64) -> Allocations {
    let (freed, allocated) = (read_pair(memory, slot + FREED), read_pair(memory, slot + ALLOCATED));
    if memory.word(slot + SAVED_PEAK).load(Ordering::Acquire) >= peak {
        return read_pair(memory, slot + SAVED);
    }
    Allocations { objects: allocated.objects - freed.objects, bytes: allocated.bytes - freed.bytes }
}

impl CounterTable {
    fn intern(&mut self, sites: &[SiteId], spans: OpenSpans) -> StackId {
        StackId::from_index(self.stacks.insert_full((self.paths.intern(sites), spans)).0)
    }

    fn follow(&mut self, spans: OpenSpans) {
        self.spans = spans;
        let hash = xxhash_rust::xxh3::xxh3_64(&spans.0.to_le_bytes());
        if let Some(memory) = &self.memory {
            memory
                .word(SPANS_HASH)
                .store(if spans == OpenSpans::NONE { 0 } else { hash }, Ordering::Relaxed);
        }
    }

    /// One of the heap's totals in the running instance.
    fn total(&self, address: u32) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.word(address).load(Ordering::Acquire))
    }

    fn totals(&self, sites: &[Site]) -> Vec<Usage> {
        let mut totals = self.settled.clone();
        totals.resize(self.stacks.len(), Usage::default());
        if let Some(memory) = &self.memory {
            memory.while_paused(|| self.add_running(memory, sites, &mut totals));
        }
        totals
    }

    fn add_running(&self, memory: &SharedMemory, sites: &[Site], totals: &mut [Usage]) {
        let peak = Some(self.total(PEAK)).filter(|&peak| peak > self.settled_peak);
        if peak.is_some() {
            totals.iter_mut().for_each(|usage| usage.at_peak = Allocations::default());
        }
        for &(slot, stack) in &self.slots {
            let usage = &mut totals[stack.index()];
            usage.temporary += read_pair(memory, slot + TEMPORARY);
            usage.counts.freed += read_pair(memory, slot + FREED);
            usage.counts.allocated += read_pair(memory, slot + ALLOCATED);
            let is_collected =
                sites[self.paths[self.stacks[stack.index()].0][0].index()].type_name().is_some();
            if let Some(peak) = peak.filter(|_| !is_collected) {
                usage.at_peak += read_at_peak(memory, slot, peak);
            }
        }
    }

    /// Ends an interval of the timeline, and returns the heap's highest total during it.
    fn end_interval(&mut self) -> u64 {
        let reached = self
            .memory
            .as_ref()
            .map_or(0, |memory| memory.word(HIGHEST).swap(0, Ordering::Relaxed));
        let now = self.total(IN_USE);
        std::mem::replace(&mut self.highest, now).max(reached).max(now)
    }
}

impl Counters {
    pub fn new(module: Rewritten) -> Self {
        Self { module: Arc::new(module), state: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, CounterTable> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The sites on the guest's stack, leaf first. Frames of the added functions have none.
    fn backtrace(&self, caller: &Caller<'_, Host>) -> Vec<SiteId> {
        let backtrace = WasmBacktrace::force_capture(caller);
        let mut stack: Vec<SiteId> = backtrace
            .frames()
            .iter()
            .filter_map(|frame| self.module.site_at(frame.module_offset()?))
            .collect();
        if stack.is_empty() || backtrace.frames().len() >= MAX_DEPTH {
            stack.push(unknown_callers());
        }
        stack
    }

    /// Gives the empty `slot` to the guest's current stack, and returns the slot to count in. Once
    /// a limit is reached, that is the slot of the site `leaf`.
    fn new_stack(&self, caller: &Caller<'_, Host>, hash: u64, leaf: u32, slot: u32) -> u32 {
        let stack = self.backtrace(caller);
        let state = &mut *self.lock();
        let Some(memory) = &state.memory else { return slot };
        state.frames_taken += stack.len();
        if state.slots.len() < MAX_STACKS && state.frames_taken <= MAX_FRAMES {
            memory.word(slot).store(hash, Ordering::Relaxed);
            let stack = state.intern(&stack, state.spans);
            state.slots.push((slot, stack));
            return slot;
        }
        memory.word(FULL_FLAG).store(1, Ordering::Relaxed);
        state.was_full = true;
        for site in 0..self.module.sites.len() {
            let stack =
                state.intern(&[SiteId::from_index(site), unknown_callers()], OpenSpans::NONE);
            state.slots.push((site_slot(site), stack));
        }
        site_slot(leaf as usize)
    }

    /// Writes what has been counted since the last report.
    pub fn report(
        &self,
        ledger: &mut Ledger<StackId>,
        now: Duration,
        symbols: &Symbols<'_>,
    ) -> Result<()> {
        let state = &mut *self.lock();
        let highest = state.end_interval();
        let mut totals = state.totals(&self.module.sites);
        // What a library of spans allocates for itself is left out.
        for (usage, _) in
            totals.iter_mut().zip(&state.stacks).filter(|(_, it)| it.1 == OpenSpans::PAUSED)
        {
            *usage = Usage::default();
        }
        let counts = (0..).map(StackId::from_index).zip(totals);
        ledger.write_usage(now, highest, counts, |profile, stack, sample| {
            let (path, spans) = state.stacks[stack.index()];
            let sites = &state.paths[path];
            sample.labels.extend(span_labels(profile, spans));
            for &id in sites {
                sample.stack.push(
                    state
                        .locations
                        .memo(id, || self.module.sites[id.index()].location(profile, symbols)),
                );
            }
            let type_name = self.module.sites[sites[0].index()].type_name();
            sample
                .labels
                .extend(type_name.map(|name| Label::text(keys::TYPE, profile.string(name))));
        })
    }

    /// What the heap has held at most: its peak if that is followed, and else all that was allocated.
    pub fn largest_heap(&self) -> Allocations {
        let (mut allocated, mut at_peak) = (Allocations::default(), Allocations::default());
        for usage in self.lock().totals(&self.module.sites) {
            allocated += usage.counts.allocated;
            at_peak += usage.at_peak;
        }
        if at_peak.objects > 0 { at_peak } else { allocated }
    }

    /// Whether some stacks were cut down to their leaves.
    pub fn was_full(&self) -> bool {
        self.lock().was_full
    }
}

fn out_of_memory() -> wasmtime::Result<()> {
    Err(RecorderFailure("there is no memory left to follow its blocks").into())
}

impl Probe for Counters {
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let missing = || format_err!("the instrumentation is missing");
        let memory = instance.get_memory(&mut *store, COUNTERS_EXPORT).ok_or_else(missing)?;
        let table = instance.get_table(&mut *store, HOST_EXPORT).ok_or_else(missing)?;
        let counters = self.clone();
        let new_stack = move |caller: Caller<'_, Host>, hash: u64, leaf: u32, slot: u32| {
            counters.new_stack(&caller, hash, leaf, slot)
        };
        let counters = self.clone();
        let track_unaligned = move |pointer: u32, entry: u64| {
            counters.lock().unaligned.insert(pointer, entry);
        };
        let counters = self.clone();
        let free_unaligned =
            move |pointer: u32| counters.lock().unaligned.remove(&pointer).unwrap_or(0);
        for (call, function) in [
            (HostCall::NewStack, Func::wrap(&mut *store, new_stack)),
            (HostCall::TrackUnaligned, Func::wrap(&mut *store, track_unaligned)),
            (HostCall::FreeUnaligned, Func::wrap(&mut *store, free_unaligned)),
            (HostCall::OutOfMemory, Func::wrap(&mut *store, out_of_memory)),
        ] {
            table.set(&mut *store, call as u64, Ref::Func(Some(function)))?;
        }

        let counters = self.clone();
        store.data_mut().follow_spans(move |spans| counters.lock().follow(spans));
        let state = &mut *self.lock();
        state.spans = OpenSpans::NONE;
        // SAFETY: it is an added memory, and `detach` drops this before the store goes.
        state.memory = Some(unsafe { SharedMemory::new(memory, store) });
        // The blocks of an earlier instance were freed with its memory.
        for Usage { counts, .. } in &mut state.settled {
            counts.freed = counts.allocated;
        }
        for &(site, allocated) in &self.module.at_instantiation {
            let stack = state.intern(&[site], OpenSpans::NONE);
            state.settled.resize(state.stacks.len(), Usage::default());
            state.settled[stack.index()].counts.allocated += allocated;
        }
        Ok(())
    }

    /// Each call from the host starts with the same hash, so that its stacks are the same ones.
    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let context = instance.get_global(&mut *store, CONTEXT_EXPORT);
        context.map_or(Ok(()), |context| context.set(store, Val::I64(0)))
    }

    fn detach(&mut self) {
        let state = &mut *self.lock();
        state.settled = state.totals(&self.module.sites);
        state.settled_peak = state.settled_peak.max(state.total(PEAK));
        state.highest = state.highest.max(state.total(HIGHEST));
        state.memory = None;
        state.frames_taken = 0;
        state.slots.clear();
        state.unaligned.clear();
    }
}
