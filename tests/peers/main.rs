//! Checks against real outside programs and the data in `$PROFPIPE_DATA`: `make test-peers`.
//! A missing peer is a failure.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod call_graph;
mod comparing;
mod corpus;
mod demanglers;
mod exact;
mod examples;
mod faults;
mod go_pprof;
mod go_transforms;
mod heapsnap;
mod html;
mod instructions;
mod memory;
mod more_formats;
mod native;
mod native_sample;
mod node;
mod node_attach;
mod node_harm;
mod node_tree;
mod perf;
mod perf_data;
mod raku;
mod recorder_duties;
mod resident;
mod sizes;
mod span_labels;
mod wasm;
#[cfg(feature = "wasm")]
mod wasm_fuel;
mod wasm_hosts;
mod wasm_published;
