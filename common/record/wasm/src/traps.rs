//! Tells the program's traps from the host's own failures, and shows where a trap was.

use std::io::Write;

use profpipe_demangle::Demangler;
use profpipe_io::{Error, note, warn};
use profpipe_stream::{Id, Outcome};
use wasmtime::{ThrownException, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use crate::{Compiled, FuncIndex, ModuleId, Symbols};

const MAX_SHOWN_FRAMES: usize = 20;

/// The error of a recorder's own host function, which is no trap of the program's.
#[derive(Debug)]
pub struct RecorderFailure(pub &'static str);

impl std::fmt::Display for RecorderFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for RecorderFailure {}

/// Why a run did not return normally.
pub(crate) enum EarlyEnd {
    Exit(i32),
    Trap(wasmtime::Error),
    HostError(Error),
}

impl From<wasmtime::Error> for EarlyEnd {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref::<I32Exit>(), error.downcast_ref::<RecorderFailure>()) {
            (Some(exit), _) => Self::Exit(exit.0),
            (_, Some(failure)) => Self::HostError(Error::new(failure)),
            _ => Self::Trap(error),
        }
    }
}

impl EarlyEnd {
    /// Making an instance may fail for want of memory, before any of the program has run.
    pub fn of_instantiation(error: wasmtime::Error) -> Self {
        let has_run = error.is::<WasmBacktrace>()
            || error.is::<wasmtime::Trap>()
            || error.is::<ThrownException>()
            || error.is::<I32Exit>();
        if has_run {
            return error.into();
        }
        let error = Error::new(format!("there is no room for an instance: {error:#}"));
        Self::HostError(error.remedy("raise the limits on memory, such as ulimit -v"))
    }
}

impl Compiled {
    /// Prints a trap with its backtrace.
    pub(crate) fn tell_of(&self, trap: wasmtime::Error) -> Outcome {
        let reason = match trap.downcast_ref::<wasmtime::Trap>() {
            Some(trap) => trap.to_string().replace("wasm trap: ", ""),
            None => trap.root_cause().to_string(),
        };
        let _ = std::io::stdout().flush();
        warn(format!("{}: trapped: {reason}", self.wasm.module.display()));
        let symbols: Vec<Symbols<'_>> = self.guests.iter().map(Symbols::quiet).collect();
        let frames = trap.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
        let places = frames.iter().filter_map(|frame| {
            let module = ModuleId::of(frame.module())?.index();
            let (symbols, function) =
                (symbols.get(module)?, FuncIndex::from_index(frame.func_index() as usize));
            // The offsets of a rewritten module are not those of its debug information.
            let offset = frame.module_offset().filter(|_| !self.is_rewritten);
            let offset = offset.and_then(|offset| offset.checked_sub(self.module_starts[module]));
            let is_added = function.index() >= symbols.guest.sections.function_count();
            (!is_added).then(|| symbols.frames(function, offset))
        });
        for frame in places.flatten().take(MAX_SHOWN_FRAMES) {
            let name = Demangler::default().name(&frame.name).unwrap_or(frame.name);
            let has_line = frame.line != 0 && !self.is_rewritten;
            note(if has_line {
                format!("  in {name} at {}:{}", frame.file, frame.line)
            } else {
                format!("  in {name}")
            });
        }
        Outcome::Trapped(reason)
    }
}
