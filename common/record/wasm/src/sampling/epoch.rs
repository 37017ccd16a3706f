//! The portable way to sample: wasmtime's epoch interruption.
//!
//! The guest is compiled to compare a counter with a deadline at the start of each function and of
//! each turn of a loop. A thread raises the counter once an interval, and the guest then calls back
//! for its stack to be taken. So a sample is never between two such checks, nor in the runtime: that
//! time goes to the function that makes the next check.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use profpipe_io::Result;
use wasmtime::{FrameInfo, Module, Store, UpdateDeadline, WasmBacktrace};

use super::{CodeMap, CodeOffset, MAX_FRAMES, Ring, thread_cpu_time};
use crate::{Compiled, Host, Probe};

/// By the index of a function, and the offset of an instruction in its file.
type CodeOffsets = HashMap<(u32, Option<usize>), Option<CodeOffset>>;

/// Only the guest's thread uses it.
struct EpochSamples {
    ring: &'static Ring,
    code: CodeMap,
    modules: Vec<(Module, CodeOffsets)>,
    started: Instant,
    /// How much of the thread's CPU time is in samples already, or was our own.
    cpu_accounted: Duration,
}

pub struct EpochSampler {
    state: Arc<Mutex<EpochSamples>>,
    engine: wasmtime::Engine,
    interval: Duration,
    /// The thread that raises the counter ends when this is dropped.
    running: Option<Sender<()>>,
}

impl EpochSamples {
    fn code_offset(&mut self, frame: &FrameInfo) -> Option<CodeOffset> {
        let known = self.modules.iter().position(|(it, _)| Module::same(it, frame.module()));
        let index = known.unwrap_or_else(|| {
            self.modules.push((frame.module().clone(), CodeOffsets::default()));
            self.modules.len() - 1
        });
        let (module, offsets) = &mut self.modules[index];
        *offsets.entry((frame.func_index(), frame.module_offset())).or_insert_with(|| {
            let function = module.functions().find(|it| it.index.as_u32() == frame.func_index())?;
            Some(
                self.code.offset_of(
                    function.offset..function.offset + function.len,
                    frame.module_offset(),
                ),
            )
        })
    }

    /// Gives the CPU time since the last sample to the stack that `take` returns, unless there is less
    /// than `least`. If the ring is full, the time goes to the next sample.
    fn sample(&mut self, least: Duration, take: impl FnOnce(&mut Self) -> Vec<CodeOffset>) {
        let before = thread_cpu_time();
        let cpu = before.saturating_sub(self.cpu_accounted);
        if cpu < least {
            return;
        }
        let (frames, time) = (take(self), self.started.elapsed().as_nanos() as u64);
        let nanos = u32::try_from(cpu.as_nanos()).unwrap_or(u32::MAX);
        if self.ring.push(nanos, time, &frames).is_some() {
            self.cpu_accounted += Duration::from_nanos(nanos.into());
        }
        self.cpu_accounted += thread_cpu_time().saturating_sub(before);
    }

    fn stack(&mut self, backtrace: &WasmBacktrace) -> Vec<CodeOffset> {
        let frames = backtrace.frames().iter().take(MAX_FRAMES - 1);
        let mut stack: Vec<CodeOffset> = frames.filter_map(|it| self.code_offset(it)).collect();
        stack.extend((backtrace.frames().len() >= MAX_FRAMES).then_some(CodeOffset::TRUNCATED));
        stack
    }
}

impl EpochSampler {
    pub fn new(compiled: &Compiled, ring: &'static Ring, interval: Duration) -> Self {
        let (code, started) = (CodeMap::new(compiled), Instant::now());
        let state = EpochSamples {
            ring,
            code,
            modules: Vec::new(),
            started,
            cpu_accounted: Duration::ZERO,
        };
        let engine = compiled.code.engine().clone();
        Self { state: Arc::new(Mutex::new(state)), engine, interval, running: None }
    }
}

impl Probe for EpochSampler {
    fn begin(&mut self) -> Result<()> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (state.started, state.cpu_accounted) = (Instant::now(), thread_cpu_time());
        let ((running, ended), engine, interval) = (channel(), self.engine.clone(), self.interval);
        self.running = Some(running);
        profpipe_io::thread::spawn(move || {
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                engine.increment_epoch();
            }
        })?;
        Ok(())
    }

    fn prepare_store(&mut self, store: &mut Store<Host>) {
        let (state, least) = (Arc::clone(&self.state), self.interval / 2);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |store| {
            let mut state = state.lock().unwrap_or_else(PoisonError::into_inner);
            state.sample(least, |state| state.stack(&WasmBacktrace::force_capture(&store)));
            Ok(UpdateDeadline::Continue(1))
        });
    }

    /// No check follows the last stretch of a run, so whose time that was is not known.
    fn detach(&mut self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.sample(self.interval, |_| vec![CodeOffset::RUNTIME]);
    }
}
