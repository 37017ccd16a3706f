//! The tools as users run them. These tests need nothing but this repository.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod bench_pair;
mod callgrind_import;
mod conventions;
mod demangle;
mod exports;
mod firefox_export;
mod firefox_import;
mod folded_export;
mod folded_import;
mod gates;
mod gperftools_import;
mod heapsnap;
mod importers;
mod layers;
mod manual;
mod moarvm;
#[cfg(feature = "wasm")]
mod moon_bench;
mod namesakes;
mod native_alloc;
mod native_harm;
mod native_heap;
mod native_sample;
mod native_sample_names;
mod native_sample_totals;
mod odd_files;
mod perf_data;
mod perf_import;
mod perf_off_cpu;
mod perf_text_symbols;
mod pprof_browse;
mod pprof_check;
mod pprof_compare;
mod pprof_diff;
mod pprof_filter;
mod pprof_flame;
mod pprof_graph;
mod pprof_html;
mod pprof_list;
mod pprof_merge;
mod pprof_peek;
mod pprof_split;
mod pprof_symbolize;
mod pprof_top;
mod recorder_duties;
mod released;
mod safety;
mod short_names;
mod size_import;
mod span_attribute;
mod span_labels;
mod spans;
mod speedscope_import;
mod stacks_import;
mod stream;
mod stream_laws;
mod timeline;
mod trace_import;
mod v8_import;
mod v8_record;
#[cfg(feature = "wasm")]
mod wasm_alloc;
#[cfg(feature = "wasm")]
mod wasm_calls;
#[cfg(feature = "wasm")]
mod wasm_components;
#[cfg(feature = "wasm")]
mod wasm_host;
#[cfg(feature = "wasm")]
mod wasm_sample;
#[cfg(feature = "wasm")]
mod wasm_start;
