//! What the WebAssembly recorders share: reading a module or a component, naming its code, adding
//! to it, and the hosts that run it.

mod assemblyscript;
mod cache;
mod compile;
mod component;
mod edit;
pub mod events;
mod executable;
mod glue;
mod guest;
#[cfg(target_os = "linux")]
mod halt;
mod host;
pub mod inputs;
mod language;
mod linear_memory;
mod moonbit;
mod pause;
mod runner;
pub mod sampling;
mod shared_memory;
mod spans;
mod splice;
mod stdin;
mod symbols;
mod traps;

pub use compile::Compiled;
pub use compile::engine_config;
pub use edit::{Call, Callee, Edit, Return};
pub use executable::{Executable, Form, ModuleId};
pub use guest::{FuncIndex, Guest};
pub use host::Host;
pub use language::Language;
pub use linear_memory::{Growth, LinearMemory};
pub use runner::FINISH_EXPORT;
pub use runner::Probe;
pub use shared_memory::SharedMemory;
pub use spans::{OpenSpans, SpanEvent, SpanName, SpanNames, mark_lost_spans, span_labels};
pub use splice::Additions;
pub use symbols::Symbols;
pub use traps::RecorderFailure;
