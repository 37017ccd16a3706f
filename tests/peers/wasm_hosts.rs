//! WebAssembly as it ships: as a component, under its JavaScript, stripped, and from more compilers.

use crate::support::{Scratch, says};

/// The system's Node, which may have no second memories, and a new one.
const NODES: [&str; 2] = ["PATH=${PATH/\\/peers\\/bin/}", ":"];
const BUILD_C: &str = "clang --target=wasm32-wasi -O2 -g -c $FIXTURES/programs/leak.c; clang --target=wasm32-wasi leak.o -o m.wasm";
const WASI_GLUE: &str = "const wasi = new (require('node:wasi').WASI)({ version: 'preview1', args: ['m.wasm'] });
    function launch(instance) { wasi.start(instance); }
    WebAssembly.instantiate(require('fs').readFileSync('m.wasm'), wasi.getImportObject()).then((it) => launch(it.instance));";
const TO_COMPONENT: &str = "jco new m.wasm --wasi-command -o c.wasm";

#[test]
fn a_c_program_has_the_same_counts_as_a_module_as_a_component_and_under_node() {
    let s = Scratch::with(&[("glue.cjs", &WASI_GLUE)]);
    s.ok(&format!("{BUILD_C}; {TO_COMPONENT}"));
    // What WASI does differs: a component has an adapter for it. The adapter allocates too, so
    // `realloc` may find room to grow a block in one form and not in another.
    let in_main = "pprof-filter --show-from '^(main|__main_argc_argv|__original_main)$' --ignore 'printf|puts|__wasi_|^realloc$' p";
    for (tool, columns) in [
        (
            "wasm-alloc --retained --temporary",
            &["alloc_objects", "alloc_space", "inuse_space", "temp_objects"][..],
        ),
        ("wasm-calls --count-only", &["calls"]),
    ] {
        let record = |before: &str, program: &str| {
            let printed = s.ok(&format!("{before}; {tool} -o p {program}"));
            let by_line = |column: &&str| {
                s.top(&format!("{in_main} | pprof-top --by line --sample-type {column}"))
            };
            (printed, columns.iter().map(by_line).collect::<Vec<_>>())
        };
        let expected = record(":", "m.wasm");
        assert!(expected.1[0].len() > 3, "{expected:?}");
        assert_eq!(record(":", "c.wasm"), expected, "{tool}");
        for node in NODES {
            assert_eq!(record(node, "--node glue.cjs"), expected, "{tool} {node}");
            says(&s.ok("folded-export --sample-type 0 p"), &[";launch;"]);
        }
    }
    says(&s.ok("wasm-sample c.wasm | pprof-list 'hot$'"), &["leak.c", "x = x"]);
}

#[test]
fn a_component_has_only_the_files_that_it_is_granted() {
    let program = r#"#include <stdio.h>
        int main(int argc, char **argv) { FILE *file = fopen(argv[1], "r"); return file ? putchar(getc(file)) < 0 : 1; }"#;
    let s = Scratch::with(&[("cat.c", &program), ("in/a", &"A"), ("secret", &"S")]);
    s.ok(&format!("clang --target=wasm32-wasi cat.c -o m.wasm; {TO_COMPONENT}"));
    assert_eq!(s.ok("wasm-sample --no-profile --dir in c.wasm in/a"), "A");
    for refused in ["c.wasm in/a", "--dir in c.wasm in/../secret"] {
        assert_eq!(s.run(&format!("wasm-sample --no-profile {refused}")).status, 1);
    }
}

#[test]
fn statements_that_leak_from_emscriptens_sqlite_are_found() {
    let script = "require(`sql.js/dist/${process.argv[2]}`)().then((SQL) => {
            const db = new SQL.Database(); db.run('create table t(a, b)');
            const forget = () => db.prepare('select a + 1 from t where b = ?');
            const tidy = () => db.prepare('select b from t where a = ?').free();
            for (let i = 0; i < 5000; i++) { forget(); tidy(); }
        });";
    let s = Scratch::with(&[("app.cjs", &script)]);
    let glue = s.ok("cat $NODE_PATH/sql.js/dist/sql-wasm.js");
    let export = |name: &str| {
        regex::Regex::new(&format!(r"\._{name}=\w+\.([\w$]+)")).unwrap().captures(&glue).unwrap()[1]
            .to_owned()
    };
    let minified = format!(
        "--alloc-fn '{}' --free-fn '{}' app.cjs sql-wasm.js",
        export("malloc"),
        export("free")
    );
    for (node, arguments) in NODES.into_iter().zip(["app.cjs sql-wasm-debug.js", &minified]) {
        let rows = s.top(&format!("{node}; wasm-alloc --retained --node {arguments} | pprof-top --sample-type inuse_objects"));
        let (kept, tidied) = (rows["forget"].1, rows.get("tidy").map_or(0, |row| row.1));
        // Each statement has several blocks, and the first few fit into the connection's own pool.
        assert!(kept >= 5000 && tidied < 20, "{kept} {tidied}");
    }
    let calls = s.top("wasm-calls --only '^sqlite3_(prepare_v2|finalize)$' --node app.cjs sql-wasm-debug.js | pprof-filter --focus '^(forget|tidy)$' | pprof-top --sample-type calls");
    assert_eq!((calls["sqlite3_prepare_v2"].0, calls["forget"].1), (10_000, 5000));
    assert!(calls["sqlite3_finalize"].0 >= 5000);
}

#[test]
fn callbacks_exceptions_and_workers_keep_their_stacks_apart() {
    let module = r#"(module (import "js" "back" (func $back)) (memory 1) (global $next (mut i32) (i32.const 0))
        (func $malloc (export "malloc") (param i32) (result i32) (global.set $next (i32.add (global.get $next) (i32.const 8))) (global.get $next))
        (func $inner (export "inner") (drop (call $malloc (i32.const 1))))
        (func $outer (export "outer") (call $back) (call $inner))
        (func $fail (export "fail") (call $inner) unreachable))"#;
    let script = "import { readFileSync } from 'node:fs'; import { Worker, isMainThread } from 'node:worker_threads';
        const module = new WebAssembly.Module(readFileSync('m.wasm'));
        const { exports } = new WebAssembly.Instance(module, { js: { back: function back() { exports.inner(); } } });
        function nested() { exports.outer(); }
        function caught() { try { exports.fail(); } catch {} }
        function direct() { exports.malloc(1); }
        if (isMainThread) { for (let i = 0; i < 3; i++) { caught(); nested(); } new Worker(new URL(import.meta.url)); console.log(Object.keys(exports).join()); }
        else direct();";
    let s = Scratch::with(&[("m.wasm", &wat::parse_str(module).unwrap()), ("app.mjs", &script)]);
    let stacks =
        "pprof-filter --show '^(nested|caught|direct|back|outer|inner|fail)$' p | folded-export";
    for node in NODES {
        assert_eq!(
            s.ok(&format!("{node}; wasm-alloc -o p --node app.mjs")),
            "malloc,inner,outer,fail\n"
        );
        let expected =
            "caught;fail;inner 3\ndirect 1\nnested;outer;back;inner 3\nnested;outer;inner 3\n";
        assert_eq!(s.ok(stacks), expected);
        s.ok(&format!("{node}; wasm-calls --only 'outer|inner|fail' -o p --node app.mjs"));
        assert_eq!(
            s.ok(&format!("{stacks} --sample-type calls")),
            "caught;fail 3\ncaught;fail;inner 3\nnested;outer 3\nnested;outer;back;inner 3\nnested;outer;inner 3\n"
        );
    }
    s.write("none.js", "");
    says(&s.run("wasm-alloc -o p --node none.js").stderr, &["no WebAssembly module"]);
}

#[test]
fn v8s_frames_of_a_stripped_module_get_names_and_lines() {
    let s = Scratch::with(&[("glue.cjs", &WASI_GLUE)]);
    s.ok(&format!("{BUILD_C}; mv m.wasm full.wasm; llvm-strip full.wasm -o m.wasm; clang --target=wasm32-wasi -g $FIXTURES/programs/leak.c -o other.wasm"));
    s.ok("v8-record -o hosted m.wasm; clang --target=wasm32-wasi -Wl,--strip-all leak.o -o m.wasm; v8-record -o glued glue.cjs; llvm-strip full.wasm -o m.wasm");
    for profile in ["hosted", "glued"] {
        let rows =
            s.top(&format!("pprof-symbolize --binary full.wasm {profile} | pprof-top --by line"));
        assert!(
            rows.keys().any(|row| row.starts_with("hot") && row.contains("leak.c:")),
            "{rows:?}"
        );
        s.fails(&format!("pprof-symbolize --binary other.wasm {profile} -o q"), &["other.wasm: "]);
    }
}

#[test]
fn an_assemblyscript_leak_is_found_and_its_collector_is_memory_management() {
    let s = Scratch::new();
    for flags in ["", "-O3"] {
        s.ok(&format!("cp $FIXTURES/programs/leak.ts .; asc leak.ts --debug {flags} -o m.wasm"));
        assert_eq!(s.ok("wasm-alloc --retained -o p m.wasm"), "1000 orders\n");
        // The orders, and the array's last buffer.
        let rows = s.top("pprof-top --sample-type inuse_objects p");
        assert_eq!(rows["leak/remember"].1, 1001, "{flags}");
        assert!(
            s.json("pprof-top --json --sample-type inuse_objects p")["total"].as_i64().unwrap()
                < 1010
        );
    }
    assert_eq!(s.ok("v8-record -o p m.wasm"), "1000 orders\n");
    let report = s.ok("wasm-sample m.wasm | pprof-top");
    let share: f64 =
        report.split("management: ").nth(1).unwrap().split('%').next().unwrap().parse().unwrap();
    assert!(share > 30.0, "{report}");
    says(&s.run("asc leak.ts -O3 -o m.wasm; wasm-alloc -o p m.wasm").stderr, &["asc --debug"]);
}

#[test]
fn a_zig_leak_is_found() {
    let s = Scratch::new();
    for mode in ["Debug", "ReleaseSmall"] {
        s.ok(&format!("zig build-exe $FIXTURES/programs/leak.zig -target wasm32-wasi -O {mode} -fno-strip --cache-dir c --global-cache-dir c"));
        let rows = s.top("wasm-alloc --retained leak.wasm | pprof-top");
        assert_eq!(
            (rows["leak.leak"].0, rows.get("leak.churn").map_or(0, |row| row.1)),
            (28_000, 0),
            "{mode}"
        );
    }
}

#[test]
fn go_is_told_what_cannot_be_measured() {
    let s = Scratch::with(&[(
        "main.go",
        &"package main\nfunc main() { println(len(make([]byte, 1<<20))) }\n",
    )]);
    s.ok("CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm go build -o m.wasm main.go");
    says(&s.succeeds("wasm-sample -o p m.wasm").stderr, &["1048576", "cum values are too low"]);
    assert_eq!(s.json("pprof-top --json p")["stacks"][0], "cut");
    for flags in ["", "--alloc-fn runtime.mallocgc"] {
        let ran = s.run(&format!("wasm-alloc {flags} -o q m.wasm"));
        assert_eq!(ran.status, 125);
        says(&ran.stderr, &["runtime/pprof"]);
    }
}

#[test]
fn both_hosts_give_only_what_is_granted() {
    let module = wat::parse_bytes(include_bytes!("../../fixtures/wasm/files.wat")).unwrap();
    let s = Scratch::with(&[("m.wasm", &module), ("in/a", &"text"), ("secret", &"x")]);
    s.ok("ln -s ../secret in/link");
    for host in ["wasm-sample -o p", "v8-record -o p"] {
        for (flags, files, status) in [
            ("", "in/a in/b", 1),
            ("--dir in", "secret in/b", 1),
            ("--dir in", "in/../secret in/b", 1),
            ("--dir in", "in/link in/b", 1),
            ("--dir .", "$PWD/secret b", 1),
            ("--dir .", "./in/a b", 0),
            ("--dir /", "$PWD/in/a $PWD/b", 0),
            ("--dir in::/data", "/data/a /data/b", 0),
        ] {
            let script = format!("{host} {flags} m.wasm {files}");
            assert_eq!(s.run(&script).status, status, "{script}");
        }
        for (flags, seen) in
            [("", "unset"), ("--env MBT_DEMO", "ours"), ("--env MBT_DEMO=a=b", "a=b")]
        {
            let module = "$FIXTURES/moonbit/host.wasm.release.wasm";
            says(&s.ok(&format!("MBT_DEMO=ours {host} {flags} {module}")), &[seen]);
        }
    }
}

#[test]
fn a_heap_snapshot_is_private_and_replaces_an_older_one() {
    let s = Scratch::with(&[("a.js", &"")]);
    let record = "v8-record --heap-snapshot heap -o p a.js; stat -c %a heap";
    assert_eq!(s.ok(&format!("umask 022; {record}; chmod 644 heap; {record}")), "600\n600\n");
}

#[test]
fn both_hosts_have_the_same_imports_and_random_numbers() {
    let s = Scratch::with(&[(
        "m.wasm",
        &wat::parse_bytes(include_bytes!("../../fixtures/wasm/moonrun.wat")).unwrap(),
    )]);
    assert_eq!(s.ok("v8-record -o p m.wasm a"), s.ok("wasm-sample --no-profile m.wasm a"));
}

/// `malloc` traps for a size of 0 and calls `fail` for a size of 1.
const SMALL_MODULE: &str = r#"(module (import "js" "back" (func $back)) (import "js" "fail" (func $fail))
    (memory 1) (global $next (mut i32) (i32.const 0)) (table funcref (elem $relay))
    (func $malloc (export "malloc") (param i32) (result i32)
        (if (i32.eqz (local.get 0)) (then unreachable))
        (if (i32.eq (local.get 0) (i32.const 1)) (then (call $fail)))
        (global.set $next (i32.add (global.get $next) (i32.const 8))) (global.get $next))
    (func $free (export "free") (param i32))
    (func $inner (export "inner") (drop (call $malloc (i32.const 8))))
    (func $relay (call $back))
    (func $dispatch (export "dispatch") (call_indirect (i32.const 0)))
    (func $endless (export "endless") (call $endless)))"#;

/// Runs `script` with the module's exports in `m`. Each run must print what Node alone prints, and
/// give the folded stacks that go with its command, of which only the frames in `shown` are kept.
fn check_under_node(module: &str, script: &str, shown: &str, runs: &[(&str, &str)]) {
    let script = format!(
        "const js = {{ back() {{ first(); second(); }}, fail() {{ throw new Error('no memory'); }},
            one() {{ m.inner(); }}, two() {{ m.inner(); }} }};
        const m = new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('m.wasm')), {{ js }}).exports;
        function first() {{ m.inner(); }}
        function second() {{ m.inner(); }}
        {script}"
    );
    let s = Scratch::with(&[("m.wasm", &wat::parse_str(module).unwrap()), ("app.cjs", &script)]);
    for node in NODES {
        let printed = s.ok(&format!("{node}; node app.cjs"));
        for (command, stacks) in runs {
            let ran = s.succeeds(&format!("{node}; {command} -o p --node app.cjs"));
            assert_eq!((&ran.stdout, &ran.stderr[..]), (&printed, ""), "{node}; {command}");
            let folded = format!(
                "pprof-filter --focus '^({shown})$' --show '^({shown})$' p | folded-export"
            );
            assert_eq!(s.ok(&folded), *stacks, "{node}; {command}");
        }
    }
}

const COUNT_INNER: &str = "wasm-calls --count-only --only inner";

#[test]
fn a_module_may_run_inside_prepare_stack_trace_and_with_a_frozen_error() {
    let script = "Error.prepareStackTrace = () => { first(); return 'mine'; };
        Object.freeze(Error); console.log(new Error().stack); second();";
    let stacks = "first;inner 1\nsecond;inner 1\n";
    let runs = [("wasm-alloc", "first;inner 8\nsecond;inner 8\n"), (COUNT_INNER, stacks)];
    check_under_node(SMALL_MODULE, script, "first|second|inner", &runs);
}

#[test]
fn the_hooked_functions_of_webassembly_behave_as_nodes_own() {
    let script = "const bytes = require('fs').readFileSync('m.wasm'), compiled = new WebAssembly.Module(bytes);
        console.log(compiled.constructor === WebAssembly.Module, new WebAssembly.Instance(compiled, { js }).constructor === WebAssembly.Instance);
        const whole = Uint8Array.from(bytes).buffer, detached = new Uint8Array(8);
        structuredClone(detached.buffer, { transfer: [detached.buffer] });
        Promise.allSettled([detached, undefined, 7].map((it) => WebAssembly.compile(it))).then((all) => console.log(all.map((it) => it.reason.name)));
        WebAssembly.instantiate(whole, { js }).then(function later({ instance }) { instance.exports.inner(); });";
    check_under_node(SMALL_MODULE, script, "later", &[("wasm-alloc", "later 8\n")]);
}

#[test]
fn modules_in_the_contexts_of_node_vm_are_recorded() {
    let script = "const vm = require('vm'), bytes = require('fs').readFileSync('m.wasm');
        const run = (name, module) => `(function ${name}() { new WebAssembly.Instance(${module}, { js }).exports.inner(); })()`;
        const context = vm.createContext({ js, bytes, outer: new WebAssembly.Module(bytes) });
        vm.runInContext(run('made', 'new WebAssembly.Module(bytes)'), context);
        vm.compileFunction(run('passed', 'outer'), [], { parsingContext: context })();
        vm.runInNewContext(run('fresh', 'new WebAssembly.Module(bytes)'), { js, bytes });
        vm.runInNewContext(run('lent', 'new WebAssembly.Module(bytes)'), { js, bytes, WebAssembly });
        console.log(vm.runInContext('WebAssembly.instantiate(outer, { js }) instanceof Promise', context));
        console.log(Object.keys(context), vm.runInNewContext('1', { WebAssembly: null }));";
    let stacks = "fresh 8\nlent 8\nmade 8\npassed 8\n";
    check_under_node(SMALL_MODULE, script, "made|passed|fresh|lent", &[("wasm-alloc", stacks)]);
}

#[test]
fn counting_goes_on_after_a_trap_or_an_exception_has_left_the_allocator() {
    let script = "const tidy = (size) => { const block = m.malloc(64); try { m.malloc(size); } catch { m.free(block); } };
        tidy(0); tidy(1); try { m.malloc(0); } catch { first(); } try { m.malloc(1); } catch { m.malloc(8); second(); }";
    let runs = [
        ("wasm-alloc", "first 8\nsecond 8\ntidy 128\n"),
        ("wasm-alloc --retained", "first 8\nsecond 8\n"),
    ];
    check_under_node(SMALL_MODULE, script, "first|second|tidy", &runs);
}

#[test]
fn callbacks_under_an_indirect_call_keep_their_stacks_apart() {
    let runs = [("wasm-alloc", "first 8\nsecond 8\n"), (COUNT_INNER, "first 1\nsecond 1\n")];
    check_under_node(SMALL_MODULE, "m.dispatch();", "first|second", &runs);
}

#[test]
fn javascript_functions_in_a_table_keep_their_stacks_apart() {
    let module = r#"(module (import "js" "back" (func $back)) (import "js" "fail" (func $fail))
        (import "js" "one" (func $one)) (import "js" "two" (func $two))
        (memory 1) (table (export "table") 2 funcref) (elem (i32.const 0) $one $two)
        (func $malloc (export "malloc") (param i32) (result i32) (i32.const 8))
        (func $inner (export "inner") (drop (call $malloc (i32.const 8))))
        (func $dispatch (export "dispatch") (param i32) (call_indirect (local.get 0))))"#;
    let lender = wat::parse_str(r#"(module (import "js" "back" (func)) (export "back" (func 0)))"#);
    let script = format!(
        "const lender = new WebAssembly.Module(Uint8Array.from({:?}));
        m.table.set(m.table.grow(1), new WebAssembly.Instance(lender, {{ js }}).exports.back);
        for (const slot of [0, 1, 1, 2]) m.dispatch(slot);",
        lender.unwrap()
    );
    let stacks = "dispatch;first 8\ndispatch;one 8\ndispatch;second 8\ndispatch;two 16\n";
    check_under_node(module, &script, "dispatch|one|two|first|second", &[("wasm-alloc", stacks)]);
}

#[test]
fn recording_goes_on_after_a_stack_overflow() {
    let script = "const padding = Array(200).fill(0);
        const deep = () => { try { deep(...padding); } catch { m.free(8); } };
        for (let i = 0; i < 3; i++) deep();
        for (let i = 0; i < 5000; i++) first();";
    let runs = [
        ("wasm-alloc --retained", "first 40000\n"),
        ("wasm-calls --count-only --only 'inner|free'", "first 5000\n"),
    ];
    check_under_node(SMALL_MODULE, script, "first", &runs);
}

#[test]
fn children_and_workers_with_their_own_environment_are_recorded() {
    let script = "const { Worker, isMainThread } = require('worker_threads');
        if (!isMainThread) first();
        else if (process.argv[2]) second();
        else { require('child_process').fork(__filename, ['child'], { env: {} }); new Worker(__filename, { env: {}, execArgv: [] }); }";
    check_under_node(
        SMALL_MODULE,
        script,
        "first|second",
        &[("wasm-alloc", "first 8\nsecond 8\n")],
    );
}

#[test]
fn frees_in_a_memory_that_instances_share_are_not_claimed_to_be_known() {
    let module =
        SMALL_MODULE.replace("(memory 1)", r#"(import "js" "memory" (memory 1 1 shared))"#);
    let script = "const js = { back() {}, fail() {}, memory: new WebAssembly.Memory({ initial: 1, maximum: 1, shared: true }) };
        const make = () => new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('m.wasm')), { js }).exports;
        make().free(make().malloc(8));";
    let s = Scratch::with(&[("m.wasm", &wat::parse_str(module).unwrap()), ("app.cjs", &script)]);
    assert_eq!(s.succeeds("wasm-alloc -o p --node app.cjs").stderr, "");
    says(
        &s.succeeds("wasm-alloc --retained -o p --node app.cjs").stderr,
        &["shared memory", "2 instances"],
    );
}
