//! What the WebAssembly recorders share: reading a module, naming its code, adding to it, and the
//! host that runs it under wasmtime.

mod files;
mod flags;
mod guest;
mod host;
mod moonbit;
mod runner;
mod splice;
mod symbols;

pub use flags::HostFlags;
pub use guest::{FuncIndex, Guest};
pub use host::Host;
pub use runner::{Probe, Runner, engine_config};
pub use splice::Additions;
pub use symbols::Symbols;
