//! The host's side of a recording.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profpipe_analysis::units::{percent, share};
use profpipe_cli::{self as cli, plural};
use profpipe_convert::{CallId, CallTree, Import};
use profpipe_spans::{Clock, Monotonic, stream};
use profpipe_stream::{Header, Id, IdMap, LocationId, Sample, ValueType};
use profpipe_wasm::{
    FuncIndex, Host, Probe, SharedMemory, SpanEvent, SpanName, SpanNames, Symbols,
};
use wasmtime::{Func, Instance, Ref, Store, Val, format_err};

use crate::counting::{self, FUNCTION, Layout, NODE, OWNER, SLOT_BYTES, SLOTS, Slot};
use crate::timing::{ENTER, EXIT};
use crate::tree::{Key, Lengths, NodeId, Tree};

/// The record of the empty stack. Those before it are zeros.
const ROOT_RECORD: u32 = 64;
/// More of the time than this, in percent, is worth a note.
const NOTABLE_OVERHEAD: f64 = 10.0;

pub enum Mode {
    Counts(Layout),
    Times,
    Lengths,
    Spans,
}

pub struct Recording {
    mode: Mode,
    tree: Tree,
    names: SpanNames,
    unmatched_ends: u64,
    /// The running instance's records, the address of each node's, and where they end.
    memory: Option<SharedMemory>,
    records: IdMap<NodeId, u32>,
    used: u32,
}

#[derive(Clone)]
pub struct Recorder {
    /// `None` once it has stopped, though the guest may run on.
    recording: Arc<Mutex<Option<Recording>>>,
    clock: Monotonic,
}

fn addresses(record: u32, slots: &[Slot]) -> impl Iterator<Item = (u32, Slot)> {
    (record + SLOTS..).step_by(SLOT_BYTES as usize).zip(slots.iter().copied())
}

impl Recording {
    /// Lays out the record of a function, or of the empty stack. `None` if the memory is full.
    fn lay_out(&mut self, node: NodeId, function: Option<Key>) -> Option<u32> {
        let (Mode::Counts(layout), Some(memory), record) = (&self.mode, &self.memory, self.used)
        else {
            return None;
        };
        let slots = function.map_or(&[Slot::Record][..], |function| &layout[function.0 as usize]);
        self.used = record
            .checked_add(SLOTS + slots.len() as u32 * SLOT_BYTES)
            .filter(|&end| end <= counting::MEMORY_BYTES)?;
        memory
            .half_word(record + FUNCTION)
            .store(function.map_or(0, |function| function.0 + 1), Relaxed);
        memory.half_word(record + NODE).store(node.index() as u32, Relaxed);
        for (slot, _) in addresses(record, slots).filter(|(_, kind)| matches!(kind, Slot::Record)) {
            memory.half_word(slot + OWNER).store(record, Relaxed);
        }
        self.records.insert(node, record);
        Some(record)
    }

    /// The record for a call of `function` through `slot`, which then remembers it.
    fn find(&mut self, slot: u32, function: u32) -> Option<u32> {
        let memory = self.memory.as_ref()?;
        let owner =
            memory.half_word(memory.half_word(slot + OWNER).load(Relaxed) + NODE).load(Relaxed);
        let node = self.tree.child(NodeId::from_index(owner as usize), Key(function));
        let record =
            self.records.get(node).copied().or_else(|| self.lay_out(node, Some(Key(function))))?;
        self.memory.as_ref()?.half_word(slot).store(record, Relaxed);
        Some(record)
    }

    fn end_instance(&mut self, now: u64) {
        self.tree.exit_all(now);
        let (Mode::Counts(layout), Some(memory)) = (&self.mode, self.memory.take()) else { return };
        for node in (1..self.tree.nodes.len()).map(NodeId::from_index) {
            let Some(&record) = self.records.get(node) else { continue };
            self.tree.nodes[node.index()].calls +=
                memory.word(record + counting::COUNT).load(Relaxed);
            for (slot, kind) in
                addresses(record, &layout[self.tree.nodes[node.index()].key.0 as usize])
            {
                if let (Slot::Leaf(callee), calls @ 1..) = (kind, memory.word(slot).load(Relaxed)) {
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
            Mode::Lengths | Mode::Spans => stream::header(),
        }
    }

    pub fn write(self, import: &mut Import, symbols: &Symbols<'_>) -> cli::Result<()> {
        let (mut stacks, mut calls) = (CallTree::new(0), vec![CallId::default()]);
        calls.push(
            stacks.push(CallId::default(), import.profile.frame("(unknown callers)", "", 0))?,
        );
        let (mut sample, mut locations) =
            (Sample::default(), IdMap::<FuncIndex, LocationId>::default());
        for node in &self.tree.nodes[calls.len()..] {
            let (index, profile) = (node.key.0 as usize, &mut import.profile);
            let location = match self.mode {
                Mode::Spans => profile.frame(&self.names.text(SpanName::from_index(index)), "", 0),
                _ => locations.memo(FuncIndex::from_index(index), || {
                    symbols.location(profile, FuncIndex::from_index(index), None)
                }),
            };
            calls.push(stacks.push(calls[node.parent.index()], location)?);
            stacks.stack(calls[calls.len() - 1], &mut sample.stack);
            sample.values = match self.mode {
                Mode::Counts(_) => vec![node.calls.cast_signed()],
                Mode::Times => vec![node.own_nanos.cast_signed(), node.calls.cast_signed()],
                Mode::Lengths | Mode::Spans => {
                    for point in node.lengths.iter().flat_map(|lengths| lengths.points()) {
                        stream::describe(&mut sample, point);
                        import.sample(&sample)?;
                    }
                    continue;
                }
            };
            import.sample(&sample)?;
        }
        self.warn();
        Ok(())
    }

    fn warn(&self) {
        let (calls, nanos) = self
            .tree
            .nodes
            .iter()
            .fold((0, 0), |(calls, nanos), node| (calls + node.calls, nanos + node.own_nanos));
        if self.tree.is_cut() {
            cli::warn(
                "a limit on stacks was reached; each function's own figures are exact, and some stacks have (unknown callers)",
            );
        }
        if self.unmatched_ends > 0 {
            cli::warn(format!(
                "span_end was called {} with no span open",
                plural(self.unmatched_ends, "time")
            ));
        }
        match self.mode {
            Mode::Spans if calls == 0 => {
                cli::warn("the program marked no span; wasm-calls(1) says how it can")
            }
            Mode::Times | Mode::Lengths => {
                let each = cost_of_timing();
                let part = share(calls * each, nanos.cast_signed()).min(100.0);
                if part > NOTABLE_OVERHEAD {
                    let (calls, part) = (plural(calls, "call"), percent(part));
                    cli::note(format!(
                        "timing {calls} took at least {each}ns each, which is {part} of wall; choose fewer functions with --only"
                    ));
                }
            }
            _ => {}
        }
    }
}

/// The host's own part of timing a call, in nanoseconds, as measured now.
fn cost_of_timing() -> u64 {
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
    (0..5).map(batch).min().unwrap_or(0)
}

impl Recorder {
    pub fn new(mode: Mode) -> Self {
        let tree = Tree::new(if matches!(mode, Mode::Lengths | Mode::Spans) {
            Lengths::Kept
        } else {
            Lengths::Dropped
        });
        let recording = Recording {
            mode,
            tree,
            names: SpanNames::default(),
            unmatched_ends: 0,
            memory: None,
            records: IdMap::default(),
            used: 0,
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
        self.lock()
            .iter_mut()
            .for_each(|recording| recording.tree.enter(Key(function), || self.now()));
    }

    #[inline]
    fn exit(&self) {
        let now = self.now();
        self.lock().iter_mut().for_each(|recording| {
            recording.unmatched_ends += u64::from(recording.tree.exit(now).is_none())
        });
    }

    /// Takes what there is.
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
        let [first, second] = [self.clone(), self.clone()];
        let Some(recording) = &mut *self.lock() else { return Ok(()) };
        let functions = match recording.mode {
            Mode::Spans => {
                store.data_mut().listen_to_spans(
                    recording.names.clone(),
                    move |event| match event {
                        SpanEvent::Begin(name) => first.enter(name.index() as u32),
                        SpanEvent::End => first.exit(),
                    },
                );
                return Ok(());
            }
            Mode::Times | Mode::Lengths => vec![
                (ENTER, Func::wrap(&mut *store, move |function: u32| first.enter(function))),
                (EXIT, Func::wrap(&mut *store, move || second.exit())),
            ],
            Mode::Counts(_) => {
                let memory = instance
                    .get_memory(&mut *store, counting::MEMORY_EXPORT)
                    .ok_or_else(missing)?;
                // SAFETY: it is an added memory, and `detach` drops this before the store goes.
                (recording.memory, recording.used) =
                    (Some(unsafe { SharedMemory::new(memory, store) }), ROOT_RECORD);
                recording.lay_out(NodeId::default(), None).ok_or_else(missing)?;
                let find = move |slot: u32, function: u32| match &mut *first.lock() {
                    Some(recording) => recording
                        .find(slot, function)
                        .ok_or_else(|| format_err!("the memory for its stacks is full")),
                    None => Ok(0),
                };
                vec![(0, Func::wrap(&mut *store, find))]
            }
        };
        let table = instance.get_table(&mut *store, counting::HOST_EXPORT).ok_or_else(missing)?;
        functions.into_iter().try_for_each(|(place, function)| {
            table.set(&mut *store, place.into(), Ref::Func(Some(function)))
        })
    }

    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        let slot = instance.get_global(&mut *store, counting::SLOT_EXPORT);
        slot.map_or(Ok(()), |slot| slot.set(store, Val::I32((ROOT_RECORD + SLOTS) as i32)))
    }

    fn detach(&mut self) {
        self.lock().iter_mut().for_each(|recording| recording.end_instance(self.now()));
    }
}
