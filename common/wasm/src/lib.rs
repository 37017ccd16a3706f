//! What the WebAssembly recorders share: reading a module, naming its code, adding to it, and the
//! host that runs it under wasmtime.

mod edit;
mod files;
mod flags;
mod guest;
mod host;
mod moonbit;
mod runner;
mod shared_memory;
mod spans;
mod splice;
mod symbols;

pub use edit::{Call, Callee, Edit, Return};
pub use flags::HostFlags;
pub use guest::{FuncIndex, Guest};
pub use host::Host;
pub use runner::{Probe, Runner, engine_config};
pub use shared_memory::SharedMemory;
pub use spans::{SpanEvent, SpanName, SpanNames};
pub use splice::Additions;
pub use symbols::Symbols;
