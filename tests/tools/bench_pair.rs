use serde_json::{Value, json};

use crate::support::{Job, Scratch, says, wait_until};

const QUICK: &str = "bench-pair --warmups 0 --samples 2";

#[test]
fn runs_alternate_with_their_steps_around_them() {
    let s = Scratch::with(&[("in", &"abc")]);
    let steps = "--prepare 'printf [ >> log' --check 'printf ] >> log' --input in";
    let cases = "--case one --base 'printf a >> log' --new 'printf b >> log' --case two --base 'printf c >> log; exit 3' --exit-status 3 --prepare 'printf + >> log'";
    let results = s.json(&format!("bench-pair --warmups 1 --samples 3 --json {steps} {cases}"));
    assert_eq!(s.read("log"), b"[b][a][a][b][b][a][a][b][+c][+c][+c][+c]");
    let case = &results["cases"][0];
    let sides: Vec<&Value> =
        case["samples"].as_array().unwrap().iter().map(|sample| &sample["side"]).collect();
    assert_eq!(json!(sides), json!(["base", "new", "new", "base", "base", "new"]));
    // The SHA-256 of "abc" is FIPS 180's example.
    assert_eq!(
        case["inputs"]["in"],
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
    assert_eq!(
        (&results["version"], &results["status"], &case["verdict"]),
        (&json!(1), &json!("ok"), &Value::Null)
    );
}

#[test]
fn a_run_that_did_other_work_does_not_count() {
    let s = Scratch::with(&[("stale", &"x"), ("in", &"x")]);
    s.ok("printf '#!/bin/sh\\necho >> tool' > tool; chmod +x tool");
    for (flags, words) in [
        ("--base 'echo a' --new 'echo b'", "`echo b` differs from that of `echo a`"),
        ("'date +%N' --allow-different-output=sides", "its own first run"),
        ("--base 'echo a > o' --new 'echo b > o' --output-file o", "in o"),
        ("true --output-file stale", "did not write stale"),
        ("--base true --new 'ls none'", "No such file"),
        ("'echo hm >&2' --quiet-stderr", "it said: hm"),
        ("'echo >> in' --input in", "in changed while it was measured"),
        ("./tool", "./tool changed"),
        ("true --check false", "--check `false` exited with status 1"),
        ("./none", "./none: No such file"),
        ("--base true --new true --max-increase 5%", "needs a verdict"),
    ] {
        s.fails(&format!("{QUICK} {flags}"), &[words]);
    }
    s.ok(&format!("{QUICK} --base 'date +%N' --new 'echo b' --allow-different-output"));
}

#[test]
fn a_timeout_or_ctrl_c_kills_the_group_and_keeps_finished_cases() {
    let s = Scratch::new();
    let cases = "--json -o results --case done --base true --case stuck --base 'sleep 600 & echo $! > pid; wait'";
    let check = |why: &str| {
        let results: Value = serde_json::from_slice(&s.read("results")).unwrap();
        assert_eq!(
            (&results["status"], results["cases"].as_array().unwrap().len()),
            (&json!("failed"), 1)
        );
        says(results["error"].as_str().unwrap(), &["stuck", why]);
        s.ok("test ! -e /proc/$(cat pid); rm pid results");
    };
    s.fails(&format!("{QUICK} --timeout 1s {cases}"), &["timed out"]);
    check("timed out");
    let mut job = Job::start(&s, &format!("{QUICK} {cases} 2> errors"));
    wait_until(|| std::fs::read(s.path("pid")).is_ok_and(|pid| !pid.is_empty()));
    job.signal(libc::SIGINT);
    assert_eq!(job.status(), Some(2));
    check("interrupted");
}

#[test]
fn peak_memory_is_the_childs() {
    let s = Scratch::with(&[(
        "touch.c",
        &"#include <stdlib.h>\nint main() { volatile char *p = malloc(32 << 20); for (int i = 0; i < 32 << 20; i += 512) p[i] = 1; }",
    )]);
    s.ok("cc touch.c -o touch");
    let case = &s.json(&format!("{QUICK} --json --base true --new ./touch"))["cases"][0];
    let mebibytes = |side: &str| case[side]["peak_memory_bytes"].as_u64().unwrap() >> 20;
    assert!(mebibytes("base") < 16 && (32..48).contains(&mebibytes("new")), "{case}");
}

#[test]
fn a_clearly_slower_command_fails_the_gate() {
    let s = Scratch::new();
    assert_eq!(s.run("bench-pair --warmups 0 --samples 6 --base true --new 'sleep 0.3' --max-increase 5% --json -o results").status, 1);
    says(&s.ok("bench-pair --load results --markdown"), &["| base", "slower"]);
    s.ok("bench-pair --load results --max-increase 100000000%");
    s.fails("sed 's/\"version\":1/\"version\":2/' results | bench-pair --load -", &["version 2"]);
}

#[test]
fn a_failure_anywhere_in_a_pipeline_fails_the_run_and_a_closed_pipe_does_not() {
    let s = Scratch::new();
    s.fails(
        &format!("{QUICK} --base true --new './missing | cat'"),
        &["127", "it said", "No such file"],
    );
    s.fails(&format!("{QUICK} true --check 'false | cat'"), &["--check"]);
    s.ok(&format!("{QUICK} --base 'echo y' --new 'yes | head -n 1'"));
}

#[test]
fn the_peak_of_the_new_command_is_gated() {
    let s = Scratch::new();
    let large = "'dd if=/dev/zero of=/dev/null bs=64M count=1'";
    let ran = s.run(&format!("{QUICK} --base true --new {large} --max-memory 32MB"));
    assert_eq!(ran.status, 1);
    says(&ran.stderr, &["--max-memory"]);
    let report = s.json(&format!("{QUICK} --base {large} --new true --max-memory 32MB --json"));
    assert_eq!(report["gate"], "pass");
}

#[test]
fn a_run_that_finished_no_case_leaves_an_earlier_result_alone() {
    let s = Scratch::with(&[("results", &"earlier")]);
    for layout in ["", "--json", "--markdown"] {
        s.fails(&format!("{QUICK} ./typo {layout} -o results"), &["./typo: No such file"]);
        assert_eq!(s.read("results"), b"earlier");
    }
}

#[test]
fn a_check_judges_the_output_and_versions_are_kept() {
    let s = Scratch::new();
    let sides = "--base 'echo base 1' --new 'printf \"new 2\"' --allow-different-output";
    let check = |word: &str| format!(r#"{QUICK} {sides} --check 'grep -q {word} "$BENCH_STDOUT"'"#);
    s.fails(&check("base"), &["--check", "status 1"]);
    s.ok(&format!(
        "{} --version-command 'echo $BENCH_PROGRAM 1.0 >&2' --json -o r",
        check("$BENCH_SIDE")
    ));
    assert_eq!(
        s.json("bench-pair --load r --json")["cases"][0]["versions"],
        json!({"base": "echo 1.0", "new": "printf 1.0"})
    );
    let each = "--version-command 'echo old' --version-command 'echo next'";
    says(&s.ok(&format!("{QUICK} {sides} {each}")), &["base version: old", "new version: next"]);
}

#[test]
fn a_folder_must_have_the_same_files_from_every_run() {
    let s = Scratch::new();
    let run = |new: &str, prepare: &str| {
        let write = "mkdir -p site/css; echo 1 > site/css/a";
        format!(
            "{QUICK} --json --output-file site --prepare '{prepare}' --base '{write}' --new '{write}; {new}'"
        )
    };
    let files = s.json(&run("true", "true"))["cases"][0]["new"]["output_files"].take();
    assert_eq!(files.as_object().unwrap().keys().collect::<Vec<_>>(), ["site/css/a"]);
    s.fails(&run("echo 2 > site/css/a", "true"), &["differs", "site/css/a"]);
    s.fails(&run("touch site/extra", "rm -rf site"), &["differs", "site/extra"]);
    s.fails(&run("true", "touch site/stale"), &["did not write site/"]);
}

#[test]
fn medians_that_point_against_the_change_are_explained() {
    let s = Scratch::new();
    let mut results = s.json("bench-pair --json --warmups 0 --samples 3 --base true --new true");
    let case = &mut results["cases"][0];
    // In the order AB, BA, AB, the pairs are 100 and 90, 200 and 310, and 300 and 290.
    for (sample, nanos) in [100, 90, 310, 200, 300, 290].into_iter().enumerate() {
        case["samples"][sample]["wall_nanos"] = nanos.into();
    }
    (case["base"]["median_nanos"], case["new"]["median_nanos"]) = (200.into(), 290.into());
    s.write("r", results.to_string());
    says(
        &s.ok("bench-pair --load r --markdown"),
        &["median is higher although the change is", "3.3%"],
    );
}

#[test]
fn a_gate_samples_until_it_is_settled_or_the_time_is_up() {
    let s = Scratch::new();
    let gate = "--max-increase 5% --json";
    let samples = |results: &Value| results["cases"][0]["samples"].as_array().unwrap().len() / 2;
    s.ok(&format!("bench-pair --base 'sleep 0.1' --new true {gate} -o r"));
    let results = s.json(&format!("bench-pair --load r {gate}"));
    assert_eq!([&results["gate"], &results["cases"][0]["sampling"]], ["pass", "sequential"]);
    assert!((20..100).contains(&samples(&results)));
    // Every other run of the new command is slow.
    let new = "'if rm slow; then sleep 0.2; else : > slow; fi'";
    let ran =
        s.run(&format!("bench-pair --base 'sleep 0.1' --new {new} --max-time 1ms {gate} -o r"));
    assert_eq!((ran.status, samples(&s.json("cat r"))), (3, 8));
    says(&ran.stderr, &["--max-time"]);
    assert_eq!(s.run(&format!("bench-pair --load r {gate}")).status, 3);
}

#[test]
fn cpu_time_can_be_the_metric() {
    let s = Scratch::new();
    let work = "'i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done'";
    s.ok(&format!("bench-pair --samples 6 --warmups 0 --base {work} --new 'sleep 0.4' --metric cpu --json -o r"));
    says(&s.ok("bench-pair --load r --max-increase 5%"), &["median CPU", "in CPU time: faster"]);
    assert_eq!(s.json("bench-pair --load r --metric wall --json")["cases"][0]["metric"], "wall");
}

#[test]
fn work_in_the_background_is_never_left_out() {
    let s = Scratch::new();
    s.ok(&format!("{QUICK} '{{ sleep 0.3; echo a >&2; }} &>> log'"));
    assert_eq!(s.read("log"), b"a\na\n");
    s.fails(&format!("{QUICK} 'sleep 60 &'"), &["left processes running", "`wait`"]);
    s.ok(&format!("{QUICK} --prepare 'sleep 1 &' 'sleep 0.01 & wait'"));
}

#[test]
fn each_run_gets_a_file_on_standard_input_and_no_pipe_is_lost() {
    let s = Scratch::with(&[("in", &"a\nb\nc\n")]);
    assert_eq!(s.ok(&format!("{{ read first; {QUICK} 'cat >> log' -o r; cat; }} < in")), "b\nc\n");
    assert_eq!(s.read("log"), b"b\nc\nb\nc\n");
    let filled = "mkfifo pipe; exec 5<> pipe; rm pipe; echo a >&5";
    s.fails(&format!("{filled}; {QUICK} cat <&5"), &["is a pipe", "< FILE"]);
    assert_eq!(s.ok(&format!("{filled}; {QUICK} true -o r <&5; head -n 1 <&5")), "a\n");
    s.ok(&format!("true | {QUICK} cat; mkfifo idle; {QUICK} cat <> idle; {QUICK} cat <&-"));
}

#[test]
fn memory_is_that_of_the_processes_that_are_alive_together() {
    let source = "#include <stdlib.h>\n#include <unistd.h>
        int main(int count, char **words) {
            volatile char *p = malloc(20 << 20);
            for (int i = 0; i < 20 << 20; i += 512) p[i] = 1;
            if (count > 1) fork(), fork();
            usleep(300000);
            while (wait(0) > 0) {}
        }";
    let s = Scratch::with(&[("hold.c", &source)]);
    s.ok("cc -include sys/wait.h hold.c -o hold");
    for (command, status) in
        [("./hold | ./hold | ./hold", 1), ("./hold; ./hold", 0), ("./hold shared", 0)]
    {
        let gate = format!("bench-pair --warmups 0 --samples 1 --max-memory 35MB '{command}'");
        assert_eq!(s.run(&gate).status, status, "{command}");
    }
}

#[test]
fn variants_share_a_base_and_take_turns() {
    let s = Scratch::new();
    s.ok("bench-pair --base 'printf a >> log' --new 'printf b >> log' --new 'printf c >> log; sleep 0.2' --warmups 0 --samples 6 --json -o r");
    assert_eq!(s.read("log"), b"abccbabcaacbcabbac");
    let cases = &s.json("cat r")["cases"];
    assert_eq!((&cases[0]["base"], &cases[1]["verdict"]), (&cases[1]["base"], &"slower".into()));
    let ran = s.run("bench-pair --load r --max-increase 50%");
    assert_eq!((ran.status, ran.stdout.matches("printf a").count()), (1, 1));
    says(&ran.stderr, &["new 2 is"]);
    s.fails("bench-pair --base 'echo 1' --new 'echo 1' --new 'echo 2'", &["`echo 2` differs"]);
}

#[test]
fn a_sweep_fills_in_text_and_gives_the_exponent() {
    let s = Scratch::with(&[("command", &r#"printf '[%s]' {x} 'a{x}' "b{x}" "${x}" >> log"#)]);
    s.ok(r#"bench-pair --warmups 0 --samples 1 --sweep "x=7,it's; \$(touch made) *" "$(cat command)""#);
    let text = "it's; $(touch made) *";
    assert_eq!(
        s.ok("cat log; test ! -e made"),
        format!("[7][a7][b7][][{text}][a{text}][b{text}][]")
    );
    let report =
        s.json("bench-pair --warmups 0 --samples 3 --sweep t=0.1,0.2,0.4 'sleep {t}' --json");
    assert!((0.7..1.2).contains(&report["growth"][0]["exponent"].as_f64().unwrap()), "{report}");
    s.write("nested", r#"echo "$(printf '<%s>' {x} "{x}")" > log"#);
    assert_eq!(
        s.ok(r#"bench-pair --samples 1 --sweep 'x=a *' "$(cat nested)" > table; cat log"#),
        "<a *><a *>\n"
    );
    let direct = s.json("bench-pair --samples 1 --sweep 'x=a=b c' 'echo {x}' --json");
    assert_eq!(direct["cases"][0]["base"]["argv"], serde_json::json!(["echo", "a=b c"]));
    s.fails("bench-pair --sweep n=1,2 'echo {m}'", &["no command has {n}"]);
}
