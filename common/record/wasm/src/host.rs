//! What a guest's imports reach: WASI, MoonBit's and AssemblyScript's imports, and ours for spans.

use profpipe_io::Error;
use profpipe_process::WasmProgram;
use wasmtime::{
    Engine, Extern, ExternType, Func, ImportType, Linker, Memory, Module, Result, Store, Tag, Val,
    ValType, format_err,
};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::moonbit::{self, Call, Grants, Reply};
use crate::stdin::Replay;
use crate::{assemblyscript, spans};

/// The state of one instance's host.
pub struct Host {
    wasi: WasiP1Ctx,
    pub(crate) moonbit: moonbit::MoonBitState,
    /// Only where several instances run.
    replay: Option<Replay>,
    pub(crate) span_listener: Option<spans::Listener>,
}

impl Host {
    pub(crate) fn store(
        engine: &Engine,
        wasm: &WasmProgram,
        replay: Option<Replay>,
    ) -> profpipe_io::Result<Store<Self>> {
        let (argv, variables) = (wasm.argv(), wasm.variables());
        let mut wasi = WasiCtxBuilder::new();
        // Work on the guest's own thread is work that a sampler sees.
        wasi.inherit_stdio().allow_blocking_current_thread(true).args(&argv).envs(&variables);
        if let Some(replay) = &replay {
            replay.rewind();
            wasi.stdin(replay.clone());
        }
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        crate::inputs::prepare(&mut wasi);
        for (folder, known_as) in wasm.folders() {
            (wasi.preopened_dir(folder, known_as, FsPerms::ReadWrite))
                .map_err(|error| Error::new(error.root_cause()).in_file(folder))?;
        }
        let moonbit = moonbit::MoonBitState::new(argv, variables, Grants::open(wasm.folders())?);
        Ok(Store::new(engine, Self { wasi: wasi.build_p1(), moonbit, replay, span_listener: None }))
    }

    /// Standard input, for the imports that are not WASI's.
    pub(crate) fn stdin(&self) -> Box<dyn std::io::Read> {
        match &self.replay {
            Some(replay) => Box::new(replay.clone()),
            None => Box::new(std::io::stdin().lock()),
        }
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

/// Supplies the imports of `module`, in their order, since two of one name may differ in their types.
/// A function that we do not know traps when called.
pub(crate) fn link(store: &mut Store<Host>, module: &Module) -> Result<Vec<Extern>> {
    let mut wasi = Linker::new(module.engine());
    p1::add_to_linker_sync(&mut wasi, |host: &mut Host| &mut host.wasi)?;
    module.imports().map(|import| supply(store, &wasi, &import)).collect()
}

fn supply(store: &mut Store<Host>, wasi: &Linker<Host>, import: &ImportType<'_>) -> Result<Extern> {
    let (from, name) = (import.module(), import.name());
    let known = import.ty().func().map(|ty| ty.params().len()).and_then(|params| {
        let of_assemblyscript = || assemblyscript::find(from, name, params);
        spans::find(from, name, params)
            .or_else(|| moonbit::find(from, name))
            .or_else(of_assemblyscript)
    });
    Ok(match (import.ty(), known) {
        (ExternType::Func(ty), Some(run)) => {
            let result = ty.results().next();
            Extern::Func(Func::new(store, ty, move |mut caller, params, results| {
                let value = match (run(&mut Call { caller: &mut caller, params })?, &result) {
                    (Reply::Int(value), Some(ValType::I64)) => Val::I64(value),
                    (Reply::Int(value), _) => Val::I32(value as i32),
                    (Reply::Float(value), _) => value.into(),
                    (Reply::Reference(value), _) => value,
                    (Reply::Nothing, _) => Val::I32(0),
                };
                results.fill(value);
                Ok(())
            }))
        }
        (ExternType::Func(ty), None) => match wasi.get_by_import(&mut *store, import) {
            Some(Extern::Func(found)) if !found.matches_ty(&*store, &ty) => {
                return Err(format_err!("incompatible import type for `{from}::{name}`"));
            }
            Some(found) => found,
            None => {
                let unknown = format!("it called the unknown import {from}.{name}");
                Func::new(store, ty, move |_, _, _| Err(format_err!("{unknown}"))).into()
            }
        },
        (ExternType::Tag(ty), _) => {
            let tag = Tag::new(&mut *store, &ty)?;
            let thrown = &mut store.data_mut().moonbit.tag;
            // Each import of that tag must be the same one.
            if from == "exception" { *thrown.get_or_insert(tag) } else { tag }.into()
        }
        (ExternType::Memory(ty), _) if (from, name) == moonbit::BYTES_MEMORY => {
            let memory = Memory::new(&mut *store, ty)?;
            store.data_mut().moonbit.bytes_memory = Some(memory);
            memory.into()
        }
        _ => return Err(format_err!("unknown import: `{from}::{name}` has not been defined")),
    })
}
