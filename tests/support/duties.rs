//! The duties of every recorder. `tests/tools/recorder_duties.rs` runs them over the recorders that
//! need nothing else, and its twin in `tests/peers` over those that need Node or Rakudo.
//!
//! A recorder that starts or attaches to a process runs the shell script `job`, through one of the
//! hosts below if it must. One that runs WebAssembly by itself runs `guest.wat`.

use std::time::Duration;

use super::{Job, Scratch, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It starts a program, and records all processes under that.
    Launcher,
    /// It starts a program, and records only the Node processes under that.
    NodeLauncher,
    /// It starts Rakudo, which writes the profile at its exit. There is no `--duration`.
    RakuLauncher,
    /// It runs WebAssembly in its own process.
    WasmHost,
    /// It attaches to a process that this command starts.
    AttachedTo(&'static str),
    /// It times a command, and writes no stream.
    Timer,
}

/// A role, and a command in which `{}` stands for further flags.
#[derive(Clone, Copy, Debug)]
pub struct Recorder(pub Role, pub &'static str);

const NODE_HOST: &str = "const { work } = new WebAssembly.Instance(new WebAssembly.Module(require('fs').readFileSync('heap.wasm'))).exports;
    work(), setInterval(work, 20);
    require('child_process').spawn('sh', ['job'], { stdio: 'inherit' }).on('exit', (status) => process.exit(status ?? 1));";
const HEAP: &str = r#"(memory (export "memory") 1)
    (func $malloc (param i32) (result i32) (i32.const 8))
    (func $free (param i32))
    (func $work (export "work") (local $turns i32)
      (drop (call $malloc (i32.const 8)))
      (loop (br_if 0 (i32.lt_u (local.tee $turns (i32.add (local.get $turns) (i32.const 1))) (i32.const 1000000)))))"#;
const GUEST: &str = r#"(import "spectest" "print_char" (func $print (param i32)))
    (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
    HEAP (func (export "_start") (call $work) BODY)"#;

/// A program, as a shell script and as the body of a guest.
struct Program(&'static str, &'static str);

const FAILS: Program = Program("exit 3", "(call $exit (i32.const 3))");
/// It adds to the file `beats` until it is stopped, or the test's folder is gone. It takes a
/// moment to clean up after a signal.
const SERVES: Program = Program(
    "count() { i=0; while [ $i -lt $1 ]; do i=$((i + 1)); done; }
    trap 'count 10000; echo > cleaned; exit 1' TERM INT
    while [ -e job ]; do echo >> beats; count 1000; sleep 0.05; done",
    "(loop (call $print (i32.const 10)) (call $work) (br 0))",
);

impl Recorder {
    fn scratch(self, Program(job, body): Program) -> Scratch {
        Scratch::with(&[
            ("job", &job),
            ("host.js", &NODE_HOST),
            ("host.raku", &"exit run('sh', 'job').exitcode"),
            ("heap.wasm", &wat::parse_str(format!("(module {HEAP})")).unwrap()),
            ("guest.wat", &format!("(module {GUEST})").replace("HEAP", HEAP).replace("BODY", body)),
        ])
    }

    /// A script that ends by becoming the recorder.
    fn script(self, wrapper: &str, flags: &str) -> String {
        let command = format!("exec {wrapper} {}", self.1.replace("{}", flags));
        match self.0 {
            Role::WasmHost if flags.contains("-o") => format!("{command} &> beats"),
            Role::WasmHost => format!("{command} 2> beats"),
            Role::AttachedTo(program) => {
                format!("setsid {program} &> log & pid=$!; {}; {command}", until("beats"))
            }
            _ => command,
        }
    }

    /// It is long enough for the program to get going on a busy machine, where Node takes seconds.
    fn duration(self) -> &'static str {
        if self.1.contains("host.js") { "--duration 6s" } else { "--duration 2s" }
    }

    fn starts_processes(self) -> bool {
        !matches!(self.0, Role::WasmHost | Role::AttachedTo(_))
    }

    /// What `pprof-top` says of the output `p`.
    fn report(self, s: &Scratch) -> serde_json::Value {
        let import = if self.0 == Role::RakuLauncher { "moarvm-import" } else { "cat" };
        s.json(&format!("{import} p | pprof-top --json"))
    }

    /// Checks what has become of [`SERVES`]. One that the recorder started must have had the time to
    /// clean up, and any other must run on.
    fn assert_has_let_go(self, s: &Scratch) {
        let beats = || s.read("beats").len();
        if let Role::AttachedTo(_) = self.0 {
            let before = beats();
            wait_until(|| beats() > before + 3);
        }
        assert_eq!(s.path("cleaned").exists(), self.starts_processes());
    }
}

/// A command that waits until a file has something in it.
fn until(file: &str) -> String {
    format!("until [ -s {file} ]; do sleep 0.01; done")
}

pub fn the_status_is_the_programs_even_where_sigchld_is_ignored(recorder: Recorder) {
    for wrapper in ["", "env --ignore-signal=CHLD"] {
        let s = recorder.scratch(FAILS);
        match recorder.0 {
            Role::AttachedTo(_) => {}
            Role::Timer => s.fails(&recorder.script(wrapper, "-o p"), &["exited with status 3"]),
            _ => {
                assert_eq!(s.run(&recorder.script(wrapper, "-o p")).status, 3);
                assert_eq!(recorder.report(&s)["failure"], "exited with status 3");
            }
        }
    }
}

pub fn an_orphan_that_ends_is_collected(recorder: Recorder) {
    let job = "(sleep 0.05 & echo $! > pid); while [ -e /proc/$(cat pid) ]; do sleep 0.02; done";
    if recorder.starts_processes() {
        recorder.scratch(Program(job, "")).ok(&recorder.script("timeout -s KILL 60", "-o p"));
    }
}

pub fn only_a_helper_that_stays_marks_the_profile(recorder: Recorder) {
    if !recorder.starts_processes() || recorder.0 == Role::Timer {
        return;
    }
    let is_marked = |s: &Scratch| {
        // The reader is a child of the recorder's process, and none of the program's.
        s.ok(&recorder.script("", "-o p").replacen("exec", "exec 7> >(exec cat); exec", 1));
        recorder.report(s)["incomplete"].to_string().contains("left processes running")
    };
    // It stays for a moment when the end of the program has closed its pipe.
    let helper = "mkfifo pipe; (read line < pipe; exec sleep 0.03) & exec 5> pipe";
    assert!(!is_marked(&recorder.scratch(Program(helper, ""))));
    let daemon = "(while [ -e job ]; do echo >> beats; sleep 0.01; done) > log 2>&1 7>&- &";
    let s = recorder.scratch(Program(daemon, ""));
    assert_eq!(is_marked(&s), recorder.0 == Role::Launcher);
    let beats = s.read("beats").len();
    wait_until(|| s.read("beats").len() > beats);
}

pub fn ctrl_c_ends_the_recording(recorder: Recorder) {
    let s = recorder.scratch(SERVES);
    // The program that we attach to says nothing when the recording begins.
    let pause = if let Role::AttachedTo(_) = recorder.0 { 1500 } else { 0 };
    let mut job = Job::start(&s, &recorder.script("", "-o p"));
    s.ok(&format!("timeout 60 sh -c '{}'", until("beats")));
    std::thread::sleep(Duration::from_millis(pause));
    job.signal(libc::SIGINT);
    assert_eq!(job.status(), Some(if recorder.0 == Role::Timer { 2 } else { 130 }));
    recorder.assert_has_let_go(&s);
    if !matches!(recorder.0, Role::Timer | Role::RakuLauncher) {
        assert_eq!(recorder.report(&s)["failure"], "was interrupted");
    }
}

pub fn the_duration_ends_the_recording(recorder: Recorder) {
    let s = recorder.scratch(SERVES);
    match recorder.0 {
        Role::RakuLauncher => return,
        Role::Timer => s.fails(&recorder.script("", "--timeout 1s"), &["timed out"]),
        _ => {
            s.ok(&recorder.script("timeout -s KILL 60", &format!("{} -o p", recorder.duration())));
            let report = recorder.report(&s);
            assert!(report["failure"].is_null(), "{report}");
        }
    }
    recorder.assert_has_let_go(&s);
}

pub fn a_reader_that_stalls_does_not_delay_the_programs_stop(recorder: Recorder) {
    if matches!(recorder.0, Role::RakuLauncher | Role::Timer | Role::AttachedTo(_)) {
        return;
    }
    // The zeros fill the pipe, so that the recorder's next write blocks.
    let fill = format!("({}; exec head -c 4M /dev/zero) &", until("beats"));
    let recording = recorder.script("", recorder.duration());
    let s = recorder.scratch(SERVES);
    let reader = format!("{}; cat > /dev/null", until("gate"));
    let mut job = Job::start(&s, &format!("{{ {fill} {recording}; }} | {{ {reader}; }}"));
    let beats = || std::fs::read(s.path("beats")).map_or(0, |beats| beats.len());
    if recorder.starts_processes() {
        wait_until(|| s.path("cleaned").exists());
    } else {
        let is_silent = |_: &u32| {
            let before = beats();
            std::thread::sleep(Duration::from_millis(500));
            before > 0 && beats() == before
        };
        (0..60).find(is_silent).expect("the guest runs on");
    }
    s.write("gate", "open");
    assert_eq!(job.status(), Some(0));
}

pub fn a_reader_that_goes_away_ends_the_recording_gently(recorder: Recorder) {
    if recorder.0 == Role::Timer {
        return;
    }
    let s = recorder.scratch(SERVES);
    let script =
        format!("set -o pipefail; {{ {}; }} | {}", recorder.script("", ""), until("beats"));
    assert_eq!(Job::start(&s, &script).status(), Some(0));
    recorder.assert_has_let_go(&s);
}

/// Makes a test of each duty, which runs over all the given recorders.
#[macro_export]
macro_rules! test_duties {
    ($recorders:expr) => {
        $crate::test_duties!($recorders;
            the_status_is_the_programs_even_where_sigchld_is_ignored
            an_orphan_that_ends_is_collected
            only_a_helper_that_stays_marks_the_profile
            ctrl_c_ends_the_recording
            the_duration_ends_the_recording
            a_reader_that_stalls_does_not_delay_the_programs_stop
            a_reader_that_goes_away_ends_the_recording_gently);
    };
    ($recorders:expr; $($duty:ident)*) => {$(
        #[test]
        fn $duty() {
            $crate::support::duties::for_all($recorders, $crate::support::duties::$duty);
        }
    )*};
}

/// A duty is mostly waiting, so the recorders take it together.
pub fn for_all(recorders: &[Recorder], duty: fn(Recorder)) {
    std::thread::scope(|scope| {
        for &recorder in recorders {
            let thread = std::thread::Builder::new().name(recorder.1.to_owned());
            thread.spawn_scoped(scope, move || duty(recorder)).unwrap();
        }
    });
}
