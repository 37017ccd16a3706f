//! `v8-record` changes nothing that its program does, and its `cpu` is CPU time.

use crate::node_tree::spinners;
use crate::support::{Job, Scratch, says, wait_until};

/// `burn(MS)` returns when the process has used that much more CPU time.
const BURN: &str = "function burn(ms) {
  const used = () => process.cpuUsage().user + process.cpuUsage().system;
  let sum = 0;
  for (const end = used() + ms * 1000; used() < end; ) for (let i = 0; i < 1e6; i++) sum += i % 7;
  return sum;
}\n";

#[test]
fn no_timeout_of_a_script_is_lost() {
    let program = "const script = new (require('vm').Script)('for (;;);');
        let cut = 0;
        for (const end = Date.now() + 2500; Date.now() < end; ) try { script.runInThisContext({ timeout: 1 }); } catch { cut++; }
        console.log(cut > 0);";
    let s = Scratch::with(&[("a.js", &program)]);
    assert_eq!(s.ok("timeout 30 v8-record -o p -- a.js"), "true\n");
}

#[test]
fn the_test_runner_reports_the_same_coverage() {
    let library = "exports.sign = (n) => {\n  if (n < 0) {\n    return -1;\n  }\n  return 1;\n};\n";
    let test = "require('node:test')('sign', () => { require('./lib.js').sign(1); });";
    let s = Scratch::with(&[("lib.js", &library), ("a.test.js", &test)]);
    for command in
        ["node --test --experimental-test-coverage", "node --experimental-test-coverage a.test.js"]
    {
        let table =
            |recorder: &str| s.ok(&format!("{recorder} {command} 2>&1 | grep -v 'duration\\|ms)'"));
        says(&table(""), &["lib.js"]);
        assert_eq!(table("v8-record -o p --"), table(""), "{command}");
    }
}

#[test]
fn a_programs_own_heap_profile_stays_whole() {
    let program = "globalThis.all = []; function keep() { for (let i = 0; i < 8000; i++) all.push(new Array(1000).fill(0)); } keep();";
    let s = Scratch::with(&[("a.js", &program)]);
    let is_right = |bytes: i64| (0.6..1.4).contains(&(bytes as f64 / 64e6));
    for flags in ["--alloc", "--alloc --retained"] {
        s.ok(&format!("v8-record {flags} -o p -- node --heap-prof --heap-prof-name h a.js"));
        assert!(is_right(s.top("v8-import h | pprof-top")["keep"].1), "{flags}");
        match flags {
            "--alloc" => says(&s.ok("pprof-top p"), &["incomplete", "--heap-prof"]),
            _ => assert!(is_right(s.top("pprof-top p")["keep"].1)),
        }
    }
}

#[test]
fn cpu_is_what_the_kernel_has_counted_beside_a_busy_loop() {
    let program =
        "function nap() { Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100); }
        for (let round = 0; round < 5; round++) { nap(); burn(100); }
        require('child_process').execSync('head -c 200M /dev/zero | sha256sum');
        require('crypto').pbkdf2('word', 'salt', 1e6, 32, 'sha256', () => {});";
    let s = Scratch::with(&[("a.js", &format!("{BURN}{program}"))]);
    let _load = [(); 2].map(|()| Job::start(&s, "while :; do :; done"));
    s.ok("v8-record --wall -o p -- a.js");
    let (report, rows) =
        (s.json("pprof-top --sample-type cpu --json p"), s.top("pprof-top --sample-type cpu p"));
    let share = report["total"].as_f64().unwrap() / report["measured"]["cpu"].as_f64().unwrap();
    assert!((0.95..1.05).contains(&share) && report["incomplete"].is_null(), "{report}");
    let millis = |name: &str| rows.get(name).map_or(0, |row| row.1 / 1_000_000);
    assert!((350..600).contains(&millis("burn")) && millis("nap") < 60, "{rows:?}");
    assert!(millis("(native threads)") > 100 && millis("(other programs)") > 50, "{rows:?}");
    assert!(s.top("pprof-top p")["nap"].1 > 400_000_000);
}

#[test]
fn the_collector_is_under_the_function_that_allocates() {
    // A collection goes by the sample before it, which at times lacks its leaf. So there are many.
    let program = "function hoard() { const all = []; for (let i = 0; i < 3e5; i++) all.push({ i }); return all; }
        for (let round = 0; round < 60; round++) globalThis.kept = hoard();";
    let s = Scratch::with(&[("a.js", &program)]);
    let all = s.top("v8-record -- a.js | tee p | pprof-top")["(garbage collector)"].0;
    let under = s.top("pprof-filter --focus '^hoard$' p | pprof-top")["(garbage collector)"].0;
    assert!(under * 10 > all * 6, "{under} of {all}");
}

#[test]
fn a_stripped_modules_exports_name_its_functions() {
    let module = wat::parse_str(
        r#"(module (func (export "grind") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))))"#,
    );
    let script = "const { exports: wasm } = new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('m')));
        for (let round = 0; round < 20; round++) wasm.grind(2e7);";
    let s = Scratch::with(&[("m", &module.unwrap()), ("a.js", &script)]);
    let rows = s.top("v8-record -- a.js | pprof-top");
    assert!(rows.get("grind").is_some_and(|row| row.0 > 20_000_000), "{rows:?}");
}

#[test]
fn the_hottest_line_is_the_users_under_each_loader() {
    let source = "interface Loaf {\n  flour: number;\n}\n\nexport function knead(turns: number): number {\n  let dough = 0;\n  for (let turn = 0; turn < turns; turn++) dough = (dough * 31 + turn) % 1000003;\n  return dough;\n}\n";
    let work = "import { knead } from './hot.ts'; const work = () => { for (let i = 0; i < 40; i++) knead(1e6); };";
    let s = Scratch::with(&[
        ("hot.ts", &source),
        ("main.ts", &format!("{work} work();")),
        ("main.mts", &format!("{work} work();")),
        ("a.test.ts", &format!("{work} test('a', work);")),
    ]);
    let file = s.path("hot.ts").canonicalize().unwrap().display().to_string();
    // tsx puts a whole module on one line, so V8 tells nothing but the function.
    for (command, line) in [
        ("tsx main.ts", 5),
        ("tsx main.mts", 5),
        ("vitest run --globals", 7),
        ("deno run main.ts", 7),
    ] {
        let rows = s.top(&format!("v8-record -- {command} | pprof-top --by line"));
        let own = rows.iter().filter(|(name, _)| name.starts_with("knead"));
        assert_eq!(
            own.max_by_key(|(_, row)| row.0).unwrap().0,
            &format!("knead {file}:{line}"),
            "{command}"
        );
    }
}

#[test]
fn deno_keeps_its_status_and_nobody_else_reaches_its_inspector() {
    let program = spinners(&["spin"])
        + "spin(900); console.log('ready'); if (Deno.args[0]) Deno.exit(3); for (;;);";
    let s = Scratch::with(&[("a.js", &program)]);
    assert_eq!(s.run("v8-record --wall -o p -- deno run a.js exit").status, 3);
    assert!(s.top("pprof-top p")["spin"].1 > 600_000_000);

    let mut job = Job::start(&s, "exec v8-record -o p -- deno run a.js > out");
    wait_until(|| s.path("out").exists() && !s.read("out").is_empty());
    let sockets = s.ok(&format!("ss -Hltnp | grep \"pid=$(pgrep -P {} deno),\"", job.0.id()));
    let address = sockets.split_whitespace().nth(3).unwrap().parse().unwrap();
    assert!(
        std::net::TcpStream::connect_timeout(&address, std::time::Duration::from_millis(500))
            .is_err()
    );
    job.signal(libc::SIGINT);
    job.status();
    assert!(s.top("pprof-top p").contains_key("spin"));

    let mut deno =
        Job::start(&s, "exec deno run --inspect-wait=127.0.0.1:0 a.js exit 2> said > out");
    wait_until(|| {
        s.path("said").exists() && String::from_utf8_lossy(&s.read("said")).contains("ws://")
    });
    s.ok("timeout 20 v8-record --connect $(grep -om1 'ws://[^ ]*' said) -o connected");
    assert_eq!(deno.status(), Some(3));
    assert!(s.top("pprof-top connected").contains_key("spin"));
}
