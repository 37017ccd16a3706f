//! The host's side of the counting: a stack for each slot, and the reading of the slots.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use profpipe_analysis::SliceSet;
use profpipe_cli as cli;
use profpipe_heap::{Counts, Ledger, Tally};
use profpipe_stream::{Id, IdMap, Label, LocationId, keys, typed_id};
use profpipe_wasm::{Host, Probe, SharedMemory, Symbols};
use wasmtime::{Caller, Func, Instance, Ref, Store, WasmBacktrace, format_err};

use crate::rewrite::{Rewritten, Site, SiteId};
use crate::runtime::{
    ALLOCATED, COUNTERS_EXPORT, FREED, FULL_FLAG, HOST_EXPORT, HostCall, MAX_CONTEXTS, SITE_SLOTS,
    SLOT_BYTES,
};

/// A deeper stack keeps its innermost frames.
pub const MAX_DEPTH: usize = 1024;
/// Backtraces take time and memory by the frame, so their frames together are bounded too.
const MAX_FRAMES: usize = 4 << 20;

typed_id!(pub StackId);

/// The guest stores a pair at once, so it is whole when its first half stays the same.
fn tally(memory: &SharedMemory, offset: u32) -> Tally {
    loop {
        let [objects, bytes, again] =
            [0, 8, 0].map(|half| memory.word(offset + half).load(Ordering::Acquire));
        if objects == again {
            return Tally { objects: objects.cast_signed(), bytes: bytes.cast_signed() };
        }
    }
}

#[derive(Default)]
struct State {
    /// The counters of the running instance.
    memory: Option<SharedMemory>,
    /// Sites, leaf first.
    stacks: SliceSet<StackId, SiteId>,
    /// The slots of the running instance.
    slots: Vec<(u32, StackId)>,
    frames_taken: usize,
    /// The slot and size of live blocks that the guest's shadow has no room for.
    unaligned: HashMap<u32, (u32, u32)>,
    /// By stack: what earlier instances counted, and constant expressions.
    banked: Vec<Counts>,
    locations: IdMap<SiteId, LocationId>,
    was_full: bool,
}

#[derive(Clone)]
pub struct Counters {
    module: Arc<Rewritten>,
    state: Arc<Mutex<State>>,
}

fn site_slot(site: usize) -> u32 {
    SITE_SLOTS + site as u32 * SLOT_BYTES
}

impl State {
    fn totals(&self) -> Vec<Counts> {
        let mut totals = self.banked.clone();
        totals.resize(self.stacks.len(), Counts::default());
        for (memory, &(slot, stack)) in
            self.memory.iter().flat_map(|memory| self.slots.iter().map(move |slot| (memory, slot)))
        {
            // Frees are read first, so that a running guest never seems to have freed too much.
            totals[stack.index()].freed += tally(memory, slot + FREED);
            totals[stack.index()].allocated += tally(memory, slot + ALLOCATED);
        }
        totals
    }

    fn forget_unaligned(&mut self, pointer: u32) {
        if let (Some((slot, size)), Some(memory)) = (self.unaligned.remove(&pointer), &self.memory)
        {
            memory.word(slot + FREED).fetch_add(1, Ordering::Relaxed);
            memory.word(slot + FREED + 8).fetch_add(size.into(), Ordering::Relaxed);
        }
    }
}

impl Counters {
    pub fn new(module: Rewritten) -> Self {
        Self { module: Arc::new(module), state: Arc::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives `slot` to the context that is on the stack now, and returns the slot to count in.
    fn new_context(&self, caller: &Caller<'_, Host>, hash: u64, leaf: u32, slot: u32) -> u32 {
        let (calls, outside) = (&self.module.calls, SiteId::default());
        let backtrace = WasmBacktrace::force_capture(caller);
        let site_at =
            |offset: usize| Some(calls[calls.binary_search_by_key(&offset, |call| call.0).ok()?].1);
        let mut stack: Vec<SiteId> =
            backtrace.frames().iter().filter_map(|frame| site_at(frame.module_offset()?)).collect();
        if stack.is_empty() || backtrace.frames().len() >= MAX_DEPTH {
            stack.push(outside);
        }

        let state = &mut *self.lock();
        let Some(memory) = &state.memory else { return slot };
        state.frames_taken += stack.len();
        if state.slots.len() < MAX_CONTEXTS && state.frames_taken <= MAX_FRAMES {
            memory.word(slot).store(hash, Ordering::Relaxed);
            state.slots.push((slot, state.stacks.intern(&stack)));
            return slot;
        }
        memory.word(FULL_FLAG).store(1, Ordering::Relaxed);
        state.was_full = true;
        for site in 0..self.module.sites.len() {
            state
                .slots
                .push((site_slot(site), state.stacks.intern(&[SiteId::from_index(site), outside])));
        }
        site_slot(leaf as usize)
    }

    /// Writes what has been counted since the last report.
    pub fn report(
        &self,
        ledger: &mut Ledger<StackId>,
        now: Duration,
        symbols: &Symbols<'_>,
    ) -> cli::Result<()> {
        let state = &mut *self.lock();
        let counts = state.stacks.keys().zip(state.totals());
        ledger.write(now, counts, |profile, stack, sample| {
            let sites = &state.stacks[stack];
            for &id in sites {
                sample.stack.push(state.locations.memo(id, || {
                    match self.module.sites[id.index()] {
                        Site::Code { function, offset, .. } => {
                            symbols.location(profile, function, Some(offset))
                        }
                        Site::Instantiation { .. } => profile.frame("(global initializers)", "", 0),
                        Site::Outside => profile.frame("(unknown callers)", "", 0),
                    }
                }));
            }
            let type_name = self.module.sites[sites[0].index()].type_name();
            sample
                .labels
                .extend(type_name.map(|name| Label::text(keys::TYPE, profile.string(name))));
        })
    }

    /// What the user should know about the stacks.
    pub fn caveat(&self) -> Option<String> {
        self.lock().was_full.then(|| {
            "the limit on distinct stacks was reached; totals and leaves are exact, and later stacks \
             have (unknown callers)"
                .to_owned()
        })
    }
}

impl Probe for Counters {
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let missing = || format_err!("the instrumentation is missing");
        let memory = instance.get_memory(&mut *store, COUNTERS_EXPORT).ok_or_else(missing)?;
        let table = instance.get_table(&mut *store, HOST_EXPORT).ok_or_else(missing)?;
        let [first, second, third] = [self.clone(), self.clone(), self.clone()];
        let new_context = move |caller: Caller<'_, Host>, hash: u64, leaf: u32, slot: u32| {
            first.new_context(&caller, hash, leaf, slot)
        };
        let keep = move |pointer: u32, slot: u32, size: u32| {
            let mut state = second.lock();
            state.forget_unaligned(pointer);
            state.unaligned.insert(pointer, (slot, size));
        };
        for (call, function) in [
            (HostCall::NewContext, Func::wrap(&mut *store, new_context)),
            (HostCall::KeepUnaligned, Func::wrap(&mut *store, keep)),
            (
                HostCall::ForgetUnaligned,
                Func::wrap(&mut *store, move |pointer: u32| third.lock().forget_unaligned(pointer)),
            ),
        ] {
            table.set(&mut *store, call as u64, Ref::Func(Some(function)))?;
        }

        let state = &mut *self.lock();
        // SAFETY: it is an added memory, and `detach` drops this before the store goes.
        state.memory = Some(unsafe { SharedMemory::new(memory, store) });
        // An earlier instance's blocks went with it.
        state.banked.iter_mut().for_each(|counts| counts.freed = counts.allocated);
        for &(site, tally) in &self.module.at_instantiation {
            let stack = state.stacks.intern(&[site]);
            state.banked.resize(state.stacks.len(), Counts::default());
            state.banked[stack.index()].allocated += tally;
        }
        Ok(())
    }

    fn detach(&mut self) {
        let state = &mut *self.lock();
        state.banked = state.totals();
        (state.memory, state.frames_taken) = (None, 0);
        state.slots.clear();
        state.unaligned.clear();
    }
}
