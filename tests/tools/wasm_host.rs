//! What both WebAssembly recorders do.

use crate::support::{Job, Scratch, says, wait_until};

const RECORDERS: [&str; 2] = ["wasm-sample", "wasm-alloc"];
pub const CONTROL: &str = "$FIXTURES/wasm/control.wat";

#[test]
fn a_program_that_fails_still_gives_its_profile_and_its_status() {
    let s = Scratch::new();
    for tool in RECORDERS {
        for (export, status, cause) in [
            ("trap", 134, "unreachable"),
            ("overflow", 134, "call stack exhausted"),
            ("unknown", 134, "unknown import env.missing"),
            ("quit", 200, "status 200"),
        ] {
            assert_eq!(
                s.run(&format!("{tool} -o p --invoke {export} {CONTROL}")).status,
                status,
                "{tool} {export}"
            );
            let ran = s.succeeds("folded-export p");
            says(&ran.stdout, &[&format!("{export};work")]);
            says(&ran.stderr, &["warning", cause]);
        }
    }
}

#[test]
fn ctrl_c_and_duration_stop_a_program_that_never_ends() {
    for tool in RECORDERS {
        let s = Scratch::new();
        let mut job = Job::start(
            &s,
            &format!("{tool} --invoke forever {CONTROL} 2> printed | pprof-top > out 2> err"),
        );
        wait_until(|| std::fs::read(s.path("printed")).is_ok_and(|text| !text.is_empty()));
        job.signal(libc::SIGINT);
        assert_eq!(job.status(), Some(0));
        says(&s.ok("cat out err"), &["forever", "was interrupted"]);
        let ran =
            s.succeeds(&format!("{tool} --duration 300ms --invoke forever {CONTROL} | pprof-top"));
        assert!(ran.stdout.contains("forever") && !ran.stderr.contains("warning"), "{ran:?}");
    }
}

#[test]
fn its_own_trouble_has_statuses_of_its_own() {
    let s = Scratch::with(&[("junk", &"hello"), ("cut", &b"\0asm\x01\0\0\0\x01\x7f")]);
    for tool in RECORDERS {
        for (arguments, status, cause) in [
            ("missing", 127, "missing: No such file"),
            ("junk", 126, "not a WebAssembly module"),
            ("cut", 126, "cut: byte "),
            ("$FIXTURES/wasm/control.wat", 126, "--invoke; it has: indirect"),
            (&format!("--invoke down {CONTROL}"), 126, "takes (i32)"),
            (&format!("--invoke trap --dir nowhere {CONTROL}"), 125, "nowhere: "),
            (&format!("{CONTROL} --invoke trap"), 126, "--invoke comes after the program"),
            ("--bad-flag", 125, "--bad-flag"),
        ] {
            let ran = s.run(&format!("{tool} {arguments} > p"));
            assert_eq!(ran.status, status, "{tool} {arguments}: {ran:?}");
            says(&ran.stderr, &[cause]);
            s.fails("pprof-top p", &["p: "]);
        }
    }
}

#[test]
fn every_word_after_the_module_is_the_programs() {
    let s = Scratch::with(&[("-o", &"text")]);
    for (tool, separator) in [("wasm-sample", ""), ("wasm-sample", "--"), ("wasm-calls", "")] {
        s.ok(&format!(
            "rm -f copy; {tool} --dir . $FIXTURES/wasm/files.wat {separator} -o copy > p"
        ));
        assert_eq!(s.read("copy"), b"text");
        s.ok("pprof-top p");
    }
}

#[test]
fn files_and_variables_are_only_those_granted() {
    let s = Scratch::with(&[("in/a", &"text"), ("secret", &"x")]);
    s.ok("ln -s ../secret in/link");
    let copy = |flags: &str, files: &str| {
        s.run(&format!("wasm-sample --no-profile {flags} $FIXTURES/wasm/files.wat {files}"))
    };
    for (flags, files) in [
        ("", "in/a in/b"),
        ("", "in/a in/b --dir in"),
        ("--dir in", "secret in/b"),
        ("--dir in", "in/../secret in/b"),
        ("--dir in", "in/link in/b"),
        ("--dir in", "in/a b"),
        ("--dir .", "$PWD/secret b"),
    ] {
        assert_eq!(copy(flags, files).status, 1, "{flags} {files}");
    }
    assert_eq!(copy("--dir in::/data", "/data/a /data/b").stdout, "😀");
    assert_eq!(s.read("in/b"), b"text");

    let module = "$FIXTURES/moonbit/host.wasm.release.wasm";
    for (flags, seen) in [("", "unset"), ("--env MBT_DEMO", "ours"), ("--env MBT_DEMO=é", "é")] {
        assert_eq!(
            s.ok(&format!("MBT_DEMO=ours wasm-sample -o p {flags} {module}")),
            format!("true\ntrue\ntrue\n{seen}\ntrue\n")
        );
    }
}

#[test]
fn each_iteration_reads_the_same_standard_input() {
    let guest = r#"(module
        (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 0) "\10\00\00\00\01\00\00\00")
        (func $byte)
        (func (export "_start") (loop
          (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
          (if (i32.load (i32.const 8)) (then (call $byte) (br 1))))))"#;
    let moonbit = r#"(module (import "spectest" "read_char" (func $read (result i32))) (func $byte)
        (func (export "_start") (loop (if (i32.ge_s (call $read) (i32.const 0)) (then (call $byte) (br 1))))))"#;
    let s = Scratch::with(&[("a.wat", &guest), ("b.wat", &moonbit), ("in", &"head\n1234567")]);
    for module in ["a.wat", "b.wat"] {
        let record = format!("{{ read -r; wasm-calls --iterations 3 {module}; }}");
        for script in [format!("{record} < in"), format!("cat in | {record}")] {
            assert_eq!(s.top(&format!("{script} | pprof-top --sample-type calls"))["byte"].0, 21);
        }
    }
}
