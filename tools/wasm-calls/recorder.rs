//! The host's side of a recording: it answers the guest's calls, and builds the call tree.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_spans::{Clock, Monotonic};
use profpipe_stream::{Id, IdMap};
use profpipe_wasm::sampling::Ring;
use profpipe_wasm::{Host, OpenSpans, Probe, RecorderFailure, SharedMemory, SpanEvent, SpanNames};
use wasmtime::{Func, Instance, Ref, Store, Val, format_err};

use crate::counting::{self, FUNCTION, Layout, NODE, OWNER, SLOT_BYTES, SLOTS, Slot, TARGET};
use crate::timing::{ENTER, EXIT};
use crate::tree::{Durations, Key, NodeId, Tree};

/// The address of the root's record. The bytes before it stay zero, for unused slots to point to.
const ROOT_RECORD: u32 = 64;

/// What the guest tells the host of.
pub enum Mode {
    /// Only the stacks that are new to it. It counts in records of this layout.
    Counts(Layout),
    /// Each entry and exit.
    Times,
    /// The spans that the program marks.
    Spans,
}

pub struct RecordedCalls {
    mode: Mode,
    pub tree: Tree,
    pub names: SpanNames,
    pub unmatched_ends: u64,
    /// When counting: the running instance's memory of records.
    memory: Option<SharedMemory>,
    /// The address of each node's record there.
    records: IdMap<NodeId, u32>,
    /// The address for the next record.
    next_record: u32,
    /// That of the sampler, if there is one.
    ring: Option<&'static Ring>,
}

#[derive(Clone)]
pub struct Recorder {
    /// `None` once it has stopped, though the guest may run on.
    recording: Arc<Mutex<Option<RecordedCalls>>>,
    clock: Monotonic,
}

fn slot_addresses(record: u32, slots: &[Slot]) -> impl Iterator<Item = (u32, Slot)> {
    (record + SLOTS..).step_by(SLOT_BYTES as usize).zip(slots.iter().copied())
}

impl RecordedCalls {
    /// Adds the record of a node, and returns its address, or `None` if the memory is full. The
    /// root has no `function`.
    fn add_record(&mut self, node: NodeId, function: Option<Key>) -> Option<u32> {
        let (Mode::Counts(layout), Some(memory)) = (&self.mode, &self.memory) else { return None };
        let (tag, slots) = match function {
            Some(Key(index)) => (counting::function_tag(index), &layout[index as usize][..]),
            None => (0, &[Slot::Record][..]),
        };
        let record = self.next_record;
        self.next_record = record
            .checked_add(SLOTS + slots.len() as u32 * SLOT_BYTES)
            .filter(|&end| end <= counting::MEMORY_BYTES)?;
        memory.half_word(record + FUNCTION).store(tag, Relaxed);
        memory.half_word(record + counting::SPANS).store(self.tree.spans.0, Relaxed);
        memory.half_word(record + NODE).store(node.index() as u32, Relaxed);
        for (slot, _) in
            slot_addresses(record, slots).filter(|(_, kind)| matches!(kind, Slot::Record))
        {
            memory.half_word(slot + OWNER).store(record, Relaxed);
        }
        self.records.insert(node, record);
        Some(record)
    }

    /// Handles a cache miss: finds the record for a call of `function`, and points `slot` to it.
    fn find(&mut self, slot: u32, function: u32) -> Option<u32> {
        let memory = self.memory.as_ref()?;
        let owner = memory.half_word(slot + OWNER).load(Relaxed);
        let caller = NodeId::from_index(memory.half_word(owner + NODE).load(Relaxed) as usize);
        let node = self.tree.child(caller, Key(function));
        let record = match self.records.get(node) {
            Some(&record) => record,
            None => self.add_record(node, Some(Key(function)))?,
        };
        self.memory.as_ref()?.half_word(slot + TARGET).store(record, Relaxed);
        Some(record)
    }

    fn follow(&mut self, spans: OpenSpans) {
        self.tree.spans = spans;
        self.memory
            .iter()
            .for_each(|it| it.half_word(counting::OPEN_SPANS).store(spans.0, Relaxed));
        self.ring.inspect(|ring| ring.set_spans(spans));
    }

    /// Ends the open calls, and moves the counts from the instance's memory into the tree.
    fn end_instance(&mut self, now: u64) {
        self.tree.exit_all(now);
        let (Mode::Counts(layout), Some(memory)) = (&self.mode, self.memory.take()) else { return };
        for node in (1..self.tree.nodes.len()).map(NodeId::from_index) {
            let Some(&record) = self.records.get(node) else { continue };
            self.tree.nodes[node.index()].calls +=
                memory.word(record + counting::COUNT).load(Relaxed);
            self.tree.nodes[node.index()].instructions +=
                memory.word(record + counting::INSTRUCTIONS).load(Relaxed);
            self.tree.spans = self.tree.nodes[node.index()].spans;
            let Key(function) = self.tree.nodes[node.index()].key;
            for (slot, kind) in slot_addresses(record, &layout[function as usize]) {
                let Slot::Leaf(callee) = kind else { continue };
                let calls = memory.word(slot).load(Relaxed);
                if calls > 0 {
                    let leaf = self.tree.child(node, Key(callee.index() as u32));
                    self.tree.nodes[leaf.index()].calls += calls;
                }
            }
        }
        self.records.clear();
    }
}

/// Measures how many nanoseconds the host spends on timing one call. The fastest batch is taken.
pub fn cost_of_timing() -> u64 {
    const BATCHES: usize = 5;
    const CALLS: u64 = 1000;
    let recorder = Recorder::new(Mode::Times, Tree::new(Durations::Dropped), None);
    let batch = |_| {
        let start = recorder.now();
        for _ in 0..CALLS {
            recorder.enter(0);
            recorder.exit();
        }
        (recorder.now() - start) / CALLS
    };
    (0..BATCHES).map(batch).min().unwrap_or(0)
}

impl Recorder {
    pub fn new(mode: Mode, tree: Tree, ring: Option<&'static Ring>) -> Self {
        let recording = RecordedCalls {
            mode,
            tree,
            names: SpanNames::default(),
            unmatched_ends: 0,
            memory: None,
            records: IdMap::default(),
            next_record: 0,
            ring,
        };
        Self { recording: Arc::new(Mutex::new(Some(recording))), clock: Monotonic::default() }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Option<RecordedCalls>> {
        self.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn now(&self) -> u64 {
        self.clock.now().cast_unsigned()
    }

    #[inline]
    fn enter(&self, function: u32) {
        if let Some(recording) = &mut *self.lock() {
            recording.tree.enter(Key(function), || self.now());
        }
    }

    #[inline]
    fn exit(&self) {
        let now = self.now();
        if let Some(recording) = &mut *self.lock()
            && recording.tree.exit(now).is_none()
        {
            recording.unmatched_ends += 1;
        }
    }

    /// Returns what has been recorded. Later calls from the guest are ignored.
    pub fn stop(self) -> RecordedCalls {
        // The lock is held, so that the instance cannot be dropped while its memory is read.
        let mut held = self.lock();
        let mut recording = held.take().expect("a recorder stops once");
        recording.end_instance(self.now());
        recording
    }
}

impl Probe for Recorder {
    /// A module's start function may mark spans already.
    fn prepare_store(&mut self, store: &mut Store<Host>) {
        let (recorder, host) = (self.clone(), store.data_mut());
        let Some(recording) = &mut *self.lock() else { return };
        recording.follow(OpenSpans::NONE);
        match recording.mode {
            Mode::Spans => {
                host.listen_to_spans(recording.names.clone(), move |event| match event {
                    SpanEvent::Begin(name) => recorder.enter(name.index() as u32),
                    SpanEvent::End => recorder.exit(),
                })
            }
            _ => host.follow_spans(move |spans| {
                if spans != OpenSpans::PAUSED {
                    recorder.lock().iter_mut().for_each(|recording| recording.follow(spans));
                }
            }),
        }
    }

    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let missing = || format_err!("the instrumentation is missing");
        let recorder = self.clone();
        let Some(recording) = &mut *self.lock() else { return Ok(()) };
        let functions = match recording.mode {
            Mode::Spans => return Ok(()),
            Mode::Times => {
                let enter = move |function: u32| recorder.enter(function);
                let recorder = self.clone();
                let exit = move || recorder.exit();
                vec![(ENTER, Func::wrap(&mut *store, enter)), (EXIT, Func::wrap(&mut *store, exit))]
            }
            Mode::Counts(_) => {
                let memory = instance
                    .get_memory(&mut *store, counting::MEMORY_EXPORT)
                    .ok_or_else(missing)?;
                // SAFETY: it is an added memory, and `detach` drops this before the store goes.
                recording.memory = Some(unsafe { SharedMemory::new(memory, store) });
                recording.next_record = ROOT_RECORD;
                recording.add_record(NodeId::default(), None).ok_or_else(missing)?;
                let find = move |slot: u32, function: u32| match &mut *recorder.lock() {
                    Some(recording) => recording.find(slot, function).ok_or_else(|| {
                        RecorderFailure("the memory for the counts of its stacks is full").into()
                    }),
                    None => Ok(0),
                };
                vec![(counting::FIND, Func::wrap(&mut *store, find))]
            }
        };
        let table = instance.get_table(&mut *store, counting::HOST_EXPORT).ok_or_else(missing)?;
        for (index, function) in functions {
            table.set(&mut *store, index.into(), Ref::Func(Some(function)))?;
        }
        Ok(())
    }

    /// A call from the host comes through the root's only slot.
    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        match instance.get_global(&mut *store, counting::SLOT_EXPORT) {
            Some(current_slot) => current_slot.set(store, Val::I32((ROOT_RECORD + SLOTS) as i32)),
            None => Ok(()),
        }
    }

    fn detach(&mut self) {
        if let Some(recording) = &mut *self.lock() {
            recording.end_instance(self.now());
        }
    }
}
