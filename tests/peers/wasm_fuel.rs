//! `wasm-calls --instructions` against the fuel that wasmtime counts for the unchanged module.

use std::path::Path;

use wasmtime::{Collector, Config, Engine, Linker, Module, Store};
use wasmtime_wasi::{WasiCtxBuilder, p1};

use crate::support::{Job, Scratch, data, says};

const TANK: u64 = 1 << 60;

/// The fuel of `_start`, and that with the instantiation, which copies data and runs the start function.
fn fuel(path: &Path) -> [u64; 2] {
    let mut config = Config::new();
    config.wasm_gc(true).wasm_function_references(true).wasm_exceptions(true).wasm_tail_call(true);
    config.collector(Collector::Copying).gc_heap_initial_size(32 << 20).consume_fuel(true);
    let engine = Engine::new(&config).unwrap();
    let module = Module::new(&engine, wat::parse_file(path).unwrap()).unwrap();
    let mut store = Store::new(&engine, WasiCtxBuilder::new().arg("m.wasm").build_p1());
    let mut linker = Linker::new(&engine);
    p1::add_to_linker_sync(&mut linker, |wasi| wasi).unwrap();
    linker.func_wrap("spectest", "print_char", |_: i32| {}).unwrap();
    store.set_fuel(TANK).unwrap();
    let instance = linker.instantiate(&mut store, &module).unwrap();
    let start = instance.get_typed_func::<(), ()>(&mut store, "_start").unwrap();
    let before = store.get_fuel().unwrap();
    start.call(&mut store, ()).unwrap();
    [before, TANK].map(|it| it - store.get_fuel().unwrap())
}

fn counted(s: &Scratch) -> u64 {
    s.json("wasm-calls --instructions m.wasm | pprof-top --json")["total"].as_u64().unwrap()
}

/// For a module with no start function.
fn agrees(s: &Scratch, what: &str) {
    assert_eq!(counted(s), fuel(&s.path("m.wasm"))[0], "{what}");
}

#[test]
fn moonbit_workloads_count_as_fuel() {
    let s = Scratch::new();
    for program in ["alloc", "json", "strings"] {
        for backend in ["wasm", "wasm-gc"] {
            s.ok(&format!(
                "cp {}/moonbit/artifacts/{program}.{backend}.release.wasm m.wasm",
                data().display()
            ));
            let (counted, [least, most]) = (counted(&s), fuel(&s.path("m.wasm")));
            assert!(
                (least..=most).contains(&counted),
                "{program} on {backend}: {counted}, {least} to {most}"
            );
        }
    }
}

#[test]
fn c_and_rust_count_as_fuel() {
    let s = Scratch::new();
    s.ok("clang --target=wasm32-wasi -O2 -mbulk-memory -c $FIXTURES/programs/leak.c; clang --target=wasm32-wasi leak.o -o m.wasm");
    agrees(&s, "C");
    s.ok("RUSTC_BOOTSTRAP=1 /usr/bin/rustc --edition 2021 -Z 'crate-attr=feature(bench_black_box)' --target wasm32-wasi -O $FIXTURES/programs/leak.rs -o m.wasm");
    agrees(&s, "Rust");
}

#[test]
fn each_bulk_instruction_counts_as_fuel() {
    let s = Scratch::new();
    let array = "(array.new_default $bytes (i32.const 500))";
    for code in [
        "(memory.copy (i32.const 0) (i32.const 9) (global.get $n))",
        "(memory.fill (i32.const 0) (i32.const 9) (i32.const 7))",
        "(memory.init $data (i32.const 0) (i32.const 0) (i32.const 3))",
        "(drop (memory.grow (global.get $n)))",
        "(drop (table.grow (ref.null func) (global.get $n)))",
        "(table.fill (i32.const 0) (ref.null func) (global.get $n))",
        "(table.copy (i32.const 0) (i32.const 1) (global.get $n))",
        "(drop (array.new $bytes (i32.const 1) (global.get $n)))",
        "(drop (array.new $refs (ref.null any) (global.get $n)))",
        "(drop (array.new_default $refs (global.get $n)))",
        "(drop (array.new_fixed $bytes 2 (i32.const 1) (i32.const 2)))",
        "(drop (array.new_data $bytes $data (i32.const 0) (i32.const 3)))",
        &format!("(array.fill $bytes {array} (i32.const 0) (i32.const 1) (global.get $n))"),
        &format!(
            "(array.copy $bytes $bytes {array} (i32.const 0) {array} (i32.const 1) (global.get $n))"
        ),
        &format!(
            "(array.copy $bytes $bytes {array} (i32.const 0) {array} (i32.const 1) (i32.const 2))"
        ),
    ] {
        s.write("m.wasm", format!(
            r#"(module (memory (export "memory") 1) (table 200 funcref) (data $data "abc") (global $n (mut i32) (i32.const 100))
            (type $bytes (array (mut i8))) (type $refs (array (mut anyref))) (func (export "_start") {code}))"#
        ));
        agrees(&s, code);
    }
}

#[test]
fn a_rise_of_a_hundredth_fails_a_gate_beside_a_busy_loop_and_is_named() {
    let program = |turns: u32| {
        format!(
            "#include <stdio.h>\nvolatile unsigned sink;
            __attribute__((noinline)) void steady(void) {{ for (int i = 0; i < 100000; i++) sink += i; }}
            __attribute__((noinline)) void planted(void) {{ for (int i = 0; i < {turns}; i++) sink ^= i; }}
            int main(void) {{ steady(); planted(); puts(\"done\"); }}"
        )
    };
    let s = Scratch::with(&[("a.c", &program(100_000)), ("b.c", &program(102_000))]);
    let _load = Job::start(&s, "while :; do :; done");
    s.ok("for side in a b; do clang --target=wasm32-wasi -O1 -c $side.c; clang --target=wasm32-wasi $side.o -o $side.wasm; wasm-calls --instructions -o $side $side.wasm; done");
    let ran = s.run("pprof-diff a b | pprof-check --max-increase 0.5%");
    assert_eq!(ran.status, 1, "{ran:?}");
    says(&ran.stdout, &["planted"]);
    s.ok("wasm-calls --instructions -o again a.wasm; pprof-diff a again | pprof-check --max-increase 0%");
}

#[test]
fn node_counts_as_wasmtime_does() {
    let script = "const { exports: wasm } = new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('m.wasm')));
        try { wasm._start(); } catch {}";
    let module =
        wat::parse_file(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/wasm/calls.wat"));
    let s = Scratch::with(&[("a.js", &script), ("m.wasm", &module.unwrap())]);
    s.run("wasm-calls --instructions -o alone m.wasm");
    let mut rows = s.top("wasm-calls --instructions --node a.js | pprof-top");
    rows.retain(|_, row| row.0 > 0);
    assert_eq!(rows, s.top("pprof-top alone"));
}
