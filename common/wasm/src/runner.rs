//! Runs a module on a thread of its own, while the recorder's thread watches.
//!
//! Nothing is compiled into the guest to make it stoppable, since that would slow it and distort
//! its profile. When time is up the recorder takes what it has, and the guest ends with the
//! process.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use profpipe_io::{Error, Launch, Result, warn};
use profpipe_process::Stopwatch;
use profpipe_stream::Outcome;
use wasmtime::{Collector, Config, Engine, Func, Instance, Module, Store, Trap, Val, ValType};
use wasmtime_wasi::I32Exit;

use crate::splice::START_EXPORT;
use crate::{Host, HostFlags, host};

const GUEST_STACK_BYTES: usize = 16 << 20;
/// For imports, the collector and signal handlers, below the guest's deepest frame.
const HOST_STACK_BYTES: usize = 8 << 20;
/// A heap that starts small is collected over and over while it grows.
const GC_HEAP_BYTES: u64 = 32 << 20;

const MAX_LISTED_EXPORTS: usize = 20;

/// The settings that every recorder starts from, so that their times compare.
pub fn engine_config() -> Config {
    let mut config = Config::new();
    config.wasm_gc(true).wasm_function_references(true).wasm_exceptions(true).wasm_tail_call(true);
    config.collector(Collector::Copying).gc_heap_initial_size(GC_HEAP_BYTES);
    config.max_wasm_stack(GUEST_STACK_BYTES).async_stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES);
    config.shared_memory(true);
    config
}

/// A recorder's callbacks, which run on the guest's thread.
#[allow(unused_variables, reason = "the defaults do nothing")]
pub trait Probe: Send + 'static {
    /// The thread has started.
    ///
    /// # Errors
    /// Fails if recording is impossible, as do the other methods.
    fn begin(&mut self) -> Result<()> {
        Ok(())
    }

    /// An instance exists. If the module was rewritten, none of its code has run.
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        Ok(())
    }

    /// The host is about to call one of its exports.
    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        Ok(())
    }

    /// That instance has done its work, and is about to be dropped.
    fn detach(&mut self) {}
}

/// A plain run.
impl Probe for () {}

/// A compiled module, ready to run.
#[derive(Clone)]
pub struct Runner {
    flags: HostFlags,
    /// The compiled code.
    pub module: Module,
}

/// Why a run did not return normally: the program exited or trapped, or the host failed.
enum EarlyEnd {
    Program(Outcome),
    HostError(Error),
}

impl From<wasmtime::Error> for EarlyEnd {
    fn from(error: wasmtime::Error) -> Self {
        Self::Program(match (error.downcast_ref::<I32Exit>(), error.downcast_ref::<Trap>()) {
            (Some(exit), _) => Outcome::Exited(exit.0),
            (_, Some(trap)) => Outcome::Trapped(trap.to_string().replace("wasm trap: ", "")),
            _ => Outcome::Trapped(error.root_cause().to_string()),
        })
    }
}

impl Runner {
    /// Compiles `bytes`, the module that `flags` name or a rewritten form of it.
    ///
    /// # Errors
    /// When it is not valid.
    pub fn compile(flags: &HostFlags, config: &Config, bytes: &[u8]) -> Result<Self> {
        let module = Engine::new(config).and_then(|engine| Module::from_binary(&engine, bytes));
        let module = module.map_err(|error| cannot_run(flags, format!("{error:#}")))?;
        Ok(Self { flags: flags.clone(), module })
    }

    /// Runs it to its end, to Ctrl-C or to the end of `--duration`. `tick` is called now and then,
    /// and at least every `interval`. The stopwatch that is returned started with the run.
    ///
    /// # Errors
    /// Fails if it cannot be started, or if `tick` fails.
    pub fn run(
        &self,
        mut probe: impl Probe,
        interval: Option<Duration>,
        mut tick: impl FnMut(Duration) -> Result<()>,
    ) -> Result<(Outcome, Stopwatch)> {
        let runner = self.clone();
        let (sender, ended) = channel();
        let stopwatch = Stopwatch::start(self.flags.duration);
        std::thread::Builder::new().stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES).spawn(
            move || {
                let ending = probe
                    .begin()
                    .map_err(EarlyEnd::HostError)
                    .and_then(|()| runner.iterate(&mut probe));
                drop(probe);
                sender.send(ending)
            },
        )?;
        let outcome = loop {
            match ended.recv_timeout(stopwatch.pause(interval)) {
                Ok(Ok(())) => break Outcome::Exited(0),
                Ok(Err(EarlyEnd::Program(outcome))) => break outcome,
                Ok(Err(EarlyEnd::HostError(error))) => return Err(error),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new("the guest's thread stopped"));
                }
                Err(RecvTimeoutError::Timeout) => match stopwatch.reason_to_stop() {
                    Some(outcome) => return Ok((outcome, stopwatch)),
                    None => tick(stopwatch.elapsed())?,
                },
            }
        };
        let _ = std::io::stdout().flush();
        if let Outcome::Trapped(reason) = &outcome {
            warn(format!("{}: trapped: {reason}", self.flags.module.display()));
        }
        Ok((outcome, stopwatch))
    }

    /// A command's `_start` may run only once in an instance.
    fn iterate(&self, probe: &mut impl Probe) -> Result<(), EarlyEnd> {
        let count = self.flags.iterations.get();
        let (instances, calls) = if self.flags.invoke.is_some() { (1, count) } else { (count, 1) };
        for _ in 0..instances {
            let mut store =
                Host::store(self.module.engine(), &self.flags).map_err(EarlyEnd::HostError)?;
            let result = self.run_instance(&mut store, probe, calls);
            probe.detach();
            match result {
                Ok(()) | Err(EarlyEnd::Program(Outcome::Exited(0))) => {}
                failure => return failure,
            }
        }
        Ok(())
    }

    fn run_instance(
        &self,
        store: &mut Store<Host>,
        probe: &mut impl Probe,
        calls: u32,
    ) -> Result<(), EarlyEnd> {
        let host_error = |error: wasmtime::Error| {
            EarlyEnd::HostError(cannot_run(&self.flags, format!("{error:#}")))
        };
        let entry = self.flags.invoke.as_deref().unwrap_or("_start");
        let params = self.parameters(entry).map_err(EarlyEnd::HostError)?;
        let linked =
            host::link(store, &self.module).and_then(|linker| linker.instantiate_pre(&self.module));
        let instance = linked.map_err(host_error)?.instantiate(&mut *store)?;
        probe.attach(store, instance).map_err(host_error)?;

        for setup in [START_EXPORT, "_initialize"].into_iter().filter(|&name| name != entry) {
            if let Some(function) = instance.get_func(&mut *store, setup) {
                probe.before_call(store, instance).map_err(host_error)?;
                call(store, function, &[])?;
            }
        }
        let function = instance
            .get_func(&mut *store, entry)
            .ok_or_else(|| host_error(wasmtime::format_err!("no {entry}")))?;
        for _ in 0..calls {
            probe.before_call(store, instance).map_err(host_error)?;
            let results = call(store, function, &params)?;
            for result in results.iter().filter(|_| self.flags.invoke.is_some()).filter_map(number)
            {
                let _ = writeln!(std::io::stdout(), "{result}");
            }
        }
        Ok(())
    }

    fn parameters(&self, entry: &str) -> Result<Vec<Val>> {
        let Some(ty) = self.module.get_export(entry).and_then(|ty| ty.func().cloned()) else {
            let functions = self
                .module
                .exports()
                .filter(|e| e.ty().func().is_some() && e.name() != START_EXPORT);
            let names: Vec<&str> =
                functions.map(|export| export.name()).take(MAX_LISTED_EXPORTS).collect();
            let error = cannot_run(&self.flags, format!("it exports no function {entry}"));
            return Err(
                error.remedy(format!("choose one with --invoke; it has: {}", names.join(", ")))
            );
        };
        let parse = |(index, ty): (usize, ValType)| {
            let text = self.flags.args.get(index)?;
            match ty {
                ValType::I32 => text.parse().ok().map(Val::I32),
                ValType::I64 => text.parse().ok().map(Val::I64),
                ValType::F32 => text.parse::<f32>().ok().map(Val::from),
                ValType::F64 => text.parse::<f64>().ok().map(Val::from),
                _ => None,
            }
        };
        let wanted = || ty.params().map(|ty| ty.to_string()).collect::<Vec<String>>().join(", ");
        (ty.params().enumerate().map(parse).collect::<Option<Vec<Val>>>()).ok_or_else(|| {
            cannot_run(&self.flags, format!("{entry} takes ({})", wanted()))
                .remedy("give them after --")
        })
    }
}

fn call(store: &mut Store<Host>, function: Func, params: &[Val]) -> wasmtime::Result<Vec<Val>> {
    let mut results = vec![Val::I32(0); function.ty(&*store).results().len()];
    function.call(store, params, &mut results).map(|()| results)
}

fn number(value: &Val) -> Option<String> {
    let integer = value.i32().map(i64::from).or(value.i64()).map(|n| n.to_string());
    integer.or(value.f32().map(|n| n.to_string())).or(value.f64().map(|n| n.to_string()))
}

fn cannot_run(flags: &HostFlags, why: String) -> Error {
    Error::new(why).in_file(flags.module.display()).launch(Launch::Impossible)
}
