//! What every tool does.

use std::io::Write;

use crate::support::proto::Pprof;
use crate::support::{Job, Scratch, says, wait_until};

const RECORD: &str = "app 1 1.000000: 5 cpu-clock: \n\t10 spin (/app)\n\n";

fn scratch() -> Scratch {
    Scratch::with(&[("p", &Pprof::folded("main;a 3")), ("t", &RECORD)])
}

/// `script` with a terminal of 60 columns for its input and output.
pub fn on_terminal(script: &str) -> String {
    format!("SHELL=/bin/bash script -qec 'stty cols 60 rows 20; {script}' /dev/null")
}

#[test]
fn a_stream_is_gzipped_in_a_file_and_raw_on_a_pipe() {
    let s = scratch();
    s.ok("demangle p > a; demangle p -o b; demangle p --gzip | cat > c");
    s.ok("demangle p | cat > d; demangle p --no-gzip > e; demangle p -o /dev/stdout | cat > f");
    for (name, first) in
        [("a", 0x1f), ("b", 0x1f), ("c", 0x1f), ("d", 0xc2), ("e", 0xc2), ("f", 0xc2)]
    {
        assert_eq!(s.read(name)[0], first, "{name}");
    }
    assert_eq!(s.ok("cat a d p | folded-export - e"), "main;a 12\n");
}

#[test]
fn the_output_file_is_replaced_only_on_success() {
    let s = scratch();
    s.ok("echo old > real; chmod 640 real; ln -s real out");
    s.fails("demangle p missing -o out", &["missing: No such file"]);
    assert_eq!(s.ok("cat out; ls -A"), "old\nout\np\nreal\nt\n");
    assert_eq!(
        s.ok("demangle p -o out; demangle out out -o out; folded-export real; stat -c %a real"),
        "main;a 6\n640\n"
    );
    s.fails("demangle p -o no/such", &["demangle: no/such: No such file"]);
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_and_leaves_no_file() {
    let s = scratch();
    s.fails("mkdir out; ulimit -f 0; demangle p -o out/p", &["out/p: File too large"]);
    assert_eq!(s.ok("ls -A out"), "");
}

#[test]
fn a_full_disk_is_trouble_and_a_closed_pipe_is_not() {
    let s = scratch();
    for tool in ["demangle p", "pprof-top p", "folded-export p", "perf-import t"] {
        s.fails(&format!("{tool} > /dev/full"), &["stdout: No space left"]);
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = s.command(tool).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0), "{tool}");
    }
}

#[test]
fn a_terminal_is_neither_read_nor_given_a_stream() {
    let s = scratch();
    for (script, words) in [("perf-import t", "| pprof-top"), ("pprof-top", "is a terminal")] {
        let ran = s.run(&on_terminal(script));
        assert_eq!(ran.status, 2);
        says(&ran.stdout, &[words]);
    }
}

#[test]
fn another_format_names_its_tool() {
    let s = scratch();
    for (content, remedy) in [
        (&b"main;a 3\nmain;b 4\n"[..], "folded-import"),
        (br#"{"nodes":[{"id":1,"callFrame":{}}]}"#, "v8-import"),
        (br#"[{"ph":"X","ts":1}]"#, "trace-import"),
        (br#"{"snapshot":{"meta":{}}}"#, "heapsnap-stats"),
        (br#"[{"args":{"snapshot":"x"},"ph":"O"}]"#, "trace-import"),
        (br#"[{"99":{"name":"a"}}]"#, "moarvm-import"),
        (b"hotpath.mbt\nlabel\tcalls\n", "span-import"),
        (b"\0asm\x01\0\0\0", "wasm-sample"),
    ] {
        s.write("f", content);
        s.fails("pprof-top f", &["pprof-top: f: ", remedy]);
        s.fails("gzip < f | perf-import > /dev/null", &["perf-import: stdin: ", remedy]);
    }
    s.fails("pprof-top t", &["perf-import"]);
    s.fails("pprof-top $FIXTURES/perf/data/zstd.data", &["perf-import"]);
    s.fails("perf-import p > /dev/null", &["pprof-top"]);
}

#[test]
fn a_live_pipeline_moves_and_ctrl_c_prints_the_report() {
    let s = scratch();
    let mut job = Job::start(&s, "cat | perf-import | demangle | pprof-top --live --json > out");
    job.0.stdin.as_mut().unwrap().write_all(RECORD.repeat(3).as_bytes()).unwrap();
    wait_until(|| std::fs::read(s.path("out")).is_ok_and(|out| out.ends_with(b"\n")));
    job.signal(libc::SIGINT);
    assert_eq!(job.status(), Some(0));
    assert_eq!(s.ok("wc -l < out").trim(), "2");
    assert_eq!(s.json("tail -n 1 out")["total"], 15);
}

#[test]
fn a_second_ctrl_c_ends_a_tool_and_leaves_no_file() {
    let s = scratch();
    let mut job = Job::start(&s, "mkdir d; perf-import -o d/out");
    // More than a pipe holds, so the tool is reading by the time that this returns.
    job.0.stdin.as_mut().unwrap().write_all(RECORD.repeat(50_000).as_bytes()).unwrap();
    job.signal(libc::SIGINT);
    job.0.stdin.as_mut().unwrap().write_all(RECORD.repeat(50_000).as_bytes()).unwrap();
    wait_until(|| {
        job.signal(libc::SIGINT);
        job.0.try_wait().unwrap().is_some()
    });
    assert_eq!(job.status(), Some(130));
    assert_eq!(s.ok("ls -A d"), "");
}
