//! Released items that the recorders no longer use.

use std::time::Duration;

use profpipe_io::Result;
use profpipe_process::Stopwatch;
use profpipe_stream::Outcome;
use wasmtime::{Config, Engine, Module};

use crate::compile::{Code, cannot_run};
use crate::{Compiled, HostFlags, Probe, Symbols};

/// A compiled module, ready to run.
#[derive(Clone)]
pub struct Runner {
    flags: HostFlags,
    /// The compiled code.
    pub module: Module,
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
        probe: impl Probe,
        interval: Option<Duration>,
        tick: impl FnMut(Duration) -> Result<()>,
    ) -> Result<(Outcome, Stopwatch)> {
        let code = Code::Module(self.module.clone());
        let compiled = Compiled {
            flags: self.flags.clone(),
            code,
            guests: &[],
            module_starts: vec![0],
            is_rewritten: true,
        };
        compiled.run(probe, interval, tick)
    }
}

impl Symbols<'_> {
    /// How to get a module with names.
    pub const KEEP_NAMES: &'static str =
        "keep the name section: moon build --no-strip, no -s or --strip-all, and wasm-opt -g";
}
