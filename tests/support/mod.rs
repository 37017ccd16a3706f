//! Runs the real binaries, joined by real pipes, in a scratch folder.
#![allow(dead_code, reason = "each test executable uses a part")]

pub mod duties;
pub mod fuzz;
pub mod heap_graph;
pub mod manual;
pub mod perf_data;
pub mod proto;
pub mod raw_pprof;
pub mod terminal;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Flags of the C compiler that change what a frame holds. With the last for aarch64, return
/// addresses are signed.
pub const FRAME_LAYOUTS: &[&str] = if cfg!(target_arch = "aarch64") {
    &["-fomit-frame-pointer", "-fno-omit-frame-pointer", "-mbranch-protection=standard"]
} else {
    &["-fomit-frame-pointer", "-fno-omit-frame-pointer"]
};

/// The folder of the tools, or under an emulator of scripts that start them.
pub fn bin_dir() -> PathBuf {
    std::env::var_os("PROFPIPE_TEST_BIN")
        .expect("run the tests through make, which builds the tools")
        .into()
}

/// The folder of reference data. Tests that need it fail without it.
pub fn data() -> PathBuf {
    let data = std::env::var_os("PROFPIPE_DATA").expect("set PROFPIPE_DATA to the data folder");
    Path::new(ROOT).join(data).canonicalize().expect("PROFPIPE_DATA is no folder")
}

/// The files of a folder, sorted.
pub fn files_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut files: Vec<_> = entries.map(|e| e.unwrap().path().display().to_string()).collect();
    assert!(!files.is_empty());
    files.sort();
    files
}

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Flat and cum by name.
pub type Rows = BTreeMap<String, (i64, i64)>;

pub fn rows_of(report: &Value) -> Rows {
    let row = |row: &Value| {
        let values = (row["flat"].as_i64().unwrap(), row["cum"].as_i64().unwrap());
        (row["name"].as_str().unwrap().to_owned(), values)
    };
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

pub fn rows(list: &[(&str, i64, i64)]) -> Rows {
    list.iter().map(|&(name, flat, cum)| (name.to_owned(), (flat, cum))).collect()
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(files: &[(&str, &dyn AsRef<[u8]>)]) -> Self {
        let scratch = Self::new();
        for (name, content) in files {
            scratch.write(name, content.as_ref());
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// `script` under bash, without `pipefail`. `$FIXTURES` and `$TESTS` are those folders.
    pub fn command(&self, script: &str) -> Command {
        let inherited = std::env::var("PATH").unwrap();
        let path = format!("{}:{ROOT}/target/peers/bin:{inherited}", bin_dir().display());
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", path).env("FIXTURES", format!("{ROOT}/fixtures"));
        command.env("XDG_CACHE_HOME", format!("{}/cache", env!("CARGO_TARGET_TMPDIR")));
        command.env("TESTS", format!("{ROOT}/tests"));
        command.env("NODE_PATH", format!("{ROOT}/target/peers/node_modules"));
        command.env_remove("DEBUGINFOD_URLS").env_remove("NO_COLOR").env("TERM", "xterm");
        command
    }

    pub fn run(&self, script: &str) -> Ran {
        let output = self.command(script).output().unwrap();
        Ran {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Runs a script in which every command must succeed.
    #[track_caller]
    pub fn succeeds(&self, script: &str) -> Ran {
        let ran = self.run(&format!("set -eo pipefail; {script}"));
        assert_eq!(ran.status, 0, "{script}\n{}", ran.stderr);
        ran
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        self.succeeds(script).stdout
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).unwrap()
    }

    /// The rows of `script`, which ends in `pprof-top` and its flags.
    #[track_caller]
    pub fn top(&self, script: &str) -> Rows {
        rows_of(&self.json(&format!("{script} --json")))
    }

    /// Runs a script that must exit with 2, and say each of `words`.
    #[track_caller]
    pub fn fails(&self, script: &str, words: &[&str]) {
        let ran = self.run(script);
        assert_eq!(ran.status, 2, "{script}\n{ran:?}");
        assert!(!ran.stderr.contains("internal error"), "{script}\n{}", ran.stderr);
        says(&ran.stderr, words);
    }
}

#[track_caller]
pub fn says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }
}

/// Whether folded stacks have a frame of exactly this name. A kernel function's may hold any word.
pub fn has_frame(stacks: &str, name: &str) -> bool {
    stacks.split([';', ' ', '\n']).any(|frame| frame == name)
}

/// Waits until `ready`, for a minute at most.
#[track_caller]
pub fn wait_until(mut ready: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if ready() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    panic!("it never happened");
}

/// A script in a process group of its own, as a terminal runs a pipeline.
///
/// What it prints is kept in a file until it is dropped. It must not share our own output, since a
/// Node that is killed leaves its pipes non-blocking, and the test harness then fails to write.
pub struct Job(pub std::process::Child, tempfile::NamedTempFile);

impl Job {
    pub fn start(scratch: &Scratch, script: &str) -> Self {
        use std::os::unix::process::CommandExt;
        let mut command = scratch.command(&format!("trap : INT; {script}"));
        let printed = tempfile::Builder::new().append(true).tempfile().unwrap();
        let output = || printed.as_file().try_clone().unwrap();
        command.process_group(0).stdin(Stdio::piped()).stdout(output()).stderr(output());
        // SAFETY: `signal` is async-signal-safe. A test run in the background has SIGINT ignored.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            });
        }
        Self(command.spawn().unwrap(), printed)
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes only integers.
        unsafe { libc::kill(-(self.0.id() as i32), signal) };
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(libc::SIGKILL);
            let _ = self.0.wait();
        }
        if std::thread::panicking() {
            eprint!("{}", String::from_utf8_lossy(&std::fs::read(&self.1).unwrap_or_default()));
        }
    }
}

/// Seeded and quick.
pub fn property_config(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
