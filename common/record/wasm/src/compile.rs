//! Turns a module or a component into machine code, or takes that from the cache.

use std::sync::LazyLock;

use profpipe_io::cache::Entry;
use profpipe_io::{Error, Launch, Result, note, with_progress};
use profpipe_process::{Caching, WasmProgram};
use profpipe_symbols::core_modules;
use rayon::{ThreadPoolBuildError, ThreadPoolBuilder};
use rustix::process::{Resource, getrlimit};
use wasmtime::component::Component;
use wasmtime::{Collector, Config, Engine, Module};

use crate::cache::entry_of;
use crate::{Executable, Guest};

pub(crate) const GUEST_STACK_BYTES: usize = 16 << 20;
/// For imports, the collector and signal handlers, below the guest's deepest frame.
pub(crate) const HOST_STACK_BYTES: usize = 8 << 20;
/// A heap that starts small is collected over and over while it grows.
const GC_HEAP_BYTES: u64 = 32 << 20;
/// Each memory normally reserves 4 GiB, so that its accesses need no checks. A recording has a few.
const AMPLE_ADDRESS_SPACE: u64 = 24 << 30;
/// With less address space than that, a memory has this much room to grow before it is moved.
const TIGHT_RESERVATION: u64 = 32 << 20;

const LEGACY_EXCEPTIONS: &str = "convert it with wasm-opt -all --translate-to-exnref, build with emcc -sWASM_LEGACY_EXCEPTIONS=0, or record it with v8-record";

/// The settings that every recorder starts from, so that their times compare.
pub fn engine_config() -> Config {
    let mut config = Config::new();
    config.wasm_gc(true).wasm_function_references(true).wasm_exceptions(true).wasm_tail_call(true);
    config.collector(Collector::Copying).gc_heap_initial_size(GC_HEAP_BYTES);
    config.max_wasm_stack(GUEST_STACK_BYTES).async_stack_size(GUEST_STACK_BYTES + HOST_STACK_BYTES);
    config.shared_memory(true);
    if getrlimit(Resource::As).current.is_some_and(|limit| limit < AMPLE_ADDRESS_SPACE) {
        note(
            "the address space is limited (ulimit -v), so each access to memory is checked, and the program runs slower",
        );
        config.memory_reservation(0).memory_reservation_for_growth(TIGHT_RESERVATION);
        config.gc_heap_reservation(0).gc_heap_reservation_for_growth(TIGHT_RESERVATION);
    }
    config
}

/// Starts the threads on which wasmtime compiles. It would panic if it could not start them itself.
pub(crate) fn start_compilers() -> Result<()> {
    static STARTED: LazyLock<Result<(), ThreadPoolBuildError>> =
        LazyLock::new(|| ThreadPoolBuilder::new().build_global());
    STARTED.as_ref().copied().map_err(|error| {
        Error::new(format!("the compiler's threads cannot be started: {error}"))
            .remedy("raise the limit on processes (ulimit -u), or set RAYON_NUM_THREADS=1")
    })
}

#[derive(Clone)]
pub(crate) enum Code {
    Module(Module),
    Component(Component),
}

impl Code {
    fn compile(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Self> {
        if wasmparser::Parser::is_component(wasm) {
            Component::from_binary(engine, wasm).map(Self::Component)
        } else {
            Module::from_binary(engine, wasm).map(Self::Module)
        }
    }

    fn from_cache(engine: &Engine, wasm: &[u8], entry: &Entry) -> Option<Self> {
        let code = entry.read()?;
        // SAFETY: the bytes are those that `serialize` gave for this module and these settings: the
        // folder is the user's alone, and the checksum is right.
        unsafe {
            if wasmparser::Parser::is_component(wasm) {
                Component::deserialize(engine, code).ok().map(Self::Component)
            } else {
                Module::deserialize(engine, code).ok().map(Self::Module)
            }
        }
    }

    fn serialize(&self) -> wasmtime::Result<Vec<u8>> {
        match self {
            Self::Module(module) => module.serialize(),
            Self::Component(component) => component.serialize(),
        }
    }

    pub fn engine(&self) -> &Engine {
        match self {
            Self::Module(module) => module.engine(),
            Self::Component(component) => component.engine(),
        }
    }

    /// The machine code of all its functions.
    #[cfg(target_os = "linux")]
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Module(module) => module.text(),
            Self::Component(component) => component.text(),
        }
    }
}

/// A program that is ready to run.
#[derive(Clone)]
pub struct Compiled {
    pub(crate) wasm: WasmProgram,
    pub(crate) code: Code,
    /// The modules as they were read.
    pub(crate) guests: &'static [Guest],
    /// Where each module is in the file that was compiled. wasmtime's offsets count from its start.
    pub(crate) module_starts: Vec<usize>,
    pub(crate) is_rewritten: bool,
}

impl Compiled {
    /// Compiles `executable`. `rewritten` has the new form of each module that has one, or is empty.
    ///
    /// # Errors
    /// When it is not valid.
    pub fn new(
        wasm: &WasmProgram,
        config: &Config,
        executable: &Executable,
        rewritten: &[Option<Vec<u8>>],
    ) -> Result<Self> {
        let invalid = |error| Guest::invalid(error).in_file(wasm.module.display());
        let bytes = executable.with_modules(rewritten).map_err(invalid)?;
        let module_starts =
            core_modules(&bytes).map_err(invalid)?.into_iter().map(|range| range.start).collect();
        let engine = Engine::new(config).map_err(|error| Error::new(format!("{error:#}")))?;
        let not_cached = |error: &dyn std::fmt::Display| {
            note(format!(
                "its compiled code is not kept for the next run ({error}); set XDG_CACHE_HOME, or use --no-cache"
            ));
        };
        let entry = (wasm.caching == Caching::On)
            .then(|| entry_of(&engine, &bytes).inspect_err(|error| not_cached(error)).ok())
            .flatten();
        let code = match entry.as_ref().and_then(|entry| Code::from_cache(&engine, &bytes, entry)) {
            Some(code) => code,
            None => {
                start_compilers()?;
                let what = format!("compiling {:.1} MB", bytes.len() as f64 / 1e6);
                let code = with_progress(&what, || Code::compile(&engine, &bytes));
                let code = code.map_err(|error| match format!("{error:#}") {
                    why if why.contains("legacy") => {
                        cannot_run(wasm, "it uses the legacy instructions for exceptions, which wasmtime does not run".to_owned())
                            .remedy(LEGACY_EXCEPTIONS)
                    }
                    why => cannot_run(wasm, why),
                })?;
                if let Some(Err(error)) =
                    entry.map(|entry| wasmtime::Result::<()>::Ok(entry.write(&code.serialize()?)?))
                {
                    not_cached(&error);
                }
                code
            }
        };
        Ok(Self {
            wasm: wasm.clone(),
            code,
            guests: executable.modules,
            module_starts,
            is_rewritten: !rewritten.is_empty(),
        })
    }
}

pub(crate) fn cannot_run(wasm: &WasmProgram, why: String) -> Error {
    Error::new(why).in_file(wasm.module.display()).launch(Launch::Impossible)
}
