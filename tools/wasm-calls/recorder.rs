//! The host's side of a recording: it answers the guest's calls, and writes the call tree.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_analysis::units::{percent, share};
use profpipe_convert::{CallId, CallTree, Import};
use profpipe_io::{Result, note, plural, warn};
use profpipe_spans::{Clock, Monotonic, stream};
use profpipe_stream::{Header, Id, IdMap, LocationId, Sample, ValueType};
use profpipe_wasm::{
    FuncIndex, Host, Probe, SharedMemory, SpanEvent, SpanName, SpanNames, Symbols,
};
use wasmtime::{Func, Instance, Ref, Store, Val, format_err};

use crate::counting::{self, FUNCTION, Layout, NODE, OWNER, SLOT_BYTES, SLOTS, Slot, TARGET};
use crate::timing::{ENTER, EXIT};
use crate::tree::{Durations, Key, NodeId, Tree};

/// The address of the root's record. The bytes before it stay zero, for unused slots to point to.
const ROOT_RECORD: u32 = 64;
/// The user is told when timing itself takes more than this percentage of the time.
const NOTABLE_OVERHEAD: f64 = 10.0;

pub enum Mode {
    /// `--count-only`: the number of calls.
    Counts(Layout),
    /// The default: the number of calls and their total time.
    Times,
    /// `--only`: a histogram of how long the calls took.
    Durations,
    /// `--spans`: the same for the spans that the program marks.
    Spans,
}

pub struct Recording {
    mode: Mode,
    tree: Tree,
    names: SpanNames,
    unmatched_ends: u64,
    /// When counting: the running instance's memory of records.
    memory: Option<SharedMemory>,
    /// The address of each node's record there.
    records: IdMap<NodeId, u32>,
    /// The address for the next record.
    next_record: u32,
}

#[derive(Clone)]
pub struct Recorder {
    /// `None` once it has stopped, though the guest may run on.
    recording: Arc<Mutex<Option<Recording>>>,
    clock: Monotonic,
}

fn slot_addresses(record: u32, slots: &[Slot]) -> impl Iterator<Item = (u32, Slot)> {
    (record + SLOTS..).step_by(SLOT_BYTES as usize).zip(slots.iter().copied())
}

impl Recording {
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

    /// Ends the open calls, and moves the counts from the instance's memory into the tree.
    fn end_instance(&mut self, now: u64) {
        self.tree.exit_all(now);
        let (Mode::Counts(layout), Some(memory)) = (&self.mode, self.memory.take()) else { return };
        for node in (1..self.tree.nodes.len()).map(NodeId::from_index) {
            let Some(&record) = self.records.get(node) else { continue };
            self.tree.nodes[node.index()].calls +=
                memory.word(record + counting::COUNT).load(Relaxed);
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

    pub fn header(&self) -> Header {
        match self.mode {
            Mode::Counts(_) => Header::new([ValueType::calls()]),
            Mode::Times => Header {
                default_sample_type: "wall".to_owned(),
                ..Header::new([ValueType::wall(), ValueType::calls()])
            },
            Mode::Durations | Mode::Spans => stream::header(),
        }
    }

    pub fn write(self, import: &mut Import, symbols: &Symbols<'_>) -> Result<()> {
        let mut stacks = CallTree::new(0);
        // The id in `stacks` of each node so far. The first two have no function and no counts.
        let root = CallId::default();
        let unknown_callers =
            stacks.push(root, import.profile.frame("(unknown callers)", "", 0))?;
        let mut calls = vec![root, unknown_callers];
        let mut sample = Sample::default();
        let mut locations = IdMap::<FuncIndex, LocationId>::default();
        for node in &self.tree.nodes[calls.len()..] {
            let index = node.key.0 as usize;
            let profile = &mut import.profile;
            let location = match self.mode {
                Mode::Spans => profile.frame(&self.names.text(SpanName::from_index(index)), "", 0),
                _ => locations.memo(FuncIndex::from_index(index), || {
                    symbols.location(profile, FuncIndex::from_index(index), None)
                }),
            };
            let call = stacks.push(calls[node.parent.index()], location)?;
            calls.push(call);
            stacks.stack(call, &mut sample.stack);
            sample.values = match self.mode {
                Mode::Counts(_) => vec![node.calls.cast_signed()],
                Mode::Times => vec![node.self_nanos.cast_signed(), node.calls.cast_signed()],
                Mode::Durations | Mode::Spans => {
                    for point in node.durations.iter().flat_map(|durations| durations.points()) {
                        stream::describe(&mut sample, point);
                        import.sample(&sample)?;
                    }
                    continue;
                }
            };
            import.sample(&sample)?;
        }
        self.warn(&mut import.profile.header);
        Ok(())
    }

    fn warn(&self, header: &mut profpipe_stream::Header) {
        let calls: u64 = self.tree.nodes.iter().map(|node| node.calls).sum();
        let nanos: u64 = self.tree.nodes.iter().map(|node| node.self_nanos).sum();
        if self.tree.has_lost_callers() {
            profpipe_io::warn_incomplete(
                header,
                "a limit on stacks was reached; each function's own figures are exact, and some stacks have (unknown callers)",
            );
        }
        if self.unmatched_ends > 0 {
            warn(format!(
                "span_end was called {} with no span open",
                plural(self.unmatched_ends, "time")
            ));
        }
        match self.mode {
            Mode::Spans if calls == 0 => {
                warn("the program marked no span; wasm-calls(1) says how it can")
            }
            Mode::Times | Mode::Durations => {
                let each = cost_of_timing();
                let part = share(calls * each, nanos.cast_signed()).min(100.0);
                if part > NOTABLE_OVERHEAD {
                    let (calls, part) = (plural(calls, "call"), percent(part));
                    note(format!(
                        "timing {calls} took at least {each}ns each, which is {part} of wall; choose fewer functions with --only"
                    ));
                }
            }
            _ => {}
        }
    }
}

/// Measures how many nanoseconds the host spends on timing one call. The fastest batch is taken.
fn cost_of_timing() -> u64 {
    const BATCHES: usize = 5;
    const CALLS: u64 = 1000;
    let recorder = Recorder::new(Mode::Times);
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
    pub fn new(mode: Mode) -> Self {
        let tree = Tree::new(if matches!(mode, Mode::Durations | Mode::Spans) {
            Durations::Kept
        } else {
            Durations::Dropped
        });
        let recording = Recording {
            mode,
            tree,
            names: SpanNames::default(),
            unmatched_ends: 0,
            memory: None,
            records: IdMap::default(),
            next_record: 0,
        };
        Self { recording: Arc::new(Mutex::new(Some(recording))), clock: Monotonic::default() }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Option<Recording>> {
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
    pub fn stop(self) -> Recording {
        // The lock is held, so that the instance cannot be dropped while its memory is read.
        let mut held = self.lock();
        let mut recording = held.take().expect("a recorder stops once");
        recording.end_instance(self.now());
        recording
    }
}

impl Probe for Recorder {
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let missing = || format_err!("the instrumentation is missing");
        let recorder = self.clone();
        let Some(recording) = &mut *self.lock() else { return Ok(()) };
        let functions = match recording.mode {
            Mode::Spans => {
                store.data_mut().listen_to_spans(
                    recording.names.clone(),
                    move |event| match event {
                        SpanEvent::Begin(name) => recorder.enter(name.index() as u32),
                        SpanEvent::End => recorder.exit(),
                    },
                );
                return Ok(());
            }
            Mode::Times | Mode::Durations => {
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
                    Some(recording) => recording
                        .find(slot, function)
                        .ok_or_else(|| format_err!("the memory for its stacks is full")),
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
