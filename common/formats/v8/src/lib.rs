//! V8's CPU and heap profiles, the sources of their frames, and a host for MoonBit modules under Node.

mod cpu;
mod depth;
mod document;
mod frames;
mod heap;
mod lines;
mod moonbit_closures;
mod nodes;
mod script;
mod series;
mod source_maps;
mod stalls;

pub use cpu::{CpuProfile, Gaps, Idle, charge_in_time_order, cpu_header, is_state};
pub use depth::write_tree;
pub use document::{Document, heap_header, live_heap_header};
pub use frames::{
    CallFrames, SelfTime, anonymous, file_of_script, index_of_unnamed, position_of_anonymous,
    script_frame,
};
pub use heap::HeapSample;
pub use lines::LineTicks;
pub use script::{Script, source_map_comment};
pub use series::Series;
pub use source_maps::{SourceMaps, is_module};
pub use stalls::Stalls;

/// A program for Node that runs the WebAssembly module named by its first argument. Save it as a
/// `.cjs` file.
pub const WASM_HOST: &str = include_str!("../wasm-host.cjs");
