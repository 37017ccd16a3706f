//! What a guest's imports reach: WASI, MoonBit's and AssemblyScript's imports, and ours for spans.

use profpipe_io::Error;
use profpipe_process::WasmProgram;
use wasmtime::{
    Engine, ExternType, Linker, Memory, Module, Result, Store, Tag, Val, ValType, format_err,
};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::moonbit::{self, Call, Grants, Reply};
use crate::{assemblyscript, spans};

/// The state of one instance's host.
pub struct Host {
    wasi: WasiP1Ctx,
    pub(crate) moonbit: moonbit::MoonBitState,
    pub(crate) span_listener: Option<spans::Listener>,
}

impl Host {
    pub(crate) fn store(engine: &Engine, wasm: &WasmProgram) -> profpipe_io::Result<Store<Self>> {
        let (argv, variables) = (wasm.argv(), wasm.variables());
        let mut wasi = WasiCtxBuilder::new();
        // Work on the guest's own thread is work that a sampler sees.
        wasi.inherit_stdio().allow_blocking_current_thread(true).args(&argv).envs(&variables);
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        crate::inputs::prepare(&mut wasi);
        for (folder, known_as) in wasm.folders() {
            (wasi.preopened_dir(folder, known_as, FsPerms::ReadWrite))
                .map_err(|error| Error::new(error.root_cause()).in_file(folder))?;
        }
        let moonbit = moonbit::MoonBitState::new(argv, variables, Grants::open(wasm.folders())?);
        Ok(Store::new(engine, Self { wasi: wasi.build_p1(), moonbit, span_listener: None }))
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

/// Supplies every function that `module` imports. One that we do not know traps when called.
pub(crate) fn link(store: &mut Store<Host>, module: &Module) -> Result<Linker<Host>> {
    let mut linker = Linker::new(module.engine());
    linker.allow_shadowing(true);
    p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
    for import in module.imports() {
        let (from, name) = (import.module(), import.name());
        let of_assemblyscript =
            || assemblyscript::find(from, name, import.ty().func()?.params().len());
        let known = moonbit::find(from, name)
            .or_else(|| spans::find(from, name))
            .or_else(of_assemblyscript);
        match (import.ty(), known) {
            (ExternType::Func(ty), Some(run)) => {
                let result = ty.results().next();
                linker.func_new(from, name, ty, move |mut caller, params, results| {
                    let value = match (run(&mut Call { caller: &mut caller, params })?, &result) {
                        (Reply::Int(value), Some(ValType::I64)) => Val::I64(value),
                        (Reply::Int(value), _) => Val::I32(value as i32),
                        (Reply::Float(value), _) => value.into(),
                        (Reply::Reference(value), _) => value,
                        (Reply::Nothing, _) => Val::I32(0),
                    };
                    results.fill(value);
                    Ok(())
                })?;
            }
            (ExternType::Func(ty), None)
                if linker.get_by_import(&mut *store, &import).is_none() =>
            {
                let unknown = format!("it called the unknown import {from}.{name}");
                linker.func_new(from, name, ty, move |_, _, _| Err(format_err!("{unknown}")))?;
            }
            (ExternType::Tag(ty), _) => {
                let tag = Tag::new(&mut *store, &ty)?;
                store.data_mut().moonbit.tag =
                    store.data().moonbit.tag.or((from == "exception").then_some(tag));
                linker.define(&*store, from, name, tag)?;
            }
            (ExternType::Memory(ty), _) if (from, name) == moonbit::BYTES_MEMORY => {
                let memory = Memory::new(&mut *store, ty)?;
                store.data_mut().moonbit.bytes_memory = Some(memory);
                linker.define(&*store, from, name, memory)?;
            }
            _ => {}
        }
    }
    Ok(linker)
}
