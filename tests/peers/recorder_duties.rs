//! The duties of `support/duties.rs`, for the recorders that need Node or Rakudo.

use crate::support::duties::{Recorder, Role};

const RECORDERS: &[Recorder] = &[
    Recorder(Role::NodeLauncher, "v8-record {} -- host.js"),
    Recorder(Role::AttachedTo("node --inspect-port=0 host.js"), "v8-record {} --pid $pid"),
    Recorder(Role::Launcher, "wasm-alloc --node --timeline 50ms {} host.js"),
    Recorder(Role::Launcher, "wasm-calls --node {} host.js"),
    Recorder(Role::RakuLauncher, "moarvm-record {} host.raku"),
];

crate::test_duties!(RECORDERS);
