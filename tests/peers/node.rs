//! `v8-record` under a real Node, and source maps from real compilers.

use crate::support::{Job, Rows, Scratch, data, says, wait_until};

fn by_flat(rows: &Rows) -> Vec<&str> {
    let mut names: Vec<&str> = rows.keys().map(String::as_str).collect();
    names.retain(|name| !name.starts_with('(') || name.starts_with("(anonymous"));
    names.sort_by_key(|name| -rows[*name].0);
    names
}

fn on_every_backend(program: &str) -> Vec<Rows> {
    let (s, moonbit) = (Scratch::new(), data().join("moonbit").display().to_string());
    let built = format!("{moonbit}/artifacts/{program}");
    s.ok(&format!("cc -O2 -g -w -fwrapv -fno-strict-aliasing -I{moonbit}/rt {built}.native.release.c {moonbit}/rt/mbt_rt.c -lm -o app"));
    [
        format!("wasm-sample {built}.wasm.release.wasm"),
        format!("v8-record {built}.wasm-gc.release.wasm"),
        format!("v8-record {built}.js.release.js"),
        "perf record -q -N -o perf.data -e cpu-clock:u -F 499 --call-graph dwarf ./app >&2; perf script -i perf.data --no-inline | perf-import".to_owned(),
    ]
    .map(|record| s.top(&format!("{record} | demangle | pprof-top")))
    .into()
}

#[test]
fn fib_is_hottest_on_every_backend() {
    for rows in on_every_backend("fib") {
        assert_eq!(by_flat(&rows)[0], "@bench/fib.fib");
    }
}

#[test]
fn json_has_the_same_hot_functions_on_every_backend() {
    for rows in on_every_backend("json") {
        let total: i64 = by_flat(&rows).iter().map(|name| rows[*name].0).sum();
        for name in
            ["Json::stringify.inner", "ParseContext::parse_object", "ParseContext::lex_value"]
        {
            let cum = rows.get(&format!("@moonbitlang/core/json.{name}")).map_or(0, |row| row.1);
            assert!(cum * 25 > total, "{name}: {cum} of {total} in {:?}", &by_flat(&rows)[..20]);
        }
    }
}

#[test]
fn typescript_frames_get_their_source_lines() {
    let source = "interface Unused {\n  x: number;\n}\n\ntype Sum = number;\nfunction spin(ms: number): Sum {\n  let sum = 0;\n  for (const end = Date.now() + ms; Date.now() < end; ) for (let i = 0; i < 1e5; i++) sum += i;\n  return sum;\n}\n[300].forEach((ms) => spin(ms));\n";
    let s = Scratch::with(&[("src/my app.ts", &source)]);
    let file = s.path("src/my app.ts").canonicalize().unwrap().display().to_string();
    for map in ["--sourceMap", "--inlineSourceMap"] {
        s.ok(&format!(
            "rm -rf out; tsc --target es2022 --noCheck {map} --outDir out 'src/my app.ts'"
        ));
        for then in ["", "| pprof-symbolize"] {
            let rows = s.top(&format!("v8-record 'out/my app.js' {then} | pprof-top --by line"));
            assert_eq!(by_flat(&rows)[0], format!("spin {file}:8"));
            assert!(rows.contains_key(&format!("(anonymous {file}:11:15) {file}:11")), "{rows:?}");
        }
    }
}

#[test]
fn allocations_count_although_they_are_collected() {
    let program = "function churn() { for (let i = 0; i < 20000; i++) globalThis.last = new Array(1000).fill(0); }\nchurn();";
    let s = Scratch::with(&[("a.mjs", &program)]);
    let (_, bytes) = s.top("v8-record --alloc a.mjs | pprof-top")["churn"];
    assert!((0.9..1.1).contains(&(bytes as f64 / (20_000.0 * 8_000.0))), "{bytes}");
}

#[test]
fn a_failing_program_gives_its_status_and_its_profile() {
    let spin = "function spin() { for (const end = Date.now() + 100; Date.now() < end; ); }\nspin(); console.log(process.argv.slice(2).join());";
    for (ending, status, words) in [
        ("", 0, ""),
        ("process.exit(3)", 3, "exited with status 3"),
        (
            "process.once('SIGTERM', () => process.listenerCount('SIGTERM') || process.kill(process.pid));
            process.kill(process.pid); setTimeout(() => {}, 60000)",
            143,
            "signal 15",
        ),
        ("throw new Error('no')", 1, "exited with status 1"),
        ("process.kill(process.pid, 'SIGTERM'); setTimeout(() => {}, 60000)", 143, "signal 15"),
        ("if (process.argv[2]) require('child_process').fork(__filename, { silent: true })", 0, ""),
    ] {
        let s = Scratch::with(&[("a.js", &format!("{spin}{ending}"))]);
        let ran = s.run("v8-record -o p a.js -- -x y");
        assert_eq!((ran.status, &*ran.stdout), (status, "-x,y\n"), "{ending}: {}", ran.stderr);
        let report = s.succeeds("pprof-top p");
        says(&report.stdout, &["spin"]);
        says(&report.stderr, &[words]);
    }
    let s = Scratch::with(&[("a.js", &"process.abort()"), ("bad.wasm", &b"\0asm\x01\0\0\0\x63")]);
    says(
        &s.run("ulimit -c 0; v8-record a.js | pprof-top 2>&1").stdout,
        &["no samples", "signal 6"],
    );
    for (flags, status) in
        [("none.js", 127), ("--node none a.js", 127), ("bad.wasm", 126), ("--node true a.js", 125)]
    {
        assert_eq!(s.run(&format!("v8-record {flags} > p")).status, status, "{flags}");
    }
}

#[test]
fn a_busy_program_is_stopped_with_its_profile() {
    let s = Scratch::with(&[(
        "a.js",
        &"function spin() { require('fs').writeFileSync('begun', ''); for (;;); }\nspin();",
    )]);
    let rows = s.top("v8-record --wall --duration 4s --heap-snapshot heap a.js | pprof-top");
    // It spins from the end of Node's start until it is stopped.
    assert!((2_000_000_000..5_000_000_000).contains(&rows["spin"].1), "{rows:?}");
    assert!(s.read("heap").starts_with(b"{\"snapshot\""));
    s.write("blocked.js", "require('fs').readFileSync('pipe')");
    says(
        &s.succeeds("mkfifo pipe; v8-record --duration 1s blocked.js | pprof-top").stdout,
        &["no samples"],
    );
    s.ok("rm begun");
    let mut job = Job::start(&s, "v8-record a.js | pprof-top > report 2>&1");
    wait_until(|| s.path("begun").exists());
    std::thread::sleep(std::time::Duration::from_millis(200));
    job.signal(libc::SIGINT);
    assert_eq!(job.status(), Some(0));
    says(&String::from_utf8(s.read("report")).unwrap(), &["spin", "interrupted"]);
}

#[test]
fn a_module_gets_the_imports_that_wasmtime_gives_it() {
    let s = Scratch::new();
    for backend in ["wasm", "wasm-gc"] {
        let module = format!("{}/moonbit/artifacts/host.{backend}.release.wasm", data().display());
        let expected = s.ok(&format!("wasm-sample -o p {module} a é"));
        assert_eq!(s.ok(&format!("v8-record -o p {module} a é")), expected);
    }
    // A module whose _start is `unreachable`.
    s.write("trap.wasm", b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x07\x0a\x01\x06_start\0\0\x0a\x05\x01\x03\0\0\x0b");
    assert_eq!(s.run("v8-record -o p trap.wasm").status, 134);
    says(&s.succeeds("pprof-top p").stderr, &["trapped (unreachable)"]);
}

#[test]
fn a_recursion_that_is_too_deep_for_v8_is_told_of() {
    let script = "function work() { return Array.from({ length: 1e5 }, (_, n) => ({ n })).length; }
        function down(n) { return n ? down(n - 1) + 1 : work(); }
        for (let round = 0; round < 100; round++) down(Number(process.argv[2]));";
    let s = Scratch::with(&[("deep.js", &script)]);
    for flags in ["", "--alloc"] {
        for (depth, is_cut) in [(50, false), (1000, true)] {
            let said = s.succeeds(&format!("v8-record {flags} -o p -- deep.js {depth}")).stderr;
            assert_eq!(said.contains("limit on depth"), is_cut, "{flags} {depth}: {said}");
        }
    }
}
