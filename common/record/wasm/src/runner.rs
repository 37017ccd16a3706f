//! Runs a module on a thread of its own, while the recorder's thread watches.

use std::io::Write;
use std::time::Duration;

use profpipe_io::Result;
use profpipe_process::{Ending, NextTick, Recording};
use profpipe_stream::Outcome;
use wasmtime::{Func, FuncType, Instance, Module, Store, Val, ValType};

use crate::compile::{Code, GUEST_STACK_BYTES, HOST_STACK_BYTES, cannot_run};
use crate::splice::START_EXPORT;
use crate::stdin::Replay;
use crate::traps::EarlyEnd;
use crate::{Compiled, Host, host};

/// A rewritten module may export a function of this name, which is called after a normal end.
pub const FINISH_EXPORT: &str = "profpipe:finish";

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

    /// A store has been made, and nothing has run in it.
    fn prepare_store(&mut self, store: &mut Store<Host>) {}

    /// An instance exists. If the module was rewritten, none of its code has run.
    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        Ok(())
    }

    /// The host is about to call one of its exports.
    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        Ok(())
    }

    /// The program has ended in any way, and its store is still there.
    fn after_run(&mut self, store: &mut Store<Host>) {}

    /// That instance has done its work, and is about to be dropped.
    fn detach(&mut self) {}
}

/// A plain run.
impl Probe for () {}

impl Probe for Box<dyn Probe> {
    fn begin(&mut self) -> Result<()> {
        (**self).begin()
    }

    fn prepare_store(&mut self, store: &mut Store<Host>) {
        (**self).prepare_store(store);
    }

    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        (**self).attach(store, instance)
    }

    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        (**self).before_call(store, instance)
    }

    fn after_run(&mut self, store: &mut Store<Host>) {
        (**self).after_run(store);
    }

    fn detach(&mut self) {
        (**self).detach();
    }
}

/// Two recorders of one run.
impl<A: Probe, B: Probe> Probe for (A, B) {
    fn prepare_store(&mut self, store: &mut Store<Host>) {
        self.0.prepare_store(store);
        self.1.prepare_store(store);
    }

    fn begin(&mut self) -> Result<()> {
        self.0.begin().and_then(|()| self.1.begin())
    }

    fn attach(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        self.0.attach(store, instance).and_then(|()| self.1.attach(store, instance))
    }

    fn before_call(&mut self, store: &mut Store<Host>, instance: Instance) -> wasmtime::Result<()> {
        self.0.before_call(store, instance).and_then(|()| self.1.before_call(store, instance))
    }

    fn after_run(&mut self, store: &mut Store<Host>) {
        self.0.after_run(store);
        self.1.after_run(store);
    }

    fn detach(&mut self) {
        self.0.detach();
        self.1.detach();
    }
}

impl Compiled {
    /// Runs it to its end, to Ctrl-C or to the end of `--duration`. `tick` is called now and then,
    /// and at least every `interval`.
    ///
    /// # Errors
    /// Fails if it cannot be started, or if `tick` fails.
    pub fn run(
        &self,
        mut probe: impl Probe,
        interval: Option<Duration>,
        mut tick: impl FnMut(Duration) -> Result<()>,
    ) -> Result<Ending> {
        let runner = self.clone();
        let guest = move || {
            // WASI starts threads at its first call, and panics if there is no room for even one.
            let _ = profpipe_io::thread::spawn(|| ())?.join();
            let ended = probe
                .begin()
                .map_err(EarlyEnd::HostError)
                .and_then(|()| runner.iterate(&mut probe));
            drop(probe);
            let _ = std::io::stdout().flush();
            match ended {
                Ok(()) => Ok(Outcome::Exited(0)),
                Err(EarlyEnd::Exit(status)) => Ok(Outcome::Exited(status)),
                Err(EarlyEnd::Trap(trap)) => Ok(runner.tell_of(trap)),
                Err(EarlyEnd::HostError(error)) => Err(error),
            }
        };
        let halt = cfg_select! {
            target_os = "linux" => {{ let code = self.code.clone(); move || crate::halt::halt(&code) }}
            _ => { || () }
        };
        Recording::of_thread(self.wasm.duration, GUEST_STACK_BYTES + HOST_STACK_BYTES, guest, halt)?
            .run(|now| tick(now).map(|()| NextTick::Soon(interval)))
    }

    /// A command may run only once in an instance.
    fn iterate(&self, probe: &mut impl Probe) -> Result<(), EarlyEnd> {
        let count = self.wasm.iterations.get();
        let (instances, calls) = if self.wasm.invoke.is_some() { (1, count) } else { (count, 1) };
        let replay = (instances > 1).then(Replay::default);
        for _ in 0..instances {
            let mut store = Host::store(self.code.engine(), &self.wasm, replay.clone())
                .map_err(EarlyEnd::HostError)?;
            #[cfg(target_os = "linux")]
            crate::halt::prepare(&mut store);
            probe.prepare_store(&mut store);
            let result = match &self.code {
                Code::Module(module) => self.run_module(module, &mut store, probe, calls),
                Code::Component(component) => self.run_component(component, &mut store, probe),
            };
            probe.after_run(&mut store);
            probe.detach();
            match result {
                Ok(()) | Err(EarlyEnd::Exit(0)) => {}
                failure => return failure,
            }
        }
        Ok(())
    }

    /// The end of a program that the host cannot link or start.
    pub(crate) fn unfit(&self, error: wasmtime::Error) -> EarlyEnd {
        EarlyEnd::HostError(cannot_run(&self.wasm, format!("{error:#}")))
    }

    /// Calls an export that takes nothing, if the instance has it.
    pub(crate) fn call_if_exported(
        &self,
        store: &mut Store<Host>,
        probe: &mut impl Probe,
        instance: Instance,
        name: &str,
    ) -> Result<(), EarlyEnd> {
        if let Some(function) = instance.get_func(&mut *store, name) {
            probe.before_call(store, instance).map_err(|error| self.unfit(error))?;
            call(store, function, &[])?;
        }
        Ok(())
    }

    fn run_module(
        &self,
        module: &Module,
        store: &mut Store<Host>,
        probe: &mut impl Probe,
        calls: u32,
    ) -> Result<(), EarlyEnd> {
        let entry = self.wasm.invoke.as_deref().unwrap_or("_start");
        let missing = || self.unfit(wasmtime::format_err!("it exports no function {entry}"));
        let ty = module.get_export(entry).and_then(|ty| ty.func().cloned()).ok_or_else(missing)?;
        let params = self.parameters(entry, &ty).map_err(EarlyEnd::HostError)?;
        let imports = host::link(store, module).map_err(|error| self.unfit(error))?;
        let instance = Instance::new(&mut *store, module, &imports);
        let instance = instance.map_err(EarlyEnd::of_instantiation)?;
        probe.attach(store, instance).map_err(|error| self.unfit(error))?;

        for setup in [START_EXPORT, "_initialize"].into_iter().filter(|&name| name != entry) {
            self.call_if_exported(store, probe, instance, setup)?;
        }
        let function = instance.get_func(&mut *store, entry).ok_or_else(missing)?;
        for _ in 0..calls {
            probe.before_call(store, instance).map_err(|error| self.unfit(error))?;
            let results = call(store, function, &params)?;
            for result in results.iter().filter(|_| self.wasm.invoke.is_some()).filter_map(number) {
                let _ = writeln!(std::io::stdout(), "{result}");
            }
        }
        self.call_if_exported(store, probe, instance, FINISH_EXPORT)
    }

    fn parameters(&self, entry: &str, ty: &FuncType) -> Result<Vec<Val>> {
        let parse = |(index, ty): (usize, ValType)| {
            let text = self.wasm.args.get(index)?;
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
            cannot_run(&self.wasm, format!("{entry} takes ({})", wanted()))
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
