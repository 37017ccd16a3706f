//! The host of events under wasmtime. The guest's thread queues them, and the recorder's takes them.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use profpipe_io::Result;
use profpipe_process::WasmProgram;
use profpipe_stream::{Id, limits};
use wasmtime::{Caller, Func, Global, Instance, Ref, Store, WasmBacktrace};

use super::table::{EXECUTED_EXPORT, INNERMOST_LEVEL, TABLE_EXPORT};
use super::{
    Clock, Event, Frame, HostCall, InstanceId, Listener, MAX_FRAMES, MAX_HASHES, Origin, Recorded,
    Seen, Settings, StackId, ThreadId, UNKNOWN_CONTEXT,
};
use crate::{Compiled, Executable, FuncIndex, Host, LinearMemory, ModuleId, Probe, engine_config};

/// The guest waits while this many events have not been taken.
const MAX_QUEUED: usize = 1 << 21;

/// What the recorder has not taken yet.
#[derive(Default)]
struct Queue {
    instances: Vec<ModuleId>,
    stacks: Vec<Vec<Frame>>,
    events: Vec<Event>,
}

#[derive(Default)]
struct EventLog {
    queue: Queue,
    instance_count: usize,
    stack_ids: HashMap<Vec<Frame>, StackId>,
    frame_count: usize,
    by_hash: HashMap<u64, StackId>,
    has_ended: bool,
}

#[derive(Clone)]
struct EventSender {
    state: Arc<Mutex<EventLog>>,
    module_starts: Arc<[usize]>,
    /// `None` if events have no times.
    started: Option<Instant>,
    /// The global [`EXECUTED_EXPORT`] of each instance that has one.
    unsent: Vec<Global>,
}

impl EventLog {
    fn is_full(&self) -> bool {
        self.frame_count > MAX_FRAMES || self.by_hash.len() > MAX_HASHES
    }

    fn intern(&mut self, frames: Vec<Frame>) -> Option<StackId> {
        let known = self.stack_ids.get(&frames).copied();
        if known.is_some() || self.is_full() {
            return known;
        }
        let id = StackId::from_index(self.stack_ids.len());
        self.frame_count += frames.len();
        self.queue.stacks.push(frames.clone());
        self.stack_ids.insert(frames, id);
        Some(id)
    }
}

impl EventSender {
    fn lock(&self) -> MutexGuard<'_, EventLog> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, mut state: MutexGuard<'_, EventLog>, event: Event) {
        state.queue.events.push(event);
        let mut queued = state.queue.events.len();
        drop(state);
        while queued >= MAX_QUEUED {
            std::thread::sleep(Duration::from_millis(1));
            queued = self.lock().queue.events.len();
        }
    }

    fn nanos(&self) -> u64 {
        self.started.map_or(0, |started| started.elapsed().as_nanos() as u64)
    }

    fn backtrace(&self, caller: &Caller<'_, Host>) -> Vec<Frame> {
        let frame = |frame: &wasmtime::FrameInfo| {
            let module = ModuleId::of(frame.module())?;
            let start = *self.module_starts.get(module.index())?;
            let offset = frame.module_offset().unwrap_or(0).saturating_sub(start);
            Some(Frame::Wasm {
                module,
                function: FuncIndex::from_index(frame.func_index() as usize),
                offset,
            })
        };
        WasmBacktrace::force_capture(caller).frames().iter().filter_map(frame).collect()
    }

    fn outer_context(&self, caller: &Caller<'_, Host>) -> u32 {
        let frames = self.backtrace(caller);
        self.lock().intern(frames).map_or(UNKNOWN_CONTEXT, |stack| stack.index() as u32 + 1)
    }

    fn origin(
        &self,
        state: &mut EventLog,
        caller: &Caller<'_, Host>,
        hash: u64,
        site: u32,
    ) -> Origin {
        let mut stack = state.by_hash.get(&hash).copied();
        if stack.is_none() && !state.is_full() {
            stack = state.intern(self.backtrace(caller));
            state.by_hash.extend(stack.map(|stack| (hash, stack)));
        }
        stack.map_or(Origin::Site(site), Origin::Stack)
    }

    fn outer_level(&self, caller: &Caller<'_, Host>) -> u32 {
        let frames = self.backtrace(caller);
        let (level, mut state) = (frames.len() as u32, self.lock());
        let stack = state.intern(frames);
        self.send(state, Event::Entered { stack, level });
        level
    }

    /// The host function at an index of the table.
    fn function(self, store: &mut Store<Host>, instance: InstanceId, call: HostCall) -> Func {
        type Guest<'a> = Caller<'a, Host>;
        match call {
            HostCall::OuterContext => {
                Func::wrap(store, move |caller: Guest<'_>| self.outer_context(&caller))
            }
            HostCall::OuterLevel => {
                Func::wrap(store, move |caller: Guest<'_>| self.outer_level(&caller))
            }
            HostCall::Allocated => Func::wrap(
                store,
                move |caller: Guest<'_>, hash: f64, site: u32, pointer: u32, size: f64| {
                    let mut state = self.lock();
                    let origin = self.origin(&mut state, &caller, hash.to_bits(), site);
                    self.send(
                        state,
                        Event::Allocated {
                            instance,
                            origin,
                            pointer,
                            size: size as u64,
                            weight: 1,
                        },
                    );
                },
            ),
            HostCall::Freed => Func::wrap(store, move |pointer: u32| {
                self.send(self.lock(), Event::Freed { instance, pointer })
            }),
            HostCall::Called => Func::wrap(store, move |function: u32, level: u32| {
                let function = FuncIndex::from_index(function as usize);
                self.send(
                    self.lock(),
                    Event::Called { instance, function, level, nanos: self.nanos() },
                );
            }),
            HostCall::Executed => Func::wrap(store, move |level: u32, count: f64| {
                self.send(self.lock(), Event::Executed { level, instructions: count as u64 })
            }),
            HostCall::Returned => Func::wrap(store, move |level: u32| {
                self.send(self.lock(), Event::Returned { level, nanos: self.nanos() })
            }),
        }
    }

    /// Ends the calls that are open.
    fn return_from_all(&self) {
        self.lock().queue.events.push(Event::Returned { level: 0, nanos: self.nanos() });
    }

    fn deliver(&self, seen: &mut Seen, listener: &mut impl Listener) {
        let Queue { instances, stacks, events } = std::mem::take(&mut self.lock().queue);
        seen.instances.extend(instances);
        seen.stacks.extend(stacks);
        events.into_iter().for_each(|event| listener.event(seen, ThreadId::default(), event));
    }
}

impl Probe for EventSender {
    fn attach(&mut self, store: &mut Store<Host>, core: Instance) -> wasmtime::Result<()> {
        use HostCall::*;
        let (table, module) =
            (core.get_table(&mut *store, TABLE_EXPORT), ModuleId::of(core.module(&*store)));
        let (Some(table), Some(module)) = (table, module) else { return Ok(()) };
        self.unsent.extend(core.get_global(&mut *store, EXECUTED_EXPORT));
        let mut state = self.lock();
        if std::mem::take(&mut state.has_ended) {
            state.queue.events.push(Event::Restarted);
        }
        let instance = InstanceId::from_index(state.instance_count);
        state.instance_count += 1;
        state.queue.instances.push(module);
        for call in [OuterContext, Allocated, Freed, OuterLevel, Called, Returned, Executed] {
            let function = self.clone().function(store, instance, call);
            table.set(&mut *store, call as u64, Ref::Func(Some(function)))?;
        }
        Ok(())
    }

    fn after_run(&mut self, store: &mut Store<Host>) {
        let instructions =
            self.unsent.drain(..).filter_map(|it| it.get(&mut *store).i64()).sum::<i64>();
        let executed =
            Event::Executed { level: INNERMOST_LEVEL, instructions: instructions.cast_unsigned() };
        self.lock().queue.events.push(executed);
    }

    fn detach(&mut self) {
        self.return_from_all();
        self.lock().has_ended = true;
    }
}

/// Runs a component whose modules `listener` has rewritten, and gives it their events. `check` is
/// called before anything is compiled.
pub fn record_component<L: Listener>(
    wasm: &WasmProgram,
    executable: &Executable,
    settings: Settings,
    listener: &mut L,
    check: impl FnOnce(&L) -> Result<()>,
) -> Result<Recorded> {
    let rewritten: Result<Vec<_>> =
        executable.modules.iter().map(|guest| listener.instrument(guest)).collect();
    let rewritten = rewritten.and_then(|all| check(listener).and(Ok(all)));
    let rewritten = rewritten.map_err(|error| error.in_file(wasm.module.display()))?;
    let mut config = engine_config();
    config.wasm_backtrace_max_frames(NonZeroUsize::new(limits::STACK_DEPTH));
    let compiled = Compiled::new(wasm, &config, executable, &rewritten)?;
    let mut seen = Seen { symbols: executable.symbols(), ..Seen::default() };
    let sender = EventSender {
        state: Arc::default(),
        module_starts: compiled.module_starts.clone().into(),
        started: (settings.clock == Clock::Read).then(Instant::now),
        unsent: Vec::new(),
    };
    let memory = LinearMemory::default();
    let ending = compiled.run((sender.clone(), memory.clone()), settings.interval, |now| {
        sender.deliver(&mut seen, listener);
        listener.tick(&seen, now)
    })?;
    sender.return_from_all();
    sender.deliver(&mut seen, listener);
    seen.growth = memory.growth();
    Ok(Recorded { seen, ending })
}
