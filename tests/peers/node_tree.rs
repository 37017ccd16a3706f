//! `v8-record` on programs with several threads and processes, and on programs that end badly.

use crate::support::{Rows, Scratch, data, says, wait_until};

/// `NAME(MS)` spins for that long in a function of that name.
pub fn spinners(names: &[&str]) -> String {
    let spinner = |name: &&str| {
        format!(
            "function {name}(ms) {{ for (const end = Date.now() + ms; Date.now() < end; ); }}\n"
        )
    };
    names.iter().map(spinner).collect()
}

fn millis(rows: &Rows, name: &str) -> i64 {
    rows.get(name).map_or(0, |row| row.1 / 1_000_000)
}

/// Each thread notes in the file `spins` for how many milliseconds it has really spun.
const FAMILY: &str = "function timed(spin) {
  const began = performance.now();
  spin(800);
  require('fs').appendFileSync('spins', `${spin.name} ${Math.round(performance.now() - began)}\\n`);
}
const { Worker, workerData } = require('worker_threads');
const { fork, execFileSync } = require('child_process');
const role = workerData ?? process.argv[2];
if (role === 'nested') timed(nested);
else if (role === 'worker') { new Worker(__filename, { workerData: 'nested', env: {} }); timed(worker); }
else if (role === 'child') { execFileSync(process.execPath, [__filename, 'grandchild'], { env: {} }); timed(child); }
else if (role === 'grandchild') timed(grandchild);
else {
  new Worker(__filename, { workerData: 'worker', execArgv: [] });
  fork(__filename, ['child'], { env: { NODE_OPTIONS: '--no-warnings' } });
  timed(main);
}";

#[test]
fn every_thread_and_process_under_an_npm_script_is_recorded() {
    let names = ["main", "worker", "nested", "child", "grandchild"];
    let s = Scratch::with(&[
        ("a.js", &(spinners(&names) + FAMILY)),
        ("package.json", &r#"{"scripts":{"build":"node a.js"}}"#),
    ]);
    let npm = "npm --no-update-notifier run -s build";
    let ran = s.succeeds(&format!("v8-record --wall --timeline 100ms -o p -- {npm}"));
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    s.ok("pprof-filter --tag-focus comm=a.js p -o ours");
    let rows = s.top("pprof-top ours");
    let spins = s.ok("cat spins");
    assert_eq!(spins.lines().count(), names.len());
    for (name, took) in spins.lines().filter_map(|line| line.split_once(' ')) {
        // A sample that a busy machine delays moves some time to the function before or after.
        let share = millis(&rows, name) as f64 / took.parse::<f64>().unwrap();
        assert!((0.75..1.25).contains(&share), "{name} took {took} ms: {rows:?}");
    }
    assert!(!rows.keys().any(|name| name.contains("v8-record:")), "{rows:?}");
    assert_eq!(s.top("pprof-top ours --by label:tid").len(), 5);
    assert_eq!(s.top("pprof-top ours --by label:pid").len(), 3);
    // All are on one axis, where the child works after the grandchild.
    let ends = |name: &str| -> Vec<i64> {
        let report =
            s.json(&format!("pprof-filter --focus '^{name}$' ours | pprof-top --by time --json"));
        let busy = report["rows"].as_array().unwrap().iter().filter(|row| row["value"] != 0);
        busy.map(|row| row["end"].as_i64().unwrap()).collect()
    };
    assert!(ends("grandchild").last() < ends("child").last());

    let rows = s.top("v8-record --main-thread --idle -- a.js | pprof-top");
    assert_eq!(names.map(|name| rows.contains_key(name)), [true, false, false, false, false]);
    assert!(rows.contains_key("(idle)"));
}

#[test]
fn workers_that_start_together_are_all_recorded() {
    let program = "const { Worker, isMainThread } = require('worker_threads');
        if (isMainThread) setTimeout(() => { for (let i = 0; i < 32; i++) new Worker(__filename); }, 200);
        else { spin(30); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000); }";
    // So many threads can keep a sampler from its core for all of the spin, but not for the wait.
    let s = Scratch::with(&[("a.js", &(spinners(&["spin"]) + program))]);
    // A checkpoint has to come while a worker's profiler is starting, which most runs bring about.
    for _ in 0..2 {
        let ran = s.succeeds("v8-record --wall -o p -- a.js");
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
        assert_eq!(s.top("pprof-top p --by label:tid").len(), 33);
    }
}

#[test]
fn a_long_stretch_without_samples_is_noted() {
    let stop = "require('child_process').execSync(`kill -STOP ${process.pid}; sleep 1; kill -CONT ${process.pid}`);";
    let program = format!("{}spin(50); {stop} spin(50);", spinners(&["spin"]));
    let s = Scratch::with(&[("a.js", &program)]);
    // Now and then a checkpoint comes before the next sample, and the stretch is in neither chunk.
    let mut tries = (0..4).map(|_| s.succeeds("v8-record --wall -o p -- a.js").stderr);
    let stderr = tries.find(|stderr| !stderr.is_empty()).unwrap_or_default();
    let (_, longest) = stderr.split_once("in stretches of up to ").expect(&stderr);
    assert!(longest.split_once("ms").unwrap().0.parse::<u32>().unwrap() >= 900, "{stderr}");
    // At this interval, a second between two samples is no surprise.
    let stderr = s.succeeds("v8-record --wall --interval 100ms -o p -- a.js").stderr;
    assert!(!stderr.contains("took no samples"), "{stderr}");
}

#[test]
fn the_profile_survives_and_the_program_ends_as_it_would_alone() {
    let threads = "const threads = require('worker_threads');";
    let worker = |then: &str| {
        format!(
            "{threads} if (threads.isMainThread) {{ const worker = new threads.Worker(__filename);
            worker.on('message', () => {then}); }} else {{ spin(300); threads.parentPort.postMessage(0); for (;;); }}"
        )
    };
    for (program, status) in [
        ("spin(300); process.removeAllListeners('exit');".to_owned(), 0),
        ("process.on('exit', () => spin(300));".to_owned(), 0),
        ("spin(300); require('child_process').exec('kill -HUP ' + process.pid); for (;;);".to_owned(), 129),
        ("process.once('SIGTERM', () => { spin(300); process.exit(7); }); setTimeout(() => process.kill(process.pid), 500); setTimeout(() => {}, 60000);".to_owned(), 7),
        ("spin(300); process.kill(process.pid, 'SIGKILL');".to_owned(), 137),
        ("process.kill(process.pid, 'SIGWINCH'); spin(300);".to_owned(), 0),
        ("process.emit('exit', 0); spin(300);".to_owned(), 0),
        ("process.on('uncaughtException', (error) => { throw error; }); spin(300); throw 1;".to_owned(), 7),
        ("const quiet = () => {}; process.on('SIGTERM', quiet).emit('SIGTERM', 'SIGTERM'); process.off('SIGTERM', quiet);
            spin(300); require('child_process').exec('kill ' + process.pid); setTimeout(() => {}, 9000);".to_owned(), 143),
        (format!("{threads} spin(300); (async () => {{ for (let wait = 0; wait < 80; wait += 4) {{
            const worker = new threads.Worker('setInterval(() => {{}}, 9)', {{ eval: true }});
            await new Promise((go) => setTimeout(go, wait)); await worker.terminate(); }} }})();"), 0),
        (worker("worker.terminate()"), 0),
        (worker("process.exit(4)"), 4),
        (format!("{threads} if (threads.isMainThread) {{ if (process.getuid() === 0) process.setuid(65534);
            new threads.Worker(`${{spin}}; spin(300)`, {{ eval: true }}); }}"), 0),
    ] {
        let s = Scratch::with(&[("a.js", &(spinners(&["spin"]) + &program))]);
        let ran = s.run("timeout 30 v8-record --wall -o p -- a.js");
        assert_eq!(ran.status, status, "{program}: {}", ran.stderr);
        assert!(!ran.stderr.contains("warning") && !ran.stderr.contains("debugger"), "{program}: {}", ran.stderr);
        assert!(millis(&s.top("pprof-top p"), "spin") > 150, "{program}");
    }
}

#[test]
fn what_is_lost_or_not_followed_marks_the_profile() {
    let hoard = "const all = []; for (;;) all.push(new Array(1000).fill(0));";
    for (ending, command, words) in [
        (
            "require('child_process').execSync(`kill -KILL ${process.pid}`)",
            "a.js",
            "its samples end",
        ),
        (hoard, "node --max-old-space-size=64 a.js", "its samples end"),
        ("", "sh -c 'node a.js; NODE_OPTIONS= node a.js'", "must keep what is in it"),
    ] {
        let s = Scratch::with(&[("a.js", &format!("{}spin(2000); {ending}", spinners(&["spin"])))]);
        s.run(&format!("ulimit -c 0; v8-record --wall -o p -- {command}"));
        says(&s.ok("pprof-top p"), &["incomplete", words]);
        assert!(millis(&s.top("pprof-top p"), "spin") > 150, "{command}");
    }
}

#[test]
fn the_tests_under_nodes_runner_are_recorded() {
    let s = Scratch::with(&[("a.js", &(spinners(&["spin"]) + "spin(400);"))]);
    let ran = s.succeeds("v8-record --wall -o p -- node --test a.js");
    assert!(!ran.stderr.contains("killed") && !ran.stderr.contains("NODE_OPTIONS"), "{ran:?}");
    assert!(millis(&s.top("pprof-top p"), "spin") > 200);
}

#[test]
fn a_daemon_can_start_node_after_the_recording() {
    let s = Scratch::with(&[("a.js", &"")]);
    let daemon = "(until [ -e p ]; do sleep 0.1; done; sleep 0.3; node -p 6*7 > out 2>&1; touch done) & node a.js";
    s.ok(&format!("v8-record -o p -- sh -c '{daemon}; echo \"$NODE_OPTIONS\" > options'"));
    wait_until(|| s.path("done").exists());
    assert_eq!(s.read("out"), b"42\n");
    let options = String::from_utf8(s.read("options")).unwrap();
    let left_behind = std::path::Path::new(options.split('"').nth(1).unwrap());
    std::fs::remove_dir_all(left_behind.ancestors().nth(3).unwrap()).unwrap();
}

#[test]
fn buffers_that_stay_have_a_row_and_break_a_budget() {
    let program = "globalThis.all = new Array(100000).fill(0);
        function leak() { for (let i = 0; i < 50; i++) all.push(Buffer.alloc(1e6), new Float64Array(125000)); }
        function churn() { for (let i = 0; i < 300; i++) Buffer.alloc(1e6); }
        if (process.argv[2]) leak();
        churn();";
    let s = Scratch::with(&[("a.js", &program)]);
    for node in ["node", "$(PATH=${PATH#*peers/bin:} command -v node)"] {
        for flags in ["--alloc", "--alloc --retained"] {
            s.ok(&format!("v8-record --node {node} {flags} -o p a.js leak"));
            let bytes = s.top("pprof-top p")["(buffers)"].0;
            assert!((99_000_000..103_000_000).contains(&bytes), "{node} {flags}: {bytes}");
            assert_eq!(s.run("pprof-check --max-total 5MB p").status, 1);
            s.ok(&format!("v8-record --node {node} {flags} a.js | pprof-check --max-total 5MB"));
        }
    }
}

#[test]
fn retained_memory_leaves_out_what_was_collected() {
    let program = "globalThis.all = [];
        function keep() { for (let i = 0; i < 4000; i++) all.push(new Array(1000).fill(0)); }
        function churn() { for (let i = 0; i < 20000; i++) globalThis.last = new Array(1000).fill(0); }
        keep(); churn();";
    let s = Scratch::with(&[("a.js", &program)]);
    s.ok("v8-record --alloc --retained -o p -- a.js; node --heap-prof --heap-prof-interval 32768 --heap-prof-name h a.js");
    let rows = s.top("pprof-top --sample-type inuse_space p");
    assert!((0.85..1.15).contains(&(rows["keep"].1 as f64 / 32e6)), "{rows:?}");
    assert!(rows.get("churn").is_none_or(|row| row.1 < 200_000), "{rows:?}");
    let objects = s.top("v8-import --live --objects h | pprof-top --sample-type inuse_objects");
    assert!((3000..8000).contains(&objects["keep"].1), "{objects:?}");
}

#[test]
fn moonbit_closures_have_the_names_that_the_compiler_gave_them_in_webassembly() {
    let (s, built) =
        (Scratch::new(), data().join("moonbit/artifacts/strings").display().to_string());
    let symbols = s.ok(&format!(
        "grep -aoE '_M0[A-Za-z0-9_]*C[0-9]+l[0-9]+' {built}.wasm-gc.release.wasm | demangle --text"
    ));
    let rows = s.top(&format!("v8-record -- {built}.js.release.js | demangle | pprof-top"));
    assert!(!rows.contains_key("_p"), "{rows:?}");
    let name = symbols.lines().find(|name| name.contains("iter2")).unwrap();
    assert!(rows.contains_key(name), "{name} in {rows:?}");
}
