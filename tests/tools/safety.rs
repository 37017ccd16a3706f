//! No tool loses a file, a recording or a name, or hides that a profile is incomplete.

use std::time::Duration;

use serde_json::json;

use crate::conventions::on_terminal;
use crate::support::proto::Pprof;
use crate::support::{Job, Scratch, rows, says, wait_until};

fn scratch() -> Scratch {
    let s = Scratch::with(&[
        ("p", &Pprof::folded("main#m.c:1;a#m.c:2 3")),
        ("m.c", &"one\ntwo\n"),
        ("folded", &"main;a 3\n"),
        ("app.js", &"1\n"),
        ("list", &"p\nfolded\n"),
    ]);
    s.ok("ln p link; cp $FIXTURES/released/moarvm.1.db db; cp $FIXTURES/released/bench-pair.1.json results; chmod u+w db results");
    s
}

#[test]
fn no_output_destroys_an_input() {
    let s = scratch();
    let before = s.ok("cksum *; ls -A");
    for script in [
        "pprof-filter p >> p",
        "pprof-filter link >> p",
        "demangle < p >> p",
        "demangle p -o /dev/stdout >> p",
        "demangle --text folded >> folded",
        "pprof-diff link p >> p",
        "pprof-top p -o p",
        "pprof-top -o p < p",
        "pprof-list a p -o m.c",
        "folded-import folded -o ./folded",
        "pprof-merge --skip-bad --files-from list -o folded",
        "moarvm-stats db -o db",
        "bench-pair 'wc folded' -o folded",
        "bench-pair --load results -o results",
        "v8-record -o app.js app.js",
        "v8-record --heap-snapshot app.js -o out app.js",
        "native-alloc -o folded -- wc folded",
    ] {
        let ran = s.run(script);
        assert!([2, 125].contains(&ran.status), "{script}\n{ran:?}");
        let is_explained =
            ["also an input", "not replaced with something else"].map(|it| ran.stderr.contains(it));
        assert!(is_explained.contains(&true), "{script}\n{ran:?}");
        assert_eq!(s.ok("cksum *; ls -A"), before, "{script}");
    }
    s.fails("moarvm-stats db --db out -o ./out", &["two outputs"]);
}

#[test]
fn an_input_may_be_replaced_by_its_own_format() {
    let s = scratch();
    s.ok("pprof-merge p p -o p; demangle -o p < p; demangle --text folded -o folded");
    assert_eq!(s.ok("folded-export p; cat folded"), "main;a 6\nmain;a 3\n");
    s.ok("moarvm-stats --db db db && bench-pair --load results --json -o results");
}

#[test]
fn a_replaced_file_keeps_its_owner_and_a_read_only_one_stays() {
    let s = scratch();
    // Only root can give a file away. For anyone else it keeps the owner that it has.
    let before =
        s.ok("echo old > out; chown 12:34 out || true; chmod 604 out; stat -c '%u %g %a' out");
    assert_eq!(s.ok("folded-export p -o out && stat -c '%u %g %a' out"), before);
    s.fails("chmod 444 out; pprof-top p -o out", &["out: it is read-only"]);
    assert_eq!(s.read("out"), b"main;a 3\n");
}

#[test]
fn a_missing_temporary_folder_is_named() {
    let s = scratch();
    for script in ["bench-pair true", "moarvm-stats db", "v8-record -o out app.js"] {
        let ran = s.run(&format!("TMPDIR=$PWD/gone {script}"));
        assert_ne!(ran.status, 0);
        says(&ran.stderr, &["/gone: no temporary file", "TMPDIR"]);
    }
}

#[test]
fn two_signals_in_quick_succession_are_one_request_to_stop() {
    let s = Scratch::new();
    let program = "sh -c 'trap \"\" TERM; echo > ready; sleep 1'";
    let mut job = Job::start(&s, &format!("exec native-alloc -o out -- {program}"));
    wait_until(|| s.path("ready").exists());
    job.signal(libc::SIGTERM);
    std::thread::sleep(Duration::from_millis(1));
    job.signal(libc::SIGTERM);
    assert_eq!(job.status(), Some(130));
    assert_eq!(s.json("pprof-top --json out")["failure"], "was interrupted");
}

#[test]
fn an_abort_is_not_blamed_on_memory() {
    let s = Scratch::new();
    let mut job = Job::start(&s, "mkdir d; exec demangle -o d/out 2> errors");
    wait_until(|| s.path("d").read_dir().is_ok_and(|mut files| files.next().is_some()));
    job.signal(libc::SIGABRT);
    assert_eq!(job.status(), Some(2));
    assert_eq!(s.read("errors"), b"demangle: another process aborted it with SIGABRT\n");
}

#[test]
fn a_bad_flag_reaches_the_end_of_the_pipe_whatever_flags_the_program_has() {
    let s = scratch();
    for recorder in [
        "native-alloc --bogus -- cc -o x",
        "native-alloc --bogus cc --output=x",
        "v8-record --bogus --node-arg -o app.js -- -o x",
        "v8-record --bogus app.js -o x",
        "demangle --bogus -o -",
    ] {
        s.fails(&format!("{{ {recorder}; cat p; }} | pprof-top"), &["pprof-top: "]);
    }
    s.ok("{ native-alloc --bogus --duration 1s -o x cc || true; cat p; } | pprof-top");
}

#[test]
fn an_incomplete_profile_says_so_through_transforms_and_in_every_report() {
    let s = scratch();
    s.ok("pprof-merge --skip-bad p folded | demangle | pprof-filter --focus main | pprof-merge -o part");
    let reason = "pprof-merge skipped 1 input that it could not read";
    for report in ["pprof-top", "pprof-peek a", "pprof-peek --tree", "pprof-list a", "pprof-flame"]
    {
        let ran = s.succeeds(&format!("{report} < part"));
        says(&ran.stdout, &["incomplete", reason]);
        assert!(!ran.stderr.contains(reason), "{report} says it twice");
        assert_eq!(s.json(&format!("{report} --json < part"))["incomplete"], json!([reason]));
    }
    for export in ["folded-export", "speedscope-export", "firefox-export", "trace-export"] {
        says(&s.succeeds(&format!("{export} part")).stderr, &["incomplete", reason]);
    }
    for report in
        ["pprof-top --markdown", "pprof-flame", "pprof-check --allow-failed --max-total 9"]
    {
        says(&s.ok(&format!("{report} part")), &["incomplete"]);
    }
    s.fails("pprof-check --max-total 9 part", &[reason, "--allow-failed"]);
    s.fails("pprof-diff part p | pprof-check --max-increase 5%", &[reason]);
    s.fails(
        "native-alloc sh -c 'sleep 2 >&- 2>&- & sleep 0.2' | pprof-check --max-total 1GB",
        &["incomplete", "left processes running"],
    );
}

#[test]
fn every_report_shows_every_mark() {
    let marks = ["profpipe incomplete: a gap", "profpipe: many stacks are cut"];
    let profile = marks
        .into_iter()
        .fold(Pprof::new("calls/count inclusive/nanoseconds"), |it, mark| it.text(13, mark));
    let s = Scratch::with(&[("p", &profile.sample("a", &[1, 5], "").finish())]);
    let check = "pprof-check --allow-failed --sample-type calls --max-total 9";
    for report in ["pprof-top", "pprof-peek a", "pprof-list a", "pprof-flame", "span-stats", check]
    {
        says(&s.ok(&format!("{report} < p")), &["incomplete: a gap", "many stacks are cut"]);
        let json = s.json(&format!("{report} --json < p"));
        assert_eq!([&json["incomplete"], &json["stacks"]], [&json!(["a gap"]), &json!(["cut"])]);
    }
    for bare in ["pprof-top --tsv", "pprof-top --csv", "folded-export", "trace-export"] {
        says(
            &s.succeeds(&format!("{bare} p")).stderr,
            &["incomplete: a gap", "many stacks are cut"],
        );
    }
}

#[test]
fn no_recording_is_replaced_by_something_else() {
    let s = scratch();
    s.ok("cp p kept; gzip -dc $FIXTURES/perf/json.perf.gz > text; speedscope-export p -o viewer.json");
    for (command, file, what) in [
        ("pprof-top -o p kept", "p", "a pprof profile"),
        ("folded-export -o p kept", "p", "a pprof profile"),
        ("pprof-top -o folded p", "folded", "folded stacks"),
        ("folded-import -o text folded", "text", "perf script text"),
        ("pprof-flame -o viewer.json p", "viewer.json", "a speedscope file"),
        ("pprof-filter --focus typo p -o p", "p", "matched nothing"),
        ("pprof-filter --tag-show typo p -o p", "p", "matched nothing"),
    ] {
        let before = s.read(file);
        s.fails(command, &[what]);
        assert_eq!(s.read(file), before, "{command}");
    }
}

#[test]
fn every_tool_replaces_its_own_output() {
    let s = Scratch::new();
    for (command, seeds) in
        crate::support::fuzz::targets().into_iter().filter(|it| !it.0.contains("@@/"))
    {
        s.write("in", &seeds[0]);
        let command = command.replace("@@", "in");
        s.ok(&format!("rm -f out; {command} -o out; {command} -o out"));
    }
    s.ok("printf 'ph;meta;snapshot 1\n' | folded-import -o p; printf 'a\t1\n' | span-import --unit ms -o spans");
    for command in [
        "pprof-top p",
        "pprof-top --json p",
        "pprof-top --tsv p",
        "pprof-peek --tree p",
        "pprof-check --max-total 1 p",
        "folded-export p",
        "speedscope-export p",
        "firefox-export p",
        "trace-export p",
        "span-stats --hotpath spans",
        "span-stats --json spans",
        "moarvm-stats $FIXTURES/formats/moarvm.sql",
        "moarvm-stats --json $FIXTURES/formats/moarvm.sql",
        "heapsnap-stats --json $FIXTURES/formats/v8.heapsnapshot",
        "bench-pair --json --samples 1 true",
    ] {
        s.ok(&format!("rm -f out; {command} -o out; {command} -o out"));
    }
}

#[test]
fn an_output_is_no_more_readable_than_its_inputs() {
    let s = scratch();
    for (umask, input, old, expected) in [
        ("022", "644", None, "644"),
        ("027", "644", None, "640"),
        ("022", "640", None, "640"),
        ("022", "600", None, "600"),
        ("022", "600", Some("664"), "600"),
        ("022", "644", Some("660"), "660"),
    ] {
        let old = old.map_or(String::new(), |mode| format!("touch out; chmod {mode} out;"));
        for command in ["folded-import folded", "folded-import < folded", "pprof-top p"] {
            let script =
                format!("umask {umask}; rm -f out; {old} chmod {input} p folded; {command} -o out");
            assert_eq!(s.ok(&format!("{script}; stat -c %a out")).trim(), expected, "{script}");
        }
    }
}

#[test]
fn names_stay_text_in_tables() {
    let s = Scratch::with(&[
        ("a", &Pprof::folded("=a 9\n\"b 5\n@c,d 3")),
        ("b", &Pprof::folded("=a 1")),
    ]);
    assert_eq!(s.ok("pprof-top --tsv a | cut -f 6"), "name\n'=a\n\"\"\"b\"\n@c,d\n");
    let expected = "\
base,new,change,change%,status,name
9,1,-8,-88.89,,'=a
5,0,-5,-100.00,gone,\"\"\"b\"
3,0,-3,-100.00,gone,\"'@c,d\"
";
    assert_eq!(s.ok("pprof-diff a b | pprof-top --csv"), expected);
}

#[test]
fn a_hotpath_report_sends_no_control_character_to_a_terminal() {
    let s = Scratch::with(&[("spans", &"a\x1b[2Jb\t5ms\n")]);
    let shown = s.ok(&on_terminal("span-import spans | span-stats --hotpath"));
    assert!(shown.contains("u{1b}[2Jb") && !shown.contains("\x1b[2J"), "{shown:?}");
}

#[test]
fn a_root_that_looks_like_a_comment_survives_folded_text() {
    // A `#` means something else to `Pprof`, so it is put in afterwards.
    let mut profile = Pprof::folded("? x 7\n? y;f 5\n\\? z 3\n\\n 2");
    profile.iter_mut().filter(|byte| **byte == b'?').for_each(|byte| *byte = b'#');
    let s = Scratch::with(&[("p", &profile)]);
    let expected =
        rows(&[("# x", 7, 7), ("f", 5, 5), ("\\# z", 3, 3), ("\\n", 2, 2), ("# y", 0, 5)]);
    assert_eq!(s.top("folded-export p | folded-import | pprof-top"), expected);
}

#[test]
fn a_pipeline_says_each_thing_once() {
    let s = scratch();
    let middle = "demangle | pprof-filter --focus main | pprof-merge";
    let failed = s.run(&format!("folded-import missing | {middle} | pprof-top"));
    assert_eq!((failed.status, failed.stderr.lines().count()), (2, 2), "{failed:?}");
    says(&failed.stderr, &["missing: No such file", "pprof-top: stdin: the stream is truncated"]);
    s.run("folded-import missing | cat > saved");
    s.fails("demangle saved", &["saved: the stream is truncated"]);

    let recorder = "native-alloc sh -c 'sleep 3 >&- 2>&- & sleep 0.2'";
    let said = s.ok(&format!("{{ {recorder} | demangle | pprof-top; }} 2>&1"));
    assert_eq!(said.matches("running").count(), 1, "{said}");
    says(&s.succeeds(&format!("{recorder} > part")).stderr, &["running"]);
}
