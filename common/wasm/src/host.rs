//! What a guest's imports reach: WASI preview 1, MoonBit's imports, and ours for spans.

use profpipe_io::Error;
use wasmtime::{Engine, ExternType, Linker, Module, Result, Store, Tag, Val, ValType, format_err};
use wasmtime_wasi::p1::{self, WasiP1Ctx};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::files::Grants;
use crate::moonbit::{self, Call, Reply};
use crate::{HostFlags, spans};

/// The state of one instance's host.
pub struct Host {
    wasi: WasiP1Ctx,
    pub(crate) moonbit: moonbit::State,
    pub(crate) span_listener: Option<spans::Listener>,
}

impl Host {
    pub(crate) fn store(engine: &Engine, flags: &HostFlags) -> profpipe_io::Result<Store<Self>> {
        let (argv, variables) = (flags.argv(), flags.variables());
        let mut wasi = WasiCtxBuilder::new();
        // Work on the guest's own thread is work that a sampler sees.
        wasi.inherit_stdio().allow_blocking_current_thread(true).args(&argv).envs(&variables);
        for (folder, known_as) in flags.folders() {
            (wasi.preopened_dir(folder, known_as, FsPerms::ReadWrite))
                .map_err(|error| Error::new(error.root_cause()).in_file(folder))?;
        }
        let moonbit = moonbit::State::new(argv, variables, Grants::open(flags.folders())?);
        Ok(Store::new(engine, Self { wasi: wasi.build_p1(), moonbit, span_listener: None }))
    }
}

/// Supplies every function that `module` imports. One that we do not know traps when called.
pub(crate) fn link(store: &mut Store<Host>, module: &Module) -> Result<Linker<Host>> {
    let mut linker = Linker::new(module.engine());
    linker.allow_shadowing(true);
    p1::add_to_linker_sync(&mut linker, |host: &mut Host| &mut host.wasi)?;
    for import in module.imports() {
        let (from, name) = (import.module(), import.name());
        match (import.ty(), moonbit::find(from, name).or_else(|| spans::find(from, name))) {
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
            _ => {}
        }
    }
    Ok(linker)
}
