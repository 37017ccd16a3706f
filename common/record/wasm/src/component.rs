//! Runs a WASI 0.2 command component.

use wasmtime::component::{Component, Linker};
use wasmtime::{Instance, Module, Store, Trap, format_err};

use crate::runner::FINISH_EXPORT;
use crate::splice::START_EXPORT;
use crate::traps::EarlyEnd;
use crate::{Compiled, Host, Probe};

const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub(crate) fn is_run_interface(export: &str) -> bool {
    export.starts_with("wasi:cli/run@0.2.")
}

/// An `Instance` as wasmtime's C API has it: its store, and its position among that store's.
/// Cargo.toml pins wasmtime to the version in which this was checked.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawInstance {
    store: u64,
    index: u32,
}

/// Makes an empty instance, to learn how many the store has made so far.
fn mark(store: &mut Store<Host>) -> wasmtime::Result<RawInstance> {
    let module = Module::from_binary(store.engine(), EMPTY_MODULE)?;
    let instance = Instance::new(store, &module, &[])?;
    // SAFETY: both are `repr(C)` with the same two integers, and `transmute` checks the size.
    Ok(unsafe { std::mem::transmute::<Instance, RawInstance>(instance) })
}

/// The instances that were made between two marks.
///
/// A recorder must reach a rewritten module's table of host functions, but wasmtime shows a
/// component's core instances only to a debugger. Imports of the component would not do instead,
/// since it may not call those from `cabi_realloc`, which allocates.
///
/// # Safety
/// Both must come from [`mark`], for one store.
unsafe fn instances_between(before: RawInstance, after: RawInstance) -> Vec<Instance> {
    // SAFETY: the layouts are the same, as in `mark`, and the caller vouches for the store's id. wasmtime
    // checks the index whenever it is used.
    let instance = |index| unsafe {
        std::mem::transmute::<RawInstance, Instance>(RawInstance { index, ..before })
    };
    (before.index + 1..after.index).map(instance).collect()
}

impl Compiled {
    pub(crate) fn run_component(
        &self,
        component: &Component,
        store: &mut Store<Host>,
        probe: &mut impl Probe,
    ) -> Result<(), EarlyEnd> {
        let mut linker = Linker::new(component.engine());
        let linked = wasmtime_wasi::p2::add_to_linker_sync(&mut linker).and_then(|()| {
            // As in a module, an import that we do not know traps when it is called.
            linker.instantiate_pre(component).or_else(|_| {
                let mut lenient = Linker::new(component.engine());
                lenient.allow_shadowing(true).define_unknown_imports_as_traps(component)?;
                wasmtime_wasi::p2::add_to_linker_sync(&mut lenient)?;
                lenient.instantiate_pre(component)
            })
        });
        let linked = linked.map_err(|error| self.unfit(error))?;

        crate::compile::start_compilers().map_err(EarlyEnd::HostError)?;
        let before = mark(store).map_err(EarlyEnd::of_instantiation)?;
        let instance = linked.instantiate(&mut *store).map_err(|error| match error.downcast_ref() {
            Some(Trap::IndirectCallToNull) if self.is_rewritten => self.unfit(format_err!(
                "this component runs code while it is being instantiated, where calls cannot be recorded; wasm-sample can profile it"
            )),
            _ => EarlyEnd::of_instantiation(error),
        })?;
        let after = mark(store).map_err(EarlyEnd::of_instantiation)?;
        let cores = if self.is_rewritten {
            // SAFETY: both are marks of this store.
            unsafe { instances_between(before, after) }
        } else {
            Vec::new()
        };
        for &core in &cores {
            probe.attach(store, core).map_err(|error| self.unfit(error))?;
        }
        for &core in &cores {
            self.call_if_exported(store, probe, core, START_EXPORT)?;
        }

        let (ty, engine) = (component.component_type(), component.engine());
        let interface =
            ty.exports(engine).map(|(name, _)| name).find(|name| is_run_interface(name));
        let interface = interface.and_then(|name| component.get_export_index(None, name));
        let run = component.get_export_index(interface.as_ref(), "run");
        let run =
            run.ok_or_else(|| self.unfit(format_err!("its wasi:cli/run has no function run")))?;
        let run = instance.get_typed_func::<(), (Result<(), ()>,)>(&mut *store, run);
        let (result,) = run.map_err(|error| self.unfit(error))?.call(&mut *store, ())?;
        for &core in &cores {
            self.call_if_exported(store, probe, core, FINISH_EXPORT)?;
        }
        result.map_err(|()| EarlyEnd::Exit(1))
    }
}
