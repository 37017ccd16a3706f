//! What the WebAssembly recorders share: reading a module or a component, naming its code, adding
//! to it, and the hosts that run it.

mod assemblyscript;
mod cache;
mod compat;
mod compile;
mod component;
mod edit;
#[doc(hidden)]
pub mod events;
mod executable;
mod flags;
mod guest;
mod host;
mod language;
mod moonbit;
mod pause;
mod runner;
#[doc(hidden)]
pub mod sampling;
mod shared_memory;
mod spans;
mod splice;
mod symbols;
mod traps;

pub use compat::Runner;
pub use compile::engine_config;
pub use edit::{Call, Callee, Edit, Return};
pub use flags::HostFlags;
pub use guest::{FuncIndex, Guest};
pub use host::Host;
pub use runner::Probe;
pub use shared_memory::SharedMemory;
pub use spans::{SpanEvent, SpanName, SpanNames};
pub use splice::Additions;
pub use symbols::Symbols;
#[doc(hidden)]
pub use {
    compile::{Caching, Compiled},
    executable::{Executable, Form, ModuleId},
    flags::{LoadFlags, NodeFlag},
    language::Language,
    runner::FINISH_EXPORT,
    traps::RecorderFailure,
};
