//! The duties of `support/duties.rs`, for every recorder that needs no other program.

use crate::support::duties::{Recorder, Role};

const RECORDERS: &[Recorder] = &[
    Recorder(Role::Launcher, "native-sample {} sh job"),
    Recorder(Role::Launcher, "native-sample --method ptrace {} sh job"),
    Recorder(Role::AttachedTo("sh job"), "native-sample {} --pid $pid"),
    Recorder(Role::Launcher, "native-alloc --timeline 50ms {} sh job"),
    Recorder(Role::NodeLauncher, "v8-record {} -- sh job"),
    Recorder(Role::Timer, "bench-pair --warmups 0 --samples 1 {} 'sh job'"),
    #[cfg(feature = "wasm")]
    Recorder(Role::WasmHost, "wasm-sample {} guest.wat"),
    #[cfg(feature = "wasm")]
    Recorder(Role::WasmHost, "wasm-alloc --timeline 50ms {} guest.wat"),
    #[cfg(feature = "wasm")]
    Recorder(Role::WasmHost, "wasm-calls {} guest.wat"),
];

crate::test_duties!(RECORDERS);
