//! The tools as users run them. These tests need nothing but this repository.

#[path = "../support/mod.rs"]
mod support;

mod conventions;
mod demangle;
mod folded_export;
mod manual;
mod perf_import;
mod pprof_top;
mod stream;
mod stream_laws;
