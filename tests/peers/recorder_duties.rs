//! The duties of `support/duties.rs`, for the recorders that need Node or Rakudo.

use crate::support::duties::{Recorder, Role};
use crate::support::{Scratch, says};

const RECORDERS: &[Recorder] = &[
    Recorder(Role::NodeLauncher, "v8-record {} -- host.js"),
    Recorder(Role::AttachedTo("node --inspect-port=0 host.js"), "v8-record {} --pid $pid"),
    Recorder(Role::Launcher, "wasm-alloc --node --timeline 50ms {} host.js"),
    Recorder(Role::Launcher, "wasm-calls --node {} host.js"),
    // MoarVM's specializer races with its profiler, and can crash a program that starts threads.
    Recorder(Role::RakuLauncher, "env MVM_SPESH_DISABLE=1 moarvm-record {} host.raku"),
];

crate::test_duties!(RECORDERS);

#[test]
fn a_temporary_folder_that_fills_up_marks_the_profile() {
    // Once it runs, the script may write nothing more. Its module is the empty one.
    let script = "require('child_process').execSync(`prlimit --pid ${process.pid} --fsize=0`);
        performance.measure('all');
        new WebAssembly.Instance(new WebAssembly.Module(Buffer.from('0061736d01000000', 'hex')));";
    let s = Scratch::with(&[("a.js", &script)]);
    for recorder in ["v8-record", "wasm-calls --node", "wasm-alloc --node"] {
        let report = s.json(&format!("{recorder} a.js | pprof-top --json"));
        says(&report["incomplete"].to_string(), &["has no room", "TMPDIR"]);
    }
}
